"""Schedules fusions with scans, and with any reductions along the same rows.

A block steps along its rows and carries each scan's state from step to step. If a later pass needs
a scan's result again, the row stays in registers instead.
"""

from dataclasses import replace

from fuser_mlir.dialects.fuser import ScanOp, describe, type_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ceildiv
from fuser_mlir.scheduling.common.frame import Frame, balanced_frame, find_frame, passes
from fuser_mlir.scheduling.common.heuristics import (
    POWERS_OF_TWO,
    clamp,
    floor_power_of_two,
    size_class,
)
from fuser_mlir.scheduling.common.resident_rows import resident_parameters
from fuser_mlir.scheduling.common.row_costs import (
    row_microseconds,
)
from fuser_mlir.scheduling.common.row_schedule import RowParameters, schedule_rows
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.streaming import lanes_and_skew
from fuser_mlir.target.device import VECTOR_BYTES, WARP

_THREADS = 256
_MAX_BATCH = 32
_MAX_GRID_ROWS = 65535
_OTHER_SHARED_BYTES = 16 << 10
"""This is left for the exchanges within a block, and for reductions."""
_STATE_BYTES = 64
"""A thread scans about this many bytes of states in each step."""


class ScanScheduler(Scheduler[RowParameters]):
    """Takes scans, with any reductions along the same rows.

    A block or a cluster steps along a row with a carry. In a step, threads scan their vectors,
    warps shuffle, and the warps' totals meet in shared memory.
    """

    name = "scan"
    parameter_type = RowParameters

    def propose(self, candidate: Candidate) -> list[RowParameters] | Refusal:
        frame = candidate.analysis(balanced_frame)
        if isinstance(frame, Refusal):
            return frame
        scans = frame.line_stages
        if not scans or not all(isinstance(stage.op, ScanOp) for stage in scans):
            return Refusal("it has a sort, or no scan")
        if any(column and column.extent != frame.columns for _, column in frame.axes.values()):
            return Refusal("its rows differ in length")
        periods = {stage.op.properties.get("period") for stage in scans}
        if periods != {None}:
            if len(periods) > 1 or candidate.fusion.reductions:
                return Refusal("it has a scan with a period beside other scans or reductions")
            return _by_period(frame, candidate)
        numbers = passes(frame.axes)
        parameters = resident_parameters(frame, candidate) if any(numbers.values()) else None
        if parameters and _fits_shared_memory(frame, parameters, candidate):
            return [replace(parameters, contiguous_batch=not frame.is_inner)]
        for scan in scans:
            if any(numbers[consumer] != numbers[scan] for consumer, _ in scan.consumers):
                return Refusal(
                    f"{describe(scan.op.result)} is needed again, and is too long to hold"
                )
        parameters = (_along_rows if frame.is_inner else _across_rows)(frame, candidate)
        while not _fits_shared_memory(frame, parameters, candidate):
            parameters = replace(parameters, cluster=parameters.cluster // 2)
        return [parameters]

    def estimate(self, candidate: Candidate, parameters: RowParameters) -> float:
        frame = candidate.analysis(balanced_frame)
        assert isinstance(frame, Frame)
        return row_microseconds(frame, candidate, parameters)

    def apply(self, candidate: Candidate, parameters: RowParameters) -> None:
        frame = find_frame(candidate.fusion, candidate.stages)
        assert isinstance(frame, Frame)
        schedule_rows(frame, parameters)


def _state_bytes(frame: Frame) -> int:
    return sum(dtype.itemsize for stage in frame.line_stages for dtype in stage.op.dtypes)


def _fits_shared_memory(frame: Frame, p: RowParameters, candidate: Candidate) -> bool:
    """In a cluster, each thread receives the totals of all the blocks."""
    totals = p.row_threads * p.column_threads * (p.batch if frame.is_inner else p.vector)
    room = candidate.device.shared_bytes - _OTHER_SHARED_BYTES
    return p.cluster == 1 or totals * p.cluster * _state_bytes(frame) <= room


def _batch(frame: Frame, vector: int) -> int:
    return floor_power_of_two(_STATE_BYTES // (_state_bytes(frame) * vector))


def _lanes_and_skew(frame: Frame, candidate: Candidate) -> tuple[int, bool]:
    """A lane's store is one access even for the widest output, so a warp leaves no gaps."""
    vector, skew = lanes_and_skew(frame, candidate)
    widest = max(type_of(output).dtype.itemsize for output in candidate.fusion.outputs)
    return min(vector, max(VECTOR_BYTES // widest, 1)), skew


def _along_rows(frame: Frame, candidate: Candidate) -> RowParameters:
    sizes, device = candidate.sizes, candidate.device
    vector, skew = _lanes_and_skew(frame, candidate)
    vectors = size_class(
        ceildiv(frame.columns + (vector - 1) * skew, vector), sizes, POWERS_OF_TWO[:16]
    )
    block, batch = min(_THREADS, device.max_threads), _batch(frame, vector)
    threads = clamp(vectors // batch, min(vectors, 8), block)
    batch = min(batch, vectors // threads)
    rows = sizes.round_up(frame.rows, POWERS_OF_TWO[:11])
    cluster = floor_power_of_two(
        min(4 * device.multiprocessors // rows, vectors // (threads * batch))
    )
    row_threads = max(block // 2 // threads, 1)
    return RowParameters(
        vector, row_threads, threads, batch, min(cluster, device.max_cluster), skew=skew
    )


def _across_rows(frame: Frame, candidate: Candidate) -> RowParameters:
    """Threads share a row only as far as the rows alone would not fill the device."""
    sizes, device = candidate.sizes, candidate.device
    vector = min(_lanes_and_skew(frame, candidate)[0], 4)
    vectors = size_class(ceildiv(frame.rows, vector), sizes, POWERS_OF_TWO[:19])
    columns = sizes.round_up(frame.columns, POWERS_OF_TWO[:13])
    # A narrow state leaves registers for many more loads in flight.
    batch = min(clamp(_batch(frame, vector) ** 2, 2, _MAX_BATCH // 2), columns)
    block = min(_THREADS, device.max_threads)
    wanted = device.multiprocessors * device.resident_threads // 2
    sharing = floor_power_of_two(min(wanted // vectors, columns // batch))
    threads = min(sharing, block // min(vectors, 8), WARP)
    cluster = min(sharing // threads, device.max_cluster)
    row_threads = min(vectors, block // threads)
    return RowParameters(vector, row_threads, threads, batch, cluster, contiguous_batch=True)


def _by_period(frame: Frame, candidate: Candidate) -> list[RowParameters] | Refusal:
    """A block scans one period."""
    sizes, scan = candidate.sizes, frame.line_stages[0].op
    assert isinstance(scan, ScanOp) and scan.period
    period, block = scan.period.data, min(_THREADS, candidate.device.max_threads)
    vector, skew = _lanes_and_skew(frame, candidate)
    if frame.is_inner:
        vector = min(sizes.divisor(frame.columns, vector) if skew else vector, period)
        row_threads, threads = 1, min(block, period // vector)
        batch = period // (vector * threads)
    else:
        vector, threads = min(vector, 4), min(period, WARP)
        vectors = sizes.round_up(ceildiv(frame.rows, vector), POWERS_OF_TWO[:4])
        row_threads, batch = min(vectors, block // threads), period // threads
    if batch > _MAX_BATCH or not sizes.holds(at_most(frame.rows, _MAX_GRID_ROWS * row_threads)):
        return Refusal("its period is too long, or it has too many rows for one")
    parameters = RowParameters(vector, row_threads, threads, batch, periodic=True)
    return [replace(parameters, contiguous_batch=not frame.is_inner)]
