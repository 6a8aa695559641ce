"""Which scheduler takes a fusion, that it stays one kernel, and that its results are right."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition
from tests.support.plans import kernels, schedulers

BF16 = ml_dtypes.bfloat16
TINY = "simulator:tiny"


def run(body, *shapes, dtype=np.float32, static=True, device=None):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
    with FusionDefinition() as fd:
        tensors = [fd.from_pytorch(x, static_sizes=static) for x in inputs]
        for output in body(fd.ops, *(fd.ops.cast(t, DataType.Float) for t in tensors)):
            fd.add_output(output)
    fd.validate(inputs, device=device)
    return fd, inputs


def chosen(body, *shapes, device=None, **options):
    return schedulers(*run(body, *shapes, device=device, **options), device)


def normalized(ops, x, dims):
    var, mean = ops.var_mean(x, dims, correction=0, keepdim=True)
    return ops.mul(ops.sub(x, mean), ops.rsqrt(ops.add(var, 1e-5)))


def norm_backward(ops, g, x):
    product = ops.mul(g, x)
    return ops.sub(g, ops.sum(product, [1], True)), ops.sum(product, [0]), ops.max(g, [0])


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize("static", [True, False])
def test_transposed_input_goes_through_a_tile(dtype, static):
    def body(ops, a, b):
        return [ops.add(a, ops.permute(b, [0, 2, 1]))]

    assert chosen(body, (3, 70, 45), (3, 45, 70), dtype=dtype, static=static) == ["transpose"]


def test_outputs_of_both_orientations_share_a_tile():
    def body(ops, x):
        return ops.neg(x), ops.stride_order(ops.exp(x), [3, 0, 2, 1])

    assert chosen(body, (2, 24, 5, 7)) == ["transpose"]


def test_short_transposed_axis_needs_no_tile():
    def body(ops, x):
        return [ops.stride_order(ops.neg(x), [0, 1])]

    for shape in [(3, 500), (504, 3), (7, 33)]:
        assert chosen(body, shape) == ["short_transpose"]
    assert chosen(body, (3, 5)) == ["pointwise"]


@pytest.mark.parametrize("dims", [[1], [0, 2], [0, 1], [1, 2], [0, 1, 2]])
def test_reductions_over_any_axes_are_one_kernel(dims):
    assert chosen(lambda ops, x: [ops.sum(ops.abs(x), dims)], (6, 20, 12)) == ["reduction"]


@pytest.mark.parametrize(
    ("dims", "scheduler"),
    [([1], "outer_persistent"), ([0, 1], "outer_persistent"), ([0, 2], "inner_persistent")],
)
def test_norms_over_any_axes_are_one_kernel(dims, scheduler):
    assert chosen(lambda ops, x: [normalized(ops, x, dims)], (6, 20, 12)) == [scheduler]


def test_slices_of_a_normalized_row_stay_in_its_kernel():
    def body(ops, x):
        y = normalized(ops, x, [1])
        low, high = ops.slice(y, [0, 0], [9, 40]), ops.slice(y, [0, 56], [9, 96])
        return ops.mul(low, high), ops.neg(ops.slice(y, [0, 3], [9, 10]))

    assert chosen(body, (9, 96)) == ["inner_persistent"]


def test_reading_another_row_of_a_reduction_needs_another_kernel():
    def body(ops, x):
        return [ops.add(x, ops.broadcast(ops.sum(x, [1]), [True, False]))]

    assert chosen(body, (12, 12)) == ["reduction", "pointwise"]


@pytest.mark.parametrize("shape", [(300, 24), (70, 1000), (5, 2051)])
def test_row_and_column_reductions_read_their_inputs_once(shape):
    launched = chosen(norm_backward, shape, shape, dtype=BF16, static=False)
    assert launched == ["inner_outer_persistent"] * 2


def test_long_row_spreads_over_a_cluster():
    fd, inputs = run(lambda ops, x: [normalized(ops, x, [1])], (9, 3001), device=TINY)
    (kernel,) = kernels(fd, inputs, TINY)
    assert kernel.cluster == 2


def test_row_too_long_to_hold_is_read_twice_or_split():
    def body(ops, x):
        return [normalized(ops, x, [1])]

    assert chosen(body, (9, 9000), device=TINY) == ["inner_persistent"]
    assert chosen(body, (1, 9000), device=TINY)[-1] == "pointwise"


def test_operands_that_repeat_in_each_row_are_shared_by_several_rows():
    def body(ops, x, a, b):
        return [ops.add(ops.mul(x, a), b)]

    fd, inputs = run(body, (301, 64), (64,), (64,), device=TINY)
    (kernel,) = kernels(fd, inputs, TINY)
    assert kernel.grid[0].constant * kernel.threads * 4 < 301 * 64 / 2


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_interleaved_pairs_are_read_as_vectors(dtype):
    def body(ops, x, angle):
        pairs = ops.reshape(x, [6, 32, 2])
        even, odd = (ops.slice(pairs, [0, 0, k], [6, 32, k + 1]) for k in (0, 1))
        turned = ops.reshape(ops.cat([ops.neg(odd), even], 2), [6, 64])
        repeated = ops.reshape(ops.broadcast_in_dim(angle, [6, 32, 2], [0, 1]), [6, 64])
        return [ops.add(x, ops.mul(turned, repeated))]

    (kernel,) = kernels(*run(body, (6, 64), (6, 32), dtype=dtype))
    assert "&in0[" in kernel.source and "&in1[" in kernel.source
    assert "= in0[" not in kernel.source and "= in1[" not in kernel.source


def test_a_run_with_unread_elements_is_not_read_as_a_vector():
    def body(ops, x):
        return [ops.neg(ops.slice(ops.reshape(x, [64, 2]), [0, 0], [64, 1]))]

    (kernel,) = kernels(*run(body, (128,)))
    assert "&in0[" not in kernel.source


@pytest.mark.parametrize("rows, expected", [(8, ["reduction"]), (2048, ["transpose", "reduction"])])
def test_a_large_transposed_copy_does_not_ride_along_with_a_reduction(rows, expected):
    x = np.zeros((rows, 1024), np.float32)
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x, static_sizes=True)
        fd.add_output(fd.ops.stride_order(t, [0, 1]))
        fd.add_output(fd.ops.sum(t, [1]))
    assert [
        segment.scheduler for segment in fd.explain([x], device="simulator").segments
    ] == expected
