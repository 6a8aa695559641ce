"""A maximum or minimum takes -0 as less than +0, in kernels and in the reference evaluator."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir.reference.evaluator import evaluate
from tests.support.defining import define

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ml_dtypes.float8_e5m2]


def extremes(ops, x, y):
    results = [ops.maximum(x, y), ops.minimum(x, y)]
    return results + [f(x, 1) for f in (ops.max, ops.min, ops.cummax, ops.cummin)]


@pytest.mark.parametrize("kind", FLOATS)
def test_extremes_order_the_zeros(kind):
    negative = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], bool)
    x, y = (np.where(flags, -0.0, 0.0).astype(kind) for flags in (negative, negative[:, ::-1]))
    both, either = np.logical_and, np.logical_or
    expected = [join(negative, negative[:, ::-1]) for join in (both, either)]
    expected += [both.reduce(negative, 1), either.reduce(negative, 1)]
    expected += [both.accumulate(negative, 1), either.accumulate(negative, 1)]
    fd = define(extremes, x, y)
    sizes = {"s0_0": 4, "s0_1": 2, "s1_0": 4, "s1_1": 2}
    for results in (fd.execute([x, y]), evaluate(fd._recording.function, [x, y], sizes)):
        assert [np.signbit(r).tolist() for r in results] == [e.tolist() for e in expected]


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_nan_wins_over_any_number(kind):
    x = np.array([np.nan, 1, -np.inf, 0], kind)
    y = np.array([1, np.nan, 2, -1], kind)
    fd = define(lambda ops, x, y: [ops.maximum(x, y), ops.minimum(x, y)], x, y)
    fd.validate([x, y], [np.maximum(x, y), np.minimum(x, y)])
