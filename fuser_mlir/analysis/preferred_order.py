"""Finds the memory order that each tensor inherits from the inputs that it depends on."""

from collections.abc import Iterator
from itertools import pairwise

from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, domain_of, type_of
from fuser_mlir.domain.axes.iter_domain import Base, Flip, Fold, IterDomain, Merge, Resize, Split
from fuser_mlir.domain.axes.layout import axis_order
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.axes.window import Unfold

Order = tuple[int, ...]
"""An order lists visible axes, outermost first. It omits those that no input has a say on."""

_FOLLOWERS = (
    fuser.ElementwiseOp,
    fuser.CastOp,
    fuser.CopyOp,
    fuser.SegmentSetOp,
    fuser.ViewOp,
    fuser.PadOp,
    fuser.CatOp,
    fuser.UnfoldOp,
    fuser.ReduceTapsOp,
    fuser.ReduceOp,
    fuser.ScanOp,
    fuser.BitcastOp,
)
"""These ops are cheapest when they write in the order in which they read."""


def preferred_allocations(fusion: Subgraph) -> Iterator[tuple[TensorOp, tuple[Base, ...]]]:
    """Yields each op without a layout that prefers another order than row-major, and that order.

    The operand that orders the most axes decides. Where such operands disagree, row-major does.
    """
    orders = {value: _declared(domain_of(value)) for value in fusion.inputs}
    shuffled = any(isinstance(op, fuser.PermuteOp) or op.domain for op in fusion.ops)
    if not shuffled and all(map(_is_row_major, orders.values())):
        return
    for op in fusion.ops:
        domain, order = domain_of(op.result), ()
        if domain.allocation is not None:
            order = _declared(domain)
        elif isinstance(op, _FOLLOWERS):
            offers = {
                _carried(op, position, orders[value]) for position, value in enumerate(op.operands)
            }
            most = max(map(len, offers))
            order, *rivals = (offer for offer in offers if len(offer) == most)
            if rivals:
                order = min(tuple(sorted(offer)) for offer in (order, *rivals))
            if not _is_row_major(order):
                yield op, _arranged(op.result, order)
        orders |= dict.fromkeys(op.results, order)


def _is_row_major(order: Order) -> bool:
    return all(outer < inner for outer, inner in pairwise(order))


def _declared(domain: TensorDomain) -> Order:
    return tuple(
        position for position in axis_order(domain) if not domain.visible[position].is_broadcast
    )


def _carried(op: TensorOp, operand: int, order: Order) -> Order:
    """Carries an operand's order to the result. A reshape that mixes it up leaves row-major."""
    if not order:
        return ()
    depth = {position: rank for rank, position in enumerate(order)}

    def depths(axis: IterDomain | None) -> list[int]:
        match axis:
            case Base() if axis.position in depth:
                return [depth[axis.position]]
            case Split() | Resize() | Flip() | Fold():
                return depths(axis.source)
            case Unfold(is_tap=False):
                return depths(axis.source)
            case Merge():
                return depths(axis.outer) + depths(axis.inner)
        return []

    pairs = zip(op.type.logical, op.root(operand).logical, strict=True)
    visible = [(axis, term) for axis, term in pairs if not axis.is_reduction]
    runs = {
        position: run
        for position, (axis, term) in enumerate(visible)
        if not axis.is_broadcast and (run := depths(term))
    }
    if any(inner != outer + 1 for run in runs.values() for outer, inner in pairwise(run)):
        return tuple(runs)
    return tuple(sorted(runs, key=runs.__getitem__))


def _arranged(tensor: SSAValue, order: Order) -> tuple[Base, ...]:
    """The ordered axes trade places among themselves. The others stay where they are."""
    visible = type_of(tensor).visible
    moved = {
        visible[slot]: visible[position]
        for slot, position in zip(sorted(order), order, strict=True)
    }
    return tuple(moved.get(axis, axis) for axis in type_of(tensor).logical)
