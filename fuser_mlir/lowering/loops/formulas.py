"""Reads an element of an integer or boolean tensor as an expression of its coordinates.

A test becomes an expression that is nonnegative where it holds, so `and` is a minimum and `or` a
maximum. That lets the lowering bound it over a tile.
"""

from collections.abc import Callable

from fuser_mlir.analysis.matching import row_of
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.domain.symbolic.conditions import Condition, less
from fuser_mlir.domain.symbolic.expr import Expr, expr, maximum, minimum, symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.loops.elements import Element, gathered_element, operand_element
from fuser_mlir.lowering.passes.magnitudes import magnitude

LIMIT = 1 << 28
"""No part of a formula exceeds this, so an input that is clamped to it compares as it did."""
_MAX_DEPTH, _MAX_TEXT = 32, 6000
_PASSED = (fuser.ViewOp, fuser.CopyOp, fuser.FullOp, fuser.CastOp)
_ORDERS = {"lt": (1, -1), "le": (1, 0), "gt": (-1, -1), "ge": (-1, 0)}
"""`a < b` is `(b - a) * 1 - 1 >= 0`, and so on."""

Input = Callable[[Element], Expr | None]
"""Such a function gives an index for an element of an integer input, if it can."""


class Formulas:
    def __init__(self, kernel: Kernel, read_input: Input = lambda element: None) -> None:
        self._kernel, self._read_input = kernel, read_input
        self._inputs: set[str] = set()
        self._known: dict[object, Expr | None] = {}

    def test(self, element: Element, outcome: bool, depth: int = 0) -> Expr | None:
        """Returns what is nonnegative exactly where a boolean has the outcome."""
        if (key := (*element[:2], outcome)) not in self._known:
            found = self._test(element, outcome, depth + 1) if depth < _MAX_DEPTH else None
            self._known[key] = self._tidy(found)
        return self._known[key]

    def integer(self, element: Element, depth: int = 0) -> Expr | None:
        if (key := element[:2]) not in self._known:
            is_wide = type_of(element.tensor).dtype in (DType.I32, DType.I64)
            found = self._integer(element, depth + 1) if is_wide and depth < _MAX_DEPTH else None
            self._known[key] = found if found and self._is_small(found) else None
        return self._tidy(self._known[key])

    def position(self, op: fuser.GatherOp, element: Element, depth: int = 0) -> Expr | None:
        """Returns the position that a gather takes, if none of its indices can be out of range."""
        index, size = operand_element(op, 1, element)[0], op.operand_type().shape[op.axis.data]
        if (own := self.integer(index, depth)) is None:
            return None
        kernel, shape = self._kernel, type_of(index.tensor).shape
        anywhere = tuple(kernel.new_symbol("any", extent) for extent in shape)
        each = self.integer(index._replace(at=anywhere, indexer=index.indexer.fork()), depth)
        if each is None or not kernel.facts.decide(less(each, size)):
            return None
        if kernel.facts.nonnegative(each):
            return own
        is_inside = op.wrap is not None and kernel.facts.nonnegative(each + size)
        return kernel.facts.simplify((own + size) % size) if is_inside else None

    def _tidy(self, value: Expr | None) -> Expr | None:
        return self._kernel.facts.simplify(value) if value and len(value.text) < _MAX_TEXT else None

    def _is_small(self, value: Expr) -> bool:
        """An input may only be added or subtracted, and only one."""
        inputs = sorted(value.symbols & self._inputs)
        rest = value.substitute(dict.fromkeys(inputs, LIMIT))
        if inputs and (value - rest).terms not in _unit_terms(inputs[0]):
            return False
        largest = magnitude(rest, self._kernel.facts)
        return self._kernel.sizes.holds(less(largest, LIMIT // 2), if_unknown=False)

    def _test(self, element: Element, outcome: bool, depth: int) -> Expr | None:
        op = element.tensor.owner
        if isinstance(op, fuser.ConstantOp):
            return expr(0 if bool(op.value.value) == outcome else -1)
        if not isinstance(op, (fuser.ElementwiseOp, *_PASSED)):
            return None
        row, operands = row_of(op), _operands(op, element)
        if op.operand_type().dtype is not DType.BOOL:
            sides = [self.integer(operand, depth) for operand in operands]
            return self._comparison(row, sides[0], sides[1], outcome) if len(sides) == 2 else None
        if row in (None, "bitwise_not"):
            return self.test(operands[0], outcome == (row is None), depth)
        if row in ("bitwise_and", "bitwise_or"):
            a, b = (self.test(operand, outcome, depth) for operand in operands)
            return a and b and (minimum if outcome == (row == "bitwise_and") else maximum)(a, b)
        if row in ("eq", "ne", "bitwise_xor"):
            same = outcome == (row == "eq")
            cases = [
                (self.test(operands[0], first, depth), self.test(operands[1], first == same, depth))
                for first in (True, False)
            ]
            both = [minimum(a, b) for a, b in cases if a and b]
            return maximum(*both) if len(both) == 2 else None
        return None

    def _comparison(
        self, row: str | None, a: Expr | None, b: Expr | None, outcome: bool
    ) -> Expr | None:
        if a is None or b is None or (a.symbols & self._inputs and b.symbols & self._inputs):
            return None
        if row in _ORDERS:
            sign, offset = _ORDERS[row]
            value = (b - a) * sign + offset
            return value if outcome else -value - 1
        if row not in ("eq", "ne"):
            return None
        return minimum(a - b, b - a) if outcome == (row == "eq") else maximum(a - b - 1, b - a - 1)

    def _integer(self, element: Element, depth: int) -> Expr | None:
        op, facts = element.tensor.owner, self._kernel.facts
        match op:
            case fuser.ConstantOp():
                return expr(int(op.value.value.real))
            case fuser.SizeOp():
                return op.value.data
            case fuser.IotaOp():
                return element.at[0]
            case fuser.GatherOp():
                position = self.position(op, element, depth)
                return position and self.integer(gathered_element(op, element, position), depth)
            case TensorOp() if not isinstance(op, (fuser.ElementwiseOp, *_PASSED)):
                return None
            case TensorOp():
                row, operands = row_of(op), _operands(op, element)
            case _:
                index = self._read_input(element)
                self._inputs |= index.symbols if index else set()
                return index and index - LIMIT
        if op.operand_type().dtype is DType.BOOL:  # a `where` or a cast
            test = self.test(operands[0], True, depth)
            if test is None or (outcome := facts.decide(Condition(test))) is None:
                return None
            return self.integer(operands[2 - outcome], depth) if row else expr(int(outcome))
        values = [value for each in operands if (value := self.integer(each, depth))]
        may_wrap = row is not None or op.operand_type().dtype is DType.I64
        if op.type.dtype is DType.I32 and may_wrap:
            values = [value for value in values if value.symbols.isdisjoint(self._inputs)]
        return _arithmetic(row, values, self._kernel) if len(values) == len(operands) else None


def _operands(op: TensorOp, element: Element) -> list[Element]:
    return [operand_element(op, position, element)[0] for position in range(len(op.operands))]


def _unit_terms(name: str) -> list[object]:
    return [(symbol(name) * sign).terms for sign in (1, -1)]


def _arithmetic(row: str | None, values: list[Expr], kernel: Kernel) -> Expr | None:
    match row, *values:
        case None, a:
            return a
        case "neg", a:
            return -a
        case "abs", a:
            return maximum(a, -a)
        case "add", a, b:
            return a + b
        case "sub", a, b:
            return a - b
        case "mul", a, b if not (a.terms and b.terms):
            return a * b
        case (("minimum" | "maximum"), a, b):
            return (minimum if row == "minimum" else maximum)(a, b)
        case (("div" | "fmod"), a, b) if (b.constant or 0) > 0 and kernel.facts.nonnegative(a):
            return a // b if row == "div" else a % b
        case _:
            return None


def conditions_of(test: Expr) -> list[Condition]:
    """Takes a minimum apart, since each of its operands must be nonnegative."""
    if test.atom is None or test.atom.op != "min":
        return [Condition(test)]
    return [condition for operand in test.atom.operands for condition in conditions_of(operand)]
