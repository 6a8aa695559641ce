"""Defines the record of one builder call, and the hooks through which `jit` follows such calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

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


class Tracer(Protocol):
    """Lists the hooks that `jit` adds to the builder while it traces a function."""

    is_torch: bool
    """This is true if the caller's arrays are torch's, whose habits differ from NumPy's."""

    def adapted(self, name: str, op: Callable[P, R], /) -> Callable[P, R]:
        """Returns the function to run when the traced function calls this op."""
        ...

    def note(self, call: BuilderCall, /) -> None:
        """Receives each call that the traced function has made."""
        ...

    def write(self, symbol: str, target: Any, value: Any, /) -> Any:
        """Applies an in-place operator, given the result of the plain one."""
        ...

    def note_subscript(self, view: Any, tensor: Any, key: Any, /) -> None:
        """Receives each `tensor[key]` that is a view, through which the function may write."""
        ...

    def assign(self, target: Any, key: Any, value: Any, /) -> None:
        """Applies `target[key] = value`."""
        ...


def _flat_items(value: Any) -> list[Any]:
    is_list = isinstance(value, list | tuple)
    return [leaf for item in value for leaf in _flat_items(item)] if is_list else [value]
