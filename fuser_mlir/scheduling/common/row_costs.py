"""Estimates the time of the schedule that reductions, norms, scans and sorts share."""

from fuser_mlir.dialects.fuser import ReduceOp
from fuser_mlir.scheduling.common.cost_model import least_microseconds, microseconds
from fuser_mlir.scheduling.common.frame import Frame, walk_order
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.row_schedule import RowParameters
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.workload import passes, with_strided_reads, workload

_EXCHANGE_INSTRUCTIONS = 4
"""Each halving of the threads that share a result takes a thread this many for each value."""
BLOCK_EXCHANGE = 0.3
_CLUSTER_EXCHANGE = 0.8
"""Threads take this many microseconds to combine their results."""


def row_microseconds(frame: Frame, candidate: Candidate, parameters: RowParameters) -> float:
    work, device = candidate.analysis(workload), candidate.device
    rows, columns = candidate.size(frame.rows), candidate.size(frame.columns)
    lanes = 1 if frame.is_inner else parameters.vector
    sharing = parameters.column_threads * parameters.cluster
    held = parameters.vector * parameters.batch
    blocks = ceil_div(rows, parameters.row_threads * lanes) * parameters.cluster * parameters.blocks
    if parameters.periodic:
        blocks *= ceil_div(columns * lanes, sharing * held)
    launch = work.launch(parameters.row_threads * parameters.column_threads, held, blocks)
    numbers = passes(frame.axes)
    sweeps = len({numbers[stage] for stage, axes in frame.axes.items() if axes.column})
    again = 0 if parameters.persistent else work.read * (sweeps - 1)
    is_cached = work.read * min(device.multiprocessors / blocks, 1) < device.cache_bytes / 4
    values = sum(len(stage.op.results) for stage in frame.axes if isinstance(stage.op, ReduceOp))
    exchange = _EXCHANGE_INSTRUCTIONS * values * lanes * (sharing - 1).bit_length()
    wait = _CLUSTER_EXCHANGE if parameters.cluster > 1 else BLOCK_EXCHANGE
    launch = launch._replace(
        bytes=launch.bytes + again * (not is_cached),
        cached_bytes=again * is_cached,
        instructions=launch.instructions + exchange * blocks * launch.threads,
        stall=wait * max(sweeps - 1, 1) / launch.steps,
    )
    launch = with_strided_reads(launch, candidate, walk_order)
    partials = 4 * values * rows * parameters.blocks if parameters.blocks > 1 else 0
    return microseconds(launch, device) + merging_microseconds(partials, candidate)


def merging_microseconds(partial_bytes: int, candidate: Candidate) -> float:
    """Returns the time to write partial results, and to merge them in a second launch."""
    return least_microseconds(2 * partial_bytes, 0, 0, candidate.device) if partial_bytes else 0
