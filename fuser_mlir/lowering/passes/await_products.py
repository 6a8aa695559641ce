"""A `wgmma` only starts its product. This fences each batch of them, and waits for it.

If a loop only multiplies what a producer fetches, a batch runs on into the next iteration:

    for k < N:                          for k < N:
      wait until full(slot)               wait until full(slot)
      wgmma, wgmma, ...           ->      fence; wgmma, wgmma, ...; commit; wait for the last batch
      arrive at empty(slot)               if k > 0: arrive at empty(held)
                                          held = slot
                                        wait for all; arrive at empty(held)
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel, KernelPass
from fuser_mlir.lowering.passes.product_waits import defer_waits, finish_after
from fuser_mlir.lowering.value_types import lanes_of, memory_of

_OPERANDS = (arith.ConstantOp, loop.ValueOp, loop.TestOp, nv.DescriptorOp)
_RING = (loop.BindOp, loop.IfOp, nv.MBarrierWaitParityOp, nv.MBarrierArriveOp, nv.WarpBarrierOp)


def _only_multiplies(op: Operation) -> bool:
    if isinstance(op, loop.ForOp):
        is_unrolled = op.parallel_type is ParallelType.UNROLL
        return is_unrolled and all(map(_only_multiplies, op.body.ops))
    return isinstance(op, (nv.WgmmaOp, *_OPERANDS))


def _batches(block: Block) -> Iterator[list[Operation]]:
    """Yields the longest runs of ops that start products and do nothing else."""
    for multiplies, run in groupby(list(block.ops), _only_multiplies):
        ops = list(run)
        if not multiplies:
            yield from (b for op in ops for region in op.regions for b in _batches(region.block))
        elif _products(ops):
            yield ops


def _products(ops: Sequence[Operation]) -> list[nv.WgmmaOp]:
    return [product for op in ops for product in ops_within(op, nv.WgmmaOp)]


def await_batch(batch: Sequence[Operation]) -> None:
    body = batch[0].parent
    assert body is not None
    used = (v for op in _products(batch) for v in (op.sums, *op.left[: len(op.left) - 1]))
    registers = list(dict.fromkeys(used))
    Builder.ahead_of(batch[0]).add(nv.WgmmaFenceOp.of(registers))
    behind = Builder(body, batch[-1].next_op)
    behind.add(nv.WgmmaCommitOp.of())
    outer = body.parent_op()
    if isinstance(outer, loop.ForOp) and _can_run_on(outer, batch, registers):
        behind.add(nv.WgmmaWaitOp.of(pending=1))
        guards = (op.parent_op() for op in ops_within(outer, nv.MBarrierArriveOp))
        finish_after(outer, registers, [op for op in guards if isinstance(op, loop.IfOp)])
    else:
        behind.add(nv.WgmmaWaitOp.of(registers, pending=0))


def _can_run_on(
    outer: loop.ForOp, batch: Sequence[Operation], registers: Sequence[SSAValue]
) -> bool:
    others = (
        inner for op in outer.body.ops if op not in batch for inner in ops_within(op, Operation)
    )
    for op in others:
        if isinstance(op, loop.LoadOp | loop.StoreOp):
            if op.buffer in registers or memory_of(op.buffer) is not MemoryType.LOCAL:
                return False
        elif not isinstance(op, (*_OPERANDS, *_RING, nv.WgmmaFenceOp, nv.WgmmaCommitOp)):
            return False
    releases = ops_within(outer, nv.MBarrierArriveOp)
    return all(
        lanes_of(op.barriers) > 1 and isinstance(op.parent_op(), loop.IfOp) for op in releases
    )


@dataclass(frozen=True)
class AwaitProductsPass(KernelPass):
    """Fence and await the asynchronous products, and let them run on where nothing needs them."""

    name = "await-products"

    def run(self, kernel: Kernel) -> None:
        if kernel.ops(nv.WgmmaOp) and not kernel.ops(nv.WgmmaWaitOp):
            for batch in list(_batches(kernel.body)):
                await_batch(batch)
            for outer in kernel.ops(loop.ForOp):
                defer_waits(outer)
