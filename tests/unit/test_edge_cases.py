"""Hazards that small inputs expose, on the simulator as on a GPU. NumPy states the right values."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.scheduler_fusions import define, layer_norm, softmax

BF16 = ml_dtypes.bfloat16


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(dtype)


def check(fd, inputs, expected):
    for got, want in zip(fd.execute(inputs), expected, strict=True):
        assert got.shape == np.shape(want)
        assert_array_equal(got.astype(np.float64), np.asarray(want).astype(np.float64))


def test_empty_axes_and_empty_pieces():
    fd = define(lambda x: [ops.max(x, [1]), ops.cat([x, ops.pad(x, [1, 1], 2.0), x], 1)])
    check(fd, [whole(7, 0)], [np.full(7, -np.inf), np.full((7, 2), 2)])


def test_variance_over_an_axis_bound_to_one():
    fd = define(lambda x: [*ops.var_mean(x, [1], 0), ops.var(x, [1], 1)])
    x = whole(5, 1)
    check(fd, [x], [np.zeros(5), x[:, 0], np.full(5, np.nan)])


def test_an_expanded_axis_is_reshaped_padded_and_returned_at_its_full_size():
    def build(x):
        return [ops.reshape(x, [-1]), ops.pad(x, [0, 0, 1, 0]), ops.sum(x, [0]), ops.set(x)]

    x = np.broadcast_to(whole(6), (4, 6))
    expected = [x.ravel(), np.pad(x, [(1, 0), (0, 0)]), x.sum(0), x]
    check(define(build, contiguity=[None, True]), [x], expected)


def test_reducing_part_of_an_axis_regrouped_across_stored_axes():
    def build(x):
        groups = ops.reshape(x, [4, 3, 5])
        return ops.reshape(ops.sub(groups, ops.sum(groups, [1], True)), [6, 10])

    groups = (x := whole(6, 10)).reshape(4, 3, 5)
    check(define(build), [x], [(groups - groups.sum(1, keepdims=True)).reshape(6, 10)])


def test_resizes_around_a_reduction_keep_their_bounds():
    def build(x):
        inner = ops.slice(ops.slice(x, [1, 2], [9, 12]), [1, 1], [6, 99])
        return ops.pad(ops.sum(ops.pad(inner, [-2, 3], 5.0), [1]), [2, -1], -1.0)

    x = whole(8, 13)
    check(define(build), [x], [[-1, -1, *(x[2:6, 5:12].sum(1) + 15)]])


@pytest.mark.parametrize("dtype", [DataType.Half, DataType.Float])
def test_vectors_respect_strides_and_addresses_on_later_calls_too(dtype):
    fd = define(lambda x: ops.cast(x, DataType.Double), dtype, [False, True])
    memory = whole(6, 96, dtype=np.float16 if dtype is DataType.Half else np.float32)
    odd_stride = memory.ravel()[: 5 * 65].reshape(5, 65)[:, :64]
    for x in (memory[:, :64], memory[:, 1:65], odd_stride, memory[:, :63], memory[:, :64]):
        check(fd, [x], [x])


def test_channels_last_with_gaps_meets_row_major():
    x, y = whole(2, 5, 4, 8)[:, :, :3, :6].transpose(0, 3, 1, 2), whole(2, 6, 5, 3)
    with FusionDefinition() as fd:
        total = ops.add(fd.from_pytorch(x), fd.from_pytorch(y))
        fd.add_output(total)
        fd.add_output(ops.sum(total, [0, 2, 3]))
    check(fd, [x, y], [x + y, (x + y).sum((0, 2, 3))])


def test_a_false_layout_claim_is_refused_after_a_valid_call():
    fd, x = define(ops.neg), whole(4, 4)
    check(fd, [x], [-x])
    for wrong in (x.T, np.broadcast_to(x[0], (4, 4))):
        with pytest.raises(RuntimeError, match="input 0: its declared layout"):
            fd.execute([wrong])


def test_outputs_without_computation_and_an_unused_input():
    with FusionDefinition() as fd:
        x, _ = fd.define_tensor([-1]), fd.define_tensor([-1])
        fd.add_output(x)
        fd.add_output(x)
    check(fd, [whole(3), whole(5)], [whole(3)] * 2)


def test_equality_with_a_rounded_value():
    fd = define(lambda x: [ops.eq(x, ops.cast(x, t)) for t in (DataType.BFloat16, DataType.Int32)])
    check(fd, [np.float32([[1, 1.5, 1.001, 257]])], [[[1, 1, 0, 0]], [[1, 0, 0, 1]]])


def test_nan_and_infinity_are_never_folded_away():
    def build(x):
        picks = [ops.maximum(x, 0.0), ops.minimum(0.0, x), ops.clamp(x, None, 1.0)]
        return [*picks, ops.mul(x, 0.0), ops.max(x, [1]), ops.min(x, [1])]

    x = whole(3, 37)
    x[0, -1], x[1], x[2, 0] = np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        picks = [np.maximum(x, 0), np.minimum(0, x), np.minimum(x, 1)]
        check(define(build), [x], [*picks, x * 0, x.max(1), x.min(1)])
    assert np.isnan(define(softmax).execute([x])[0]).all()


def test_integer_division_beyond_the_doubles_and_by_a_power_of_two():
    fd = define(lambda x: [ops.div(x, 4), ops.div(x, -3), ops.remainder(x, 4)], DataType.Int)
    values = [-7, 7, -1, (1 << 60) + 1, -(1 << 60) - 5]
    truncated = [[abs(v) // abs(d) * (-1) ** (v * d < 0) for v in values] for d in (4, -3)]
    results = [result[0].tolist() for result in fd.execute([np.int64([values])])]
    assert results == [*truncated, [v % 4 for v in values]]


def test_variance_of_constant_data_and_of_a_small_spread_at_a_large_mean():
    x = np.float32(4000 + 0.5 * np.random.default_rng(0).standard_normal((2, 515)))
    x[1] = 4000.1
    (variance,) = define(lambda x: ops.var(x, [1])).execute([x])
    assert_allclose(variance, [x[0].astype(np.float64).var(ddof=1), 0], rtol=1e-3)


def test_new_scalars_and_extents_then_the_first_again():
    with FusionDefinition() as fd:
        x, scale, stop = fd.define_tensor([-1], True), fd.define_scalar(), fd.define_vector(1)
        fd.add_output(ops.mul(ops.slice(x, [0], stop), scale))
    for size, scale, stop in [(8, 2.0, 4), (8, 3.0, 4), (8, 2.0, 1), (9, 2.0, 0), (8, 2.0, 4)]:
        check(fd, [whole(size), scale, stop], [whole(size)[:stop] * scale])


def test_a_segment_without_tensor_inputs_takes_its_extent_from_another():
    def build(x):
        return [ops.sum(ops.iota(ops.mul(x.size(0), 3))), ops.sum(x, [0]), ops.sum(x, [1])]

    x = whole(7, 5)
    check(define(build), [x], [sum(range(21)), x.sum(0), x.sum(1)])


def test_the_holes_of_an_indivisible_split_add_nothing():
    fd = define(lambda x: [ops.sum(ops.add(x, 1.0), [1]), ops.max(ops.sub(x, 20.0), [0])])
    x = whole(13, 131)
    check(fd, [x], [(x + 1).sum(1), (x - 20).max(0)])


def test_a_short_iota_with_a_large_start_and_step():
    with FusionDefinition() as fd:
        fd.add_output(ops.iota(5, 1 << 40, -(1 << 33)))
    assert fd.execute([])[0].tolist() == [(1 << 40) - (i << 33) for i in range(5)]


def test_two_reductions_in_a_row_over_a_ragged_block():
    fd = define(lambda x: softmax(layer_norm(x)), DataType.BFloat16)
    fd.validate([whole(3, 1031, dtype=BF16)])


def test_exact_quotients_truncate_to_themselves():
    def build(x):
        return ops.cast(ops.cast(ops.div(ops.mul(x, 7.0), x), DataType.Int32), DataType.Half)

    x = np.arange(1, 2049, dtype=np.float16).reshape(8, 256)
    check(define(build, DataType.Half), [x], [np.full(x.shape, 7)])


def test_subnormals_survive_and_equal_products_cancel():
    fd = define(lambda x: [ops.mul(x, 0.5), ops.sub(ops.mul(x, x), ops.mul(x, x))])
    x = np.float32([[1e-40, -3e-39, 1.1, 3.3333333]])
    check(fd, [x], [x * np.float32(0.5), np.zeros(x.shape)])
