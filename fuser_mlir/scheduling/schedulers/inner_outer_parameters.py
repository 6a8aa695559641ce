"""Chooses the parameters for reductions along both the rows and the columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import ceildiv
from fuser_mlir.scheduling.common.cost_model import (
    MAX_REGISTERS,
    register_limit,
    usable_multiprocessors,
)
from fuser_mlir.scheduling.common.frame import Frame
from fuser_mlir.scheduling.common.heuristics import (
    POWERS_OF_TWO,
    ceil_div,
    floor_power_of_two,
    rounded,
    row_vectors,
    vector_width,
    whole_warps,
)
from fuser_mlir.scheduling.common.loads import Load
from fuser_mlir.scheduling.common.memory_order import widest_reads
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.products.layouts import contiguous_axis
from fuser_mlir.target.device import BULK_COPY_GRANULE, FIRST_BULK_COPY_ARCH

_WORKING_REGISTERS = 48
"""A thread needs these for addresses and the math of one vector, beside all that it holds."""
LONE_REGISTERS = 36
"""These suffice for a thread that holds a single vector."""
_BATCHES = (3, 4, 6, 2)
_ROW_COUNTS = POWERS_OF_TWO[2:11:2]
DEPTH = 2
"""A block holds the row that it works on, and the next. A third gains nothing."""
_MIN_STEPS = 4
_SCRATCH_BYTES = 2048
"""This much shared memory is set aside for barriers and exchanges."""


@dataclass(frozen=True)
class InnerOuterParameters:
    vector: int
    row_threads: int
    column_threads: int
    batch: int
    """A thread takes this many vectors of each row."""
    blocks: int
    """This many blocks, or clusters, take the rows in turn."""
    cluster: int = 1
    """This many blocks share a row. Each keeps the sums of its own columns."""
    bulk: bool = False
    """Rows then wait in shared memory, which bulk copies fill, instead of in registers."""


class HeldBytes(NamedTuple):
    """A block holds this much for each column."""

    row: int
    constants: int
    """These are the inputs that are the same for all rows."""
    sums: int

    @property
    def min_steps(self) -> int:
        """With fewer long rows to a block, its partial results cost more than reading twice."""
        return max(_MIN_STEPS, ceil_div(_MIN_STEPS * self.sums, max(self.row, 1)))

    def registers(self, columns: int, bulk: bool) -> int:
        return ceil_div((self.constants + self.sums + DEPTH * self.row * (not bulk)) * columns, 4)


def inner_outer_parameters(
    frame: Frame, candidate: Candidate, held: HeldBytes
) -> list[InnerOuterParameters]:
    widest = vector_width(read.source for read in widest_reads(frame.reference))
    vector = candidate.sizes.divisor(frame.columns, widest)
    vectors = row_vectors(ceildiv(frame.columns, vector), candidate.sizes)
    if parameters := _in_one_block(frame, candidate, held, vector, rounded(vectors)):
        return [parameters]
    return list(_long_rows(frame, candidate, held, vector, vectors))


def _in_one_block(
    frame: Frame, candidate: Candidate, held: HeldBytes, vector: int, vectors: int
) -> InnerOuterParameters | None:
    """Returns parameters that keep rows in the registers of one block, if they fit."""
    device, each = candidate.device, held.registers(vector, bulk=False)
    # Two vectors a thread, unless the row is short, or too long for that many threads.
    for batch in (1 if vectors < 256 else 2, 3, 4, 6, 8):
        threads = whole_warps(ceil_div(vectors, batch))
        registers = _WORKING_REGISTERS + batch * each
        max_threads = min(device.registers // registers, device.max_threads)
        if threads <= max_threads and registers <= MAX_REGISTERS:
            break
    else:
        return None
    # Fewer blocks leave fewer partial results, but short rows would wait on each other in them.
    resident = 2 if threads <= min(128, max_threads // 2) else 1
    if batch == 1:
        max_threads = min(device.registers // (LONE_REGISTERS + each), device.max_threads)
    rows_per_block = floor_power_of_two(max_threads // resident // threads)
    steps = candidate.sizes.round_up(ceildiv(frame.rows, rows_per_block), _ROW_COUNTS)
    blocks = min(steps, device.multiprocessors * resident)
    return InnerOuterParameters(vector, rows_per_block, threads, batch, blocks)


def _long_rows(
    frame: Frame, candidate: Candidate, held: HeldBytes, vector: int, vectors: int
) -> Iterator[InnerOuterParameters]:
    """Yields parameters with the smallest cluster that holds a row, as each row has a barrier.

    Those whose threads divide the row come first.
    """
    device = candidate.device
    bulk = _takes_bulk_copies(frame, candidate)
    for cluster in POWERS_OF_TWO[: device.max_cluster.bit_length()]:
        fitting: list[tuple[int, int]] = []
        for batch in _BATCHES:
            threads = whole_warps(ceil_div(vectors, batch * cluster))
            registers = _WORKING_REGISTERS + held.registers(vector * batch, bulk)
            shared = DEPTH * held.row * threads * vector * batch * bulk + _SCRATCH_BYTES
            is_granular = not bulk or threads * vector * batch % BULK_COPY_GRANULE == 0
            if (
                threads <= device.max_threads
                and registers <= register_limit(threads, 1, device)
                and shared <= device.shared_bytes
                and is_granular
            ):
                fitting.append((threads, batch))
        blocks = max(usable_multiprocessors(cluster, device) // cluster, 2)
        if fitting and candidate.sizes.holds(at_most(blocks * held.min_steps, frame.rows)):
            for threads, batch in sorted(fitting, key=lambda f: prod(f) * cluster > vectors):
                yield InnerOuterParameters(vector, 1, threads, batch, blocks, cluster, bulk)
        if fitting:
            return


def _takes_bulk_copies(frame: Frame, candidate: Candidate) -> bool:
    """Returns whether the rows are inputs that lie in memory as whole, aligned granules."""

    def is_aligned(load: Load) -> bool:
        row, column = load.walk
        if candidate.fusion.definition(load.tensor) or row is None or column is None:
            return False
        granule = BULK_COPY_GRANULE // type_of(load.tensor).dtype.itemsize
        is_whole = candidate.sizes.holds(equal(frame.columns % granule, 0))
        return is_whole and contiguous_axis(load.tensor, [column, row], candidate) == column

    loads = filter(frame.is_matrix, frame.loads(frame.axes))
    return candidate.device.arch >= FIRST_BULK_COPY_ARCH and all(map(is_aligned, loads))


def held_bytes(frame: Frame, crosswise: list[Stage]) -> HeldBytes:
    sums = sum(len(stage.op.results) * stage.op.type.dtype.itemsize for stage in crosswise)
    loads = [load for load in frame.loads(frame.axes) if load.walk[1] is not None]
    sizes = [(type_of(load.tensor).dtype.itemsize, frame.is_matrix(load)) for load in loads]
    row = sum(size for size, is_matrix in sizes if is_matrix)
    return HeldBytes(row, sum(size for size, _ in sizes) - row, sums)
