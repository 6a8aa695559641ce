"""Reshapes, slices, pads and scatters keep their meaning in chains and around reductions."""

import numpy as np
from numpy.testing import assert_array_equal

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.defining import normal
from tests.support.expected_values import (
    BF16,
    BF16_STEP,
    assert_array,
    assert_outputs,
    dense_input,
    f64,
    seeded_normal,
    small_integers,
)
from tests.support.scheduler_fusions import define


def test_blockwise_scaling_between_two_reshapes():
    """Reshape + reduction: split an axis, reduce the new inner part, then merge it back."""
    with FusionDefinition() as fd:
        blocks = fd.ops.reshape(dense_input(fd, 2), new_shape=[10, 7, 24])
        peak = fd.ops.max(fd.ops.abs(blocks), dims=[2])
        scaled = fd.ops.div(blocks, fd.ops.broadcast(peak, is_broadcast_dim=[False, False, True]))
        fd.add_output(peak)
        fd.add_output(fd.ops.cast(fd.ops.reshape(scaled, new_shape=[10, 168]), DataType.BFloat16))

    x = seeded_normal(3, (10, 168))
    got_peak, got_scaled = fd.execute([x])
    ref = f64(x).reshape(10, 7, 24)
    ref_peak = np.abs(ref).max(axis=2)
    assert_array(got_peak, ref_peak, np.float32)
    assert_array(got_scaled, (ref / ref_peak[:, :, None]).reshape(10, 168), BF16, rtol=BF16_STEP)


def test_reducing_part_of_an_axis_regrouped_across_stored_axes():
    def build(x):
        groups = ops.reshape(x, [4, 3, 5])
        return ops.reshape(ops.sub(groups, ops.sum(groups, [1], True)), [6, 10])

    groups = (x := small_integers(6, 10)).reshape(4, 3, 5)
    assert_outputs(define(build), [x], [(groups - groups.sum(1, keepdims=True)).reshape(6, 10)])


def test_resizes_around_a_reduction_keep_their_bounds():
    def build(x):
        inner = ops.slice(ops.slice(x, [1, 2], [9, 12]), [1, 1], [6, 99])
        return ops.pad(ops.sum(ops.pad(inner, [-2, 3], 5.0), [1]), [2, -1], -1.0)

    x = small_integers(8, 13)
    assert_outputs(define(build), [x], [[-1, -1, *(x[2:6, 5:12].sum(1) + 15)]])


def test_slices_of_slices_keep_their_sizes_small():
    with FusionDefinition() as fd:
        t = fd.define_tensor([-1], True)
        for _ in range(20):
            t = ops.slice(t, [1], t.shape())
        fd.add_output(ops.neg(t))
    x = normal(70)
    assert_array_equal(fd.execute([x])[0], -x[20:])


def test_a_long_chain_of_regrouping_reshapes():
    x = expected = normal(6, 70)
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x, static_sizes=True)
        for rows in [4, 15, 6, 35] * 5:
            t, expected = (
                ops.permute(ops.reshape(t, [rows, -1]), [1, 0]),
                expected.reshape(rows, -1).T,
            )
        fd.add_output(t)
    assert_array_equal(fd.execute([x])[0], expected)


def test_scattering_more_results_of_a_reduction_than_the_target_has_places():
    x, index = normal(2, 6, 4).round(), np.int64([[0] * 4] * 5 + [[2] * 4])
    x[:, :5] = x[:, :1]  # the duplicates agree
    inputs = [np.zeros((3, 4), np.float32), index, x]
    with FusionDefinition() as fd:
        target, places, terms = (fd.from_pytorch(each, static_sizes=True) for each in inputs)
        fd.add_output(ops.scatter(target, places, ops.sum(terms, [0]), 0))
    assert_array_equal(fd.execute(inputs)[0], [x[:, 0].sum(0), [0] * 4, x[:, 5].sum(0)])
