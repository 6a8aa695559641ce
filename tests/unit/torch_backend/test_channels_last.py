"""Convolutions run channels-last or as products, and the caller sees eager's strides."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn

from fuser_mlir.torch_backend import compiler
from fuser_mlir.torch_backend.nodes import example
from tests.support.compiling import DEVICE, compiled, left_to_torch, randn

BF16 = torch.bfloat16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(8)
        )
        self.mix, self.wide = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, padding=1)

    def forward(self, x):
        x = self.stem(x)
        y = self.wide(self.mix(x).tanh()) + x
        return y, y.view(len(y), -1)[:, 3:].sin(), y.permute(0, 2, 1, 3) * 2, y.mean((2, 3), True)


def both_passes(run, module, x):
    outputs = run(x)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum((y.float() * torch.arange(y.size(-1), device=DEVICE).cos()).sum() for y in outputs)
    weights = (p for p in module.parameters() if p.ndim == 4)
    return *outputs, *torch.autograd.grad(loss, [x, *weights])


def check(module, x, **options):
    """Returns the report, once values and strides are eager's."""
    module, x = module.to(DEVICE, BF16), x.requires_grad_()
    ours = copy.deepcopy(module)
    fast, report = compiled(ours, **options)
    for got, want in zip(both_passes(fast, ours, x), both_passes(module, module, x), strict=True):
        assert (got.shape, got.stride()) == (want.shape, want.stride())
        assert (got - want).float().norm() <= 0.04 * want.float().norm()
    return report


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_net_in_nchw_is_channels_last_only_inside(dynamic):
    torch.manual_seed(0)
    with mock.patch.object(compiler, "host_function", wraps=compiler.host_function) as spy:
        check(Block(), randn(2, 3, 12, 10, dtype=BF16), dynamic=dynamic)
    nodes = (node for call in spy.call_args_list for node in call.args[1].nodes)
    operands = [example(node.args[1]) for node in nodes if "aten.convolution" in str(node.target)]
    assert [each.stride(1) for each in operands] == [1] * 4


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("kernel", [(1, 1), (2, 4)])
def test_a_convolution_of_patches_is_a_product_in_both_passes(kernel, layout):
    x = randn(2, 8, 4, 12, dtype=BF16).contiguous(memory_format=layout)
    assert not left_to_torch(check(nn.Conv2d(8, 16, kernel, kernel).to(memory_format=layout), x))


@pytest.mark.parametrize(
    "options", [{"stride": 1}, {"padding": 1}, {"dilation": 2}, {"groups": 2}, {"kernel_size": 3}]
)
@torch.no_grad()
def test_windows_that_do_not_tile_the_input_stay_a_convolution(options):
    module = nn.Conv2d(8, 16, **{"kernel_size": 2, "stride": 2} | options).to(DEVICE, BF16)
    (fast, report), x = compiled(module), randn(2, 8, 6, 6, dtype=BF16)
    got, want = fast(x), module(x)
    torch.testing.assert_close(got, want, rtol=0.02, atol=0.02, check_stride=True)
    assert list(left_to_torch(report)) == ["aten.convolution.default"]
