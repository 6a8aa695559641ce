"""Makes the math between the products of a chain cheap, since the tensor cores wait for it.

It ends in a 16-bit operand, so it may be approximate, unless something in it tests the scores.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from fuser_mlir.analysis.chains import Chain
from fuser_mlir.analysis.matching import number_of, row_of
from fuser_mlir.dialects.fuser import (
    CastOp,
    ContractOp,
    ElementwiseOp,
    LibraryProductOp,
    ReduceOp,
    TensorOp,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import Trait
from fuser_mlir.rewrites.patterns import Rewrite, Rule
from fuser_mlir.rewrites.presegment.relax_precision import APPROXIMATED

_MODERATE = 2.0**20
"""Constants within this factor of 1 can be regrouped, and overflow only near the type's end."""


def relax_chain(chain: Chain, order: Sequence[TensorOp]) -> list[TensorOp]:
    """Marks the ops that follow the first products, and returns them."""
    late: list[TensorOp] = list(chain.firsts)
    for op in order:
        is_math = op in chain.ops and not isinstance(op, ReduceOp)
        if is_math and any(operand.owner in late for operand in op.operands):
            late.append(op)
    if any(_decides(op) for op in late):
        return []
    for op in late:
        rounds_sums = isinstance(op, CastOp) and isinstance(op.operands[0].owner, ContractOp)
        is_rounded = rounds_sums or isinstance(op, LibraryProductOp)
        if is_rounded or (row_of(op) in APPROXIMATED and op.type.dtype is DType.F32):
            op.update(approx=op.type.dtype.is_half_width_float or not is_rounded)
    return [op for op in late if op.type.dtype is DType.F32]


def _decides(op: TensorOp) -> bool:
    jumps = isinstance(op, ElementwiseOp) and Trait.JUMPS in op.ROW.traits
    return jumps or not op.type.dtype.is_float


def factor_of(op: object) -> tuple[SSAValue, float] | None:
    """Matches a tensor times, or divided by, a moderate positive constant."""
    row = row_of(op)
    if not isinstance(op, TensorOp) or row not in ("mul", "div"):
        return None
    for position, number in enumerate(map(number_of, op.operands)):
        if number and 1 / _MODERATE < number < _MODERATE and (position or row == "mul"):
            return op.operands[1 - position], number if row == "mul" else 1 / number
    return None


def cheaper_math(relaxed: set[TensorOp]) -> Rule:
    def rule(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
        if op not in relaxed:
            return None
        if row_of(op) == "tanh" and _reaches_exp(op, relaxed):  # only its absolute error counts
            sigmoid = rewrite.apply("sigmoid", _scaled(op.operands[0], 2, rewrite), approx=True)
            return rewrite.apply("sub", rewrite.apply("mul", sigmoid, 2.0), 1.0)
        if (found := factor_of(op)) and (row_of(op) == "div" or factor_of(found[0].owner)):
            return _scaled(*found, rewrite)
        return None

    return rule


def _scaled(value: SSAValue, factor: float, rewrite: Rewrite) -> SSAValue:
    while inner := factor_of(value.owner):
        value, factor = inner[0], factor * inner[1]
    return rewrite.apply("mul", value, factor)


def _reaches_exp(op: TensorOp, relaxed: set[TensorOp]) -> bool:
    seen, pending = {op}, [op]
    while pending:
        users = set(users_of(pending.pop().result))
        pending += (found := [user for user in relaxed - seen if user in users])
        seen.update(found)
    return any(row_of(each) == "exp" for each in seen)
