"""Defines the builder's element types, and their counterparts in the IR."""

from enum import Enum
from typing import Any

import numpy as np

from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.errors import FuserError


class DataType(Enum):
    """Names the element types, as nvFuser spells them.

    `Int` has 64 bits. `Index` is the type of extents, and `Null` means "not given".

    A member equals NumPy's, CuPy's, JAX's and torch's type of the same name, but does not find it
    in a set or a dict.

    - `Float4_e2m1fn` holds ±0, 0.5, 1, 1.5, 2, 3, 4 and 6. A cast to it rounds to nearest even and
      saturates, and NaN becomes 6.
    - `Float8_e8m0fnu` holds the powers of two from 2⁻¹²⁷ to 2¹²⁷, and NaN. A cast to it drops the
      sign and rounds a tie up, as in torch. Zero becomes 2⁻¹²⁷, and infinity becomes NaN.
    - `Float4_e2m1fn_x2` is a pair of 4-bit floats. `define_tensor` counts pairs if it is given this
      type, and floats if it is given `Float4_e2m1fn`.
    """

    Double = "Double"
    Float = "Float"
    Half = "Half"
    BFloat16 = "BFloat16"
    Int = "Int"
    Int32 = "Int32"
    Int16 = "Int16"
    Int8 = "Int8"
    Index = "Index"
    Bool = "Bool"
    UInt64 = "UInt64"
    UInt16 = "UInt16"
    UInt8 = "UInt8"
    ComplexFloat = "ComplexFloat"
    ComplexDouble = "ComplexDouble"
    Float8_e4m3fn = "Float8_e4m3fn"
    Float8_e5m2 = "Float8_e5m2"
    Float8_e8m0fnu = "Float8_e8m0fnu"
    Float4_e2m1fn = "Float4_e2m1fn"
    Float4_e2m1fn_x2 = "Float4_e2m1fn_x2"
    Null = "Null"

    def __repr__(self) -> str:
        return f"DataType.{self.name}"

    def __eq__(self, other: object) -> bool:
        """A type also equals the same type as NumPy, CuPy, JAX or torch spell it."""
        if isinstance(other, DataType):
            return self is other
        if (name := library_type_name(other)) is None:
            return NotImplemented
        return self in _STORAGE and _STORAGE[self].library_name == name

    def __hash__(self) -> int:
        return hash(self._name_)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Through this NumPy takes the type as its own, as in `np.finfo(x.dtype)`."""
        if self not in _STORAGE:
            raise AttributeError("dtype")
        return _STORAGE[self].numpy

    def __call__(self) -> "DataType":
        """Lets `tensor.dtype` be an attribute as in NumPy, and a method as in nvFuser."""
        return self


_STORAGE = {
    DataType.Double: DType.F64,
    DataType.Float: DType.F32,
    DataType.Half: DType.F16,
    DataType.BFloat16: DType.BF16,
    DataType.Index: DType.I64,
    DataType.Int: DType.I64,
    DataType.Int32: DType.I32,
    DataType.Int16: DType.I16,
    DataType.Int8: DType.I8,
    DataType.Bool: DType.BOOL,
    DataType.UInt64: DType.U64,
    DataType.UInt16: DType.U16,
    DataType.UInt8: DType.U8,
    DataType.ComplexFloat: DType.C64,
    DataType.ComplexDouble: DType.C128,
    DataType.Float8_e4m3fn: DType.F8E4M3,
    DataType.Float8_e5m2: DType.F8E5M2,
    DataType.Float8_e8m0fnu: DType.F8E8M0,
    DataType.Float4_e2m1fn: DType.F4E2M1,
    DataType.Float4_e2m1fn_x2: DType.F4E2M1X2,
}
DATA_TYPE_OF = {dtype: data_type for data_type, dtype in _STORAGE.items()}
_BY_NAME = {dtype.library_name: data_type for dtype, data_type in DATA_TYPE_OF.items()}


def library_type_name(value: Any) -> str | None:
    """Returns NumPy's name for any array library's element type, or else `None`."""
    if (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        return str(value).removeprefix("torch.")
    if not isinstance(value, np.dtype | type | str):
        return None
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):  # an abstract type, or a string that names none
        return None
    return None if dtype.hasobject else dtype.name


def is_library_type(value: Any) -> bool:
    return not isinstance(value, str) and library_type_name(value) is not None


def as_data_type(value: Any) -> DataType:
    """Takes an element type in any library's spelling, or its name."""
    if isinstance(value, DataType):
        return value
    if (name := library_type_name(value)) not in _BY_NAME:
        raise FuserError(f"{name or repr(value)} is no element type that a fusion can hold")
    return _BY_NAME[name]


def storage(data_type: DataType) -> DType:
    """Returns the element type in the IR."""
    if not isinstance(data_type, DataType):
        raise TypeError(f"expected a DataType, such as DataType.Half, not {data_type!r}")
    if data_type is DataType.Null:
        raise FuserError(f"{data_type} is not an element type")
    if data_type is DataType.Float4_e2m1fn_x2:
        raise FuserError(f"only an input has {data_type}: use DataType.Float4_e2m1fn")
    return _STORAGE[data_type]


def category(data_type: DataType) -> Category:
    return storage(data_type).category
