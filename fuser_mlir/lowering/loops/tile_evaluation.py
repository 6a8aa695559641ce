"""Evaluates the elements of a tile speculatively, so that all its results can share them.

An ordinary evaluator computes an element under the conditions of the one result that needs it. Here
an element depends on its coordinates alone. Outside its tensor it is garbage, which a pad or the
predicate of a store discards, and a load only has to test its own coordinates.
"""

import operator
from collections.abc import Callable, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import SSAValue

from fuser_mlir.dialects import fuser, loop
from fuser_mlir.domain.axes.indexing import Indexer
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr, maximum, minimum
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.loops.elements import Element, operand_element
from fuser_mlir.lowering.loops.evaluation import Evaluator, Steps
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.loops.tile_accesses import TileAccesses

_INDEX_MATH: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "fmod": operator.mod,
    "minimum": minimum,
    "maximum": maximum,
}
_MAX_INDEX, _MAX_INDEX_TEXT = 1 << 24, 200
"""Larger numbers and longer formulas stay values: they are hashes or the like, and may wrap."""


class TileEvaluator(Evaluator):
    def __init__(self, code: OpenKernel, accesses: TileAccesses) -> None:
        super().__init__(code.kernel, code.builder, accesses.read)
        self._accesses = accesses
        self._checks_indices: dict[SSAValue, bool] = {}
        self._tests: dict[tuple[Condition, ...], SSAValue] = {}

    def _key(self, element: Element) -> object:
        """A gather reports a bad index, so it must know whether its element is needed."""
        return element[:3] if self._has_gather(element.tensor) else element[:2]

    def _has_gather(self, tensor: SSAValue) -> bool:
        known = self._checks_indices
        if tensor not in known and isinstance(owner := tensor.owner, fuser.TensorOp):
            assert owner.parent is not None
            for op in owner.parent.ops:
                found = isinstance(op, fuser.GatherOp | fuser.SlicesOp) or any(
                    map(known.get, op.operands)
                )
                known.update(dict.fromkeys(op.results, found))
        return known.get(tensor, False)

    def _steps(self, element: Element) -> Steps:
        # What an indexer has learned holds only under the conditions of one result.
        return super()._steps(element._replace(indexer=Indexer(self._kernel.facts)))

    def _gather(self, op: fuser.GatherOp, element: Element) -> Steps:
        """An index that is arithmetic on positions, and provably in range, needs no check."""
        index = _as_index((yield operand_element(op, 1, element)[0]))
        dim, facts = op.axis.data, self._kernel.facts
        axis = op.operand_type().visible[dim]
        if index is None or facts.undecided([at_most(0, index), less(index, axis.size)]):
            return (yield from super()._gather(op, element))
        source = operand_element(op, 0, element)[0]
        at = (*source.at[:dim], ZERO if axis.is_broadcast else index, *source.at[dim + 1 :])
        return (yield source._replace(at=at))

    def _select(self, inside: Sequence[Condition], value: SSAValue, other: SSAValue) -> SSAValue:
        """Padding with zeros needs no code where a masked load has given zero already."""
        loaded = value.owner.input if isinstance(value.owner, arith.ExtFOp) else value
        if _is_zero(other) and self._accesses.tested(loaded) >= set(inside):
            return value
        if (key := tuple(inside)) not in self._tests:
            self._tests[key] = self._builder.test(inside)
        return self._builder.op(arith.SelectOp, self._tests[key], value, other)

    def _elementwise(self, op: fuser.ElementwiseOp, values: Sequence[SSAValue]) -> SSAValue:
        """Arithmetic on positions stays symbolic, so that it is constant within a tile if it can.

        The weights of an interpolation come from such arithmetic.
        """
        name, facts = op.ROW.name, self._kernel.facts
        if op.type.dtype is DType.I64 and name in _INDEX_MATH:
            left, right = map(_as_index, values)
            if left is not None and right is not None:
                rounds_down = facts.nonnegative(left) and facts.nonnegative(right - 1)
                if rounds_down or name not in ("div", "fmod"):
                    return self._builder.index(facts.simplify(_INDEX_MATH[name](left, right)))
        return super()._elementwise(op, values)


def _as_index(value: SSAValue) -> Expr | None:
    match value.owner:
        case loop.ValueOp(index=index):
            found = index.data
        case arith.ConstantOp(value=IntegerAttr(value=number)):
            found = expr(number.data)
        case _:
            return None
    largest = max(abs(factor) for _, factor in (*found.terms, ((), found.offset)))
    is_linear = all(len(monomial) <= 2 for monomial, _ in found.terms)
    return (
        found if is_linear and largest < _MAX_INDEX and len(found.text) < _MAX_INDEX_TEXT else None
    )


def _is_zero(value: SSAValue) -> bool:
    """Returns whether a value is the constant whose bits are all 0, as -0.0 is not."""
    match value.owner:
        case arith.ConstantOp(value=FloatAttr(value=number) | IntegerAttr(value=number)):
            return str(number.data) in ("0", "0.0")
    return False
