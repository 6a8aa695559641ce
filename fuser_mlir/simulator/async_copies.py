"""Simulates bulk copies, tile copies and `cp.async`.

A copy moves its values at once. Its accesses are an agent's, though, so any other access races with
them unless a wait lies between.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fuser_mlir.dialects import nv
from fuser_mlir.simulator.arithmetic import round_to_tf32
from fuser_mlir.simulator.clocks import Kind
from fuser_mlir.simulator.mbarriers import expect_load
from fuser_mlir.simulator.memory import AccessHistory, Memory
from fuser_mlir.simulator.queues import Queue
from fuser_mlir.simulator.strands import Strand
from fuser_mlir.simulator.threads import Array, Mask, SimulationError, Threads

_CHUNK, _LINE = 16, 128


class _Stores(Queue):
    KIND, OPERATION = Kind.STORE, "a bulk copy"


class _Copies(Queue):
    KIND, OPERATION = Kind.COPY, "an asynchronous copy"


def swizzled(addresses: Array, swizzle: int) -> Array:
    """Applies the hardware's swizzle of so many bytes to addresses in shared memory."""
    return addresses ^ (addresses >> 7 & swizzle // _CHUNK - 1) << 4 if swizzle else addresses


def read_asynchronously(
    strand: Strand, memory: Memory, cells: Array, ids: Array, agents: Array, reader: str
) -> None:
    """Records reads of shared memory, with a row of cells for each thread."""
    assert isinstance(memory.history, AccessHistory)
    flat, clocks = cells.ravel(), strand.clocks
    ids, agents = (np.repeat(x, len(flat) // len(x)) for x in (ids, agents))
    memory.record_read(flat, ids, strand, agents)
    writers, times = memory.history.last_writes(flat)
    if (unfenced := writers < Kind.LOAD * clocks.grid).any():
        fences = clocks.agents(Kind.FENCE, writers[unfenced] % clocks.grid)
        if not strand.happens_before(fences, times[unfenced], ids[unfenced]).all():
            raise SimulationError(f"no proxy fence lies between a write and {reader} of it")


def proxy_fence(strand: Strand, mask: Mask) -> None:
    (ids,) = strand.active(mask, strand.ids)
    strand.clocks.own[Kind.FENCE, ids - strand.clocks.first] = strand.tick()


def wait_for_stores(pending: int, strand: Strand, mask: Mask) -> None:
    (ids,), queue = strand.active(mask, strand.ids), strand.unit(_Stores)
    queue.commit(ids)
    queue.wait(ids, pending)


def async_copy(count: int, strand: Strand, mask: Mask, *operands: Any) -> None:
    source, start, target, at, is_inside = operands
    ids, inside = strand.active(mask, strand.ids, is_inside)
    agents, inside = np.repeat(strand.unit(_Copies).start(ids), count), np.repeat(inside, count) > 0
    ids, cells = np.repeat(ids, count), target.cells(at, target.base, count, mask, strand).ravel()
    target.record_write(cells, ids, strand, agents)
    target.data[cells] = 0
    if inside.any():
        readers = np.broadcast_to(is_inside if mask is None else is_inside & mask, strand.count)
        read = source.cells(start, source.base, count, readers, strand).ravel()
        source.record_read(read, ids[inside], strand, agents[inside])
        target.data[cells[inside]] = source.data[read]


def commit_copies(strand: Strand, mask: Mask) -> None:
    strand.unit(_Copies).commit(*strand.active(mask, strand.ids))


def wait_for_copies(pending: int, strand: Strand, mask: Mask) -> None:
    (ids,) = strand.active(mask, strand.ids)
    strand.unit(_Copies).wait(ids, pending)


class _Copy(NamedTuple):
    """Holds the cells that each active thread copies, with a row for each thread."""

    tensor: Memory
    tensor_cells: Array
    inside: Array
    """This says which of the cells lie inside the tensor."""
    shared: Memory
    shared_cells: Array

    def load(self, strand: Strand, mask: Mask, barriers: Memory, slot: Any) -> None:
        length, shared = self.inside.shape[1], self.shared
        agents = expect_load(strand, mask, barriers, slot, length * shared.data.itemsize)
        ids, agents = (np.repeat(x, length) for x in (*strand.active(mask, strand.ids), agents))
        cells, inside = self.tensor_cells[self.inside], self.inside.ravel()
        self.tensor.record_read(cells, ids[inside], strand, agents[inside])
        shared.record_write(self.shared_cells.ravel(), ids, strand, agents)
        shared.data[self.shared_cells[~self.inside]] = 0
        shared.data[self.shared_cells[self.inside]] = self.tensor.data[cells]

    def store(self, strand: Strand, mask: Mask) -> None:
        (ids,), cells = strand.active(mask, strand.ids), self.tensor_cells[self.inside]
        agents, rows = strand.unit(_Stores).start(ids), np.nonzero(self.inside)[0]
        if not len(cells):
            return
        sources = self.shared_cells[self.inside]  # the rest of a box may hold anything
        read_asynchronously(strand, self.shared, sources, ids[rows], agents[rows], "a bulk store")
        self.tensor.record_write(cells, ids[rows], strand, agents[rows])
        self.tensor.data[cells] = self.shared.data[sources]


def _by_count(strand: Strand, mask: Mask, count: Any) -> Iterator[Mask]:
    """Divides the active threads into those whose copies have one length."""
    (counts,), (own,) = strand.active(mask, count), strand.active(None, count)
    for length in np.unique(counts):
        yield own == length if mask is None else mask & (own == length)


def _runs(
    strand: Strand, mask: Mask, tensor: Memory, start: Any, shared: Memory, at: Any, count: Any
) -> _Copy:
    (counts,) = strand.active(mask, count)
    if counts[0] * tensor.data.itemsize % _CHUNK or counts[0] <= 0:
        raise SimulationError("the size of a bulk copy is not a positive multiple of 16 bytes")
    tensor_cells, shared_cells = (
        memory.cells(index, memory.base, int(counts[0]), mask, strand).reshape(len(counts), -1)
        for memory, index in ((tensor, start), (shared, at))
    )
    return _Copy(tensor, tensor_cells, np.ones(tensor_cells.shape, bool), shared, shared_cells)


def bulk_load(strand: Strand, mask: Mask, *operands: Any) -> None:
    for alike in _by_count(strand, mask, operands[4]):
        _runs(strand, alike, *operands[:5]).load(strand, alike, *operands[5:])


def bulk_store(strand: Strand, mask: Mask, shared: Memory, at: Any, *operands: Any) -> None:
    tensor, start, count = operands
    for alike in _by_count(strand, mask, count):
        _runs(strand, alike, tensor, start, shared, at, count).store(strand, alike)


class _Map(NamedTuple):
    tensor: Memory
    offset: int
    sizes: list[int]
    strides: list[int]
    box: tuple[int, ...]
    swizzle: int
    rounds_to_tf32: bool


def tensor_map(op: nv.TensorMapOp, threads: Threads, mask: Mask, tensor: Memory) -> _Map:
    sizes, strides = ([x.evaluate(threads.sizes) for x in xs.data] for xs in (op.sizes, op.strides))
    offset = op.offset.data.evaluate(threads.sizes)
    if min(sizes) > 0 and (tensor.address + offset * tensor.data.itemsize) % _CHUNK:
        raise SimulationError(
            f"a tensor map of {tensor.description} starts at no multiple of 16 bytes"
        )
    swizzle = op.swizzle.data if op.swizzle else 0
    return _Map(tensor, offset, sizes, strides, op.box.data, swizzle, op.tf32 is not None)


def _boxes(
    strand: Strand, mask: Mask, source: _Map, shared: Memory, at: Any, origin: list[Array]
) -> _Copy:
    tensor, itemsize, count = source.tensor, shared.data.itemsize, len(origin[0])
    if (byte := origin[0][origin[0] * itemsize % _CHUNK != 0] * itemsize).size:
        raise SimulationError(
            f"a box starts at byte {byte[0]} of a row, which is no multiple of 16"
        )
    if any((start != start.astype(np.int32)).any() for start in origin):
        raise SimulationError("a coordinate of a tile copy does not fit 32 bits")
    cells, inside = np.full((count, 1), source.offset), np.ones((count, 1), bool)
    for start, size, stride, extent in zip(origin, *source[2:5], strict=True):
        places = start[:, None, None] + np.arange(extent)[:, None]
        cells = (places * stride + cells[:, None]).reshape(count, -1)
        inside = ((places >= 0) & (places < size) & inside[:, None]).reshape(count, -1)
    if inside.any():
        tensor.check_bounds(cells[inside].min(), cells[inside].max())

    blocks, at = strand.active(mask, strand.block_of, at)
    if ((first := shared.address + at * itemsize) % _LINE).any():
        raise SimulationError(f"a box starts at no multiple of {_LINE} bytes in shared memory")
    addresses = swizzled(first[:, None] + np.arange(prod(source.box)) * itemsize, source.swizzle)
    return _Copy(tensor, cells, inside, shared, shared.cells_at(addresses, blocks))


def tile_load(strand: Strand, mask: Mask, source: _Map, *operands: Any) -> None:
    shared, at, barriers, slot, *origin = operands
    copy = _boxes(strand, mask, source, shared, at, strand.active(mask, *origin))
    copy.load(strand, mask, barriers, slot)
    if source.rounds_to_tf32:
        cells = copy.shared_cells
        shared.data[cells] = round_to_tf32(shared.data[cells], ties_to_even=True)


def tile_store(strand: Strand, mask: Mask, target: _Map, *operands: Any) -> None:
    shared, at, origin = *operands[:2], strand.active(mask, *operands[2:])
    if any(start.min() < 0 for start in origin):
        raise SimulationError("a tile store starts at a negative coordinate")
    _boxes(strand, mask, target, shared, at, origin).store(strand, mask)
