"""Simulates asynchronous copies. Each completes as late as it may, at the wait for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuser_mlir.simulator.memory import Memory
from fuser_mlir.simulator.threads import Array, Mask, SimulationError, Threads


@dataclass
class _MBarrier:
    """Holds the state of an mbarrier. The blocks run in lock step, so one state serves them all."""

    created: int
    phase: int = 0
    all_arrived: bool = False
    completions: list[Callable[[], None]] = field(default_factory=list)


class _CopyRange:
    """Holds the source or the target elements of a copy, for each thread that starts one."""

    def __init__(
        self, memory: Memory, offset: Any, count: Any, mask: Mask, threads: Threads
    ) -> None:
        self.memory, self.threads = memory, threads
        self.cells = memory.cells(offset, memory.base, int(count), mask, threads).ravel()
        self.ids = np.repeat(threads.ids if mask is None else threads.ids[mask], int(count))

    def read(self) -> Array:
        self.memory.record_read(self.cells, self.ids, self.threads)
        return self.memory.data[self.cells]

    def write(self, values: Array) -> None:
        self.memory.record_write(self.cells, self.ids, self.threads)
        self.memory.data[self.cells] = values

    def last_write(self) -> int:
        assert self.memory.history is not None
        return self.memory.history.last_write(self.cells)


class BulkCopies:
    """Tracks the copies in flight in one batch of blocks. Its methods execute the bulk-copy ops."""

    def __init__(self) -> None:
        self._barriers: dict[tuple[Memory, int], _MBarrier] = {}
        self._stores: list[Callable[[], None]] = []
        self._fence = 0

    def actions(self) -> dict[str, Callable[..., None]]:
        return {
            "nv.mbarrier_init": self._init,
            "nv.mbarrier_arrive": self._arrive,
            "nv.mbarrier_wait": self._wait,
            "nv.bulk_load": self._load,
            "nv.bulk_store": self._store,
            "nv.bulk_store_wait": self._wait_for_stores,
            "nv.proxy_fence": self._proxy_fence,
        }

    def finish(self) -> None:
        if self._stores or any(barrier.completions for barrier in self._barriers.values()):
            raise SimulationError("the kernel ends with a bulk copy in flight")
        self._barriers.clear()

    def _init(
        self, threads: Threads, mask: Mask, memory: Memory, count: Any, expected: Any
    ) -> None:
        if expected != threads.block_size:
            raise SimulationError("an mbarrier must expect every thread of the block")
        self._barriers |= {(memory, slot): _MBarrier(threads.tick()) for slot in range(count)}

    def _barrier(self, threads: Threads, memory: Memory, slot: Any) -> _MBarrier:
        barrier = self._barriers.get((memory, int(slot)))
        if barrier is None or not threads.synchronized_since(barrier.created):
            raise SimulationError("an mbarrier is used before all threads see it initialized")
        return barrier

    def _arrive(self, threads: Threads, mask: Mask, memory: Memory, slot: Any) -> None:
        threads.converged(mask, threads.count, "an mbarrier")
        if (barrier := self._barrier(threads, memory, slot)).all_arrived:
            raise SimulationError("a second arrival at an mbarrier comes before the wait")
        barrier.all_arrived = True

    def _wait(self, threads: Threads, mask: Mask, memory: Memory, slot: Any, bits: Memory) -> None:
        threads.converged(mask, threads.count, "an mbarrier")
        barrier, phases = self._barrier(threads, memory, slot), bits.load(0, 1, None, threads)
        if not barrier.all_arrived or np.any(phases >> slot & 1 != barrier.phase):
            raise SimulationError("a wait for a phase of an mbarrier that never ends")
        bits.store(phases ^ np.int32(1) << slot, 0, 1, None, threads)
        barrier.phase, barrier.all_arrived = barrier.phase ^ 1, False
        while barrier.completions:
            barrier.completions.pop(0)()

    def _load(self, threads: Threads, mask: Mask, *operands: Any) -> None:
        source, target = _copy_ranges(threads, mask, *operands[:5])
        if (barrier := self._barrier(threads, *operands[5:])).all_arrived:
            raise SimulationError("a bulk load starts after the arrival at its mbarrier")
        values, shared = source.read(), target.memory
        target.write(values)  # it may complete this early, too
        assert shared.written is not None
        shared.written[target.cells] = False
        barrier.completions.append(lambda: shared.publish(target.cells))

    def _store(self, threads: Threads, mask: Mask, *operands: Any) -> None:
        source, target = _copy_ranges(threads, mask, *operands)
        source.read()
        if (written := source.last_write()) > self._fence:
            raise SimulationError("no proxy fence lies between a write and a bulk store of it")

        def complete() -> None:
            if source.last_write() != written:
                raise SimulationError("shared memory is overwritten while a bulk store reads it")
            target.write(source.read())

        self._stores.append(complete)

    def _wait_for_stores(self, threads: Threads, mask: Mask) -> None:
        threads.converged(mask, threads.count, "the wait for bulk stores")
        while self._stores:
            self._stores.pop(0)()

    def _proxy_fence(self, threads: Threads, mask: Mask) -> None:
        threads.converged(mask, threads.count, "a proxy fence")
        self._fence = threads.tick()


def _copy_ranges(
    threads: Threads,
    mask: Mask,
    source: Memory,
    source_offset: Any,
    target: Memory,
    target_offset: Any,
    count: Any,
) -> tuple[_CopyRange, _CopyRange]:
    if count * source.data.itemsize % 16:
        raise SimulationError("the size of a bulk copy is not a multiple of 16 bytes")
    return _CopyRange(source, source_offset, count, mask, threads), _CopyRange(
        target, target_offset, count, mask, threads
    )
