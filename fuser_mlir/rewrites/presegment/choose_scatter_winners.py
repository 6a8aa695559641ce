"""Rewrites a scatter so that it has no race, and its result fuses with what follows.

    winner = scatter(full(-1), index, position along the axis) combiner max
    result = where(winner >= 0, gather(values, winner), old)

Of several values for one place the last wins, on every run.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    ExpandOp,
    FullOp,
    GatherOp,
    IotaOp,
    PadOp,
    ScatterOp,
    TensorOp,
    TensorType,
    type_of,
)
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import consult_sizes, main_function
from fuser_mlir.domain.axes.iter_domain import Base, broadcast_axis
from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import ZERO
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def gather_from_winners(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, ScatterOp) or op.combiner is not None:
        return None
    (old, index, values), axis = op.operands, op.axis.data
    winner_types = [TensorType.of(op.type.logical, DType.I32)]
    winner = rewrite.insert(FullOp.of([rewrite.constant(-1, DType.I32)], winner_types))
    if 0 in op.loop_shape:
        values = old
    else:
        operands = [winner, index, _positions(op, rewrite)]
        site = op.site and op.site.data
        winner = rewrite.insert(
            ScatterOp.of(operands, winner_types, axis=axis, combiner="max", site=site)
        )
        if type_of(values).visible:
            operands = [_resized_values(op, rewrite), rewrite.apply("maximum", winner, 0)]
            values = rewrite.insert(GatherOp.make(operands, axis=axis))
    return rewrite.apply("where", rewrite.apply("ge", winner, 0), values, old)


def _positions(op: ScatterOp, rewrite: Rewrite) -> SSAValue:
    """Builds a tensor that gives each element of the index tensor its position along the axis."""
    shape, axis = op.loop_shape, op.axis.data
    along = broadcast_axis(0) if shape[axis] == 1 else Base(0, shape[axis])
    count = rewrite.insert(IotaOp.of((), [TensorType.of([along], DType.I64)]))
    count = rewrite.insert(CastOp.make([count], DType.I32))
    if not (others := tuple(dim for dim in range(len(shape)) if dim != axis)):
        return count
    axes = [broadcast_axis(0, size) if dim in others else along for dim, size in enumerate(shape)]
    spread = rewrite.insert(BroadcastOp.make([count], axes=others))
    return rewrite.insert(ExpandOp.of([spread], [TensorType.of(axes, DType.I32)]))


def _resized_values(op: ScatterOp, rewrite: Rewrite) -> SSAValue:
    """Pads or crops the values to the result's size along the other axes."""
    values, dtype = op.operands[2], op.type.dtype
    old = type_of(values).visible
    new = [
        current if wanted.position == op.axis.data or current.size == wanted.size else wanted
        for current, wanted in zip(old, op.type.logical, strict=True)
    ]
    if tuple(new) == old:
        return values
    after = tuple(a.size - b.size for a, b in zip(new, old, strict=True))
    operands = [values, rewrite.constant(dtype.numpy.type(0).item(), dtype)]
    types = [TensorType.of(new, dtype)]
    return rewrite.insert(PadOp.of(operands, types, before=(ZERO,) * len(old), after=after))


@dataclass(frozen=True)
class ChooseScatterWinnersPass(RulesPass):
    """Express each plain scatter as one that finds the last index for each place, and a gather."""

    name = "choose-scatter-winners"
    RULES = (gather_from_winners,)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for scatter in Subgraph.of(main_function(op)).ops:
                if isinstance(scatter, ScatterOp) and scatter.combiner is None:
                    with blame(scatter):
                        fits = less(scatter.loop_shape[scatter.axis.data], 1 << 31)
                        sizes.require(fits, "scatter: the index is too long along the axis")
        super().apply(ctx, op)
