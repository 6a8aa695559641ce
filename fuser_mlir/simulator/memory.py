"""Simulates memory.

It refuses out-of-bounds and misaligned accesses, uninitialized reads, and races.
"""

from typing import Any

import numpy as np

from fuser_mlir.simulator.threads import Array, Mask, SimulationError, Threads


class GlobalBuffer:
    """Holds a tensor's memory, from its first element to its last. It outlives a launch."""

    def __init__(self, data: Array, address: int, initialized: bool) -> None:
        self.data, self.address = data, address
        self.written = None if initialized else np.zeros(len(data), bool)


class AccessHistory:
    """Detects races.

    For each cell it records the last writer, and the lowest and the highest thread that have read
    the cell since.
    """

    def __init__(self, cells: int, description: str) -> None:
        self._description = description
        self._writer, self._first_reader, self._last_reader = (np.full(cells, -1) for _ in range(3))
        self._write_time, self._read_time = np.zeros(cells, np.int64), np.zeros(cells, np.int64)

    def read(self, cells: Array, ids: Array, threads: Threads) -> None:
        self._require(
            threads.happens_before(self._writer[cells], self._write_time[cells], ids),
            "a write and a read",
        )
        ordered = self._reads_happen_before(cells, ids, threads)
        stale = np.setdiff1d(cells[ordered], cells[~ordered]) if not ordered.all() else cells
        self._first_reader[stale], self._last_reader[stale] = np.iinfo(np.int64).max, -1
        np.minimum.at(self._first_reader, cells, ids)
        np.maximum.at(self._last_reader, cells, ids)
        self._read_time[cells] = threads.tick()

    def write(self, cells: Array, ids: Array, threads: Threads) -> None:
        self._require(
            threads.happens_before(self._writer[cells], self._write_time[cells], ids), "two writes"
        )
        self._require(self._reads_happen_before(cells, ids, threads), "a read and a write")
        self._writer[cells], self._write_time[cells] = ids, threads.tick()
        self._require(self._writer[cells] == ids, "two writes")
        self._first_reader[cells] = self._last_reader[cells] = -1

    def last_write(self, cells: Array) -> int:
        return int(self._write_time[cells].max())

    def forget_writer(self, cells: Array) -> None:
        self._writer[cells], self._write_time[cells] = -1, 0

    def _reads_happen_before(self, cells: Array, ids: Array, threads: Threads) -> Array:
        read_times = self._read_time[cells]
        return threads.happens_before(
            self._first_reader[cells], read_times, ids
        ) & threads.happens_before(self._last_reader[cells], read_times, ids)

    def _require(self, ordered: Array, pair: str) -> None:
        if not ordered.all():
            raise SimulationError(f"a race in {self._description}: no barrier lies between {pair}")


class Memory:
    """Holds a buffer of `size` elements for the grid, for each block or for each thread."""

    def __init__(
        self,
        description: str,
        data: Array,
        size: int,
        base: Array | int = 0,
        written: Array | None = None,
        history: AccessHistory | None = None,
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

    def record_read(self, cells: Array, ids: Array, threads: Threads) -> None:
        if self.written is not None and not self.written[cells].all():
            raise SimulationError(f"a read of {self.description} that nothing has written")
        if self.history:
            self.history.read(cells.ravel(), ids, threads)

    def record_write(self, cells: Array, ids: Array, threads: Threads) -> None:
        if self.history:
            self.history.write(cells.ravel(), ids, threads)
        if self.written is not None:
            self.written[cells] = True

    def publish(self, cells: Array) -> None:
        """Makes what the cells hold visible to all threads, as a wait on an mbarrier does."""
        assert self.written is not None and self.history is not None
        self.written[cells] = True
        self.history.forget_writer(cells)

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
        if low < 0 or high > self.size - lanes:
            bad_index = low if low < 0 else high + lanes - 1
            raise SimulationError(
                f"element {bad_index} is out of bounds in {self.description} "
                f"of {self.size} elements"
            )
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
    cells, description = size * len(threads.blocks), "shared memory"
    base = threads.local_ids // threads.block_size * size
    return Memory(
        description,
        np.empty(cells, dtype),
        size,
        base,
        np.zeros(cells, bool),
        AccessHistory(cells, description),
        offset,
    )
