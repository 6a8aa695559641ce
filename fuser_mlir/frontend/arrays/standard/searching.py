"""These functions find, sort and pick elements."""

from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard.manipulation import along, flattened
from fuser_mlir.frontend.arrays.standard.table import FUNCTIONS, Function, needs_the_data, standard
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.values import Operand, TensorView

_UNTRACEABLE = "from_dlpack nonzero unique_all unique_counts unique_inverse unique_values"
FUNCTIONS.update(dict.fromkeys(_UNTRACEABLE.split(), needs_the_data))


def _position(op: Function, x: TensorView, axis: int | None, keepdims: bool) -> TensorView:
    if axis is not None:
        return op(x, axis, keepdims)
    found = op(flattened(x), 0)
    return ops.broadcast(found, [True] * x.ndim) if keepdims else found


@standard
def argmax(x: TensorView, /, axis: int | None = None, *, keepdims: bool = False) -> TensorView:
    return _position(ops.argmax, x, axis, keepdims)


@standard
def argmin(x: TensorView, /, axis: int | None = None, *, keepdims: bool = False) -> TensorView:
    return _position(ops.argmin, x, axis, keepdims)


@standard
def argsort(
    x: TensorView, /, axis: int = -1, descending: bool = False, *, stable: bool = True
) -> TensorView:
    return ops.argsort(x, axis, descending)


@standard
def sort(
    x: TensorView, /, axis: int = -1, descending: bool = False, *, stable: bool = True
) -> TensorView:
    return ops.sort(x, axis, descending, stable)[0]


@standard
def searchsorted(
    x1: TensorView, x2: Any, /, side: str = "left", sorter: TensorView | None = None
) -> TensorView:
    """Counts the smaller elements, and so compares each value with all of them."""
    if side not in ("left", "right") or x1.ndim != 1:
        raise FuserError('takes a vector, and the side "left" or "right"')
    value = x2[..., None] if isinstance(x2, TensorView) else x2
    if side == "left":
        return ops.sum((x1 < value) | (ops.isnan(value) & ~ops.isnan(x1)), -1)
    return ops.sum((x1 <= value) | ops.isnan(value), -1)


@standard
def take(x: TensorView, indices: Any, /, axis: int | None = None) -> TensorView:
    return (flattened(x)[indices] if axis is None else along(x, axis, indices))._twin()


@standard
def take_along_axis(x: TensorView, indices: TensorView, /, axis: int = -1) -> TensorView:
    return ops.take_along_axis(x, indices, axis)


@standard
def where(condition: Operand, x1: Operand | None = None, x2: Operand | None = None, /) -> Any:
    if x1 is None or x2 is None:
        needs_the_data()
    return ops.where(ops.cast(condition, DataType.Bool), x1, x2)
