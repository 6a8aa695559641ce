"""A circular buffer that bulk stores read takes its slots in turn, so that stores stay in flight.

Each iteration ends by waiting for all but the latest `depth - 1` groups of stores.
"""

from xdsl.dialects.func import ReturnOp

from fuser_mlir.dialects import loop, nv
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.expr import symbol
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel, accesses_of, enclosing_loops
from fuser_mlir.lowering.kernel_edits import add_slots


def feeds_bulk_stores(declaration: loop.BufferOp) -> bool:
    loads = (op for op in accesses_of(declaration.buffer) if isinstance(op, loop.LoadOp))
    return any(o.parallel_type is ParallelType.BULK for op in loads for o in enclosing_loops(op))


def rotate_store_buffer(kernel: Kernel, declaration: loop.BufferOp, depth: int) -> None:
    loops = list(enclosing_loops(declaration))
    if loops:
        inner, counter = loops[0], loops[0].counter.data
        add_slots(declaration, depth, symbol(counter) % depth, [counter])
        if loops[1:] and not kernel.facts.is_multiple(inner.below.data, depth):
            # The next run of the loop starts at slot 0 again, which may be the latest one.
            assert inner.parent is not None and inner.body.last_op is not None
            behind = Builder(inner.parent, inner.next_op)
            behind.add(nv.BulkStoreWaitOp.of())
            behind.add(inner.body.last_op.clone())  # the barrier, if there is one
    outermost = (loops[-1] if loops else declaration).parent
    assert outermost is not None
    last = outermost.last_op
    Builder(outermost, last if isinstance(last, ReturnOp) else None).add(nv.BulkStoreWaitOp.of())
