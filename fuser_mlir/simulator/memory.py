"""Simulates memory.

It refuses out-of-bounds and misaligned accesses, uninitialized reads, and races.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import copy
from typing import Any

import numpy as np

from fuser_mlir.simulator.threads import Array, Mask, SimulationError, Threads


class GlobalBuffer:
    """Holds a tensor's memory, from its first element to its last. It outlives a launch."""

    def __init__(self, data: Array, address: int, initialized: bool) -> None:
        self.data, self.address = data, address
        self.written = None if initialized else np.zeros(len(data), bool)

    def copy(self) -> GlobalBuffer:
        duplicate = GlobalBuffer(self.data.copy(), self.address, initialized=True)
        duplicate.written = copy(self.written)
        return duplicate

    def restore(self, saved: GlobalBuffer) -> None:
        self.data[...], self.written = saved.data, copy(saved.written)


class _Accesses:
    """Holds one access to each cell: who made it, or -1, and when."""

    def __init__(self, cells: int) -> None:
        self.agents, self.times = np.full(cells, -1), np.zeros(cells, np.int64)

    def happen_before(self, cells: Array, ids: Array, threads: Threads) -> Array:
        agents = self.agents[cells]
        if (unused := agents < 0).all():
            return unused
        return threads.happens_before(agents, self.times[cells], ids)


class History(ABC):
    """Checks the order of the accesses to a buffer.

    The threads `ids` access the cells, or else start asynchronous `agents` that do.
    """

    @abstractmethod
    def read(
        self, cells: Array, ids: Array, threads: Threads, agents: Array | None = None
    ) -> None: ...

    @abstractmethod
    def write(
        self, cells: Array, ids: Array, threads: Threads, agents: Array | None = None
    ) -> None: ...


class AccessHistory(History):
    """Detects races.

    For each cell it records the last writer, and the lowest and the highest reader since.
    """

    def __init__(self, cells: int, description: str) -> None:
        self._description = description
        self._writer, self._lowest, self._highest = (_Accesses(cells) for _ in range(3))

    def read(self, cells: Array, ids: Array, threads: Threads, agents: Array | None = None) -> None:
        self._require(self._writer, cells, ids, threads, "a write", "a read")
        agents, now = ids if agents is None else agents, threads.tick()
        for readers, extreme, nobody in (
            (self._lowest, np.minimum, np.iinfo(np.int64).max),
            (self._highest, np.maximum, -1),
        ):
            kept = cells[~readers.happen_before(cells, ids, threads)]
            unordered = readers.agents[kept]
            readers.agents[cells], readers.agents[kept] = nobody, unordered
            extreme.at(readers.agents, cells, agents)
            readers.times[cells[readers.agents[cells] == agents] if len(kept) else cells] = now

    def write(
        self, cells: Array, ids: Array, threads: Threads, agents: Array | None = None
    ) -> None:
        self._require(self._writer, cells, ids, threads, "a write", "a write")
        for readers in (self._lowest, self._highest):
            self._require(readers, cells, ids, threads, "a read", "a write")
            readers.agents[cells] = -1
        self._writer.agents[cells], self._writer.times[cells] = ids, threads.tick()
        if (self._writer.agents[cells] != ids).any():
            raise self._race("no barrier lies between two writes")
        if agents is not None:
            self._writer.agents[cells] = agents

    def last_writes(self, cells: Array) -> tuple[Array, Array]:
        """Returns the agents and the times."""
        return self._writer.agents[cells], self._writer.times[cells]

    def _require(
        self, earlier: _Accesses, cells: Array, ids: Array, threads: Threads, *pair: str
    ) -> None:
        if (ordered := earlier.happen_before(cells, ids, threads)).all():
            return
        if activity := threads.activity(int(earlier.agents[cells[~ordered][0]])):
            raise self._race(f"no wait lies between {pair[0]} by {activity} and {pair[1]}")
        both = "two writes" if pair[0] == pair[1] else " and ".join(pair)
        raise self._race(f"no barrier lies between {both}")

    def _race(self, problem: str) -> SimulationError:
        return SimulationError(f"a race in {self._description}: {problem}")


class Memory:
    """Holds a buffer of `size` elements for the grid, for each block or for each thread."""

    def __init__(
        self,
        description: str,
        data: Array,
        size: int,
        base: Array | int = 0,
        written: Array | None = None,
        history: History | None = None,
        address: int = 0,
    ) -> None:
        """`base` is where each thread's buffer starts in `data`; `written` is `None` if all is."""
        self.description, self.data, self.size, self.base = description, data, size, base
        self.written, self.history, self.address = written, history, address

    def load(self, index: Any, lanes: int, mask: Mask, threads: Threads) -> Array:
        cells = self.cells(index, self.base, lanes, mask, threads)
        self.record_read(cells, self._ids(lanes, mask, threads), threads)
        if mask is None:
            return self.data[cells]
        result = np.zeros((threads.count, *cells.shape[1:]), self.data.dtype)
        result[mask] = self.data[cells]
        return result

    def store(
        self,
        value: Any,
        index: Any,
        lanes: int,
        mask: Mask,
        threads: Threads,
        base: Array | None = None,
    ) -> None:
        cells = self.cells(index, self.base if base is None else base, lanes, mask, threads)
        self.record_write(cells, self._ids(lanes, mask, threads), threads)
        self.data[cells] = value if mask is None or not np.ndim(value) else value[mask]

    def record_read(
        self, cells: Array, ids: Array, threads: Threads, agents: Array | None = None
    ) -> None:
        self.check_written(cells)
        if self.history:
            self.history.read(cells.ravel(), ids, threads, agents)

    def record_write(
        self, cells: Array, ids: Array, threads: Threads, agents: Array | None = None
    ) -> None:
        if self.history:
            self.history.write(cells.ravel(), ids, threads, agents)
        if self.written is not None:
            self.written[cells] = True

    def check_written(self, cells: Array) -> None:
        if self.written is not None and not self.written[cells].all():
            raise SimulationError(f"a read of {self.description} that nothing has written")

    def check_bounds(self, low: Any, high: Any) -> None:
        if low < 0 or high >= self.size:
            raise SimulationError(
                f"element {low if low < 0 else high} is out of bounds in {self.description} "
                f"of {self.size} elements"
            )

    def cells_at(self, addresses: Array, blocks: Array) -> Array:
        """Returns the cells at a row of addresses in shared memory for each of the blocks."""
        index = addresses - self.address >> self.data.itemsize.bit_length() - 1
        self.check_bounds(index.min(), index.max())
        return index + blocks[:, None] * self.size

    def _ids(self, lanes: int, mask: Mask, threads: Threads) -> Array:
        """Returns the thread that accesses each cell, which only the race detector needs."""
        if not self.history:
            return threads.ids
        return np.repeat(threads.ids if mask is None else threads.ids[mask], lanes)

    def combine(
        self, ufunc: np.ufunc, value: Any, index: Any, mask: Mask, threads: Threads
    ) -> None:
        """Updates cells atomically, so that two such updates do not race."""
        lanes = value.shape[1] if np.ndim(value) == 2 else 1
        self.load(index, lanes, mask, threads)
        cells = self.cells(index, self.base, lanes, mask, threads)
        ufunc.at(self.data, cells, value if mask is None or not np.ndim(value) else value[mask])

    def cells(
        self, index: Any, base: Array | int, lanes: int, mask: Mask, threads: Threads
    ) -> Array:
        varies = np.ndim(index) > 0
        if varies and mask is not None:
            index = index[mask]
        low, high = (index.min(), index.max()) if varies else (index, index)
        self.check_bounds(int(low), int(high) + lanes - 1)
        if isinstance(base, int):
            count = threads.count if mask is None else int(np.count_nonzero(mask))
            first = np.broadcast_to(index, count).astype(np.int64) + base
        else:
            first = (base if mask is None else base[mask]) + index
        if lanes == 1:
            return first
        itemsize = self.data.itemsize
        if np.any(
            (np.asarray(index, np.int64) * itemsize + self.address) % min(lanes * itemsize, 16)
        ):
            raise SimulationError(
                f"a misaligned access of {lanes * itemsize} bytes in {self.description}"
            )
        return first[:, None] + np.arange(lanes)


def atomic(
    ufunc: np.ufunc, threads: Threads, mask: Mask, value: Any, buffer: Memory, offset: Any
) -> None:
    buffer.combine(ufunc, value, offset, mask, threads)


def registers(dtype: np.dtype[Any], size: int, threads: Threads) -> Memory:
    cells = size * threads.count
    return Memory(
        "a register buffer",
        np.empty(cells, dtype),
        size,
        threads.local_ids * size,
        np.zeros(cells, bool),
    )


def shared(dtype: np.dtype[Any], size: int, offset: int, threads: Threads) -> Memory:
    """All the strands of a batch get the same cells."""
    if (offset, size) not in threads.shared:
        cells, name = size * len(threads.blocks), "shared memory"
        state = np.zeros(cells, bool), AccessHistory(cells, name)
        threads.shared[offset, size] = Memory(name, np.empty(cells, dtype), size, 0, *state, offset)
    memory = copy(threads.shared[offset, size])
    memory.base = threads.block_of * size
    return memory
