"""Pools, depthwise convolutions, interpolation and unfolding, and their gradients, as in eager."""

import math
import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from fuser_mlir.torch_backend import window_calls
from tests.support.compiling import DEVICE, compiled, left_to_torch, randn


def results(function, inputs):
    """The outputs, and the gradient of the first input for a fixed cotangent."""
    x = inputs[0].detach().requires_grad_()
    outputs = function(x, *inputs[1:])
    first, *rest = outputs if isinstance(outputs, tuple) else [outputs]
    cotangent = torch.arange(first.numel(), device=DEVICE).sin().view(first.shape).to(first.dtype)
    return first, *rest, *torch.autograd.grad(first, x, cotangent)


def check(function, *inputs, ours=None, **tolerance):
    ours, report = ours or compiled(function)
    got, expected = results(ours, inputs), results(function, inputs)
    torch.testing.assert_close(got, expected, equal_nan=True, **tolerance)
    assert got[0].stride() == expected[0].stride()
    return report


def schedulers(report):
    fusions = (fusion for graph in report.graphs for fusion in graph.fusions)
    return [segment.scheduler for fusion in fusions for segment in fusion.explain().segments]


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def depthwise(x, **geometry):
    side = geometry.pop("side", 3)
    shape = [x.shape[1], 1, *[side] * (x.ndim - 2)]
    weight = torch.arange(math.prod(shape), device=DEVICE).cos().view(shape).to(x.dtype)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    return convolve(x, weight, groups=x.shape[1], **geometry)


LINE, IMAGE, VOLUME = (2, 3, 16), (1, 4, 9, 7), (1, 2, 5, 3, 3)
ANTIALIASED = partial(F.interpolate, antialias=True)
CASES = {
    "max_1d": (LINE, lambda x: F.max_pool1d(x, 3, 2, 1)),
    "max_dilated_ceil": (IMAGE, lambda x: F.max_pool2d(x, (3, 2), (2, 3), 1, (2, 3), True)),
    "max_indices": (IMAGE, lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True)),
    "max_3d": (VOLUME, lambda x: F.max_pool3d(x, 2)),
    "max_unbatched": (IMAGE[1:], lambda x: F.max_pool2d(x, 2, 3)),
    "max_adaptive": (IMAGE, lambda x: F.adaptive_max_pool2d(x, (4, 3), True)),
    "avg_ceil": (IMAGE, lambda x: F.avg_pool2d(x, 3, 2, 1, True)),
    "avg_without_pad": (IMAGE, lambda x: F.avg_pool2d(x, 3, (1, 2), 1, True, False)),
    "avg_3d_divisor": (VOLUME, lambda x: F.avg_pool3d(x, (1, 3, 2), divisor_override=5)),
    "avg_adaptive": (IMAGE, lambda x: F.adaptive_avg_pool2d(x, (5, 11))),
    "depthwise_causal": (LINE, lambda x: F.silu(depthwise(x, side=4, padding=3)[..., :16])),
    "depthwise_dilated": (IMAGE, partial(depthwise, padding=(2, 1), dilation=2)),
    "depthwise_3d": (VOLUME, partial(depthwise, side=2)),
    "nearest": (IMAGE, partial(F.interpolate, scale_factor=(2, 1.5))),
    "nearest_exact": (LINE, partial(F.interpolate, size=7, mode="nearest-exact")),
    "linear_corners": (LINE, partial(F.interpolate, size=21, mode="linear", align_corners=True)),
    "bilinear": (IMAGE, partial(F.interpolate, scale_factor=2, mode="bilinear")),
    "trilinear": (VOLUME, partial(F.interpolate, scale_factor=(0.5, 1.4, 1), mode="trilinear")),
    "bicubic": (IMAGE, partial(F.interpolate, size=(5, 11), mode="bicubic")),
    "antialias": (IMAGE, partial(ANTIALIASED, size=(4, 10), mode="bilinear")),
    "antialias_cubic": (IMAGE, partial(ANTIALIASED, scale_factor=(1.3, 0.4), mode="bicubic")),
    "antialias_to_one": (IMAGE, partial(ANTIALIASED, size=(1, 7), mode="bicubic")),
    "unfold": (LINE, lambda x: (x * 2).unfold(2, 5, 2).sin()),
    "im2col": (IMAGE, lambda x: F.unfold(x, (2, 3), (2, 1), 1, (1, 2))),
    "stencil": (IMAGE, lambda x: x[..., 2:, 1:-1] + x[..., :-2, :-2] * x[..., 1:-1, 2:]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_window_and_its_gradient_are_fused_and_match_eager(name):
    shape, function = CASES[name]
    report = check(function, randn(*shape), atol=2e-5, rtol=1e-5)
    assert set(left_to_torch(report)) <= {"aten.view.default"}


def test_channels_last_stays_so_in_16_bits():
    x = channels_last(randn(1, 8, 3, 4, dtype=torch.bfloat16))
    assert "window" in schedulers(check(CASES["bilinear"][1], x, atol=0.03, rtol=0.02))


@pytest.mark.parametrize(
    "layout, stride, groups, filters",
    [
        (torch.Tensor.contiguous, 1, 4, 4),
        (channels_last, (2, 3), 4, 4),
        (torch.Tensor.contiguous, 2, 1, 2),
        (channels_last, 1, 4, 12),
    ],
)
def test_both_gradients_of_a_depthwise_convolution(layout, stride, groups, filters):
    def gradients(convolve):
        y = convolve(x, weight, None, stride, (1, 2), 1, groups)
        return y, torch.autograd.grad(y, (x, weight), y.detach().cos())

    x = layout(randn(2, groups, 11, 9)).requires_grad_()
    weight = randn(filters, 1, 2, 3, requires_grad=True)
    ours, report = compiled(lambda *arguments: F.conv2d(*arguments))
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN may round its operands to TF32
        expected = gradients(F.conv2d)
    torch.testing.assert_close(gradients(ours), expected, atol=1e-4, rtol=1e-5)
    assert not left_to_torch(report) and "depthwise_weight_gradient" in repr(report)


@pytest.mark.parametrize("indices", [False, True])
def test_ties_nan_and_minus_infinity_choose_torchs_element(indices):
    x = torch.randint(2, (1, 3, 7, 5), device=DEVICE).float()
    x[0, 1, ::3, ::2], x[0, 2, :5] = math.nan, -math.inf
    check(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=indices), x)


def test_one_graph_serves_other_sizes():
    def block(x):
        return F.interpolate(F.max_pool2d(x, (1, 3), 2, (0, 1)), scale_factor=2)

    ours = compiled(block, dynamic=True)
    for shape in (2, 3, 5, 14), (3, 2, 7, 10):  # torch 2.11 guards on their parity
        report = check(block, randn(*shape), ours=ours)
    assert len(report.graphs) == 2 and not left_to_torch(report)


@pytest.mark.parametrize(
    "x",
    [randn(0, 2, 3), randn(1, 2, 1), randn(2, 2, 9)[..., 1::3], randn(1, 2, 1).expand(2, 2, 3)],
    ids=["empty", "one_element", "strided", "expanded"],
)
def test_unusual_inputs(x):
    def block(x):
        larger = F.interpolate(x, scale_factor=2, mode="linear")
        return F.max_pool1d(x, 3, 1, 1) + depthwise(x, padding=1) + F.avg_pool1d(larger, 2)

    torch.testing.assert_close(results(compiled(block)[0], [x]), results(block, [x]))


def test_a_thread_resizes_only_its_own_piece_of_joined_feature_maps():
    def head(*maps):
        return torch.cat([F.interpolate(x, (16, 16), mode="bilinear") for x in maps], 1)

    maps = [randn(1, 2, side, side) for side in (8, 4, 2)]
    ours, report = compiled(head)
    torch.testing.assert_close(ours(*maps), head(*maps))
    (segment,) = report.graphs[0].fusions[0].explain().segments
    branches = segment.kernels[0].cuda.split("\n  if (")[1:]
    assert [set(re.findall(r"\bin\d", code)) for code in branches] == [{"in0"}, {"in1"}, {"in2"}]


def test_a_filter_is_not_repeated_inside_a_normalization():
    def block(x):
        return F.layer_norm(depthwise(x, side=5, padding=2).permute(0, 2, 3, 1), [16])

    x = channels_last(randn(1, 16, 6, 6))
    ours, report = compiled(block)
    torch.testing.assert_close(ours(x), block(x))
    assert schedulers(report)[-2:] == ["window", "inner_persistent"]


def test_a_large_filter_reads_a_stored_operand_instead_of_repeating_it():
    def block(x, y):
        total = (x + y).sin()
        return total, depthwise(total, side=7, padding=3)

    inputs = randn(1, 2, 8, 7), randn(1, 2, 8, 7)
    ours, report = compiled(block)
    torch.testing.assert_close(ours(*inputs), block(*inputs), atol=1e-4, rtol=1e-5)
    assert schedulers(report) == ["pointwise", "window"]


def test_layers_that_differ_ahead_of_a_large_filter_share_its_fusion():
    def blocks(x, weight, mixing):
        for activation in (torch.sin, torch.relu):
            x = activation(x)
            x = (F.conv1d(x, weight, padding=15, groups=2) + x) @ mixing
        return x

    inputs = randn(1, 2, 8), randn(2, 1, 31), randn(8, 8)
    ours, report = compiled(blocks)
    torch.testing.assert_close(ours(*inputs), blocks(*inputs), atol=1e-4, rtol=1e-5)
    assert [f.calls for f in report.graphs[0].fusions if "depthwise_conv" in f.ops] == [2]


def test_an_antialiased_infinity_reaches_only_the_results_that_weigh_it():
    x = randn(1, 1, 3, 14)
    x[..., 6] = math.inf
    resize = partial(ANTIALIASED, size=(2, 6), mode="bilinear")
    torch.testing.assert_close(compiled(resize)[0](x), resize(x))


def test_nearest_reads_torchs_element_where_f32_rounds_to_the_next():
    x = torch.arange(26.0, device=DEVICE).view(1, 1, 26)
    exact = torch.arange(22, device=DEVICE) * 26 // 22
    assert not torch.equal(F.interpolate(x, 22).flatten().long(), exact)
    assert torch.equal(compiled(partial(F.interpolate, size=22))[0](x), F.interpolate(x, 22))


def test_a_scale_that_keeps_the_size_does_as_eager_does():
    check(partial(F.interpolate, scale_factor=(2, 1.3), mode="bilinear"), randn(1, 1, 2, 3))


def test_large_windows_and_dense_convolutions_stay_in_torch():
    def block(x, weight):
        return F.conv2d(x, weight, groups=2), depthwise(x, side=13)

    inputs = randn(1, 4, 13, 13), randn(4, 2, 3, 3)
    ours, report = compiled(block)
    torch.testing.assert_close(ours(*inputs), block(*inputs))
    assert [(left.op, left.calls) for left in report.graphs[0].left] == [
        ("aten.convolution.default", 2)
    ]


@pytest.mark.skipif(DEVICE == "cuda", reason="only torch's CPU kernels take a wider bias")
def test_a_wider_bias_does_not_widen_a_convolution():
    x, weight, bias = randn(2, 2, 7).bfloat16(), randn(2, 1, 4).bfloat16(), randn(2)
    convolve = partial(F.conv1d, padding="same", dilation=2, groups=2)
    torch.testing.assert_close(compiled(convolve)[0](x, weight, bias), convolve(x, weight, bias))


def test_the_calls_that_replace_torchs_also_run_in_torch():
    x, geometry = randn(*IMAGE), ([3, 2], [2, 1], [1, 1], [1, 2])
    pooled, expected = results(lambda x: F.max_pool2d(x, *geometry), [x])
    grad = torch.arange(pooled.numel(), device=DEVICE).sin().view_as(pooled)
    _, taps = window_calls.max_pool_with_taps(x, *geometry, False)
    got = window_calls.max_pool_taps_backward(grad, taps, IMAGE[2:], *geometry)
    torch.testing.assert_close(got, expected)

    weight, settings = randn(8, 1, 3, 2, requires_grad=True), geometry[1:]
    y = window_calls.depthwise_conv(x.requires_grad_(), weight, *settings)
    got = (
        window_calls.depthwise_input_gradient(y, weight, IMAGE[1:], *settings),
        window_calls.depthwise_weight_gradient(y, x, [3, 2], *settings),
    )
    torch.testing.assert_close(got, torch.autograd.grad(y, (x, weight), y))

    def resize(x):
        return torch.ops.fuser_mlir.interpolate(x, [5, 11], "bicubic", False, [])

    torch.testing.assert_close(results(resize, [x]), results(CASES["bicubic"][1], [x]))
