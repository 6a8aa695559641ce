"""Answers a traced function's questions about scalars from the call that it is traced for.

Each answer becomes a guard: the definition serves only calls that would get the same answers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects import fuser
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.frontend.recording.folding import fold


class ExampleCall:
    def __init__(self, inputs: Sequence[Any], sizes: Mapping[str, int]) -> None:
        self._inputs, self._sizes = inputs, dict(sizes)
        self._definitions: dict[str, Expr] = {}
        self.size_guards: dict[Expr, int] = {}
        self.number_guards: dict[int, str] = {}
        """This holds some scalar inputs as text, which tells -0.0 from 0.0 and makes NaNs equal."""
        self.range_guards: dict[tuple[Expr, int, int], bool] = {}
        self._numbers: dict[SSAValue, Number | None] = {}

    @property
    def sizes(self) -> Mapping[str, int]:
        """Whoever reads these must note the answers that it relies on, with `is_within`."""
        return self._sizes

    def define(self, name: str, size: Expr) -> None:
        if size.symbols <= self._sizes.keys():
            self._definitions[name], self._sizes[name] = size, size.evaluate(self._sizes)

    def size(self, size: Expr) -> int | None:
        if not size.symbols <= self._sizes.keys():
            return None
        return self.size_guards.setdefault(size, size.evaluate(self._sizes))

    def is_within(self, size: Expr, low: int, high: int) -> bool | None:
        if not size.symbols <= self._sizes.keys():
            return None
        answer = self.range_guards[size, low, high] = low <= size.evaluate(self._sizes) <= high
        return answer

    def number(self, value: SSAValue) -> Number | None:
        """Evaluates a scalar, or returns `None` if it depends on an array's elements.

        Each value is computed just once.
        """
        pending = [value]
        while pending:
            op = pending[-1].owner
            operands = op.operands if isinstance(op, fuser.CastOp | fuser.ElementwiseOp) else ()
            if missing := [operand for operand in operands if operand not in self._numbers]:
                pending += missing
            elif (ready := pending.pop()) not in self._numbers:
                self._numbers[ready] = self._compute(ready)
        return self._numbers[value]

    def _compute(self, value: SSAValue) -> Number | None:
        """Evaluates one value, whose operands are known by now."""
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
        numbers = [n for operand in op.operands if (n := self._numbers[operand]) is not None]
        if len(numbers) < len(op.operands):
            return None
        if isinstance(op, fuser.CastOp):
            return convert_number(numbers[0], dtype)
        return fold(op.ROW.name, numbers, fuser.type_of(op.operands[-1]).dtype)

    @property
    def has_guards(self) -> bool:
        return bool(self.size_guards or self.range_guards or self.number_guards)

    def agrees(self, inputs: Sequence[Any], sizes: Mapping[str, int]) -> bool:
        sizes = dict(sizes)
        for name, size in self._definitions.items():
            sizes[name] = size.evaluate(sizes)
        return (
            all(size.evaluate(sizes) == n for size, n in self.size_guards.items())
            and all(repr(inputs[position]) == text for position, text in self.number_guards.items())
            and all(
                bool(low <= size.evaluate(sizes) <= high) == answer
                for (size, low, high), answer in self.range_guards.items()
            )
        )

    def close(self) -> None:
        """Releases the example's arrays."""
        self._inputs = ()
