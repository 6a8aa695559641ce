"""Axes that are empty, of size one or expanded give the values that NumPy gives."""

import numpy as np
from numpy.testing import assert_array_equal

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.defining import normal
from tests.support.expected_values import (
    assert_array,
    assert_outputs,
    dense_input,
    f64,
    seeded_normal,
    small_integers,
)
from tests.support.scheduler_fusions import define


def test_row_and_column_sums_of_empty_matrix():
    """Size-0 dims: reducing an empty axis gives zeros, keeping it gives an empty result."""
    with FusionDefinition() as fd:
        t = fd.ops.add(fd.ops.abs(dense_input(fd, 2)), 1.0)
        fd.add_output(fd.ops.sum(t, dims=[1]))
        fd.add_output(fd.ops.sum(t, dims=[0]))

    for shape in [(7, 0), (0, 3), (4, 6), (0, 0)]:
        x = seeded_normal(1, shape)
        rows, cols = fd.execute([x])
        ref = np.abs(f64(x)) + 1.0
        assert_array(rows, ref.sum(axis=1), np.float32, rtol=1e-5)
        assert_array(cols, ref.sum(axis=0), np.float32, rtol=1e-5)


def test_reductions_over_expanded_inputs():
    """Expanded broadcasts: a stride-0 axis counts with its full extent in shapes and sums."""
    with FusionDefinition() as fd:
        rows = fd.define_tensor(shape=[-1, -1], contiguity=[None, True], dtype=DataType.Float)
        flat = fd.define_tensor(shape=[-1, -1], contiguity=[None, None], dtype=DataType.Float)
        fd.add_output(fd.ops.sum(rows, dims=[0]))
        fd.add_output(fd.ops.sum(rows, dims=[1]))
        fd.add_output(fd.ops.max(rows, dims=[0]))
        fd.add_output(fd.ops.sum(flat, dims=[1]))

    a = np.broadcast_to(seeded_normal(2, (37,)), (11, 37))
    b = np.broadcast_to(np.float32(0.75), (5, 9))
    down, across, top, const = fd.execute([a, b])
    assert_array(down, f64(a).sum(axis=0), np.float32, rtol=1e-5)
    assert_array(across, f64(a).sum(axis=1), np.float32, rtol=1e-5, atol=1e-5)
    assert_array(top, a[0], np.float32)
    assert_array(const, np.full(5, 6.75), np.float32)


def test_sum_over_axis_resized_to_one():
    """Slice/pad/cat: an axis cut down to size 1 can still be reduced, padded and joined."""
    with FusionDefinition() as fd:
        t = fd.ops.reshape(dense_input(fd, 2), new_shape=[6, 5, 3])
        last = fd.ops.pad(t, [-2, 0])  # negative widths crop; the innermost axis comes first
        first = fd.ops.slice(t, start_indices=[0, 0, 0], end_indices=[6, 5, 1])
        framed = fd.ops.pad(first, [1, 2], 4.0)
        fd.add_output(fd.ops.sum(last, dims=[2]))
        fd.add_output(fd.ops.sum(framed, dims=[2]))
        fd.add_output(fd.ops.cat([last, framed], dim=2))

    x = seeded_normal(4, (6, 15))
    cropped_sum, framed_sum, joined = fd.execute([x])
    ref = f64(x).reshape(6, 5, 3)
    ref_framed = np.pad(ref[:, :, :1], [(0, 0), (0, 0), (1, 2)], constant_values=4.0)
    assert_array(cropped_sum, ref[:, :, 2], np.float32)
    assert_array(framed_sum, ref_framed.sum(axis=2), np.float32, rtol=1e-6)
    assert_array(joined, np.concatenate([ref[:, :, 2:], ref_framed], axis=2), np.float32)


def test_empty_axes_and_empty_pieces():
    fd = define(lambda x: [ops.max(x, [1]), ops.cat([x, ops.pad(x, [1, 1], 2.0), x], 1)])
    assert_outputs(fd, [small_integers(7, 0)], [np.full(7, -np.inf), np.full((7, 2), 2)])


def test_variance_over_an_axis_bound_to_one():
    fd = define(lambda x: [*ops.var_mean(x, [1], 0), ops.var(x, [1], 1)])
    x = small_integers(5, 1)
    assert_outputs(fd, [x], [np.zeros(5), x[:, 0], np.full(5, np.nan)])


def test_an_expanded_axis_is_reshaped_padded_and_returned_at_its_full_size():
    def build(x):
        return [ops.reshape(x, [-1]), ops.pad(x, [0, 0, 1, 0]), ops.sum(x, [0]), ops.set(x)]

    x = np.broadcast_to(small_integers(6), (4, 6))
    expected = [x.ravel(), np.pad(x, [(1, 0), (0, 0)]), x.sum(0), x]
    assert_outputs(define(build, contiguity=[None, True]), [x], expected)


def test_reducing_a_broadcast_axis_together_with_a_real_one():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], [True, False])
        fd.add_output(ops.sum(ops.broadcast(x, [True, False, True, False]), [2, 3]))
    fd.validate([normal(24, 9)[:, ::3]])


def test_a_squeeze_of_a_broadcast_of_a_reduction_counts_only_visible_axes():
    with FusionDefinition() as fd:
        total = ops.sum(fd.define_tensor([3, 2, 1, 5]), [0], True)
        fd.add_output(ops.neg(ops.squeeze(total, [0, 2])))
    x = normal(3, 2, 1, 5).round()
    assert_array_equal(fd.execute([x])[0], -x.sum((0, 2)))


def test_the_size_of_an_axis_that_is_expanded_to_one():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, 4], [None, True])
        fd.add_output(ops.cat([ops.mul(x, x.size(0)), x], 0))
    for rows in (1, 3):
        x = np.broadcast_to(normal(4), (rows, 4))
        assert_array_equal(fd.execute([x])[0], np.concatenate([x * rows, x]))
