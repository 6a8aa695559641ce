"""Chooses the parameters for rows that stay in registers between the passes over them."""

from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ceildiv
from fuser_mlir.scheduling.common.frame import Frame
from fuser_mlir.scheduling.common.heuristics import (
    POWERS_OF_TWO,
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
    size_class,
)
from fuser_mlir.scheduling.common.row_schedule import RowParameters
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.streaming import lanes_and_skew
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.target.device import WARP

HELD_REGISTERS = 16
"""By preference a thread holds this many: enough for loads in flight, with room for many threads.
"""
MAX_HELD_REGISTERS = 32
_MIN_ROW_THREADS = 8
"""The vectors of this many threads fill a 128-byte line of memory."""
_MIN_BUSY_ROW_THREADS = 4
_BUSY_INSTRUCTIONS_PER_BYTE = 4
"""With this much math, it pays to have fewer threads repeat what is done once for a row."""
_BLOCK_THREADS = 256
_LARGE_BLOCK_THREADS = 512
_MAX_BATCH = 8
_MAX_NARROW_BATCH = 16
"""A thread holds at most this many vectors if they are narrow, or lie across the rows."""
_NARROW_LANES = 2
_FEW_ROWS_BATCH = 4
_MAX_OUTER_LANES = 4
_MAX_OUTER_CLUSTER = 2
_MIN_THREADS_PER_MULTIPROCESSOR = 128
_OUTER_VECTOR_COUNTS = POWERS_OF_TWO[:16]
_REGISTER_BYTES = 4


def resident_parameters(frame: Frame, candidate: Candidate) -> RowParameters | None:
    """Returns `None` if a row does not fit the registers of a cluster."""
    return (_resident_rows if frame.is_inner else _resident_columns)(frame, candidate)


def held_registers(frame: Frame, vector: int) -> int:
    """Counts the registers that a thread needs for each vector that it holds."""
    held = sum(type_of(load.tensor).dtype.itemsize for load in frame.reduced_loads(frame.axes))
    held += sum(dtype.itemsize for stage in frame.line_stages for dtype in stage.op.dtypes)
    return ceil_div(max(held, 1) * vector, _REGISTER_BYTES)


def _is_busy(candidate: Candidate) -> bool:
    work = candidate.analysis(workload)
    return work.instructions >= _BUSY_INSTRUCTIONS_PER_BYTE * (work.read + work.written)


def has_few_rows(frame: Frame, candidate: Candidate) -> bool:
    return not candidate.sizes.holds(at_most(2 * candidate.device.multiprocessors, frame.rows))


def _resident_rows(frame: Frame, candidate: Candidate) -> RowParameters | None:
    """Returns parameters that keep a contiguous row in registers, if it fits."""
    sizes, device = candidate.sizes, candidate.device
    vector, skew = lanes_and_skew(frame, candidate)
    registers = held_registers(frame, vector)
    batch_cap = _MAX_BATCH if vector > _NARROW_LANES else _MAX_NARROW_BATCH
    row_vectors = size_class(ceildiv(frame.columns + (vector - 1) * skew, vector), sizes)
    preferred_batch = clamp(HELD_REGISTERS // registers, 1, batch_cap // 2)
    max_batch = clamp(MAX_HELD_REGISTERS // registers, 1, batch_cap)
    max_block_threads = min(device.max_threads, device.registers // (2 * MAX_HELD_REGISTERS))
    block_threads = min(_BLOCK_THREADS, max_block_threads)
    if are_few := has_few_rows(frame, candidate):
        # The time is then that of one row, which more threads with less to do shorten.
        block_threads, preferred_batch = min(_LARGE_BLOCK_THREADS, max_block_threads), 1
        if row_vectors <= _FEW_ROWS_BATCH * block_threads * device.max_cluster:
            max_batch = min(max_batch, _FEW_ROWS_BATCH)
    threads = floor_power_of_two(row_vectors // preferred_batch)
    if threads < WARP and not skew:
        threads = ceil_power_of_two(ceil_div(row_vectors, preferred_batch))
    fewest = _MIN_BUSY_ROW_THREADS if _is_busy(candidate) else _MIN_ROW_THREADS
    threads = clamp(threads, min(fewest, ceil_power_of_two(row_vectors)), block_threads)
    threads = max(threads, ceil_power_of_two(ceil_div(row_vectors, max_batch)))
    cluster = clamp(threads // block_threads, 1, device.max_cluster)
    threads //= cluster
    if threads > max_block_threads:
        return None
    rows = max(1, (WARP if are_few else block_threads // 2) // threads)
    batch = ceil_div(row_vectors, threads * cluster)
    return RowParameters(vector, rows, threads, batch, cluster, skew=skew, persistent=True)


def _resident_columns(frame: Frame, candidate: Candidate) -> RowParameters | None:
    """Returns such parameters where neighbouring rows are contiguous, and so share a block.

    Each lane of a vector has an exchange of its own, so few threads take many loads each. Beyond
    two blocks' worth, the exchanges cost more than reading twice.
    """
    sizes, device = candidate.sizes, candidate.device
    vector = min(lanes_and_skew(frame, candidate)[0], _MAX_OUTER_LANES)
    columns = size_class(frame.columns, sizes)
    max_batch = clamp(MAX_HELD_REGISTERS // held_registers(frame, vector), 1, _MAX_NARROW_BATCH)
    vectors = sizes.round_up(ceildiv(frame.rows, vector), _OUTER_VECTOR_COUNTS)
    threads = ceil_power_of_two(ceil_div(columns, max_batch))
    min_threads = device.multiprocessors * _MIN_THREADS_PER_MULTIPROCESSOR
    while threads < min(columns, WARP) and threads * vectors < min_threads:
        threads *= 2  # too little work to fill the device otherwise
    block_threads = min(_LARGE_BLOCK_THREADS, device.max_threads)
    row_threads = min(vectors, max(_MIN_ROW_THREADS, block_threads // 2 // threads))
    cluster = ceil_div(threads * row_threads, block_threads)
    if cluster > min(_MAX_OUTER_CLUSTER, device.max_cluster):
        return None
    batch = ceil_div(columns, threads)
    return RowParameters(vector, row_threads, threads // cluster, batch, cluster, persistent=True)
