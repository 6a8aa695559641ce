"""Simulates `mma` and `wgmma`, from PTX's layouts of fragments and the bits of descriptors.

A `wgmma` computes at once. Its registers stay out of reach until a wait, and its reads of shared
memory are an agent's.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from fuser_mlir.dialects import nv
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_SPELLING, DType
from fuser_mlir.simulator.async_copies import read_asynchronously, swizzled
from fuser_mlir.simulator.barriers import warp_barrier
from fuser_mlir.simulator.clocks import Kind
from fuser_mlir.simulator.memory import History, Memory
from fuser_mlir.simulator.queues import Queue
from fuser_mlir.simulator.strands import Strand
from fuser_mlir.simulator.threads import Array, Mask, SimulationError, Threads
from fuser_mlir.target.device import WARP

_TERM_BYTES = 32
_SWIZZLES = (0, 128, 64, 32)
"""A descriptor's two highest bits choose among these."""
_FIELD = (1 << 14) - 1


class _Products(Queue):
    KIND, OPERATION = Kind.PRODUCT, "a wgmma"

    def __init__(self, strand: Strand) -> None:
        super().__init__(strand)
        self.has_fenced = np.zeros(self.blocks * strand.block_size, bool)


class FragmentHistory(History):
    """Keeps a thread's own accesses to a register buffer apart from those of its `wgmma`s."""

    def __init__(self, cells: int, size: int) -> None:
        self._size = size
        self.summed, self.multiplied, self.touched = np.zeros((3, cells), np.int32)
        self.fenced, self.awaited = np.zeros((2, cells // size), np.int32)

    def read(self, cells: Array, ids: Array, threads: Threads, agents: Array | None = None) -> None:
        if (self.summed[cells] > self.awaited[cells // self._size]).any():
            raise SimulationError(
                "no wgmma_wait on its buffer lies between a wgmma and a use of its sums"
            )
        self.touched[cells] = threads.tick()

    def write(
        self, cells: Array, ids: Array, threads: Threads, agents: Array | None = None
    ) -> None:
        assert isinstance(threads, Strand)
        if (
            self.multiplied[cells] > threads.clocks.own[Kind.PRODUCT, ids - threads.clocks.first]
        ).any():
            raise SimulationError("a fragment is overwritten while a wgmma reads it")
        self.read(cells, ids, threads)

    def lend(self, cells: Array, is_sums: bool, time: int) -> None:
        if (self.touched[cells] > self.fenced[cells // self._size]).any():
            raise SimulationError("no wgmma_fence on its buffer lies between an access and a wgmma")
        (self.summed if is_sums else self.multiplied)[cells] = time


@cache
def _fragment_layout(rows: int, columns: int, run: int) -> Array:
    """Returns where each element of a matrix lies among the fragments of a warp's lanes.

    Four lanes share a row, with `run` neighbours each. A lane's runs go down in steps of 8 rows,
    and then across.
    """
    row, column = np.indices((rows, columns))
    lane, length = row % 8 * 4 + column // run % 4, rows * columns // WARP
    return lane * length + (column // (4 * run) * (rows // 8) + row // 8) * run + column % run


def _fragment(threads: Threads, mask: Mask, memory: Memory, at: Any, layout: Array) -> Array:
    """Returns the cells of a matrix for each active warp."""
    first, length = memory.cells(at, memory.base, 1, mask, threads), layout.size // WARP
    (at,) = threads.active(mask, at)
    memory.check_bounds(at.min(), at.max() + length - 1)
    if (at * memory.data.itemsize % 4).any():
        raise SimulationError("a fragment starts in the middle of a register")
    return (first[:, None] + np.arange(length)).reshape(-1, layout.size)[:, layout]


def _operand_layout(rows: int, memory: Memory) -> Array:
    return _fragment_layout(rows, _TERM_BYTES // memory.data.itemsize, 4 // memory.data.itemsize)


def _product(left: Array, right: Array) -> Array:
    """Multiplies stacks of matrices, whose last axes hold the terms, without rounding."""

    def widened(values: Array) -> Array:
        if values.dtype == np.float32:  # TF32 ignores the last 13 bits
            values = (values.view(np.int32) & -(1 << 13)).view(np.float32)
        return values.astype(np.float64)

    return widened(left) @ widened(right).swapaxes(-1, -2)


def _rounded(total: Array, dtype: np.dtype[Any]) -> Array:
    return (total.astype(np.int64) if dtype.kind == "i" else total).astype(dtype)


def mma(threads: Threads, mask: Mask, *operands: Any) -> None:
    threads.whole_warps(mask, "an mma")
    sums, left, right = buffers = operands[::2]
    layouts = _fragment_layout(16, 8, 2), _operand_layout(16, left), _operand_layout(8, right)
    cells = [
        _fragment(threads, mask, *fragment)
        for fragment in zip(buffers, operands[1::2], layouts, strict=True)
    ]
    for memory, own in zip(buffers, cells, strict=True):
        memory.record_read(own, threads.ids, threads)
    total = sums.data[cells[0]] + _product(left.data[cells[1]], right.data[cells[2]])
    sums.data[cells[0]] = _rounded(total, sums.data.dtype)


def descriptor(
    op: nv.DescriptorOp, threads: Threads, mask: Mask, memory: Memory, chunk: Any
) -> Any:
    mode = _SWIZZLES.index(op.swizzle.data if op.swizzle else 0)
    fields = mode << 62 | op.stride.data // 16 << 32 | op.leading.data // 16 << 16
    return np.uint64(fields).astype(np.int64) + memory.address // 16 + chunk.astype(np.int64)


@lru_cache(maxsize=256)
def _operand_offsets(fields: int, rows: int, itemsize: int, is_transposed: bool) -> Array:
    """Returns the bytes from an operand's start to each term of each row, before the swizzle."""
    leading, stride = (fields >> 16 & _FIELD) * 16, (fields >> 32 & _FIELD) * 16
    swizzle, (row, term) = _SWIZZLES[fields >> 62 & 3], np.indices((rows, _TERM_BYTES // itemsize))
    width = swizzle or 16
    if not is_transposed:
        panel, byte = np.divmod(term * itemsize, width)
        return row // 8 * stride + row % 8 * width + panel * leading + byte
    panel, byte = np.divmod(row * itemsize, width)
    across, down = (leading, stride) if swizzle else (stride, leading)
    return term // 8 * down + term % 8 * width + panel * across + byte


class _SharedOperand:
    """Holds the cells that a descriptor names, for each run of `span` active threads."""

    def __init__(
        self, strand: Strand, mask: Mask, bits: Any, span: int, shape: tuple[int, DType, bool]
    ) -> None:
        rows, self.dtype, is_transposed = shape
        blocks, bits = strand.active(mask, strand.block_of, bits)
        if (bits.reshape(-1, span) != bits[::span, None]).any():
            raise SimulationError("the threads of a warpgroup disagree on a descriptor")
        starts, fields = (bits[::span] & _FIELD) * 16, bits[::span] & ~_FIELD
        holders = [memory for memory in strand.shared.values() if memory.address <= starts[0]]
        if not holders or (fields != fields[0]).any():
            raise SimulationError("a descriptor starts outside its buffer")
        self.memory: Memory = max(holders, key=lambda memory: memory.address)
        if self.memory.data.itemsize != self.dtype.itemsize:
            raise SimulationError(f"a wgmma reads {self.memory.data.dtype} as {self.dtype}")
        offsets = _operand_offsets(int(fields[0]), rows, self.dtype.itemsize, is_transposed)
        addresses = swizzled(starts[:, None] + offsets.ravel(), _SWIZZLES[fields[0] >> 62 & 3])
        self.cells = self.memory.cells_at(addresses, blocks[::span]).reshape(len(starts), rows, -1)

    def read(self, strand: Strand, cells: Array, ids: Array) -> None:
        agents = strand.clocks.agents(Kind.PRODUCT, ids)
        read_asynchronously(strand, self.memory, cells, ids, agents, "a wgmma")

    def values(self, cells: Array) -> Array:
        return self.memory.data[cells].view(self.dtype.numpy)


def wgmma(op: nv.WgmmaOp, strand: Strand, mask: Mask, *operands: Any) -> None:
    sums, at, accumulate, right_bits, *left = operands
    strand.whole_warpgroups(mask, "a wgmma")
    (ids, accumulate), queue = strand.active(mask, strand.ids, accumulate), strand.unit(_Products)
    if (ids % strand.block_size >= strand.block_size // (4 * WARP) * 4 * WARP).any():
        raise SimulationError("a wgmma runs in a warpgroup of fewer than four warps")
    if not queue.has_fenced[ids - strand.clocks.first].all():
        raise SimulationError("no wgmma_fence comes before the first wgmma")
    queue.start(ids)
    span, columns = min(4 * WARP, strand.count // len(strand.blocks)), op.columns.data
    left_type, right_type = (DTYPE_BY_SPELLING[word.data] for word in (op.left_type, op.right_type))

    shape = columns, right_type, op.transpose_right is not None
    right = _SharedOperand(strand, mask, right_bits, span, shape)
    for readers in (ids[::span], ids[span - 1 :: span]):  # a history holds just these two
        right.read(strand, right.cells, readers)
    if len(left) == 2:
        cells = _lend(strand, mask, left[0], left[1], _operand_layout(16, left[0]), is_sums=False)
        left[0].check_written(cells)
        left_values = left[0].data[cells]
    else:
        shape = 64, left_type, op.transpose_left is not None
        shared, warps = _SharedOperand(strand, mask, left[0], span, shape), ids[::WARP]
        quarters = shared.cells.reshape(len(shared.cells), 4, 16, -1)
        cells = quarters[
            np.arange(len(warps)) * WARP // span, warps % strand.block_size // WARP % 4
        ]
        shared.read(strand, cells, warps)
        left_values = shared.values(cells)

    left_values = left_values.reshape(len(right.cells), -1, left_values.shape[-1])
    total = _product(left_values, right.values(right.cells)).reshape(-1, 16, columns)
    cells = _lend(strand, mask, sums, at, _fragment_layout(16, columns, 2), is_sums=True)
    adds = accumulate[::WARP].astype(bool)
    sums.check_written(cells[adds])
    total[adds] += sums.data[cells[adds]]
    sums.data[cells], sums.written[cells] = _rounded(total, sums.data.dtype), True


def _lend(
    strand: Strand, mask: Mask, memory: Memory, at: Any, layout: Array, is_sums: bool
) -> Array:
    cells = _fragment(strand, mask, memory, at, layout)
    assert isinstance(memory.history, FragmentHistory)
    memory.history.lend(cells, is_sums, strand.tick())
    return cells


def fence(strand: Strand, mask: Mask, *buffers: Memory) -> None:
    strand.whole_warpgroups(mask, "a wgmma_fence")
    ids, local = strand.active(mask, strand.ids, strand.local_ids)
    strand.unit(_Products).has_fenced[ids - strand.clocks.first] = True
    for memory in buffers:
        if isinstance(memory.history, FragmentHistory):
            memory.history.fenced[local] = strand.tick()


def commit(strand: Strand, mask: Mask) -> None:
    strand.whole_warpgroups(mask, "a wgmma_commit")
    strand.unit(_Products).commit(*strand.active(mask, strand.ids))


def wait(pending: int, strand: Strand, mask: Mask, *buffers: Memory) -> None:
    """All the lanes of a warp wait together, so one of them may then speak for the others."""
    strand.whole_warpgroups(mask, "a wgmma_wait")
    ids, local = strand.active(mask, strand.ids, strand.local_ids)
    strand.unit(_Products).wait(ids, pending)
    warp_barrier(strand, mask)
    for memory in buffers:
        if isinstance(memory.history, FragmentHistory):
            memory.history.awaited[local] = strand.clocks.own[
                Kind.PRODUCT, ids - strand.clocks.first
            ]
