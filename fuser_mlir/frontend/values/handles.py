"""Ties a script's handles to the IR, whose values a primitive may replace, and shows it its ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from xdsl.ir import Block, SSAValue

from fuser_mlir.dialects import fuser
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.errors import FuserError

_TABLES: WeakValueDictionary[Block | None, Handles] = WeakValueDictionary()


class Expr:
    """Shows a script an op between tensors, or a transform between axes."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._inputs, self._outputs = list(inputs), list(outputs)

    def input(self, index: int) -> Any:
        """Returns the operand at this position."""
        return _item(self._inputs, index, "input")

    def output(self, index: int) -> Any:
        """Returns the result at this position."""
        return _item(self._outputs, index, "output")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._outputs[0] is other._outputs[0]

    def __hash__(self) -> int:
        return id(self._outputs[0])


class BroadcastOp(Expr):
    """This op defines a tensor that gains broadcast axes."""


class SqueezeOp(Expr):
    """This op defines a tensor that loses broadcast axes."""


class ReshapeOp(Expr):
    """This op defines a reshaped tensor."""


_EXPRS: dict[type, type[Expr]] = {
    fuser.BroadcastOp: BroadcastOp,
    fuser.SqueezeOp: SqueezeOp,
    fuser.ReshapeOp: ReshapeOp,
}


class Handles:
    """Maps the values of one definition to the handles on them. It lives as long as any handle."""

    tensor_class: ClassVar[Callable[[SSAValue], Handle]]
    """This is `TensorView`. It derives from `Handle`, so its own module fills this in."""

    def __init__(self) -> None:
        self._by_value: dict[SSAValue, list[Handle]] = {}
        self.copies: list[tuple[Handle, ParallelType]] = []
        """The script asked for these copies to be made by the instructions of these types."""

    @staticmethod
    def of(block: Block | None) -> Handles:
        return _TABLES.setdefault(block, Handles())

    def add(self, value: SSAValue, handle: Handle) -> None:
        self._by_value.setdefault(value, []).append(handle)

    def view(self, value: SSAValue) -> Any:
        """Returns the handle that the script has on a value, or else a new one."""
        return self._by_value[value][0] if value in self._by_value else Handles.tensor_class(value)

    def move(self, old: Iterable[SSAValue], new: Iterable[SSAValue]) -> None:
        """Points the handles on some values at those that took their places."""
        for before, after in zip(old, new, strict=True):
            for handle in self._by_value.pop(before, ()):
                handle._value = after
                self.add(after, handle)


class Handle:
    """Refers to a value on a script's behalf. A constant has none in the IR until an op uses it."""

    _value: Any
    _handles: Handles

    def _track(self) -> None:
        if (value := self._value) is not None:
            owner = value.owner
            self._handles = Handles.of(owner if isinstance(owner, Block) else owner.parent)
            self._handles.add(value, self)

    def definition(self) -> Expr | None:
        """Returns the op that computes the value, or `None` for an input or a constant."""
        op = None if self._value is None else fuser.definition(self._value)
        return None if op is None else self._expr(op)

    def uses(self) -> list[Expr]:
        """Returns the ops that read it, in program order."""
        users = set() if self._value is None else {use.operation for use in self._value.uses}
        block = next((user.parent for user in users), None)
        ops = block.ops if block else ()
        return [self._expr(op) for op in ops if op in users and isinstance(op, fuser.TensorOp)]

    def _expr(self, op: fuser.TensorOp) -> Expr:
        view = self._handles.view
        return _EXPRS.get(type(op), Expr)(list(map(view, op.operands)), list(map(view, op.results)))


def _item(items: Sequence[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise FuserError(f"there is no {what} {index}: the expression has {len(items)}")
    return items[index]
