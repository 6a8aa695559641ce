"""Rounding, NaN, infinities, subnormals and large integers come through a kernel intact."""

import numpy as np
from numpy.testing import assert_allclose

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.expected_values import (
    BF16,
    assert_array,
    assert_outputs,
    dense_input,
    f64,
    seeded_normal,
    small_integers,
)
from tests.support.scheduler_fusions import define, softmax


def test_narrowing_round_trips_keep_their_rounding():
    """Cast chains: a cast to a narrower type and back is not the identity."""
    with FusionDefinition() as fd:
        t = dense_input(fd, 1)
        for narrow in [DataType.BFloat16, DataType.Half, DataType.Int32]:
            fd.add_output(fd.ops.cast(fd.ops.cast(t, narrow), DataType.Float))

    # These fall exactly between two bfloat16 or two half values: ties go to the even one.
    ties = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11])
    x = np.concatenate([seeded_normal(9, (500,)) * np.float32(40), ties, -ties])
    via_bf16, via_half, via_int = fd.execute([x])
    assert_array(via_bf16, x.astype(BF16), np.float32)
    assert_array(via_half, x.astype(np.float16), np.float32)
    assert_array(via_int, np.trunc(f64(x)), np.float32)


def test_infinities_survive_open_bounds():
    """NaN/inf: a missing clamp bound and the start of a max or min are infinite, not just large."""
    with FusionDefinition() as fd:
        t = dense_input(fd, 2)
        fd.add_output(fd.ops.mul(fd.ops.clamp(t, -2.0, None), 0.25))
        fd.add_output(fd.ops.mul(fd.ops.clamp(t, None, 2.0), 0.25))
        fd.add_output(fd.ops.max(t, dims=[1]))
        fd.add_output(fd.ops.min(t, dims=[1]))

    x = seeded_normal(10, (4, 35)) * np.float32(3)
    x[0] = -np.inf
    x[1] = np.inf
    x[2, 3], x[2, 34] = np.inf, -np.inf
    floored, capped, top, bottom = fd.execute([x])
    assert_array(floored, np.maximum(f64(x), -2.0) * 0.25, np.float32)
    assert_array(capped, np.minimum(f64(x), 2.0) * 0.25, np.float32)
    assert_array(top, x.max(axis=1), np.float32)
    assert_array(bottom, x.min(axis=1), np.float32)


def test_integer_division_with_mixed_signs():
    """Integer division: div truncates, fmod follows the dividend, remainder the divisor."""
    with FusionDefinition() as fd:
        a, b = dense_input(fd, 1, DataType.Int), dense_input(fd, 1, DataType.Int)
        fd.add_output(fd.ops.div(a, b))
        fd.add_output(fd.ops.fmod(a, b))
        fd.add_output(fd.ops.remainder(a, b))

    tops = [0, 1, -1, 6, -6, 13, -13, 2**24 + 1, 2**60 + 3, -(2**60) - 3]
    pairs = [(p, q) for p in tops for q in [1, -1, 2, -3, 6, -7, 1000]]
    x = np.array([p for p, _ in pairs], dtype=np.int64)
    y = np.array([q for _, q in pairs], dtype=np.int64)
    quotient, truncated_rest, floored_rest = fd.execute([x, y])
    ref_quotient = np.sign(x) * np.sign(y) * (np.abs(x) // np.abs(y))
    assert_array(quotient, ref_quotient, np.int64)
    assert_array(truncated_rest, x - ref_quotient * y, np.int64)
    assert_array(floored_rest, x % y, np.int64)


def test_layer_norm_of_rows_with_large_mean():
    """Variance cancellation: a mean far above the spread must not wipe out the variance."""
    with FusionDefinition() as fd:
        t = dense_input(fd, 2)
        var, mean = fd.ops.var_mean(t, dims=[1], correction=0, keepdim=True)
        fd.add_output(var)
        fd.add_output(fd.ops.mul(fd.ops.sub(t, mean), fd.ops.rsqrt(fd.ops.add(var, 1e-5))))

    offsets = np.array([0.0, 300.0, -2500.0, 4000.0, -4000.0])[:, None]
    x = (offsets + 0.5 * seeded_normal(11, (5, 96), np.float64)).astype(np.float32)
    got_var, got = fd.execute([x])
    centred = f64(x) - f64(x).mean(axis=1, keepdims=True)
    ref_var = (centred**2).mean(axis=1, keepdims=True)
    assert_array(got_var, ref_var, np.float32, rtol=1e-2)
    assert_array(got, centred / np.sqrt(ref_var + 1e-5), np.float32, atol=2e-2)


def test_iota_product_beyond_32_bits():
    """32-bit overflow: 64-bit values made from a loop index stay 64-bit in a small kernel."""
    with FusionDefinition() as fd:
        factor = dense_input(fd, 1, DataType.Int)
        steps = fd.ops.iota(300, 0, 1, dtype=DataType.Int)
        fd.add_output(fd.ops.mul(steps, 50_000_017))
        fd.add_output(fd.ops.sum(fd.ops.mul(steps, factor), dims=[0]))

    x = np.full(300, 2**30 + 7, dtype=np.int64)
    scaled, total = fd.execute([x])
    index = np.arange(300, dtype=np.int64)
    assert_array(scaled, index * 50_000_017, np.int64)
    assert_array(total, (index * x).sum(), np.int64)


def test_equality_with_a_rounded_value():
    fd = define(lambda x: [ops.eq(x, ops.cast(x, t)) for t in (DataType.BFloat16, DataType.Int32)])
    assert_outputs(fd, [np.float32([[1, 1.5, 1.001, 257]])], [[[1, 1, 0, 0]], [[1, 0, 0, 1]]])


def test_nan_and_infinity_are_never_folded_away():
    def build(x):
        picks = [ops.maximum(x, 0.0), ops.minimum(0.0, x), ops.clamp(x, None, 1.0)]
        return [*picks, ops.mul(x, 0.0), ops.max(x, [1]), ops.min(x, [1])]

    x = small_integers(3, 37)
    x[0, -1], x[1], x[2, 0] = np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        picks = [np.maximum(x, 0), np.minimum(0, x), np.minimum(x, 1)]
        assert_outputs(define(build), [x], [*picks, x * 0, x.max(1), x.min(1)])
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


def test_a_short_iota_with_a_large_start_and_step():
    with FusionDefinition() as fd:
        fd.add_output(ops.iota(5, 1 << 40, -(1 << 33)))
    assert fd.execute([])[0].tolist() == [(1 << 40) - (i << 33) for i in range(5)]


def test_exact_quotients_truncate_to_themselves():
    def build(x):
        return ops.cast(ops.cast(ops.div(ops.mul(x, 7.0), x), DataType.Int32), DataType.Half)

    x = np.arange(1, 2049, dtype=np.float16).reshape(8, 256)
    assert_outputs(define(build, DataType.Half), [x], [np.full(x.shape, 7)])


def test_subnormals_survive_and_equal_products_cancel():
    fd = define(lambda x: [ops.mul(x, 0.5), ops.sub(ops.mul(x, x), ops.mul(x, x))])
    x = np.float32([[1e-40, -3e-39, 1.1, 3.3333333]])
    assert_outputs(fd, [x], [x * np.float32(0.5), np.zeros(x.shape)])
