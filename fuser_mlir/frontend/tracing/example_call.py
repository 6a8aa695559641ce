"""The call that a `jit` function is being traced for, which can tell it a scalar's value.

Each answer becomes a guard: the definition serves only calls that would get the same answers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects import fuser
from fuser_mlir.domain.conversion import convert_number
from fuser_mlir.domain.dtypes import Number
from fuser_mlir.domain.symbolic import Expr
from fuser_mlir.frontend.scalar_arithmetic import fold


class ExampleCall:
    def __init__(self, inputs: Sequence[Any], sizes: Mapping[str, int]) -> None:
        self._inputs, self._sizes = inputs, sizes
        self.size_guards: dict[Expr, int] = {}
        self.number_guards: dict[int, str] = {}
        """The text of some inputs, as it tells -0.0 from 0.0 and equates NaNs."""

    def size(self, size: Expr) -> int | None:
        if not size.symbols <= self._sizes.keys():
            return None
        return self.size_guards.setdefault(size, size.evaluate(self._sizes))

    def number(self, value: SSAValue) -> Number | None:
        """`None` if it depends on an array's elements."""
        op, dtype = value.owner, fuser.type_of(value).dtype
        if isinstance(value, BlockArgument):
            if not isinstance(given := self._inputs[value.index], Number):
                return None
            self.number_guards[value.index] = repr(given)
            return given
        if isinstance(op, fuser.ConstantOp):
            return op.value.value
        if isinstance(op, fuser.SizeOp):
            return self.size(op.value.data)
        if not isinstance(op, fuser.CastOp | fuser.ElementwiseOp):
            return None
        numbers = [n for operand in op.operands if (n := self.number(operand)) is not None]
        if len(numbers) < len(op.operands):
            return None
        if isinstance(op, fuser.CastOp):
            return convert_number(numbers[0], dtype)
        return fold(op.ROW.name, numbers, fuser.type_of(op.operands[-1]).dtype)

    def agrees(self, inputs: Sequence[Any], sizes: Mapping[str, int]) -> bool:
        return all(size.evaluate(sizes) == n for size, n in self.size_guards.items()) and all(
            repr(inputs[at]) == text for at, text in self.number_guards.items()
        )

    def close(self) -> None:
        """Lets go of the arrays."""
        self._inputs = ()
