"""Checks the stages that are bulk copies, and places the waits for them."""

from collections.abc import Sequence
from math import prod

from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.tensor_domain import (
    LAUNCH_TYPES,
    MemoryType,
    ParallelType,
)
from fuser_mlir.domain.symbolic.expr import ZERO
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.target.device import BULK_COPY_GRANULE, FIRST_BULK_COPY_ARCH


def check_bulk_copy(stage: Stage, memory: MemoryType, kernel: Kernel) -> None:
    """Raises an error if the schedule alone shows that a stage cannot be a bulk copy."""
    domain = stage.domain
    position, *_ = bulk = [
        n for n, a in enumerate(domain.loop) if domain.parallel_type(a) is ParallelType.BULK
    ]
    sources = [producer.domain.memory for producer, _ in stage.producers]
    loads = memory is MemoryType.SHARED and not sources
    stores = memory is MemoryType.GLOBAL and sources == [MemoryType.SHARED] and not stage.consumers
    inner = (
        a
        for n, a in enumerate(domain.loop)
        if n > position and n not in bulk and not a.is_broadcast
    )
    if kernel.device.arch < FIRST_BULK_COPY_ARCH:
        problem = (
            f"bulk copies need sm_{FIRST_BULK_COPY_ARCH}, and the device is sm_{kernel.device.arch}"
        )
    elif not loads and not stores:
        problem = "a bulk copy goes from an input to shared memory, or from there to an output"
    elif any(domain.loop[n].is_reduction or domain.loop[n].is_broadcast for n in bulk):
        problem = "a Bulk axis must be an iteration axis"
    elif any(domain.parallel_type(axis) not in LAUNCH_TYPES for axis in inner):
        problem = "no loop may lie inside a Bulk one"
    elif (
        size := prod(kernel.sizes.fix(domain.loop[n].extent) for n in bulk)
        * stage.op.type.dtype.itemsize
    ) % BULK_COPY_GRANULE:
        problem = f"a bulk copy moves a multiple of {BULK_COPY_GRANULE} bytes, not {size}"
    else:
        return
    raise schedule_error(
        stage.op.result, f"axis {position} of {domain.show(domain.loop)}: {problem}"
    )


def _needs_proxy_fence(stage: Stage) -> bool:
    return stage.feeds_bulk_copy or ParallelType.WGMMA in stage.instructions_fed


class BulkSynchronization:
    """Commits, waits for and fences the asynchronous copies among the nodes of one loop body."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._in_flight: dict[Stage, Sequence[SSAValue]] = {}
        self._async_copies: list[Stage] = []
        self._store_slots: list[int] = []

    def before(self, readers: Sequence[Stage]) -> None:
        """Waits for the loads that these stages read."""
        needed = {producer for reader in readers for producer, _ in reader.producers}
        for stage in [stage for stage in self._in_flight if stage in needed]:
            self._builder.add(loop.WaitOp.of(self._in_flight.pop(stage), slot=ZERO))
        if not needed.isdisjoint(self._async_copies):
            self._builder.add(nv.AsyncCommitOp.of())
            self._builder.add(nv.AsyncWaitOp.of(pending=0))
            if any(map(_needs_proxy_fence, self._async_copies)):
                self._builder.add(nv.ProxyFenceOp.of())
            self._async_copies.clear()

    def after(self, stage: Stage, buffers: Sequence[SSAValue]) -> None:
        """Publishes what a stage has written to shared memory, or has started to load there."""
        if stage.domain.memory is not MemoryType.SHARED:
            return
        if stage.domain.is_bulk_copy:
            self._builder.add(loop.CommitOp.of(buffers, slot=ZERO))
            self._in_flight[stage] = buffers
        elif stage.domain.axes_on(ParallelType.ASYNC) and stage.domain.buffers == 1:
            self._async_copies.append(stage)  # a circular buffer gets its waits with its slots
        elif _needs_proxy_fence(stage):
            self._builder.add(nv.ProxyFenceOp.of())
        if stage.feeds_bulk_copy:
            self._store_slots.append(1 if stage.domain.is_bulk_copy else stage.domain.buffers)

    def at_end(self) -> None:
        """Waits for the stores, before the next iteration overwrites what they read."""
        if self._store_slots:
            self._builder.add(nv.BulkStoreWaitOp.of(pending=min(self._store_slots) - 1 or None))
