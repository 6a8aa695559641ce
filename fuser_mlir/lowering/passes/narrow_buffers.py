"""Keeps a row as narrow in registers as it is in memory.

A schedule holds 8-bit and 16-bit inputs and recomputes from them in each pass. NVRTC would notice
the common subexpressions and hold their f32 values instead, in twice the registers or more.
"""

from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel, KernelPass
from fuser_mlir.lowering.value_types import dtype_of, lanes_of, memory_of

MIN_ELEMENTS = 16
"""Widening a smaller buffer costs too few registers to be worth an instruction."""


def _narrow_reads(op: Operation) -> dict[SSAValue, None]:
    return dict.fromkeys(
        buffer
        for buffer in (load.buffer for load in ops_within(op, loop.LoadOp))
        if memory_of(buffer) is MemoryType.LOCAL
        and (dtype_of(buffer).is_half_width_float or dtype_of(buffer).itemsize == 1)
        and lanes_of(buffer) >= MIN_ELEMENTS
    )


def separate_passes(block: Block) -> None:
    """Puts an optimization barrier between two loops that read the same narrow registers."""
    walked: set[SSAValue] = set()
    for op in list(block.ops):
        if isinstance(op, loop.ForOp):
            separate_passes(op.body)
            read = _narrow_reads(op)
            for buffer in read:
                if buffer in walked:
                    Builder.ahead_of(op).add(nv.ForgetOp.of([buffer]))
            walked.update(read)


def keep_prefetched_bytes(kernel: Kernel) -> None:
    """NVRTC would unpack bytes as soon as it loads them for the next iteration, and so wait."""
    for outer in kernel.ops(loop.ForOp):
        filled: set[SSAValue] = set()
        for op in reversed(list(outer.body.ops)):
            for buffer in (each for each in _narrow_reads(op) if each in filled):
                if dtype_of(buffer).itemsize == 1 and not outer.is_ancestor(buffer.owner):
                    Builder.ahead_of(op).add(nv.ForgetOp.of([buffer]))
            filled.update(store.buffer for store in ops_within(op, loop.StoreOp))


@dataclass(frozen=True)
class KeepBuffersNarrowPass(KernelPass):
    """Stop NVRTC from holding widened copies of narrow registers between passes over them.

    Those hold 8-bit or 16-bit values.
    """

    name = "keep-buffers-narrow"

    def run(self, kernel: Kernel) -> None:
        if not kernel.ops(nv.ForgetOp):
            separate_passes(kernel.body)
            keep_prefetched_bytes(kernel)
