"""Collects the standard's functions by name, and has the checks that they share."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, as_data_type, category
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values import Operand, TensorView, as_tensor, as_val, axes_of
from fuser_mlir.frontend.values.result_types import common_type

Function = Callable[..., Any]
Axes = int | Sequence[int] | None
F = TypeVar("F", bound=Function)

FUNCTIONS: dict[str, Function] = {}


def standard(function: F) -> F:
    FUNCTIONS[function.__name__.rstrip("_")] = function
    return function


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value]


def axes_in(x: TensorView, axis: Axes) -> list[int]:
    """Normalizes an argument that names some axes, or with `None` all of them."""
    rank = as_tensor(x).ndim
    return list(range(rank) if axis is None else axes_of(listed(axis), rank))


def typed(x: TensorView, dtype: Any) -> TensorView:
    return x if dtype is None else ops.cast(x, as_data_type(dtype))


def inexact(x: Any, *others: Operand) -> Any:
    """Gives integers the floats' type that they promote to, or else Float."""
    if category(as_val(x).dtype) >= Category.FLOAT:
        return x
    dtype = common_type(list(map(as_val, (x, *others))))
    return ops.cast(x, dtype if category(dtype) >= Category.FLOAT else DataType.Float)


def viewed(result: Any, x: Any, is_row_major: bool = False) -> Any:
    """Marks a result that may share memory with `x` in an array library, so no write is lost."""
    tracer = current().tracer
    return (
        tracer.viewed(result, x, is_row_major) if tracer and isinstance(x, TensorView) else result
    )


def needs_the_data(*args: Any, **kwargs: Any) -> NoReturn:
    raise FuserError(
        "its result depends on the data in a way that a fusion cannot trace: keep the shape, and "
        "mask with where"
    )
