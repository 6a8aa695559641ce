"""Math on the gathered rows of contractions moves above the gather, and so into their kernel.

    silu(gather(a, rows)) * gather(b, rows)  ->  gather(silu(a) * b, rows)

A grouped product has such a gather, which drops the rows that pad each group to whole tiles.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CastOp,
    ContractOp,
    ElementwiseOp,
    GatherOp,
    MatmulOp,
    ReshapeOp,
    SlicesOp,
    TensorOp,
    type_of,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, apply_rules, is_output


def math_before_gather(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, CastOp | ElementwiseOp):
        return None
    gathers = [v.owner for v in op.operands if isinstance(v.owner, GatherOp)]
    if not gathers or not all(_drops_padding(gather, gathers[0]) for gather in gathers):
        return None
    first, dim = gathers[0], gathers[0].axis.data
    others = (type_of(v).visible for v in op.operands if v.owner not in gathers)
    if op.type.logical != first.type.logical or any(
        axes and not axes[dim].stretches for axes in others
    ):
        return None
    operands = [v.owner.operands[0] if isinstance(v.owner, GatherOp) else v for v in op.operands]
    return rewrite.redo(
        first,
        [rewrite.redo(op, operands, first.operand_type().visible), first.operands[1]],
        dtype=op.type.dtype,
    )


def _drops_padding(gather: GatherOp, like: GatherOp) -> bool:
    """Its readers must all follow, or the rows would be gathered twice."""
    is_alike = gather.operands[1] is like.operands[1] and gather.axis == like.axis
    has_like_source = gather.operand_type().visible == like.operand_type().visible
    if not is_alike or not has_like_source or is_output(gather.result):
        return False
    readers = users_of(gather.result)
    return _is_padded(gather) and all(isinstance(r, CastOp | ElementwiseOp) for r in readers)


def _is_padded(gather: GatherOp) -> bool:
    source = gather.operands[0].owner
    while isinstance(source, CastOp | ElementwiseOp | ReshapeOp):
        source = max(
            source.operands, key=lambda v: sum(not a.is_broadcast for a in type_of(v).visible)
        ).owner
    if isinstance(source, MatmulOp):
        return isinstance(source.operands[0].owner, SlicesOp)
    return isinstance(source, ContractOp)


def widening_after_gather(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """A cast that no math could follow moves back, so that the narrow rows are stored."""
    if not isinstance(op, GatherOp) or not isinstance(cast := op.operands[0].owner, CastOp):
        return None
    narrow = cast.operand_type().dtype
    if narrow.itemsize >= op.type.dtype.itemsize or not _is_padded(op):
        return None
    rows = rewrite.redo(op, [cast.operands[0], op.operands[1]], dtype=narrow)
    return rewrite.redo(cast, [rows], op.type.visible)


@dataclass(frozen=True)
class SinkProductGathersPass(RulesPass):
    """Do the math on a grouped product's rows before they are gathered, in the product's kernel."""

    name = "sink-product-gathers"
    RULES = (math_before_gather,)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        super().apply(ctx, op)
        for function in unscheduled_functions(op):
            apply_rules(function, [widening_after_gather])
