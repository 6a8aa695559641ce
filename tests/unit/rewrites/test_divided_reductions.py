"""Reductions that could not be read in whole vectors are divided in two."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import FusionDefinition, ops
from tests.support.defining import define, normal, steps

TINY = "simulator:tiny"


def test_a_channels_last_group_norm_reduces_its_pixels_first():
    x = normal(2, 300, 30).transpose(0, 2, 1) + 5
    with FusionDefinition() as fd:
        groups = ops.reshape(fd.from_pytorch(x, static_sizes=True), [2, 6, 5, 300])
        variance, mean = ops.var_mean(groups, [2, 3], 0, True)
        fd.add_output((groups - mean) * ops.rsqrt(variance))
    wide = x.reshape(2, 6, 5, 300).astype(float)
    wanted = (wide - wide.mean((2, 3), keepdims=True)) / wide.std((2, 3), keepdims=True)
    fd.validate([x], [wanted], device=TINY)
    assert steps(fd, [x], TINY)[0] == "reduction"


@pytest.mark.parametrize(
    "rows, is_divided", [(2048, True), (2049, True), (2055, True), (2047, False)]
)
def test_rows_of_odd_length_are_summed_several_at_a_time(rows, is_divided):
    x = normal(rows, 19, dtype=ml_dtypes.bfloat16)
    x[-1, ::2] = 9
    fd = define(lambda ops, x: ops.max(ops.abs(x), [0]), x)
    fd.validate([x], [np.abs(x).max(0)], device=TINY)
    assert len(fd.explain([x], device=TINY).segments) == 1 + is_divided


@pytest.mark.parametrize("shape, axes", [((40, 100, 3), [1]), ((2, 30, 70, 2), [1, 2])])
def test_each_of_a_few_channels_is_reduced_along_its_points(shape, axes):
    x = normal(*shape) + np.arange(shape[-1], dtype=np.float32)
    with FusionDefinition() as fd:
        for result in ops.var_mean(fd.from_pytorch(x, static_sizes=True), axes, 0):
            fd.add_output(result)
    wide = x.astype(float)
    fd.validate([x], [wide.var(tuple(axes)), wide.mean(tuple(axes))], device=TINY)
    assert any("cat" in segment.summary for segment in fd.explain([x], device=TINY).segments)
