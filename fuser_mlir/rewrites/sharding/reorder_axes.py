"""Gives the two sides of each collective the layouts that it needs.

A collective moves dense buffers in blocks, so both sides have one memory order, with the scattered
or gathered axis outermost. Axes of local size 1 may stand anywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.shardings import (
    communication_of,
    held,
    logical_sharding,
    visible_sharding,
)
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ReshapeOp, TensorOp, TensorType, domain_of
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.layout import axis_order, is_dense_in
from fuser_mlir.domain.axes.tensor_domain import ParallelType, TensorDomain
from fuser_mlir.domain.devices.communication import Collective
from fuser_mlir.domain.devices.sharding import Sharding, local_domain
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.sharding.sharding_pass import ShardingPass
from fuser_mlir.rewrites.sharding.tensor_edits import (
    copy_after,
    copy_of,
    give_layout,
    insert_before,
    take_over,
    visible_type,
)


def needed_orders(op: TensorOp, along: ParallelType | None) -> tuple[list[int], list[int]]:
    """Returns the memory orders of the source and of the destination, as visible axes."""
    source, destination = held(op.operands[0]), held(op.result)
    assert source is not None and destination is not None
    kept = [axis.position for axis in op.type.visible]
    order = [
        kept.index(position) for position in axis_order(_local(op.operands[0])) if position in kept
    ]
    if domain_of(op.result).allocation is not None:
        order = axis_order(_local(op.result))
    outermost = [side.position(along) for side in (destination, source.select(kept)) if along]
    order = list(
        dict.fromkeys([*(position for position in outermost if position is not None), *order])
    )
    reduced = [position for position in range(len(source.axes)) if position not in kept]
    return [*reduced, *(kept[position] for position in order)], order


def conforms(tensor: SSAValue, order: Sequence[int]) -> bool:
    return is_dense_in(_local(tensor), order)


def _local(tensor: SSAValue) -> TensorDomain:
    return local_domain(domain_of(tensor))


def _lay_out(tensor: SSAValue, order: Sequence[int], sharding: Sharding | None) -> None:
    plain = TensorDomain.of(visible_type(tensor).logical)
    give_layout(
        tensor, plain.with_allocation([plain.logical[position] for position in order]), sharding
    )


def _make_legal(op: TensorOp, along: ParallelType | None) -> None:
    source_order, order = needed_orders(op, along)
    if not conforms(source := op.operands[0], source_order):
        op.operands = insert_before(op, copy_of(source), None).results
        _lay_out(op.operands[0], source_order, visible_sharding(source))
    if not conforms(op.result, order):
        if domain_of(op.result).allocation is not None:
            copy_after(op)
        _lay_out(op.result, order, logical_sharding(op.result))


def _split_scattered_axis(op: TensorOp, along: ParallelType) -> TensorOp:
    """An all-to-all needs two axes outermost. It can have both if one holds just the devices.

    [DIDx: A, B] -> [A, DIDx: B]   becomes   [DIDx: A, d, B / d] -> [A, DIDx: d, B / d]
    """
    source, destination = visible_sharding(op.operands[0]), visible_sharding(op.result)
    assert source is not None and destination is not None
    position = destination.axes.index(along)
    axes, parts = list(op.type.logical), destination.parts(position)
    if parts in (1, axes[position].size.constant) or 0 in op.type.shape:
        return op

    def spread(sharding: Sharding) -> Sharding:
        return Sharding(
            sharding.mesh, (*sharding.axes[: position + 1], None, *sharding.axes[position + 1 :])
        )

    axes[position : position + 1] = Base(0, parts), Base(0, axes[position].size // parts)
    blocks = ReshapeOp.of(op.operands, [TensorType.of(axes, op.type.dtype)])
    insert_before(op, blocks, spread(source))
    exchange = insert_before(op, copy_of(blocks.result), spread(destination))
    joined = ReshapeOp.of(exchange.results, op.result_types)
    joined.location = op.location
    Rewriter.insert_op(joined, InsertPoint.after(exchange))
    take_over(op.result, joined)
    return exchange


@dataclass(frozen=True)
class ReorderShardedAxesPass(ShardingPass):
    """Make what collectives move dense, with the gathered or scattered axis outermost.

    A source gets a local copy. A destination adopts the layout, unless it declares another.
    """

    name = "reorder-sharded-axes"

    def rewrite(self, function: FuncOp, sizes: Sizes) -> None:
        for op in Subgraph.of(function).ops:
            if communication := communication_of(op):
                along = communication.along
                if along and communication.kind is Collective.ALL_TO_ALL:
                    op = _split_scattered_axis(op, along)
                _make_legal(op, along)
