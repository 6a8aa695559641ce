"""Finds contractions whose sum comes in blocks, which are scaled and then added by a reduction.

The two make one product: the sums of the blocks never leave the registers.
"""

from fuser_mlir.dialects.fuser import CastOp, ContractOp, ElementwiseOp, ReduceOp, TensorOp
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.domain.axes.iter_domain import Base

_BLOCK_LENGTHS = ([32], [64], [128])


def scaled_blocks(op: TensorOp) -> Base | None:
    """Returns a contraction's batch axis, if its result is only scaled and summed along that."""
    if not isinstance(op, ContractOp) or (total := _total(op)) is None:
        return None
    blocks, *others = (op.type.visible[n] for n in total.type.reduced_positions)
    terms = [axis.size.constant for axis in op.type.reduced]
    is_shared = all(
        blocks.position in op.places(n)
        and not op.operand_type(n).visible[op.places(n).index(blocks.position)].is_broadcast
        for n in (0, 1)
    )
    return blocks if is_shared and not others and terms in _BLOCK_LENGTHS else None


def adds_blocks(op: TensorOp) -> bool:
    """Returns whether an op is the reduction of such a contraction."""
    pending: list[TensorOp] = [op] if isinstance(op, ReduceOp) else []
    while pending:
        for source in (
            operand.owner for operand in pending.pop().operands if operand.has_one_use()
        ):
            if isinstance(source, ContractOp) and _total(source) is op:
                return scaled_blocks(source) is not None
            if isinstance(source, ElementwiseOp | CastOp):
                pending.append(source)
    return False


def _total(op: ContractOp) -> ReduceOp | None:
    value = op.result
    while value.has_one_use():
        user = users_of(value)[0]
        if isinstance(user, ReduceOp) and user.combiner.data == "add":
            return user if len(user.type.logical) == len(op.type.visible) else None
        if not isinstance(user, ElementwiseOp | CastOp) or user.type.logical != op.type.visible:
            break
        value = user.result
    return None
