"""Makes the math between the products of a chain cheap, since the tensor cores wait for it.

It ends in a 16-bit operand, so it may be approximate, unless something in it tests the scores.
"""

from collections.abc import Sequence
from itertools import permutations
from math import frexp, inf

from xdsl.ir import SSAValue

from fuser_mlir.analysis.chains import Chain
from fuser_mlir.analysis.matching import elementwise, number_of, row_of
from fuser_mlir.dialects.fuser import (
    CastOp,
    ContractOp,
    ElementwiseOp,
    LibraryProductOp,
    ProductOp,
    ReduceOp,
    TensorOp,
    ViewOp,
    type_of,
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


def _passing_operand(op: object) -> SSAValue | None:
    """Matches a view, or a mask by 0 or -inf, and returns the operand whose factors it keeps."""
    if row_of(op) == "where" and isinstance(op, TensorOp):
        free = [x for x in op.operands[1:] if number_of(x) not in (0, -inf)]
        return free[0] if len(free) == 1 else None
    return op.operands[0] if isinstance(op, ViewOp) else None


def _factor_behind(scores: SSAValue) -> float:
    """Returns the constant factor that `unscaled` would take out."""
    if type_of(scores).dtype is not DType.F32:
        return 1.0
    if found := factor_of(scores.owner):
        return _factor_behind(found[0]) * found[1]
    source = _passing_operand(scores.owner)
    return 1.0 if source is None else _factor_behind(source)


def unscaled(scores: SSAValue, rewrite: Rewrite) -> tuple[SSAValue, float]:
    """Builds a tensor again without its constant factors, and returns their product too."""

    def rebuild(value: SSAValue) -> SSAValue:
        if _factor_behind(value) == 1 or not isinstance(op := value.owner, TensorOp):
            return value
        if found := factor_of(op):
            return rebuild(found[0])
        source = _passing_operand(op)
        return rewrite.redo(op, [rebuild(x) if x is source else x for x in op.operands])

    return rebuild(scores), _factor_behind(scores)


def fewer_factors(relaxed: set[TensorOp]) -> Rule:
    """Returns a rule that saves multiplications: three for each score of a softmax's gradient."""

    def rule(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
        if isinstance(op, ProductOp) and op.chained and len(op.operands) == 2:
            return _scale_sums(op, rewrite)
        if op in relaxed and row_of(op) == "sub":
            return _common_factor(op, rewrite) or _scale_after_mask(op, rewrite)
        return None

    return rule


def _common_factor(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """p * a - p * b becomes p * (a - b)."""
    left, right = (elementwise(x, "mul") if x.has_one_use() else None for x in op.operands)
    if left is None or right is None:
        return None
    for p, a in permutations(left.operands):
        for q, b in permutations(right.operands):
            if p is q:
                return rewrite.apply("mul", p, rewrite.apply("sub", a, b))
    return None


def _scale_after_mask(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """where(m, s * c, -inf) - x becomes a multiply-add, which rounds alike if c is a power of 2."""
    scores, shift = op.operands
    scale = _factor_behind(scores)
    is_exact = scale != 1 and frexp(scale)[0] == 0.5
    if row_of(scores.owner) != "where" or not scores.has_one_use() or not is_exact:
        return None
    return rewrite.apply("sub", rewrite.apply("mul", *unscaled(scores, rewrite)), shift)


def _scale_sums(op: ProductOp, rewrite: Rewrite) -> SSAValue | None:
    """bf16(x * c) @ y becomes (bf16(x) @ y) * c. An f16 could overflow without its factor.

    This only moves the operand's rounding, so whatever tests the scores sees the same values.
    """
    for position, operand in enumerate(op.operands):
        path: list[TensorOp] = []
        while isinstance(step := operand.owner, ViewOp | CastOp) and step.type.dtype is DType.BF16:
            path.append(step)
            operand = step.operands[0]
        if _factor_behind(operand) != 1:
            operand, scale = unscaled(operand, rewrite)
            for step in reversed(path):
                operand = rewrite.redo(step, [operand])
            operands = [operand if n == position else x for n, x in enumerate(op.operands)]
            sums = rewrite.redo(op, operands)
            if op.type.dtype is DType.F32:
                return rewrite.apply("mul", sums, scale)
            scaled = rewrite.apply("mul", rewrite.insert(CastOp.make([sums], DType.F32)), scale)
            return rewrite.insert(CastOp.make([scaled], op.type.dtype))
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
