"""The comparison behind `validate` accepts what rounding explains, and nothing else."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, ops
from fuser_mlir.runtime.validation import find_mismatch
from tests.hazards.fusions import define, softmax

BF16 = ml_dtypes.bfloat16


def mismatch(fd, x, output):
    return find_mismatch(fd._recording.function, [x], [output])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    ("dtype", "kind", "error"),
    [(DataType.Float, np.float32, 1e-3), (DataType.BFloat16, BF16, 0.04)],
)
def test_an_error_in_the_smallest_element_is_found(dtype, kind, error):
    fd, x = define(softmax, dtype), (3 * normal(64, 256)).astype(kind)
    weights = np.exp(x.astype(np.float32) - x.max(1, keepdims=True).astype(np.float32))
    y = (weights / weights.sum(1, keepdims=True)).astype(kind)
    assert mismatch(fd, x, y) is None
    y.flat[y.argmin()] *= 1 + error
    assert "1 of 16384 elements differ" in mismatch(fd, x, y)


def test_a_long_sum_may_be_in_any_order_but_may_not_miss_a_term():
    fd, x = define(lambda x: ops.sum(x, [1])), np.abs(normal(2, 4096)) + 1
    assert mismatch(fd, x, x.cumsum(1)[:, -1]) is None
    assert "2 of 2 elements differ" in mismatch(fd, x, x[:, 1:].sum(1))


def test_cancellation_in_single_values_is_never_a_mismatch():
    fd = define(lambda x: ops.sub(ops.exp(x), ops.exp(ops.mul(x, 1.0001))))
    for x in normal(40, 1, 1):
        off_by_an_ulp = np.nextafter(np.exp(x), np.float32(99))
        assert mismatch(fd, x, off_by_an_ulp - np.exp(x * np.float32(1.0001))) is None


def test_an_intermediate_may_round_the_other_way_only_near_a_tie():
    fd, x = define(lambda x: ops.neg(ops.cast(ops.exp(x), DataType.BFloat16))), normal(256, 256)
    near, far = (
        -(np.exp(x) * np.float32(k)).astype(BF16).astype(np.float32) for k in (1 + 2e-7, 1.001)
    )
    assert mismatch(fd, x, near) is None
    assert mismatch(fd, x, far) is not None


def test_nans_and_integers_must_be_in_place():
    x = np.float32([[1, np.nan]])
    assert mismatch(define(ops.exp), x, np.float32([[np.nan, np.nan]])) is not None
    assert mismatch(define(ops.exp), x, np.float32([[np.e, 0]])) is not None
    assert mismatch(define(lambda x: ops.lt(ops.exp(x), 3.0)), x, np.bool_([[0, 0]])) is not None
