"""Defines what a cast means, on NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY, Category, DType, Number

_F8E4M3_LARGEST, _F4E2M1_LARGEST, _F8E8M0_LEAST = 448.0, 6.0, 2.0**-127


def convert(values: ArrayLike, dtype: DType) -> NDArray[Any]:
    """Floats round once, to nearest even. Integers wrap. Float to int truncates and saturates.

    f8E4M3FN and f4E2M1FN have no infinity, and saturate too. The latter takes NaN to 6, as the
    GPUs that convert it do. f8E8M0FNU has no sign and no zero, and rounds a tie up, as torch does.
    Complex to real drops the imaginary part.
    """
    array = np.asarray(values)
    if array.dtype.kind == "c" and dtype.category in (Category.INTEGER, Category.FLOAT):
        array = np.real(array)
    source = DTYPE_BY_NUMPY[array.dtype]
    with np.errstate(all="ignore"):
        if source.is_reduced_float:
            array = array.astype(np.float32)
        if source.is_float and dtype.category is Category.INTEGER:
            above, below = array >= float(dtype.highest + 1), array <= float(dtype.lowest)
            inside = np.where(above | below | np.isnan(array), 0, array).astype(dtype.numpy)
            highest, lowest = np.array([dtype.highest, dtype.lowest], dtype.numpy)
            return np.where(above, highest, np.where(below, lowest, inside))
        if dtype.is_reduced_float:
            array = round_to_odd(array)
        if dtype is DType.F8E4M3:
            array = np.asarray(array.clip(-_F8E4M3_LARGEST, _F8E4M3_LARGEST))
        elif dtype is DType.F4E2M1:
            array = np.where(np.isnan(array), np.float32(_F4E2M1_LARGEST), array)
        elif dtype is DType.F8E8M0:
            array = np.asarray(np.maximum(np.abs(array), np.float32(_F8E8M0_LEAST)))
        return array.astype(dtype.numpy)


def convert_number(value: Number, dtype: DType) -> Number:
    wide = float(value) if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64 else value
    result = convert(wide, dtype)
    return float(result) if dtype.is_float else result.item()


def round_to_odd(array: NDArray[Any]) -> NDArray[np.float32]:
    """Rounds to f32, and sets the last bit if that is inexact. Narrowing again then rounds once."""
    if array.dtype in (np.float32, np.bool_):
        return array.astype(np.float32)
    with np.errstate(all="ignore"):
        if array.dtype.itemsize == 8 and array.dtype.kind in "iu":  # first make it fit an f64
            sticky = np.where(array & 0x7FF != 0, array & ~array.dtype.type(0x7FF) | 0x800, array)
            array = np.where(np.abs(array.astype(np.float64)) < 2.0**53, array, sticky)
        exact = array.astype(np.float64)
        nearest = exact.astype(np.float32)
        bits = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(exact)).astype(np.uint32)
        return np.asarray(bits | (nearest != exact).astype(np.uint32)).view(np.float32)
