"""Finds the ways in which an op's work divides among devices.

Along a *factor*, block k of the result depends only on block k of the operands' axes. An op that is
not known here has no factors, so every device computes all of it.
"""

from typing import NamedTuple

from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, domain_of
from fuser_mlir.dialects.fuser.attention import AttentionPartOp
from fuser_mlir.dialects.fuser.library import LibraryProductOp
from fuser_mlir.dialects.fuser.movement import ResizeOp
from fuser_mlir.dialects.fuser.standalone import AlongAxisOp
from fuser_mlir.domain.axes.iter_domain import Base, IterDomain, Merge, Split
from fuser_mlir.domain.devices.sharding import device_axes

_DIVISIBLE = (
    fuser.ElementwiseOp,
    fuser.CastOp,
    fuser.CopyOp,
    fuser.SegmentSetOp,
    fuser.UpdateAllOp,
    fuser.FullOp,
    fuser.BroadcastOp,
    fuser.SqueezeOp,
    fuser.ExpandOp,
    fuser.PermuteOp,
    fuser.FlipOp,
    fuser.BitcastOp,
    fuser.ReshapeOp,
    fuser.SliceOp,
    fuser.PadOp,
    fuser.CatOp,
    fuser.UnfoldOp,
    fuser.GatherOp,
    fuser.ReduceOp,
    fuser.ScanOp,
    fuser.ArgsortOp,
    fuser.PartialProductOp,
    LibraryProductOp,
    AttentionPartOp,
)
_ACROSS_DEVICES = ("add", "mul", "max", "min", "welford")


class Factor(NamedTuple):
    result: int
    """This is a logical axis. If it is a reduction, each block gives a partial result."""
    operands: tuple[int | None, ...]
    """Each operand has a visible axis here, or `None` if every block needs all of the operand."""


def factors(op: TensorOp) -> list[Factor]:
    if not isinstance(op, _DIVISIBLE):
        return []
    roots = [op.root(position).logical for position in range(len(op.operands))]
    found: list[Factor] = []
    for axis in op.type.logical:
        terms = [root[axis.position] for root in roots]
        sources = [_leading_source(op, axis, term) if term else None for term in terms]
        if _is_whole(op, axis) or sources.count(None) != terms.count(None):
            continue
        operands = (
            None if source is None or _stretches(op, position, source) else source.position
            for position, source in enumerate(sources)
        )
        found.append(Factor(axis.position, tuple(operands)))
    return found


def _is_whole(op: TensorOp, axis: Base) -> bool:
    """Returns whether the op needs a result axis whole, however the operands line up with it."""
    if isinstance(op, AlongAxisOp | fuser.LineOp):
        return axis.position == op.axis.data
    if isinstance(op, ResizeOp) and axis.size != op.operand_type().shape[axis.position]:
        return True
    if isinstance(op, fuser.ReduceOp) and axis.is_reduction:
        return op.combiner.data not in _ACROSS_DEVICES or (
            op.combiner.data == "mul" and op.type.dtype.is_complex
        )
    if isinstance(op, AttentionPartOp):
        # Each call would draw its own dropout mask. The seed and the offset have no batch axes.
        dropout = op.operands[op.OPERANDS.index("dropout_p")].owner
        is_exact = isinstance(dropout, fuser.ConstantOp) and dropout.value.value == 0
        batch = len(op.operand_type().visible) - 2 if len(op.type.logical) > 1 else 0
        if not is_exact or axis.position >= batch:
            return True
    return axis.stretches


def _leading_source(op: TensorOp, axis: Base, term: IterDomain) -> Base | None:
    """Returns the operand's axis that has the blocks of a result axis which derives as `term`."""
    is_reshape = isinstance(op, fuser.ReshapeOp)
    match term:
        case Base():
            return term
        case Merge() if is_reshape:
            return _leading_source(op, axis, term.outer)
        case Split(is_inner=False) if is_reshape or axis in device_axes(domain_of(op.result)):
            return _leading_source(op, axis, term.source)
    return None


def _stretches(op: TensorOp, operand: int, source: Base) -> bool:
    return op.operand_type(operand).visible[source.position].stretches
