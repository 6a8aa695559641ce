"""Python's operators on scalars and tensors. `==` and `!=` stay comparisons of identity."""

from collections.abc import Callable
from typing import Any

from fuser_mlir.frontend import ops
from fuser_mlir.frontend.values import Val

_UNARY = {"neg": ops.neg, "abs": ops.abs, "invert": ops.bitwise_not}
_COMPARISONS = {"lt": ops.lt, "le": ops.le, "gt": ops.gt, "ge": ops.ge}
_BINARY = {
    "add": ops.add,
    "sub": ops.sub,
    "mul": ops.mul,
    "truediv": ops.truediv,
    "mod": ops.fmod,
    "pow": ops.pow,
    "and": ops.bitwise_and,
    "or": ops.bitwise_or,
    "xor": ops.bitwise_xor,
    "lshift": ops.bitwise_left_shift,
    "rshift": ops.bitwise_right_shift,
}


def _reflected(op: Callable[..., Any]) -> Callable[[Val, Any], Any]:
    return lambda right, left: op(left, right)


def install_operators() -> None:
    for name, op in (_UNARY | _COMPARISONS | _BINARY).items():
        setattr(Val, f"__{name}__", op)
    for name, op in _BINARY.items():
        setattr(Val, f"__r{name}__", _reflected(op))
