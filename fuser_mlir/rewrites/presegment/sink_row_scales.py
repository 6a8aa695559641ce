"""A factor of an operand that is the same for all terms of a sum scales that sum instead.

    linear(cast(x * rsqrt(mean(x * x)) * gain), w)  ->  linear(cast(x * gain), w) * rsqrt(...)
    matmul(cast(e / sum(e)), v)                     ->  matmul(cast(e), v) * reciprocal(sum(e))

That pays where the rest of the operand then needs no kernel of its own. It moves roundings, so the
product must be marked `approx`, and `safe_scales.py` says which scales may move. The unscaled
values may lie beyond the range of f16, so there the rest must be known to fit, and the sums stay in
f32 until they are scaled.

The rest needs no kernel in three cases: it is in memory; the factor waits for a reduction, and the
rest can join the epilogue of an earlier product; or the product has at most 64 rows or columns, and
so computes its operands as it loads them. It fits f16 if it is exact in that type, or is `exp(x -
max(x))`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.analysis.chains import feeding_products, sources_of
from fuser_mlir.analysis.library_use import library_obstacle
from fuser_mlir.analysis.matching import elementwise
from fuser_mlir.analysis.online import weights_of
from fuser_mlir.dialects.fuser import (
    CastOp,
    ElementwiseOp,
    LibraryProductOp,
    ReduceOp,
    TensorOp,
    ViewOp,
)
from fuser_mlir.dialects.inspection import ops_within, users_of
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.value_sets import holds_all
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of
from fuser_mlir.rewrites.operand_factors import (
    Factor,
    View,
    contraction,
    factors_of,
    finished,
    lined_up_with_sums,
    own_extent,
    scale_of_sums,
    summed_axis,
    viewed,
)
from fuser_mlir.rewrites.patterns import is_output
from fuser_mlir.rewrites.presegment.merge_duplicates import MergeDuplicatesPass
from fuser_mlir.rewrites.safe_scales import is_safe
from fuser_mlir.rewrites.sized_rules import SizedRulesPass
from fuser_mlir.target.device import BULK_COPY_GRANULE
from fuser_mlir.target.instructions import INSTRUCTIONS

_FEW_ROWS = 64
"""A product with so few rows or columns computes its operands as it loads them."""


def sink_row_scales(op: TensorOp, t: Tensors) -> SSAValue | None:
    if not isinstance(op, LibraryProductOp) or not _may_move_roundings(op):
        return None
    for position in (0, 1):
        axis = summed_axis(op, position)
        factors = _factors(op.operands[position], axis)
        varying = [factor for factor in factors if factor.varies(axis)]
        scales = [f for f in factors if f not in varying and is_safe(f, factors, op, position)]
        rest = [factor for factor in factors if factor not in scales]
        if not (scales and varying) or not _stands_alone(rest, scales):
            continue
        if op.type.dtype is DType.F16 and not _fits_f16(rest, axis):
            continue
        is_chained = t.device.arch in INSTRUCTIONS[ParallelType.WGMMA].archs and any(
            feeding_products(factor.value) for factor in rest
        )
        if _saves_a_pass(op, rest, scales, t) and (is_chained or _has_an_epilogue(op, position, t)):
            operands = list(op.operands[:2])
            operands[position] = _product_of(rest, op.type.dtype, t)
            return finished(_scaled(_sums(op, operands, t), scales, op, position, t), op, t)
    return None


def _may_move_roundings(op: LibraryProductOp) -> bool:
    return bool(op.approx) and not op.called and op.domain is None


def _factors(operand: SSAValue, axis: Base) -> list[Factor]:
    """A tensor that anything but such products needs is computed anyway, and so stays whole."""

    def is_final(factor: Factor) -> bool:
        is_math = isinstance(factor.value.owner, ElementwiseOp)
        if not factor.varies(axis) or is_output(factor.value):
            return True
        return is_math and not _reaches_only_products(factor.value, factor)

    return factors_of(operand, is_final)


def _reaches_only_products(value: SSAValue, factor: Factor) -> bool:
    on_path = {step.op for step in factor.path}
    for user in users_of(value):
        if isinstance(user, LibraryProductOp) and _may_move_roundings(user):
            continue
        if not isinstance(user, TensorOp) or not (
            user in on_path or isinstance(user, ViewOp | CastOp)
        ):
            return False
        if not _reaches_only_products(user.result, factor):
            return False
    return True


def _stands_alone(rest: Sequence[Factor], scales: Sequence[Factor]) -> bool:
    """Returns whether every op keeps its axes without the scales, and no divisor is left alone."""
    for scale in scales:
        shared = [step for step in scale.path if any(step.op is s.op for f in rest for s in f.path)]
        if not shared:
            return False
        op, operand = shared[-1]
        is_numerator = operand == 0 and elementwise(op.result, "div")
        if is_numerator or op.operand_type(1 - operand).visible != op.type.visible:
            return False
    return True


def _fits_f16(rest: Sequence[Factor], axis: Base) -> bool:
    """The rest must be exact in f16, or be `exp(x - max(x))`, whose largest term is 1."""
    if len(rest) > 1:
        return False
    (factor,) = rest
    if holds_all(DType.F16, dtype_of(factor.value)):
        return True
    weights = weights_of(owner) if isinstance(owner := factor.value.owner, TensorOp) else None
    terms = factor.axis_behind(axis)
    return (
        weights is not None
        and isinstance(terms, Base)
        and weights.peak.type.reduced_positions == (terms.position,)
    )


def _saves_a_pass(
    op: LibraryProductOp, rest: Sequence[Factor], scales: Sequence[Factor], t: Tensors
) -> bool:
    """The rest must be in memory, or join the kernel of an earlier product or of this one."""
    first = rest[0].value
    is_stored = isinstance(first, BlockArgument) or is_output(first)
    if len(rest) == 1 and is_stored and dtype_of(first) is op.type.dtype:
        return True
    waits_for_rows = any(
        isinstance(s, ReduceOp) for scale in scales for s in sources_of(scale.value)
    )
    if waits_for_rows and any(feeding_products(factor.value) for factor in rest):
        return True
    return any(
        t.sizes.holds(at_most(own_extent(op, n), _FEW_ROWS), if_unknown=False) for n in (0, 1)
    )


def _has_an_epilogue(op: LibraryProductOp, position: int, t: Tensors) -> bool:
    """Returns whether scaling the sums costs no pass that is larger than the one that is saved."""
    terms = op.type.logical[-1].size
    is_generated = bool(library_obstacle(op, t.device)) or (
        t.device.arch in INSTRUCTIONS[ParallelType.WGMMA].archs
        and all(
            t.sizes.is_multiple(row, BULK_COPY_GRANULE // 2)
            for row in (terms, *(op.operand_type(n).shape[-1] for n in (0, 1)))
        )
    )
    if op.type.dtype is DType.F16:  # the library would round the sums before they are scaled
        return is_generated and all(own_extent(op, n) != 1 for n in (0, 1))
    has_math = all(isinstance(user, CastOp) for user in users_of(op.result))
    is_smaller = at_most(own_extent(op, 1 - position), terms)
    return is_generated or has_math or t.sizes.holds(is_smaller, if_unknown=False)


def _product_of(rest: Sequence[Factor], dtype: DType, t: Tensors) -> SSAValue:
    if len(rest) == 1:
        return t.cast(viewed(rest[0].value, rest[0].views, t), dtype)
    return t.cast(_rebuilt(rest, 0, t), dtype)


def _rebuilt(factors: Sequence[Factor], depth: int, t: Tensors) -> SSAValue:
    """Repeats in f32 the op at this depth of the factors' paths, with no other factors."""
    if depth == len(factors[0].path):
        return t.cast(factors[0].value, DType.F32)
    op = factors[0].path[depth].op
    groups = ([f for f in factors if f.path[depth].operand == n] for n in range(len(op.operands)))
    operands = [_rebuilt(group, depth + 1, t) for group in groups if group]
    if isinstance(op, View):
        return viewed(operands[0], [op], t)
    return t.rewrite.redo(op, operands, dtype=DType.F32) if len(operands) == 2 else operands[0]


def _sums(op: LibraryProductOp, operands: Sequence[SSAValue], t: Tensors) -> SSAValue:
    if op.type.dtype is DType.F16:
        return contraction(op, operands, t)
    return t.cast(t.rewrite.redo(op, operands), DType.F32)


def _scaled(
    sums: SSAValue, scales: Sequence[Factor], op: LibraryProductOp, position: int, t: Tensors
) -> SSAValue:
    """A divisor may be as tiny as the scales beside it, and then has no finite reciprocal."""
    for scale in sorted(scales, key=lambda scale: scale.divides):
        if scale.divides and len(scales) > 1:
            divisor = lined_up_with_sums(t.cast(scale.value, DType.F32), scale, op, position, t)
            sums = t.rewrite.apply("div", sums, divisor, approx=True)
        else:
            sums = t("mul", sums, scale_of_sums(scale, op, position, t))
    return sums


@dataclass(frozen=True)
class SinkRowScalesPass(SizedRulesPass):
    """Scale a product's sums instead of its operand, where that saves a pass over memory.

    The factor must be shared by all terms of a sum and safe to move, and the product must be marked
    `approx`.
    """

    name = "sink-row-scales"
    ROOT, RULES = LibraryProductOp, (sink_row_scales,)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        before = ops_within(op, LibraryProductOp)
        super().apply(ctx, op)
        if any(each.parent is None for each in before):  # products of one operand share it again
            MergeDuplicatesPass().apply(ctx, op)
