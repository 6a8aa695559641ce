"""The sharding passes add sharded tensors to a fusion with these functions."""

from typing import TypeVar

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.shardings import visible_sharding
from fuser_mlir.dialects.fuser import CopyOp, TensorOp, TensorType, domain_of, set_domain, type_of
from fuser_mlir.domain.axes.replay import replay_layout
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.devices.sharding import Sharding, with_sharding, without_sharding

Op = TypeVar("Op", bound=TensorOp)


def shard(tensor: SSAValue, sharding: Sharding) -> None:
    set_domain(tensor, with_sharding(domain_of(tensor), sharding))


def insert_before(anchor: TensorOp, op: Op, sharding: Sharding | None) -> Op:
    op.location = anchor.location
    Rewriter.insert_op(op, InsertPoint.before(anchor))
    if sharding is not None:
        shard(op.result, sharding)
    return op


def visible_type(tensor: SSAValue) -> TensorType:
    return TensorType.of(type_of(tensor).visible, type_of(tensor).dtype)


def copy_of(tensor: SSAValue) -> CopyOp:
    return CopyOp.of([tensor], [visible_type(tensor)])


def visible_layout(tensor: SSAValue) -> TensorDomain:
    """Returns the declared layout, without reductions and DID splits."""
    plain = TensorDomain.of(visible_type(tensor).logical)
    return replay_layout(without_sharding(domain_of(tensor)), plain)


def give_layout(tensor: SSAValue, layout: TensorDomain, sharding: Sharding | None) -> None:
    """Starts the tensor's domains afresh from a layout of its visible axes."""
    fresh = replay_layout(layout, TensorDomain.of(type_of(tensor).logical))
    set_domain(tensor, with_sharding(fresh, sharding) if sharding else fresh)


def take_over(old: SSAValue, new: TensorOp) -> None:
    """Gives a new op's result the uses, the name, the layout and the sharding of a tensor."""
    give_layout(new.result, visible_layout(old), visible_sharding(old))
    old.replace_uses_with_if(new.result, lambda use: use.operation is not new)
    new.result.name_hint, old.name_hint = old.name_hint, None


def copy_after(op: TensorOp) -> list[CopyOp]:
    """Inserts copies that stand in for the op's results, so that those are free to change."""
    copies = [copy_of(result) for result in op.results if result.first_use]
    for copy in copies:
        copy.location = op.location
        Rewriter.insert_op(copy, InsertPoint.after(op))
        take_over(copy.operands[0], copy)
    return copies
