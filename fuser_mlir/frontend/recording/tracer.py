"""Defines the record of one builder call, and the hooks through which `jit` follows such calls."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.runtime.arrays.kinds import ArrayKind

P = ParamSpec("P")
R = TypeVar("R")


class BuilderCall(NamedTuple):
    """Records a call that the script made.

    The calls that ops make of each other are not recorded.
    """

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    result: Any

    @property
    def arguments(self) -> list[Any]:
        """Returns the positional and the keyword arguments, with lists flattened."""
        return _flat_items([*self.args, *self.kwargs.values()])

    @property
    def results(self) -> list[Any]:
        return _flat_items(self.result)


class Caller(NamedTuple):
    """Describes the library that a call's arrays belong to, and its settings at the call."""

    library: ArrayKind
    """Among arrays of several libraries, torch's decide, and NumPy's only if they are alone."""
    device_type: str
    """This is "cpu" or "cuda", as torch names devices."""
    default_float: DataType
    """The library gives this type to a tensor that is made of Python's floats."""
    has_64_bits: bool = True
    """This is false for JAX without `jax_enable_x64`."""
    autocast: DType | None = None
    records_gradient: bool = False
    """This is true if torch will ask for the gradient of an argument."""


class Tracer(Protocol):
    """Lists the hooks that `jit` adds to the builder while it traces a function."""

    caller: Caller

    def adapted(self, name: str, op: Callable[P, R], /) -> Callable[P, R]:
        """Returns the function to run when the traced function calls this op."""
        ...

    def note(self, call: BuilderCall, /) -> None:
        """Receives each call that the traced function has made."""
        ...

    def default_float(self) -> DataType:
        """Returns the caller's default type, and notes that the trace depends on it."""
        ...

    def differentiating(self) -> AbstractContextManager[None]:
        """Returns the context in which `grad` calls the function that it differentiates."""
        ...

    def write(self, symbol: str, target: Any, value: Any, /) -> Any:
        """Applies an in-place operator, given the result of the plain one."""
        ...

    def subscripted(self, result: Any, tensor: Any, key: object, /) -> Any:
        """Returns the handle for `tensor[key]`, which is a view if the library's would be."""
        ...

    def viewed(self, result: Any, tensor: Any, /, is_row_major: bool = False) -> Any:
        """Returns a handle on a result that, as an array, might share the tensor's memory."""
        ...

    def assign(self, target: Any, key: Any, value: Any, /) -> None:
        """Applies `target[key] = value`."""
        ...


def _flat_items(value: Any) -> list[Any]:
    is_list = isinstance(value, list | tuple)
    return [leaf for item in value for leaf in _flat_items(item)] if is_list else [value]
