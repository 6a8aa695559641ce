"""The builder's window ops against torch, what they refuse, and the code of their tiles."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fuser_mlir import FuserError, FusionDefinition, ParallelType
from tests.support.defining import define, normal, steps

X, WEIGHT = normal(2, 3, 7, 8), normal(3, 1, 3, 2)


def gradient(function):
    """The gradient of a function of `X`, with its own result as the cotangent."""

    def differentiated(x):
        y = function(x.requires_grad_())
        return torch.autograd.grad(y, x, y)[0]

    return differentiated


CASES = {
    "unfold": (
        lambda ops, x: ops.unfold(x, [3], 2, 1, value=None),
        lambda x: F.pad(x, (1, 1, 0, 0), "replicate").unfold(3, 3, 2),
    ),
    "fold": (
        lambda ops, x: ops.fold(ops.unfold(x, [2, 3], [1, 2], 1, 2), [7, 8], [1, 2], 1, 2),
        gradient(lambda x: F.unfold(x, (2, 3), 2, 1, (1, 2))),
    ),
    "max_pool_backward": (
        lambda ops, x: ops.max_pool_backward(
            ops.max_pool(x, [3, 2], 2, 1, 1, True), x, [3, 2], 2, 1, 1, True
        ),
        gradient(lambda x: F.max_pool2d(x, (3, 2), 2, 1, 1, True)),
    ),
    "avg_pool_backward": (
        lambda ops, x: ops.avg_pool_backward(
            ops.avg_pool(x, [3, 3], 2, 1, True, False), [7, 8], [3, 3], 2, 1, True, False
        ),
        gradient(lambda x: F.avg_pool2d(x, 3, 2, 1, True, False)),
    ),
    "adaptive_avg_pool": (
        lambda ops, x: ops.adaptive_avg_pool(x, [3, 5]),
        lambda x: F.adaptive_avg_pool2d(x, (3, 5)),
    ),
    "interpolate_backward": (
        lambda ops, x: ops.interpolate_backward(
            ops.interpolate(x, [9, 5], "linear"), [7, 8], "linear"
        ),
        gradient(lambda x: F.interpolate(x, (9, 5), mode="bilinear")),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_matches_torch_with_run_time_sizes(name):
    ours, theirs = CASES[name]
    (got,) = define(ours, X).execute([X])
    np.testing.assert_allclose(got, theirs(torch.tensor(X)), atol=1e-5)


def static(build, *inputs):
    with FusionDefinition() as fd:
        fd.add_output(build(fd.ops, *(fd.from_pytorch(x, static_sizes=True) for x in inputs)))
    return fd


@pytest.mark.parametrize("layout, kernels", [((0, 1, 2, 3), 1), ((0, 2, 3, 1), 2)])
def test_only_a_channels_last_filter_is_transposed_first(layout, kernels):
    x = X.transpose(layout).copy().transpose(np.argsort(layout))
    fd = static(lambda ops, x, weight: ops.depthwise_conv(x, weight, 2, 1), x, WEIGHT)
    expected = F.conv2d(torch.tensor(X), torch.tensor(WEIGHT), None, 2, 1, 1, 3)
    np.testing.assert_allclose(fd.execute([x, WEIGHT])[0], expected, atol=1e-5)
    assert steps(fd, [x, WEIGHT])[kernels - 1 :] == ["window"]


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda ops, x: ops.max_pool(x, [9]), "max_pool: axis 3 is shorter than the window"),
        (lambda ops, x: ops.max_pool(x, [2], 0), "max_pool: stride must be at least 1, not 0"),
        (lambda ops, x: ops.avg_pool(x, [2], 1, 2), "avg_pool: axis 3: padding is over half"),
        (lambda ops, x: ops.unfold(x, [2, 2], [1, 1, 1]), "stride needs one entry, or one for"),
        (lambda ops, x: ops.interpolate(x, [4], "area"), "interpolate: mode must be one of"),
        (lambda ops, x: ops.fold(x, [9]), "fold: axis 2 must have the size"),
    ],
)
def test_bad_arguments_are_refused_at_their_line(build, message):
    with pytest.raises(FuserError, match=message) as refused:
        define(build, X).execute([X])
    assert refused.value.location.file == __file__


def stencil(ops, x):
    rows, columns = x.shape()
    return ops.add(*(ops.slice(x, [i, i], [rows + (i - 1), columns + (i - 1)]) for i in (0, 1)))


def test_a_tile_loads_and_computes_each_element_once():
    x = normal(9, 16)
    with FusionDefinition() as fd:
        out = stencil(fd.ops, fd.ops.tanh(fd.from_pytorch(x, static_sizes=True)))
        fd.add_output(out)
        out.split(1, 4).split(0, 3).reorder({1: 2, 2: 1})  # neither split divides
        for position, kind in enumerate(["grid_x", "block_x", "jam", "jam"]):
            out.axis(position).parallelize(ParallelType[kind])
    np.testing.assert_allclose(fd.execute([x])[0], np.tanh(x[:-1, :-1]) + np.tanh(x[1:, 1:]), 1e-5)
    cuda = fd.explain([x]).segments[0].kernels[0].cuda
    assert len(re.findall(r"= tanh\(", cuda)) == 4 * 5 - 2
    assert len(re.findall(r"Vector<float, 4>\*\)&in0", cuda)) == 7


def test_jam_only_unrolls_a_reduction():
    x = normal(5, 4)
    with FusionDefinition() as fd:
        fd.add_output(out := fd.ops.sum(fd.from_pytorch(x, static_sizes=True), [1]))
        out.axis(1).parallelize(ParallelType.jam)
    np.testing.assert_allclose(fd.manual_execute([x])[0], x.sum(1), 1e-5)


def test_slices_get_tiles_only_if_they_overlap():
    def halves(ops, x):
        return ops.add(ops.slice(x, [0, 0], [64, 32]), ops.slice(x, [0, 32], [64, 64]))

    x = normal(64, 64)
    assert static(stencil, x).explain([x]).segments[0].scheduler == "window"
    assert static(halves, x).explain([x]).segments[0].scheduler == "pointwise"


def test_an_index_beyond_a_tiles_edge_is_not_checked():
    table, index = normal(4), np.array([3, 0, 2, 1, 1, 2, 0, 3])

    def build(ops, table, index):  # the padding would make the index -5
        return ops.max_pool(ops.take_along_axis(table, ops.sub(index, 5), 0), [3], 1, 1)

    expected = F.max_pool1d(torch.tensor(table[index])[None], 3, 1, 1)[0]
    np.testing.assert_array_equal(
        static(build, table, index).execute([table, index + 5])[0], expected
    )


def test_a_piece_of_a_cat_may_be_a_single_tile():
    x, y = normal(13), normal(1)
    fd = static(lambda ops, x, y: ops.cat([ops.max_pool(x, [2], 1), y, y]), x, y)
    assert np.array_equal(fd.execute([x, y])[0], [*np.maximum(x[1:], x[:-1]), *y, *y])


def test_a_lone_element_gets_all_of_the_gradient_between_aligned_corners():
    grad = normal(2, 5)
    fd = define(lambda ops, grad: ops.interpolate_backward(grad, [1], "cubic", True), grad)
    np.testing.assert_allclose(fd.execute([grad])[0], grad.sum(1, keepdims=True), atol=1e-5)
