"""The record of one builder call, and the hooks through which `jit` follows such calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class BuilderCall(NamedTuple):
    """A call that the script made, as opposed to those that our own ops make."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    result: Any

    @property
    def arguments(self) -> list[Any]:
        """All of them, with lists taken apart."""
        return _flat_items([*self.args, *self.kwargs.values()])

    @property
    def results(self) -> list[Any]:
        return _flat_items(self.result)


class Tracer(Protocol):
    """What `jit` adds to the builder while it traces a function."""

    def adapted(self, name: str, op: Callable[P, R], /) -> Callable[P, R]:
        """What runs when the function calls this op."""
        ...

    def note(self, call: BuilderCall, /) -> None:
        """Learns of a call that the function has made."""
        ...

    def write(self, symbol: str, target: Any, value: Any, /) -> Any:
        """An in-place operator, given the result of the plain one."""
        ...


def _flat_items(value: Any) -> list[Any]:
    is_list = isinstance(value, list | tuple)
    return [each for item in value for each in _flat_items(item)] if is_list else [value]
