"""The schedulers for fusions that walk a row again after reducing it, as normalizations do.

The row's inputs stay in registers, as narrow as they are in memory, and each pass recomputes from
them. A row that one block cannot hold is spread over a cluster. One that a cluster cannot hold is
read again, provided that there are enough rows to fill the device.
"""

from typing import ClassVar

from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ceildiv
from fuser_mlir.scheduling.common.frame import Frame, balanced_frame, find_frame
from fuser_mlir.scheduling.common.heuristics import (
    LADDER,
    POWERS_OF_TWO,
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
)
from fuser_mlir.scheduling.common.row_schedule import RowParameters, schedule_rows
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.streaming import lanes_and_skew, streaming_parameters
from fuser_mlir.target.device import WARP

HELD_REGISTERS = 16
"""What a thread holds by preference: enough loads in flight, and room for many threads."""
MAX_HELD_REGISTERS = 32
_FEWEST_THREADS = 8
"""For a row: their vectors then make a whole line of memory."""


class PersistentScheduler(Scheduler[RowParameters]):
    is_inner: ClassVar[bool]

    def choose(self, candidate: Candidate) -> RowParameters | Refusal:
        frame = candidate.analysis(balanced_frame)
        if isinstance(frame, Refusal):
            return frame
        if not frame.second_pass:
            return Refusal("nothing walks the row again after a reduction")
        if frame.is_inner != self.is_inner:
            return Refusal(f"the reduced axes are {'' if frame.is_inner else 'not '}innermost")
        resident = _resident_rows if frame.is_inner else _resident_columns
        if parameters := resident(frame, candidate):
            return parameters
        parameters = streaming_parameters(frame, candidate, across_launches=False)
        rows_per_block = parameters.row_threads * (1 if frame.is_inner else parameters.vector)
        blocks = ceildiv(frame.rows, rows_per_block) * parameters.cluster
        if not candidate.sizes.holds(at_most(2 * candidate.device.multiprocessors, blocks)):
            return Refusal("the rows are too long to hold on chip and too few to fill the device")
        return parameters

    def apply(self, candidate: Candidate, parameters: RowParameters) -> None:
        frame = find_frame(candidate.fusion, candidate.stages)
        assert isinstance(frame, Frame)
        schedule_rows(frame, parameters)


class InnerPersistentScheduler(PersistentScheduler):
    name = "inner_persistent"
    is_inner = True


class OuterPersistentScheduler(PersistentScheduler):
    name = "outer_persistent"
    is_inner = False


def _held_registers(frame: Frame, vector: int) -> int:
    """For each vector that a thread holds."""
    held = sum(type_of(load.tensor).dtype.itemsize for load in frame.reduced_loads(frame.axes))
    return ceil_div(max(held, 1) * vector, 4)


def _resident_rows(frame: Frame, candidate: Candidate) -> RowParameters | None:
    """Parameters that keep a contiguous row in registers, if it fits."""
    sizes, device = candidate.sizes, candidate.device
    vector, skew = lanes_and_skew(frame, candidate)
    registers, vector_cap = _held_registers(frame, vector), 8 if vector > 2 else 16
    row_vectors = sizes.round_up(ceildiv(frame.columns + (vector - 1) * skew, vector), LADDER)
    preferred_batch = clamp(HELD_REGISTERS // registers, 1, vector_cap // 2)
    max_batch = clamp(MAX_HELD_REGISTERS // registers, 1, vector_cap)
    max_block_threads = min(device.max_threads, device.registers // (2 * MAX_HELD_REGISTERS))
    block_threads = min(256, max_block_threads)
    if has_few_rows := not sizes.holds(at_most(2 * device.multiprocessors, frame.rows)):
        # The time is then that of one row, which more threads with less to do shorten.
        block_threads, preferred_batch = min(512, max_block_threads), 1
        if row_vectors <= 4 * block_threads * device.max_cluster:
            max_batch = min(max_batch, 4)
    threads = floor_power_of_two(row_vectors // preferred_batch)
    if threads < WARP and not skew:
        threads = ceil_power_of_two(ceil_div(row_vectors, preferred_batch))
    threads = clamp(threads, min(_FEWEST_THREADS, ceil_power_of_two(row_vectors)), block_threads)
    threads = max(threads, ceil_power_of_two(ceil_div(row_vectors, max_batch)))
    cluster = clamp(threads // block_threads, 1, device.max_cluster)
    threads //= cluster
    if threads > max_block_threads:
        return None
    rows = max(1, (WARP if has_few_rows else block_threads // 2) // threads)
    batch = ceil_div(row_vectors, threads * cluster)
    return RowParameters(vector, rows, threads, batch, cluster, skew=skew, persistent=True)


def _resident_columns(frame: Frame, candidate: Candidate) -> RowParameters | None:
    """The same where neighbouring rows are contiguous, and so share a block.

    Each lane of a vector has an exchange of its own, so few threads take many loads each. Beyond
    two blocks' worth, the exchanges cost more than reading twice.
    """
    sizes, device = candidate.sizes, candidate.device
    vector = min(lanes_and_skew(frame, candidate)[0], 4)
    loads = sizes.round_up(frame.columns, LADDER)
    max_batch = clamp(MAX_HELD_REGISTERS // _held_registers(frame, vector), 1, 16)
    vectors = sizes.round_up(ceildiv(frame.rows, vector), POWERS_OF_TWO[:16])
    threads = ceil_power_of_two(ceil_div(loads, max_batch))
    while threads < min(loads, WARP) and threads * vectors < device.multiprocessors * 128:
        threads *= 2  # too little work to fill the device otherwise
    block = min(512, device.max_threads)
    across = min(vectors, max(_FEWEST_THREADS, block // 2 // threads))
    cluster = ceil_div(threads * across, block)
    if cluster > min(2, device.max_cluster):
        return None
    batch = ceil_div(loads, threads)
    return RowParameters(vector, across, threads // cluster, batch, cluster, persistent=True)
