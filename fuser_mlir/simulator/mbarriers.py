"""Simulates mbarriers, which count the arrivals of threads and the bytes of bulk loads.

Each load announces its own bytes, so a phase ends with its last arrival, and its loads with it.
"""

from typing import Any

import numpy as np

from fuser_mlir.simulator.barriers import Counters
from fuser_mlir.simulator.clocks import Kind
from fuser_mlir.simulator.memory import Memory
from fuser_mlir.simulator.strands import Steps, Strand, Unit, Wait
from fuser_mlir.simulator.threads import Array, Mask, SimulationError

_MAX_COUNT = (1 << 20) - 1
"""This limits both the arrivals and the bytes of a phase."""


class _Buffer:
    """Holds the mbarriers of one shared buffer, for all the blocks."""

    def __init__(self, strand: Strand, size: int, first_number: int) -> None:
        count, self.clocks = len(strand.blocks) * size, strand.clocks
        self.counters = Counters(self.clocks, count, "an mbarrier")
        block, slot = np.divmod(np.arange(count), size)
        self.creators = (block + strand.blocks.start) * strand.block_size
        kind, place = np.divmod(first_number + slot, strand.block_size)
        self.agents = self.clocks.agents(Kind.LOAD, self.creators + place) + kind * self.clocks.grid
        self.created, self.bytes, self.loaded, self.awaited = np.zeros((4, count), np.int64)
        self.ended, self.ended_before = np.zeros((2, count), np.int64)
        """The latest phase and the one before it ended at these times."""
        self.loads = np.zeros((count, self.clocks.cluster), np.int32)
        """Each thread last started a load of the current phase at this time."""


class MBarriers(Unit):
    def __init__(self, strand: Strand) -> None:
        super().__init__(strand)
        self._buffers: dict[int, _Buffer] = {}
        self._count = 0

    def buffer(self, strand: Strand, memory: Memory) -> _Buffer:
        if memory.address not in self._buffers:
            self._buffers[memory.address] = _Buffer(strand, memory.size, self._count)
            self._count += memory.size
        return self._buffers[memory.address]

    def finish(self) -> None:
        if any((buffer.loaded > buffer.awaited).any() for buffer in self._buffers.values()):
            raise SimulationError("the kernel ends with a bulk copy in flight")


def _select(strand: Strand, mask: Mask, memory: Memory, slot: Any) -> tuple[_Buffer, Array, Array]:
    """Returns the buffer, the active threads, and the barrier that each of them names."""
    buffer, (ids,) = strand.unit(MBarriers).buffer(strand, memory), strand.active(mask, strand.ids)
    barriers = memory.cells(slot, memory.base, 1, mask, strand)
    created = buffer.created[barriers]
    if not (created.all() and strand.happens_before(buffer.creators[barriers], created, ids).all()):
        raise SimulationError("an mbarrier is used before all threads see it initialized")
    return buffer, ids, barriers


def initialize(strand: Strand, mask: Mask, memory: Memory, count: Any, arrivals: Any) -> None:
    """The first thread of a block does this for all."""
    is_first = strand.ids % strand.block_size == 0
    if not (mask := is_first if mask is None else is_first & mask).any():
        return
    buffer = strand.unit(MBarriers).buffer(strand, memory)
    for block, slots, expected in zip(
        *strand.active(mask, strand.block_of, count, arrivals), strict=True
    ):
        if not (0 <= slots <= memory.size and 1 <= expected <= _MAX_COUNT):
            raise SimulationError(
                f"a buffer of {memory.size} cannot hold {slots} mbarriers for {expected} arrivals"
            )
        barriers = slice(block * memory.size, block * memory.size + slots)
        buffer.created[barriers], buffer.counters.expected[barriers] = strand.tick(), expected
        buffer.counters.phase[barriers] = buffer.counters.arrived[barriers] = 0
        buffer.ended[barriers] = buffer.ended_before[barriers] = 0


def expect_load(strand: Strand, mask: Mask, memory: Memory, slot: Any, size: int) -> Array:
    """Adds a load of `size` bytes to the current phase. Returns the agent of each thread's load."""
    buffer, ids, barriers = _select(strand, mask, memory, slot)
    np.add.at(buffer.bytes, barriers, size)
    if buffer.bytes.max() > _MAX_COUNT:
        raise SimulationError(f"a phase of an mbarrier awaits more than {_MAX_COUNT} bytes")
    buffer.loaded[barriers] = buffer.loads[barriers, ids % strand.clocks.cluster] = strand.tick()
    return buffer.agents[barriers]


def arrive(strand: Strand, mask: Mask, memory: Memory, slot: Any) -> Steps:
    buffer, ids, barriers = _select(strand, mask, memory, slot)
    ended, clocks = buffer.counters.arrive(ids, barriers), strand.clocks
    if (buffer.loads[ended] > buffer.counters.released[ended, : clocks.cluster]).any():
        raise SimulationError("a phase of an mbarrier may end before one of its bulk loads starts")
    buffer.loads[ended] = buffer.bytes[ended] = 0
    buffer.ended_before[ended], buffer.ended[ended] = buffer.ended[ended], clocks.tick()
    buffer.counters.released[ended, clocks.column(buffer.agents[ended])] = clocks.time
    yield


def wait_for_parity(strand: Strand, mask: Mask, memory: Memory, slot: Any, parity: Any) -> Steps:
    buffer, ids, barriers = _select(strand, mask, memory, slot)
    (parity,) = strand.active(mask, parity)
    if (parity & ~1).any():
        raise SimulationError(f"a parity is 0 or 1, not {parity[parity & ~1 != 0][0]}")
    while (waiting := buffer.counters.phase[barriers] % 2 == parity).any():
        yield Wait(ids[waiting], "a phase of an mbarrier that never ends")
    if not strand.happens_before(buffer.agents[barriers], buffer.ended_before[barriers], ids).all():
        raise SimulationError(
            "a wait at an mbarrier may take an earlier phase of the same parity for its own"
        )
    buffer.awaited[barriers] = buffer.ended[barriers]
    strand.clocks.acquire(ids, barriers, buffer.counters.released)


def wait_and_flip(strand: Strand, mask: Mask, memory: Memory, slot: Any, bits: Memory) -> Steps:
    phases = bits.load(0, 1, mask, strand)
    yield from wait_for_parity(strand, mask, memory, slot, phases >> slot & 1)
    bits.store(phases ^ (np.int32(1) << slot).astype(np.int32), 0, 1, mask, strand)
