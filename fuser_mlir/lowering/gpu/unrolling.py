"""Chooses the loops that NVRTC must unroll."""

from fuser_mlir.dialects import loop
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.lowering.kernel import Kernel, enclosing_loops
from fuser_mlir.lowering.value_types import lanes_of, memory_of

_MAX_UNROLLED = 512


def loops_to_unroll(kernel: Kernel) -> set[loop.ForOp]:
    """Returns the loops marked Unroll, and those that index registers.

    Registers have no run-time addresses, so their indices must become constants.
    """
    chosen = {op for op in kernel.ops(loop.ForOp) if op.parallel_type is ParallelType.UNROLL}
    for access in (*kernel.ops(loop.LoadOp), *kernel.ops(loop.StoreOp)):
        if (
            memory_of(access.buffer) is MemoryType.LOCAL
            and lanes_of(access.buffer) <= _MAX_UNROLLED
        ):
            used = access.at.data[0].symbols if access.at.data else ()
            chosen.update(op for op in enclosing_loops(access) if op.counter.data in used)
    extents = {op: kernel.facts.simplify(op.below.data).constant for op in chosen}
    return {op for op, extent in extents.items() if extent is not None and extent <= _MAX_UNROLLED}
