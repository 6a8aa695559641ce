"""Estimates the time of the schedule that reductions, norms, scans and sorts share."""

from typing import NamedTuple

from fuser_mlir.dialects.fuser import ReduceOp, type_of
from fuser_mlir.scheduling.common.cost_model import (
    Launch,
    least_microseconds,
    microseconds,
    register_limit,
)
from fuser_mlir.scheduling.common.frame import Frame, passes
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.kept_values import Kept, kept_in
from fuser_mlir.scheduling.common.row_schedule import RowParameters
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.workload import repeated_instructions, strided_reads, workload

_SUM_INSTRUCTIONS = 4
_STATE_INSTRUCTIONS = 28
"""Each halving of the threads that share a result takes this many, for one value or a tuple."""
_BLOCK_STALL = 0.05
_CLUSTER_STALL = 1.6
"""Threads take this many microseconds to combine their results."""
_RAGGED = 1.2
"""If the threads do not divide a row, its bounds checks and idle lanes cost this much more."""
_WORKING_REGISTERS = 26
_MAX_HELD_BYTES = 16
"""Of more input than this for an element, most is loaded only when it is needed."""
_REGISTER_BYTES = 4


class Exchange(NamedTuple):
    """Describes how the threads that share a row combine their results."""

    instructions: int
    """Each thread runs this many, for each row that it has a part of."""
    stall: float


def exchange(reductions: list[ReduceOp], threads: int, cluster: int) -> Exchange:
    """Threads merge within warps, then across warps and blocks, which each take a barrier."""
    each = sum(
        _STATE_INSTRUCTIONS if len(op.results) > 1 else _SUM_INSTRUCTIONS for op in reductions
    )
    halvings = (threads - 1).bit_length() + (cluster - 1).bit_length() + 2 * (cluster > 1)
    return Exchange(each * halvings, _CLUSTER_STALL if cluster > 1 else _BLOCK_STALL)


def row_microseconds(frame: Frame, candidate: Candidate, parameters: RowParameters) -> float:
    launch = row_launch(frame, candidate, parameters)
    values = sum(len(op.results) for op in _reductions(frame)) * candidate.size(frame.rows)
    partials = _REGISTER_BYTES * values * parameters.blocks if parameters.blocks > 1 else 0
    return microseconds(launch, candidate.device) + merging_microseconds(partials, candidate)


def row_launch(frame: Frame, candidate: Candidate, parameters: RowParameters) -> Launch:
    """Describes the first launch, which does all but merge partial results."""
    work, device = candidate.analysis(workload), candidate.device
    rows, columns = candidate.size(frame.rows), candidate.size(frame.columns)
    lanes = 1 if frame.is_inner else parameters.vector
    threads = parameters.row_threads * parameters.column_threads
    held = parameters.vector * parameters.batch
    blocks = ceil_div(rows, parameters.row_threads * lanes) * parameters.cluster * parameters.blocks
    if parameters.periodic:
        blocks *= ceil_div(columns * lanes, parameters.column_threads * parameters.cluster * held)
    launch = work.launch(threads, held, blocks)
    numbers = passes(frame.axes)
    sweeps = len({numbers[stage] for stage, axes in frame.axes.items() if axes.column})
    again = 0 if parameters.persistent else work.read * (sweeps - 1)
    running = device.multiprocessors * device.resident_threads // 2
    is_cached = work.read * min(running / (blocks * threads), 1) < device.cache_bytes / 2
    reductions = _reductions(frame)
    merging = exchange(reductions, parameters.column_threads, parameters.cluster)
    kept = candidate.analysis(kept_in) if parameters.keep else []
    spared = [op for value in kept for op in value.spared]
    math = launch.instructions - repeated_instructions(spared, candidate)
    if columns * lanes % (parameters.column_threads * parameters.cluster * held):
        math *= _RAGGED
    launch = launch._replace(
        bytes=launch.bytes + again * (not is_cached),
        cached_bytes=again * is_cached,
        instructions=math + merging.instructions * lanes * blocks * threads,
        registers=_registers(frame, candidate, parameters, kept),
        stall=merging.stall * max(sweeps - 1, 1) / launch.steps,
        cluster=parameters.cluster,
    )
    return candidate.analysis(strided_reads).added_to(launch)


def _registers(
    frame: Frame, candidate: Candidate, parameters: RowParameters, kept: list[Kept]
) -> int:
    """Counts a thread's loads, its kept values, the states of its lanes, and room to work."""
    work, threads = candidate.analysis(workload), parameters.row_threads * parameters.column_threads
    held = min(work.read / work.elements, _MAX_HELD_BYTES)
    held += sum(type_of(value.tensor).dtype.itemsize for value in kept)
    registers = int(held * parameters.vector * parameters.batch) // _REGISTER_BYTES
    registers += _WORKING_REGISTERS
    if not frame.is_inner:
        states = sum(len(op.results) for op in _reductions(frame)) * (1 + parameters.persistent)
        registers += (parameters.vector - 1) * states
    if parameters.resident:
        return min(registers, register_limit(threads, parameters.resident, candidate.device))
    return registers


def merging_microseconds(partial_bytes: int, candidate: Candidate) -> float:
    """Returns the time to write partial results, and to merge them in a second launch."""
    return least_microseconds(2 * partial_bytes, 0, 0, candidate.device) if partial_bytes else 0


def _reductions(frame: Frame) -> list[ReduceOp]:
    return [stage.op for stage in frame.axes if isinstance(stage.op, ReduceOp)]
