"""These functions convert element types and answer questions about them."""

from types import SimpleNamespace
from typing import Any

import ml_dtypes

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.domain.tables.value_sets import holds_all
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard.table import standard, viewed
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, as_data_type, storage
from fuser_mlir.frontend.values import TensorView, Val, as_val
from fuser_mlir.frontend.values.result_types import common_type

_KINDS = {
    "bool": {Category.BOOL},
    "signed integer": {Category.INTEGER},
    "unsigned integer": {Category.INTEGER},
    "integral": {Category.INTEGER},
    "real floating": {Category.FLOAT},
    "complex floating": {Category.COMPLEX},
    "numeric": {Category.INTEGER, Category.FLOAT, Category.COMPLEX},
}


def _type_of(given: Any) -> DataType:
    return given.dtype if isinstance(given, Val) else as_data_type(given)


@standard
def astype(x: TensorView, dtype: Any, /, *, copy: bool = True, device: Any = None) -> TensorView:
    data_type = as_data_type(dtype)
    if copy or x._is_weak or data_type is not (x._widened_from or x.dtype):
        return ops.cast(x, data_type)
    return x if data_type is x.dtype else viewed(ops.cast(x, data_type), x)


@standard
def can_cast(source: Any, to: Any, /) -> bool:
    return holds_all(storage(_type_of(to)), storage(_type_of(source)))


@standard
def finfo(given: Any, /) -> SimpleNamespace:
    dtype = storage(_type_of(given)).real
    limits = ml_dtypes.finfo(dtype.numpy)
    numbers = {n: float(getattr(limits, n)) for n in ("eps", "max", "min", "smallest_normal")}
    return SimpleNamespace(
        bits=limits.bits, dtype=DATA_TYPE_OF[dtype], tiny=numbers["smallest_normal"], **numbers
    )


@standard
def iinfo(given: Any, /) -> SimpleNamespace:
    dtype = storage(data_type := _type_of(given))
    return SimpleNamespace(
        bits=8 * dtype.itemsize, dtype=data_type, max=dtype.highest, min=dtype.lowest
    )


@standard
def isdtype(dtype: Any, kind: Any) -> bool:
    stored = storage(as_data_type(dtype))
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return stored is storage(as_data_type(kind))
    if kind not in _KINDS:
        raise FuserError(f"the kind must be one of {', '.join(_KINDS)}, not {kind!r}")
    has_sign = not kind.endswith("signed integer") or stored.is_unsigned == kind.startswith("un")
    return stored.category in _KINDS[kind] and has_sign


@standard
def result_type(*given: Any) -> DataType:
    is_value = [isinstance(x, Val | bool | int | float | complex) for x in given]
    pairs = zip(given, is_value, strict=True)
    return common_type(
        [as_val(x) if known else ops.full([2], 0, _type_of(x)) for x, known in pairs]
    )


def promoted(tensors: Any) -> list[TensorView]:
    """Casts tensors to one type, unless they would have one in an array library."""
    if len({x._widened_from or x.dtype for x in tensors if not x._is_weak}) < 2:
        return list(tensors)
    return [ops.cast(x, common_type(tensors)) for x in tensors]
