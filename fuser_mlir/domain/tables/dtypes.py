"""Defines the element types."""

from __future__ import annotations

from enum import Enum, IntEnum
from typing import Any

import ml_dtypes
import numpy as np


class Category(IntEnum):
    """The kinds of number stand in the order in which they win a type promotion."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class DType(Enum):
    """An element type has a spelling in the IR, a category and a NumPy counterpart."""

    BOOL = "i1", Category.BOOL, np.bool_
    I8 = "i8", Category.INTEGER, np.int8
    U8 = "ui8", Category.INTEGER, np.uint8
    I16 = "i16", Category.INTEGER, np.int16
    U16 = "ui16", Category.INTEGER, np.uint16
    I32 = "i32", Category.INTEGER, np.int32
    I64 = "i64", Category.INTEGER, np.int64
    U64 = "ui64", Category.INTEGER, np.uint64
    F4E2M1X2 = "f4E2M1FNx2", Category.INTEGER, np.uint8
    """A byte holds two 4-bit floats, the first in its low half. NumPy knows it only as a byte."""
    F4E2M1 = "f4E2M1FN", Category.FLOAT, ml_dtypes.float4_e2m1fn
    """Each of these takes a byte."""
    F8E8M0 = "f8E8M0FNU", Category.FLOAT, ml_dtypes.float8_e8m0fnu
    F8E4M3 = "f8E4M3FN", Category.FLOAT, ml_dtypes.float8_e4m3fn
    F8E5M2 = "f8E5M2", Category.FLOAT, ml_dtypes.float8_e5m2
    F16 = "f16", Category.FLOAT, np.float16
    BF16 = "bf16", Category.FLOAT, ml_dtypes.bfloat16
    F32 = "f32", Category.FLOAT, np.float32
    F64 = "f64", Category.FLOAT, np.float64
    C64 = "complex64", Category.COMPLEX, np.complex64
    C128 = "complex128", Category.COMPLEX, np.complex128

    def __init__(self, spelling: str, category: Category, scalar_type: type) -> None:
        self.spelling = spelling
        self.category = category
        self.numpy: np.dtype[Any] = np.dtype(scalar_type)
        self.itemsize: int = self.numpy.itemsize
        self.is_float = category is Category.FLOAT
        self.is_complex = category is Category.COMPLEX
        self.is_reduced_float = self.is_float and self.itemsize < 4
        self.is_half_width_float = self.is_float and self.itemsize == 2
        self.is_narrow_integer = category is Category.INTEGER and self.itemsize < 4
        self.is_unsigned = self.numpy.kind == "u"

    @property
    def for_math(self) -> DType:
        """Floats of up to 16 bits are storage formats: all arithmetic on them happens in f32."""
        return DType.F32 if self.is_reduced_float else self

    @property
    def library_name(self) -> str:
        """This is the name that NumPy or torch has for the type."""
        return "float4_e2m1fn_x2" if self is DType.F4E2M1X2 else self.numpy.name

    @property
    def allocated_as(self) -> DType:
        """The array libraries of a GPU lack 4-bit floats that take a byte each."""
        return DType.U8 if self is DType.F4E2M1 else self

    @property
    def real(self) -> DType:
        """This is the type of a complex number's parts. Any other type is its own."""
        return {DType.C64: DType.F32, DType.C128: DType.F64}.get(self, self)

    @property
    def complex(self) -> DType:
        """This is the narrowest complex type that is as precise."""
        return DType.C128 if self.real is DType.F64 else DType.C64

    @property
    def lowest(self) -> int:
        """This is the smallest value of an integer type."""
        return int(np.iinfo(self.numpy).min)

    @property
    def highest(self) -> int:
        return int(np.iinfo(self.numpy).max)

    __hash__ = object.__hash__  # Enum's runs Python code

    def __str__(self) -> str:
        return self.spelling


DTYPE_BY_SPELLING = {dtype.spelling: dtype for dtype in DType}
DTYPE_BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype is not DType.F4E2M1X2}
Number = bool | int | float | complex
