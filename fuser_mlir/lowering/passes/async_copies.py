"""Turns each asynchronous store of a load from global memory into one `cp.async`.

A load's mask makes the copy write zeros. What is narrower than 4 bytes, because it is misaligned or
lies at a ragged edge, stays an ordinary load and store.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel, KernelPass
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.lowering.value_types import dtype_of, lanes_of, memory_of
from fuser_mlir.target.device import ASYNC_COPY_BYTES


def is_filled_asynchronously(buffer: SSAValue) -> bool:
    return any(isinstance(op, loop.StoreOp) and op.asynchronous for op in users_of(buffer))


def start_copy(store: loop.StoreOp) -> None:
    load, count = store.value.owner, lanes_of(store.value)
    if (
        not isinstance(load, loop.LoadOp)
        or (memory_of(load.buffer), memory_of(store.buffer))
        != (MemoryType.GLOBAL, MemoryType.SHARED)
        or count * dtype_of(store.value).itemsize not in ASYNC_COPY_BYTES
    ):
        return store.update(asynchronous=None)
    builder = Builder.ahead_of(store)
    if store.mask:
        builder = Builder(builder.branch(store.mask).then.block)
    is_inside = builder.test(load.mask) if load.mask else builder.constant(True, DType.BOOL)
    source = [load.buffer, builder.index(load.at.data[0])]
    target = [store.buffer, builder.index(store.at.data[0], DType.I32)]
    builder.add(nv.AsyncCopyOp.of([*source, *target, is_inside], count=count))
    erase(store)
    if not load.value.first_use:
        erase(load)


@dataclass(frozen=True)
class LowerAsyncCopiesPass(KernelPass):
    """Copy from global to shared memory in Async loops without going through registers."""

    name = "lower-async-copies"

    def run(self, kernel: Kernel) -> None:
        for store in kernel.ops(loop.StoreOp):
            if store.asynchronous:
                start_copy(store)
