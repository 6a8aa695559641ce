"""Inputs for small cases, and comparisons with values that are worked out in NumPy."""

import ml_dtypes
import numpy as np
from numpy.testing import assert_array_equal

from fuser_mlir import (
    DataType,
)

BF16 = ml_dtypes.bfloat16
BF16_STEP = 2.0**-7  # one rounding step of bfloat16, relative to the value


def seeded_normal(seed, shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def small_integers(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(dtype)


def f64(array):
    return np.asarray(array).astype(np.float64)


def dense_input(fd, rank, dtype=DataType.Float):
    """A contiguous input whose extents are all symbolic."""
    return fd.define_tensor(shape=[-1] * rank, contiguity=[True] * rank, dtype=dtype)


def assert_array(got, want, dtype, rtol=0.0, atol=0.0):
    """Exact unless a tolerance is given; NaNs and infinities must match in place."""
    want = np.asarray(want)
    assert isinstance(got, np.ndarray)
    assert got.shape == want.shape
    assert got.dtype == np.dtype(dtype)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(f64(got), f64(want), rtol=rtol, atol=atol, equal_nan=True)


def assert_outputs(fd, inputs, expected):
    for got, want in zip(fd.execute(inputs), expected, strict=True):
        assert got.shape == np.shape(want)
        assert_array_equal(got.astype(np.float64), np.asarray(want).astype(np.float64))
