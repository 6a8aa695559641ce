"""Small cases for kinds of fault that users of GPU fusion compilers have reported.

Every case uses only the builder API with NumPy inputs, and compares shape, dtype
and values with a result worked out independently in NumPy.
"""

import ml_dtypes
import numpy as np

from fuser_mlir import DataType, FusionDefinition

BF16 = ml_dtypes.bfloat16
BF16_STEP = 2.0**-7  # one rounding step of bfloat16, relative to the value


def normal(seed, shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def f64(array):
    return np.asarray(array).astype(np.float64)


def dense(fd, rank, dtype=DataType.Float):
    """A contiguous input whose extents are all symbolic."""
    return fd.define_tensor(shape=[-1] * rank, contiguity=[True] * rank, dtype=dtype)


def check(got, want, dtype, rtol=0.0, atol=0.0):
    """Exact unless a tolerance is given; NaNs and infinities must match in place."""
    want = np.asarray(want)
    assert isinstance(got, np.ndarray)
    assert got.shape == want.shape
    assert got.dtype == np.dtype(dtype)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(f64(got), f64(want), rtol=rtol, atol=atol, equal_nan=True)


def test_row_and_column_sums_of_empty_matrix():
    """Size-0 dims: reducing an empty axis gives zeros, keeping it gives an empty result."""
    with FusionDefinition() as fd:
        t = fd.ops.add(fd.ops.abs(dense(fd, 2)), 1.0)
        fd.add_output(fd.ops.sum(t, dims=[1]))
        fd.add_output(fd.ops.sum(t, dims=[0]))

    for shape in [(7, 0), (0, 3), (4, 6), (0, 0)]:
        x = normal(1, shape)
        rows, cols = fd.execute([x])
        ref = np.abs(f64(x)) + 1.0
        check(rows, ref.sum(axis=1), np.float32, rtol=1e-5)
        check(cols, ref.sum(axis=0), np.float32, rtol=1e-5)


def test_reductions_over_expanded_inputs():
    """Expanded broadcasts: a stride-0 axis counts with its full extent in shapes and sums."""
    with FusionDefinition() as fd:
        rows = fd.define_tensor(shape=[-1, -1], contiguity=[None, True], dtype=DataType.Float)
        flat = fd.define_tensor(shape=[-1, -1], contiguity=[None, None], dtype=DataType.Float)
        fd.add_output(fd.ops.sum(rows, dims=[0]))
        fd.add_output(fd.ops.sum(rows, dims=[1]))
        fd.add_output(fd.ops.max(rows, dims=[0]))
        fd.add_output(fd.ops.sum(flat, dims=[1]))

    a = np.broadcast_to(normal(2, (37,)), (11, 37))
    b = np.broadcast_to(np.float32(0.75), (5, 9))
    down, across, top, const = fd.execute([a, b])
    check(down, f64(a).sum(axis=0), np.float32, rtol=1e-5)
    check(across, f64(a).sum(axis=1), np.float32, rtol=1e-5, atol=1e-5)
    check(top, a[0], np.float32)
    check(const, np.full(5, 6.75), np.float32)


def test_blockwise_scaling_between_two_reshapes():
    """Reshape + reduction: split an axis, reduce the new inner part, then merge it back."""
    with FusionDefinition() as fd:
        blocks = fd.ops.reshape(dense(fd, 2), new_shape=[10, 7, 24])
        peak = fd.ops.max(fd.ops.abs(blocks), dims=[2])
        scaled = fd.ops.div(blocks, fd.ops.broadcast(peak, is_broadcast_dim=[False, False, True]))
        fd.add_output(peak)
        fd.add_output(fd.ops.cast(fd.ops.reshape(scaled, new_shape=[10, 168]), DataType.BFloat16))

    x = normal(3, (10, 168))
    got_peak, got_scaled = fd.execute([x])
    ref = f64(x).reshape(10, 7, 24)
    ref_peak = np.abs(ref).max(axis=2)
    check(got_peak, ref_peak, np.float32)
    check(got_scaled, (ref / ref_peak[:, :, None]).reshape(10, 168), BF16, rtol=BF16_STEP)


def test_sum_over_axis_resized_to_one():
    """Slice/pad/cat: an axis cut down to size 1 can still be reduced, padded and joined."""
    with FusionDefinition() as fd:
        t = fd.ops.reshape(dense(fd, 2), new_shape=[6, 5, 3])
        last = fd.ops.pad(t, [-2, 0])  # negative widths crop; the innermost axis comes first
        first = fd.ops.slice(t, start_indices=[0, 0, 0], end_indices=[6, 5, 1])
        framed = fd.ops.pad(first, [1, 2], 4.0)
        fd.add_output(fd.ops.sum(last, dims=[2]))
        fd.add_output(fd.ops.sum(framed, dims=[2]))
        fd.add_output(fd.ops.cat([last, framed], dim=2))

    x = normal(4, (6, 15))
    cropped_sum, framed_sum, joined = fd.execute([x])
    ref = f64(x).reshape(6, 5, 3)
    ref_framed = np.pad(ref[:, :, :1], [(0, 0), (0, 0), (1, 2)], constant_values=4.0)
    check(cropped_sum, ref[:, :, 2], np.float32)
    check(framed_sum, ref_framed.sum(axis=2), np.float32, rtol=1e-6)
    check(joined, np.concatenate([ref[:, :, 2:], ref_framed], axis=2), np.float32)


def test_channel_window_with_odd_stride_and_offset():
    """Vectorization: the inner extent allows wide loads but the stride or base address does not."""
    with FusionDefinition() as fd:
        # Channels last. The contiguity flags follow memory order: N, H, W, C.
        t = fd.define_tensor(
            shape=[-1, -1, -1, -1],
            contiguity=[True, True, False, True],
            dtype=DataType.Half,
            stride_order=[3, 0, 2, 1],
        )
        fd.add_output(fd.ops.mul(fd.ops.cast(t, DataType.Float), 2.0))

    # The first call is fully aligned, so a reused kernel would be too wide for the others.
    for stored, start in [(32, 0), (19, 0), (32, 1), (22, 2), (21, 5), (32, 8)]:
        base = normal(stored + start, (2, 5, 6, stored), np.float16)
        x = base[..., start : start + 16].transpose(0, 3, 1, 2)
        (got,) = fd.execute([x])
        check(got, 2.0 * f64(x), np.float32)


def test_column_major_input_with_gaps():
    """Stride order: a column-major input with gaps between columns meets a row-major one."""
    with FusionDefinition() as fd:
        a = fd.define_tensor(
            shape=[-1, -1], contiguity=[False, True], dtype=DataType.Float, stride_order=[0, 1]
        )
        diff = fd.ops.sub(a, dense(fd, 2))
        fd.add_output(diff)
        fd.add_output(fd.ops.sum(diff, dims=[1]))

    x = normal(6, (45, 20))[:, :12].T
    y = normal(7, (12, 45))
    got, total = fd.execute([x, y])
    ref = f64(x) - f64(y)
    check(got, ref, np.float32, rtol=1e-6)
    check(total, ref.sum(axis=1), np.float32, rtol=1e-5, atol=1e-4)


def test_inplace_update_of_value_read_by_every_element():
    """In-place update: no element may see the new value of an input that is also broadcast."""
    n = 60_000
    with FusionDefinition() as fd:
        t = dense(fd, 1)
        counter = fd.define_tensor(shape=[], contiguity=[], dtype=DataType.Float)
        advanced = fd.ops.add(counter, 2.0)
        fd.add_output(advanced, counter)  # written to the input, not returned
        fd.add_output(fd.ops.sub(t, fd.ops.broadcast_in_dim(advanced, [n], [])))

    x = (np.arange(n) % 251).astype(np.float32)
    state = np.array(5.0, dtype=np.float32)
    for value in [7.0, 9.0, 11.0]:
        (got,) = fd.execute([x, state])
        check(got, f64(x) - value, np.float32)
        check(state, value, np.float32)


def test_same_value_returned_several_times():
    """Duplicate outputs: every listed output comes back, in order, even when values repeat."""
    with FusionDefinition() as fd:
        t = fd.ops.neg(dense(fd, 2))
        const = fd.ops.full(shape=[3, 5], fill_value=2.5, dtype=DataType.BFloat16)
        total = fd.ops.sum(t, dims=[0])
        for out in [const, t, total, const, t, total]:
            fd.add_output(out)

    x = normal(8, (9, 14))
    outs = fd.execute([x])
    assert len(outs) == 6
    for got_const, got_neg, got_total in [outs[:3], outs[3:]]:
        check(got_const, np.full((3, 5), 2.5), BF16)
        check(got_neg, -f64(x), np.float32)
        check(got_total, -f64(x).sum(axis=0), np.float32, rtol=1e-5, atol=1e-5)


def test_narrowing_round_trips_keep_their_rounding():
    """Cast chains: a cast to a narrower type and back is not the identity."""
    with FusionDefinition() as fd:
        t = dense(fd, 1)
        for narrow in [DataType.BFloat16, DataType.Half, DataType.Int32]:
            fd.add_output(fd.ops.cast(fd.ops.cast(t, narrow), DataType.Float))

    # These fall exactly between two bfloat16 or two half values: ties go to the even one.
    ties = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11])
    x = np.concatenate([normal(9, (500,)) * np.float32(40), ties, -ties])
    via_bf16, via_half, via_int = fd.execute([x])
    check(via_bf16, x.astype(BF16), np.float32)
    check(via_half, x.astype(np.float16), np.float32)
    check(via_int, np.trunc(f64(x)), np.float32)


def test_infinities_survive_open_bounds():
    """NaN/inf: a missing clamp bound and the start of a max or min are infinite, not just large."""
    with FusionDefinition() as fd:
        t = dense(fd, 2)
        fd.add_output(fd.ops.mul(fd.ops.clamp(t, -2.0, None), 0.25))
        fd.add_output(fd.ops.mul(fd.ops.clamp(t, None, 2.0), 0.25))
        fd.add_output(fd.ops.max(t, dims=[1]))
        fd.add_output(fd.ops.min(t, dims=[1]))

    x = normal(10, (4, 35)) * np.float32(3)
    x[0] = -np.inf
    x[1] = np.inf
    x[2, 3], x[2, 34] = np.inf, -np.inf
    floored, capped, top, bottom = fd.execute([x])
    check(floored, np.maximum(f64(x), -2.0) * 0.25, np.float32)
    check(capped, np.minimum(f64(x), 2.0) * 0.25, np.float32)
    check(top, x.max(axis=1), np.float32)
    check(bottom, x.min(axis=1), np.float32)


def test_integer_division_with_mixed_signs():
    """Integer division: div truncates, fmod follows the dividend, remainder the divisor."""
    with FusionDefinition() as fd:
        a, b = dense(fd, 1, DataType.Int), dense(fd, 1, DataType.Int)
        fd.add_output(fd.ops.div(a, b))
        fd.add_output(fd.ops.fmod(a, b))
        fd.add_output(fd.ops.remainder(a, b))

    tops = [0, 1, -1, 6, -6, 13, -13, 2**24 + 1, 2**60 + 3, -(2**60) - 3]
    pairs = [(p, q) for p in tops for q in [1, -1, 2, -3, 6, -7, 1000]]
    x = np.array([p for p, _ in pairs], dtype=np.int64)
    y = np.array([q for _, q in pairs], dtype=np.int64)
    quotient, truncated_rest, floored_rest = fd.execute([x, y])
    ref_quotient = np.sign(x) * np.sign(y) * (np.abs(x) // np.abs(y))
    check(quotient, ref_quotient, np.int64)
    check(truncated_rest, x - ref_quotient * y, np.int64)
    check(floored_rest, x % y, np.int64)


def test_layer_norm_of_rows_with_large_mean():
    """Variance cancellation: a mean far above the spread must not wipe out the variance."""
    with FusionDefinition() as fd:
        t = dense(fd, 2)
        var, mean = fd.ops.var_mean(t, dims=[1], correction=0, keepdim=True)
        fd.add_output(var)
        fd.add_output(fd.ops.mul(fd.ops.sub(t, mean), fd.ops.rsqrt(fd.ops.add(var, 1e-5))))

    offsets = np.array([0.0, 300.0, -2500.0, 4000.0, -4000.0])[:, None]
    x = (offsets + 0.5 * normal(11, (5, 96), np.float64)).astype(np.float32)
    got_var, got = fd.execute([x])
    centred = f64(x) - f64(x).mean(axis=1, keepdims=True)
    ref_var = (centred**2).mean(axis=1, keepdims=True)
    check(got_var, ref_var, np.float32, rtol=1e-2)
    check(got, centred / np.sqrt(ref_var + 1e-5), np.float32, atol=2e-2)


def test_one_definition_many_shapes():
    """Cache reuse: launch sizes must follow each call's shape, also on return to an earlier one."""
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.sum(dense(fd, 2), dims=[0]))

    shapes = [(48, 128), (48, 136), (48, 520), (48, 127), (700, 4), (1, 33), (33, 1)]
    results = []
    for seed, shape in enumerate(shapes + shapes[::-1]):
        x = normal(seed, shape)
        (got,) = fd.execute([x])
        results.append((got, f64(x).sum(axis=0)))
    # Checked last, so that a later call overwriting an earlier result is noticed too.
    for got, want in results:
        check(got, want, np.float32, rtol=1e-5, atol=5e-4)


def test_repeated_upcast_feeds_reductions_on_different_axes():
    """Segmentation: equal casts of one input are shared by reductions in separate kernels."""
    with FusionDefinition() as fd:
        t = dense(fd, 3, DataType.BFloat16)
        one, two = fd.ops.cast(t, DataType.Float), fd.ops.cast(t, DataType.Float)
        fd.add_output(fd.ops.sum(one, dims=[0, 1]))
        fd.add_output(fd.ops.sum(one, dims=[2]))
        fd.add_output(fd.ops.max(two, dims=[1]))
        fd.add_output(fd.ops.sum(fd.ops.sum(fd.ops.mul(one, two), dims=[2]), dims=[0]))

    x = normal(12, (5, 18, 44), BF16)
    outer, inner, middle, squares = fd.execute([x])
    ref = f64(x)
    check(outer, ref.sum(axis=(0, 1)), np.float32, rtol=1e-5, atol=1e-4)
    check(inner, ref.sum(axis=2), np.float32, rtol=1e-5, atol=1e-4)
    check(middle, ref.max(axis=1), np.float32)
    check(squares, (ref * ref).sum(axis=(0, 2)), np.float32, rtol=1e-5)


def test_inner_and_outer_reductions_with_prime_extents():
    """Indivisible splits: lanes past the end of an axis must not contribute to a reduction."""
    with FusionDefinition() as fd:
        # The shift makes a stray lane visible even when its load is replaced by zero.
        t = fd.ops.add(dense(fd, 2), 8.0)
        fd.add_output(fd.ops.div(t, fd.ops.sum(t, dims=[1], keepdim=True)))
        fd.add_output(fd.ops.sum(t, dims=[0]))
        fd.add_output(fd.ops.max(fd.ops.neg(t), dims=[1]))

    for shape in [(13, 1031), (257, 31), (3, 4099)]:
        x = np.random.default_rng(13).integers(1, 9, shape).astype(np.float32)
        shares, cols, top = fd.execute([x])
        ref = f64(x) + 8.0
        check(shares, ref / ref.sum(axis=1, keepdims=True), np.float32, rtol=1e-5)
        check(cols, ref.sum(axis=0), np.float32)
        check(top, (-ref).max(axis=1), np.float32)


def test_iota_product_beyond_32_bits():
    """32-bit overflow: 64-bit values made from a loop index stay 64-bit in a small kernel."""
    with FusionDefinition() as fd:
        factor = dense(fd, 1, DataType.Int)
        steps = fd.ops.iota(300, 0, 1, dtype=DataType.Int)
        fd.add_output(fd.ops.mul(steps, 50_000_017))
        fd.add_output(fd.ops.sum(fd.ops.mul(steps, factor), dims=[0]))

    x = np.full(300, 2**30 + 7, dtype=np.int64)
    scaled, total = fd.execute([x])
    index = np.arange(300, dtype=np.int64)
    check(scaled, index * 50_000_017, np.int64)
    check(total, (index * x).sum(), np.int64)
