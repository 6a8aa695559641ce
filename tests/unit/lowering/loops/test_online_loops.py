"""Maxima that run online, loops that masks bound and folded axes, all scheduled by hand."""

import math

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ParallelType, ops
from fuser_mlir.errors import ScheduleError

ROWS, KEYS = 6, 50


def scheduled(formula, kind=ParallelType.online):
    """`formula` gives a sum along the keys from the scores, their peak and the values."""
    with FusionDefinition() as fd:
        x, y = (fd.define_tensor([ROWS, KEYS], True, DataType.Float) for _ in "xy")
        scores = x * 2.0
        peak = ops.max(scores, [1])
        fd.add_output(out := ops.sum(formula(scores, peak[:, None], y), [1]))
        total = out.cache_before()
        for tensor in (scores, peak, total):
            tensor.split(1, 8)
        for tensor in (scores, peak, total, out):
            tensor.axis(0).parallelize(ParallelType.block_x)
        peak.axis(1).parallelize(kind)
        scores.inline_at(2)
    return fd


def inputs():
    x, y = np.random.default_rng(0).normal(size=(2, ROWS, KEYS)).astype("f4")
    x[0] += np.arange(KEYS) * 20
    x[1, :20] = x[2] = -np.inf
    return [x, y]


def test_a_sum_is_rescaled_as_the_peak_rises():
    x, y = inputs()
    (got,) = scheduled(lambda s, peak, y: ops.exp(s - peak) * y).manual_execute([x, y])
    with np.errstate(invalid="ignore"):
        expected = (np.exp(2 * x - 2 * x.max(1, keepdims=True)) * y).sum(1)
    assert np.isnan(expected).tolist() == [row == 2 for row in range(ROWS)]
    np.testing.assert_allclose(got, expected, 1e-5, 1e-6)


def test_a_guarded_peak_gives_a_hidden_row_no_weight():
    fd = scheduled(lambda s, peak, y: ops.exp(s - ops.where(peak == -math.inf, 0.0, peak)) * y)
    assert fd.manual_execute(inputs())[0][2] == 0


@pytest.mark.parametrize(
    "formula",
    [
        lambda s, peak, y: s - peak,
        lambda s, peak, y: ops.exp(s - peak) + y,
        lambda s, peak, y: ops.exp(s - peak) * ops.exp(s - peak),
        lambda s, peak, y: y / ops.exp(s - peak),
        lambda s, peak, y: ops.where(y > 0, ops.exp(s - peak), 1.0),
    ],
)
def test_other_uses_of_a_running_peak_are_refused(formula):
    with pytest.raises(ScheduleError, match="cannot run online: .* no sum of terms with a factor"):
        scheduled(formula).manual_execute(inputs())


def masked_sums(kind):
    with FusionDefinition() as fd:
        x = fd.define_tensor([KEYS, KEYS], True, DataType.Float)
        row, key = ops.iota(KEYS)[:, None], ops.iota(KEYS)
        fd.add_output(out := ops.sum(x * ops.cast((key <= row) & (row - key < 8), x.dtype), [1]))
        total = out.cache_before()
        total.split(1, 8).axis(1).parallelize(kind)
        for tensor in (total, out):
            tensor.fold(0).axis(0).parallelize(ParallelType.grid_x)
    return fd


def test_a_bounded_loop_never_reads_the_chunks_that_a_mask_hides():
    row, key = np.arange(KEYS)[:, None], np.arange(KEYS)
    is_near = (key // 8 <= row // 8) & (key // 8 >= (row - 7) // 8)
    x = np.where(is_near, key + 1, np.nan).astype("f4")
    (got,) = masked_sums(ParallelType.bounded).manual_execute([x])
    np.testing.assert_array_equal(got, np.where((key <= row) & (row - key < 8), x, 0).sum(1))
    assert np.isnan(masked_sums(ParallelType.serial).manual_execute([x])[0]).all()
