"""Gives each buffer just the axes that its memory has to hold at one time."""

from dataclasses import dataclass
from math import prod

from xdsl.rewriter import Rewriter

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.tensor_domain import (
    LAUNCH_TYPES,
    THREAD_TYPES,
    MemoryType,
    ParallelType,
)
from fuser_mlir.domain.symbolic.expr import expr
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.kernel import Kernel, KernelPass, accesses_of, enclosing_loops
from fuser_mlir.lowering.value_types import dtype_of, memory_of

MAX_LOCAL_BYTES = 256 << 10


def allocate_buffer(kernel: Kernel, declaration: loop.BufferOp) -> None:
    """An axis takes no space if the buffer is declared inside its loop or is private to its id."""
    buffer, memory = declaration.buffer, memory_of(declaration.buffer)
    loops, anchor = list(enclosing_loops(declaration)), declaration
    if memory is MemoryType.SHARED:  # unrolled iterations overlap, so they cannot share one slot
        for depth, outer in enumerate(tuple(loops)):
            if outer.parallel_type is ParallelType.UNROLL:
                loops, anchor = list(enclosing_loops(declaration))[depth + 1 :], outer
    private = (k for k in LAUNCH_TYPES if memory is MemoryType.LOCAL or k not in THREAD_TYPES)
    implied = {
        *(loop.HARDWARE_IDS[kind].text for kind in private),
        *(o.counter.data for o in loops),
    }
    kept = [axis for axis, index in enumerate(declaration.at.data) if index.text not in implied]
    shape = [kernel.sizes.fix(declaration.shape.data[axis]) for axis in kept]
    size, dtype = max(prod(shape), 1), dtype_of(buffer)
    limit = MAX_LOCAL_BYTES if memory is MemoryType.LOCAL else kernel.device.shared_bytes
    if size * dtype.itemsize > limit:
        raise ScheduleError(
            f"its axes {shape} take {size * dtype.itemsize} bytes of {memory.value} memory, and "
            f"the limit is {limit}: inline it further or bind more of its axes"
        )
    builder = Builder.ahead_of(anchor)
    sized = builder.add(alloca(dtype, memory, size))
    flat = sized.memref
    sized.location, flat.name_hint = declaration.location, buffer.name_hint
    strides = tuple(expr(prod(shape[axis + 1 :])) for axis in range(len(shape)))
    view = builder.add(loop.ViewOp.of([flat], [flat.type], strides=strides)).view
    for access in accesses_of(buffer):
        access.update(at=tuple(access.at.data[axis] for axis in kept))
    Rewriter.replace_op(declaration, [], [view])


@dataclass(frozen=True)
class AllocateBuffersPass(KernelPass):
    """Size the buffers in registers and shared memory."""

    name = "allocate-buffers"

    def run(self, kernel: Kernel) -> None:
        for declaration in kernel.ops(loop.BufferOp):
            with blame(declaration.buffer):
                allocate_buffer(kernel, declaration)
