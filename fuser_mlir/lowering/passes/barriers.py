"""Inserts barriers between a thread's writes and other threads' reads."""

from collections.abc import Collection
from dataclasses import dataclass

from xdsl.dialects import gpu
from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel, KernelPass
from fuser_mlir.lowering.passes.async_copies import is_filled_asynchronously
from fuser_mlir.lowering.value_types import memory_of

_WARP, _BLOCK, _GRID = 1, 2, 3
_SCOPES = {"warp": _WARP, "block": _BLOCK, "grid": _GRID}
_BARRIERS = {_WARP: nv.WarpBarrierOp, _BLOCK: gpu.BarrierOp, _GRID: nv.GridBarrierOp}
_READS = (loop.LoadOp, loop.TileOp)


def _cross_thread_reads(op: Operation | Block) -> list[tuple[SSAValue, int]]:
    """A producer warp has barriers of its own, so what it fetches is left out."""
    return [
        (read.buffer, _SCOPES[read.written_in.data])
        for read in ops_within(op, _READS)
        if read.written_in
        and not (isinstance(read.buffer.owner, loop.BufferOp) and read.buffer.owner.specialized)
    ]


def _writes(op: Operation | Block) -> set[SSAValue]:
    return {store.buffer for store in ops_within(op, loop.StoreOp)}


def insert_barriers(block: Block) -> None:
    """Barriers go between statements and loops, never under a guard, so all threads reach them."""
    published: dict[SSAValue, int] = {}  # for what this block wrote: how far a barrier has shown it
    for op in list(block.ops):
        late = [
            scope
            for buffer, scope in _cross_thread_reads(op)
            if published.get(buffer, _GRID) < scope
        ]
        if late:
            Builder.ahead_of(op).add(_barrier(late))
            published = {buffer: max(shown, *late) for buffer, shown in published.items()}
        if isinstance(op, loop.ForOp):
            insert_barriers(op.body)
        published.update(dict.fromkeys(_writes(op), 0))
        if isinstance(op, loop.WaitOp):
            published[op.buffer] = _BLOCK
        if isinstance(op, nv.AsyncWaitOp):  # the writes of the copies may come as late as this
            published |= dict.fromkeys(filter(is_filled_asynchronously, published), 0)
    if isinstance(outer := block.parent_op(), loop.ForOp) and (scopes := _overwritten(outer)):
        block.add_op(_barrier(scopes))


def _barrier(scopes: Collection[int]) -> Operation:
    return _BARRIERS[max(scopes)].create()


def _overwritten(outer: loop.ForOp) -> list[int]:
    """Returns the scopes of the reads whose memory the next iteration overwrites."""
    if not (reads := _cross_thread_reads(outer)):
        return []
    again: set[SSAValue] = {op.buffer for op in outer.body.ops if isinstance(op, loop.BufferOp)}
    for store in ops_within(outer, loop.StoreOp):
        moves_on = any(outer.counter.data in index.symbols for index in store.at.data)
        if memory_of(store.buffer) is MemoryType.GLOBAL and not moves_on:
            again.add(store.buffer)
    return [scope for buffer, scope in reads if buffer in again]


@dataclass(frozen=True)
class InsertBarriersPass(KernelPass):
    """Synchronize the threads where one reads what another wrote."""

    name = "insert-barriers"

    def run(self, kernel: Kernel) -> None:
        if _cross_thread_reads(kernel.body):
            insert_barriers(kernel.body)
        for read in ops_within(kernel.body, _READS):
            read.update(written_in=None)
