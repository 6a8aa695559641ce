"""These functions make tensors. Without a type, one of floats is weak, as Python's floats are."""

from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard.manipulation import broadcast_arrays
from fuser_mlir.frontend.arrays.standard.table import FUNCTIONS, listed, standard, typed
from fuser_mlir.frontend.data_type import DataType, as_data_type, category
from fuser_mlir.frontend.operators.tensor_indices import from_numbers
from fuser_mlir.frontend.recording import is_traced
from fuser_mlir.frontend.values import Operand, Size, TensorView, as_tensor, as_val


def _by_default(x: TensorView, dtype: Any) -> TensorView:
    """Gives a tensor that was made in Python's types the one that was asked for, if any."""
    x._is_weak = is_traced() and category(x.dtype) >= Category.FLOAT
    return typed(x, dtype)


def _is_integral(*numbers: Operand) -> bool:
    return all(category(as_val(number).dtype) < Category.FLOAT for number in numbers)


@standard
def asarray(
    obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> TensorView:
    if isinstance(obj, TensorView):
        return typed(ops.set(obj) if copy else obj, dtype)
    return from_numbers(obj, None if dtype is None else as_data_type(dtype))


@standard
def full(shape: Any, fill_value: Operand, dtype: Any = None, *, device: Any = None) -> TensorView:
    if dtype is not None:
        return ops.full(listed(shape), fill_value, as_data_type(dtype))
    value = as_val(fill_value)
    result = ops.full(listed(shape), value, value.dtype)
    return result if value.is_tensor() else _by_default(result, None)


@standard
def full_like(
    x: TensorView, /, fill_value: Operand, dtype: Any = None, *, device: Any = None
) -> TensorView:
    result = full(as_tensor(x).shape, fill_value, x.dtype if dtype is None else dtype)
    result._is_weak = dtype is None and x._is_weak
    return result


def _add_filled(name: str, number: float) -> None:
    FUNCTIONS[name] = lambda shape, dtype=None, *, device=None: full(shape, number, dtype)
    FUNCTIONS[f"{name}_like"] = lambda x, dtype=None, *, device=None: full_like(x, number, dtype)


_add_filled("zeros", 0.0)
_add_filled("ones", 1.0)
_add_filled("empty", 0.0)


@standard
def arange(
    start: Operand,
    /,
    stop: Operand | None = None,
    step: Operand = 1,
    dtype: Any = None,
    *,
    device: Any = None,
) -> TensorView:
    first, last, stride = map(as_val, (0, start, step) if stop is None else (start, stop, step))
    if stride._constant == 0:
        raise FuserError("step must not be zero")
    if not _is_integral(first, last, stride):
        count = ops.cast(ops.ceil(ops.truediv(ops.sub(last, first), stride)), DataType.Int)
        return _by_default(ops.iota(ops.maximum(count, 0), first, stride, DataType.Double), dtype)
    if first._constant == 0 and stride._constant == 1:
        is_extent = last.dtype is DataType.Index and last._size is not None and last._size.name
        return typed(ops.iota(last if is_extent else ops.maximum(last, 0)), dtype)
    return typed(ops.iota(ops.maximum(-((first - last) // stride), 0), first, stride), dtype)


@standard
def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: Size,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> TensorView:
    steps = ops.maximum(ops.sub(num, int(endpoint)), 1)
    return _by_default(
        ops.lerp(ops.mul(start, 1.0), stop, ops.iota(num, dtype=DataType.Double) / steps), dtype
    )


@standard
def eye(
    n_rows: Size,
    n_cols: Size | None = None,
    /,
    k: Size = 0,
    dtype: Any = None,
    *,
    device: Any = None,
) -> TensorView:
    is_one = ops.iota(n_rows)[:, None] + k == ops.iota(n_rows if n_cols is None else n_cols)
    return typed(is_one, dtype) if dtype else _by_default(ops.cast(is_one, DataType.Double), None)


@standard
def meshgrid(*arrays: TensorView, indexing: str = "xy") -> list[TensorView]:
    if indexing not in ("xy", "ij"):
        raise FuserError(f'indexing must be "xy" or "ij", not {indexing!r}')
    places = list(range(len(arrays)))
    if indexing == "xy":
        places[:2] = reversed(places[:2])
    flags = ([axis != place for axis in range(len(arrays))] for place in places)
    return [x._twin() for x in broadcast_arrays(*map(ops.broadcast, arrays, flags))]


@standard
def tril(x: TensorView, /, k: Size = 0) -> TensorView:
    return ops.tril(x, k)


@standard
def triu(x: TensorView, /, k: Size = 0) -> TensorView:
    return ops.triu(x, k)
