"""Reductions are right over ragged extents, and when a fusion has several."""

import numpy as np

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
from tests.support.scheduler_fusions import define, layer_norm, softmax


def test_repeated_upcast_feeds_reductions_on_different_axes():
    """Segmentation: equal casts of one input are shared by reductions in separate kernels."""
    with FusionDefinition() as fd:
        t = dense_input(fd, 3, DataType.BFloat16)
        one, two = fd.ops.cast(t, DataType.Float), fd.ops.cast(t, DataType.Float)
        fd.add_output(fd.ops.sum(one, dims=[0, 1]))
        fd.add_output(fd.ops.sum(one, dims=[2]))
        fd.add_output(fd.ops.max(two, dims=[1]))
        fd.add_output(fd.ops.sum(fd.ops.sum(fd.ops.mul(one, two), dims=[2]), dims=[0]))

    x = seeded_normal(12, (5, 18, 44), BF16)
    outer, inner, middle, squares = fd.execute([x])
    ref = f64(x)
    assert_array(outer, ref.sum(axis=(0, 1)), np.float32, rtol=1e-5, atol=1e-4)
    assert_array(inner, ref.sum(axis=2), np.float32, rtol=1e-5, atol=1e-4)
    assert_array(middle, ref.max(axis=1), np.float32)
    assert_array(squares, (ref * ref).sum(axis=(0, 2)), np.float32, rtol=1e-5)


def test_inner_and_outer_reductions_with_prime_extents():
    """Indivisible splits: lanes past the end of an axis must not contribute to a reduction."""
    with FusionDefinition() as fd:
        # The shift makes a stray lane visible even when its load is replaced by zero.
        t = fd.ops.add(dense_input(fd, 2), 8.0)
        fd.add_output(fd.ops.div(t, fd.ops.sum(t, dims=[1], keepdim=True)))
        fd.add_output(fd.ops.sum(t, dims=[0]))
        fd.add_output(fd.ops.max(fd.ops.neg(t), dims=[1]))

    for shape in [(13, 1031), (257, 31), (3, 4099)]:
        x = np.random.default_rng(13).integers(1, 9, shape).astype(np.float32)
        shares, cols, top = fd.execute([x])
        ref = f64(x) + 8.0
        assert_array(shares, ref / ref.sum(axis=1, keepdims=True), np.float32, rtol=1e-5)
        assert_array(cols, ref.sum(axis=0), np.float32)
        assert_array(top, (-ref).max(axis=1), np.float32)


def test_the_holes_of_an_indivisible_split_add_nothing():
    fd = define(lambda x: [ops.sum(ops.add(x, 1.0), [1]), ops.max(ops.sub(x, 20.0), [0])])
    x = small_integers(13, 131)
    assert_outputs(fd, [x], [(x + 1).sum(1), (x - 20).max(0)])


def test_two_reductions_in_a_row_over_a_ragged_block():
    fd = define(lambda x: softmax(layer_norm(x)), DataType.BFloat16)
    fd.validate([small_integers(3, 1031, dtype=BF16)])
