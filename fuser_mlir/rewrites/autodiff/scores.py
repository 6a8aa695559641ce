"""Finds the scores of chains, such as attention's, which each pass computes and none stores."""

from collections.abc import Container, Sequence

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.autodiff.winners import finds_winners
from fuser_mlir.rewrites.presegment.chain_products import MAX_WIDTH

_ELEMENTWISE = (fuser.ElementwiseOp, fuser.CastOp, fuser.CopyOp, fuser.ViewOp)


def chained_scores(forward: Sequence[TensorOp], sizes: Sizes) -> set[SSAValue]:
    """Returns the products that start a chain, and all that is made of their elements."""
    members = set(forward)
    products = (op for op in forward if isinstance(op, fuser.LibraryProductOp))
    return set[SSAValue]().union(*(_scores_of(op, members, sizes) for op in products))


def _scores_of(first: TensorOp, forward: Container[object], sizes: Sizes) -> set[SSAValue]:
    if len(first.type.shape) < 2 or not first.type.dtype.is_half_width_float:
        return set()
    found: set[SSAValue] = {first.result}
    pending, is_chained = [*found], False
    while pending:
        for user in (use.operation for use in pending.pop().uses):
            if isinstance(user, _ELEMENTWISE) and user.result not in found:
                found.add(user.result)
                pending.append(user.result)
            is_chained |= isinstance(user, fuser.ProductOp) and user in forward
    width, keys = first.type.logical[-1].size, first.type.shape[-1]
    conditions = at_most(width, MAX_WIDTH), at_most(width, keys)
    is_known = all(sizes.knows(condition.value) for condition in conditions)
    return found if is_chained and is_known and all(map(sizes.holds, conditions)) else set()


def repeat_scores(forward: Sequence[TensorOp], backward: Sequence[TensorOp], sizes: Sizes) -> None:
    """Gives a backward pass in the same function scores of its own, so that both are chains.

    A `segment_set` of one operand keeps the two products from being merged again.
    """
    scores, copies = chained_scores(forward, sizes), dict[SSAValue, SSAValue]()
    for op in (op for op in forward if backward and op.result in scores):
        new = [op.clone({operand: copies.get(operand, operand) for operand in op.operands})]
        if isinstance(op, fuser.ProductOp):
            new.insert(0, fuser.SegmentSetOp.make([new[0].operands[0]]))
            new[0].location, new[1].operands[0] = op.location, new[0].result
        Rewriter.insert_op(new, InsertPoint.before(backward[0]))
        copies[op.result] = new[-1].result
    for op in (op for op in backward if copies and not finds_winners(op.result)):
        op.operands = [copies.get(operand, operand) for operand in op.operands]
