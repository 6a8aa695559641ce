"""Keeps what a device sends or receives in the form that the other devices count on."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CatOp,
    CollectiveOp,
    ExpandOp,
    SliceOp,
    TensorOp,
    TensorType,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.domain.axes.iter_domain import Base, broadcast_axis
from fuser_mlir.domain.symbolic.expr import ZERO
from fuser_mlir.rewrites.sharding.tensor_edits import insert_before


def pin_order(tensor: SSAValue, order: Sequence[int]) -> None:
    """Declares the memory order, so that no later pass chooses another."""
    domain, visible = domain_of(tensor), type_of(tensor).visible
    reduced = [axis for axis in domain.logical if axis.is_reduction]
    set_domain(
        tensor, domain.with_allocation([*(visible[position] for position in order), *reduced])
    )


def keep_storage(op: CollectiveOp, axes: Sequence[Base]) -> None:
    """Makes a collective's operand store just the axes that its receivers expect.

    With local sizes, a reshape may keep an axis expanded that it would store with global ones.
    """

    def then(step: TensorOp) -> None:
        op.operands = insert_before(op, step, None).results

    def differing(is_stored: bool) -> bool:
        pairs = zip(axes, op.operand_type().visible, strict=True)
        return any(
            wanted.is_broadcast != actual.is_broadcast == is_stored and actual.size != 1
            for wanted, actual in pairs
        )

    source, dtype = op.operands[0], op.type.dtype
    if differing(is_stored=True):
        stored = [
            Base(0, axis.size) if axis.size != 1 else axis for axis in type_of(source).visible
        ]
        then(CatOp.of([source], [TensorType.of(stored, dtype)], axis=0))
    if differing(is_stored=False):
        pairs = list(zip(axes, op.operand_type().visible, strict=True))
        once = [broadcast_axis(0) if wanted.is_broadcast else actual for wanted, actual in pairs]
        start, stop = (ZERO,) * len(once), tuple(axis.size for axis in once)
        then(SliceOp.of(op.operands, [TensorType.of(once, dtype)], start=start, stop=stop))
        repeated = [wanted if wanted.is_broadcast else actual for wanted, actual in pairs]
        then(ExpandOp.of(op.operands, [TensorType.of(repeated, dtype)]))
    if op.order and op.operands[0] is not source:
        pin_order(op.operands[0], op.order.data)
