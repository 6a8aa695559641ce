"""Chooses the parameters for rows that are streamed through, rather than held on chip."""

from dataclasses import replace

from fuser_mlir.dialects.fuser import ReduceOp, type_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ceildiv, expr
from fuser_mlir.scheduling.common.frame import Frame
from fuser_mlir.scheduling.common.heuristics import (
    LADDER,
    POWERS_OF_TWO,
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
    size_class,
    vector_width,
)
from fuser_mlir.scheduling.common.memory_order import widest_reads
from fuser_mlir.scheduling.common.row_schedule import RowParameters
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.target.device import WARP, Device

BATCH = 4
"""With this many vectors in flight, a thread hides the latency of memory at half occupancy."""
_LIGHT_WORK = 12
"""With at most this many ops for each element, a stage costs little more than its loads."""
_BLOCK_THREADS = 256
_SHORT_ROW_LANES = 4
"""A short, misaligned row gets vectors of at most this many lanes."""
_NARROW_LANES = 2
"""Vectors of at most this many lanes move so little that a thread takes more of them."""
_MIN_ROW_THREADS = 4
_LINE_VECTORS = 8
"""This many vectors fill a 128-byte line of memory."""
_HEAVY_LANES = 4
"""Across the rows, each lane has an exchange of its own."""
_ONE_WAVE_BYTES = 128
"""A thread has at most this much in flight, if half of the threads that fit are to run."""
_MAX_RESIDENT_BLOCKS = 32
_MIN_BLOCKS_PER_MULTIPROCESSOR = 4
_SHORT_COLUMN_STEPS = 16
"""A thread with at most this many elements of a column loads them in larger batches."""
_MAX_CLUSTER_STEPS = 4
"""If each block has more serial steps than this, a second launch pays for itself."""
_INNER_ROW_COUNTS = POWERS_OF_TWO[:12]
_OUTER_ROW_COUNTS = LADDER[:96]
_OUTER_COLUMN_COUNTS = POWERS_OF_TWO[:24]
"""Sizes are rounded up to these. All sizes beyond the last one share their parameters."""


def lanes_and_skew(frame: Frame, candidate: Candidate) -> tuple[int, bool]:
    """Returns the vector width, and whether the rows are misaligned and worth skewing."""
    sources = [read.source for read in widest_reads(frame.reference)]
    widest = vector_width(sources)
    extent = frame.columns if frame.is_inner else frame.rows
    aligned = candidate.sizes.divisor(extent, widest)
    if aligned == widest or not candidate.sizes.holds(at_most(WARP // 2 * widest, extent)):
        return aligned, False
    if not frame.is_inner:
        return aligned, False
    # Both ends of each row go by element, which in a short row are much of a wide vector's work.
    is_short = widest > _SHORT_ROW_LANES and not candidate.sizes.holds(
        at_most(2 * WARP * widest, extent)
    )
    if is_short:
        return _SHORT_ROW_LANES, aligned < _SHORT_ROW_LANES
    return widest, frame.rows != 1


def streaming_parameters(
    frame: Frame, candidate: Candidate, across_launches: bool, for_typical_rows: bool = False
) -> RowParameters:
    """Chooses the parameters. `across_launches` allows partial results for a second launch.

    With `for_typical_rows`, the rows of an outer reduction get no guard of their own.
    """
    if frame.is_inner:
        return _inner(frame, candidate, across_launches)
    rows = expr(candidate.size(frame.rows)) if for_typical_rows else frame.rows
    return _outer(
        frame, size_class(rows, candidate.sizes, _OUTER_ROW_COUNTS), candidate, across_launches
    )


def _inner(frame: Frame, candidate: Candidate, across_launches: bool) -> RowParameters:
    sizes, device = candidate.sizes, candidate.device
    vector, skew = lanes_and_skew(frame, candidate)
    block_threads = min(_BLOCK_THREADS, device.max_threads)
    vectors = size_class(ceildiv(frame.columns + (vector - 1) * skew, vector), sizes)
    min_threads = min(_MIN_ROW_THREADS, ceil_power_of_two(vectors)) if vector > _NARROW_LANES else 1
    threads = clamp(floor_power_of_two(vectors // BATCH), min_threads, block_threads)
    batch = min(BATCH, ceil_div(vectors, threads))
    if threads < block_threads:  # a short row takes one step
        batch = ceil_div(vectors, threads)
    elif skew and vectors > 2 * threads * batch:
        batch //= 2  # the checks at a row's ends take registers
    rows_per_block = max(1, block_threads // 2 // threads) if frame.rows != 1 else 1
    parameters = RowParameters(vector, rows_per_block, threads, batch, skew=skew)
    steps = ceil_div(vectors, threads * batch)
    if steps < 2:
        return parameters
    rows = sizes.round_up(frame.rows, _INNER_ROW_COUNTS)
    blocks = _blocks_to_fill(device, threads) // rows
    return _spread(
        parameters, floor_power_of_two(min(blocks * 2, steps)), steps, device, across_launches
    )


def _outer(frame: Frame, rows: int, candidate: Candidate, across_launches: bool) -> RowParameters:
    sizes, device = candidate.sizes, candidate.device
    vector, _ = lanes_and_skew(frame, candidate)
    block_threads = min(_BLOCK_THREADS, device.max_threads)
    columns = sizes.round_up(frame.columns, _OUTER_COLUMN_COUNTS)
    fits_one_block = columns <= BATCH * block_threads
    min_blocks = _MIN_BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors
    # If there are too few columns to share among blocks, narrower vectors make more blocks.
    while vector > 1 and fits_one_block and rows < vector * min_blocks:
        vector //= 2
    vectors = ceil_div(rows, vector)
    row_threads = min(ceil_power_of_two(vectors), _LINE_VECTORS)
    is_heavy = _is_heavy(frame) and across_launches and not fits_one_block
    if is_heavy:  # few threads to a column keep the exchange cheap beside the math
        block_threads, row_threads = (
            block_threads // 2,
            min(ceil_power_of_two(vectors), 2 * _LINE_VECTORS),
        )
    column_threads = clamp(columns // BATCH, 1, block_threads // row_threads)
    while (
        column_threads > 1
        and vectors * column_threads >= device.multiprocessors * device.resident_threads
    ):
        column_threads //= 2
    row_threads = min(ceil_power_of_two(vectors), block_threads // column_threads)
    has_short_columns = columns <= _SHORT_COLUMN_STEPS * column_threads
    batch_scale = 4 if vector <= _NARROW_LANES else 2 if has_short_columns else 1
    batch = min(ceil_div(columns, column_threads), BATCH * batch_scale)
    parameters = RowParameters(vector, row_threads, column_threads, batch)
    blocks = _blocks_to_fill(device, row_threads * column_threads) // ceil_div(vectors, row_threads)
    steps = columns // (column_threads * batch)
    if is_heavy and min(blocks, steps // 2) > 1:
        parameters = _one_wave(frame, parameters, min(blocks, steps // 2))
        grid = parameters.blocks * ceil_div(vectors, row_threads)
        return replace(parameters, resident=ceil_div(grid, device.multiprocessors))
    spread = floor_power_of_two(min(blocks, steps // 2))
    return _spread(parameters, spread, steps, device, across_launches)


def one_wave_parameters(
    frame: Frame, candidate: Candidate, guess: RowParameters
) -> list[RowParameters]:
    """Proposes to run heavy math on short columns in blocks that all fit the device at once.

    Fewer threads then share a column, so that they spend less on their exchange.
    """
    sizes, device = candidate.sizes, candidate.device
    if frame.is_inner or guess.blocks * guess.cluster > 1 or not _is_heavy(frame):
        return []
    if any(len(stage.op.results) > 1 for stage in frame.axes):  # tuples need more registers
        return []
    rows = size_class(frame.rows, sizes, _OUTER_ROW_COUNTS)
    columns = sizes.round_up(frame.columns, _OUTER_COLUMN_COUNTS)
    block_threads, vector = min(_BLOCK_THREADS, device.max_threads), min(guess.vector, _HEAVY_LANES)
    sharing = device.multiprocessors * device.resident_threads // 2 * vector // rows
    threads = floor_power_of_two(sharing)
    if not sharing or threads > min(block_threads // _LINE_VECTORS, columns):
        return []
    read = sum(type_of(load.tensor).dtype.itemsize for load in frame.reduced_loads(frame.axes))
    most = floor_power_of_two(_ONE_WAVE_BYTES // (max(read, 1) * vector))
    row_threads, batch = block_threads // threads, min(most, 2 * BATCH, columns // threads)
    resident = ceil_div(ceil_div(rows, vector * row_threads), device.multiprocessors)
    return [RowParameters(vector, row_threads, threads, batch, resident=resident)]


def _blocks_to_fill(device: Device, threads: int) -> int:
    """Half of the threads that a device can hold keep its memory busy."""
    return device.multiprocessors * min(
        device.resident_threads // 2 // threads, _MAX_RESIDENT_BLOCKS
    )


def _spread(
    parameters: RowParameters, blocks: int, steps: int, device: Device, across_launches: bool
) -> RowParameters:
    """Lets several blocks share each row. Clusters save a launch, but fill a device unevenly."""
    is_brief = blocks <= 2 * device.max_cluster and steps <= blocks * _MAX_CLUSTER_STEPS
    if blocks > 1 and across_launches and not is_brief:
        return replace(parameters, blocks=blocks)
    return replace(parameters, cluster=min(blocks, device.max_cluster))


def _is_heavy(frame: Frame) -> bool:
    """Returns whether the stages do much for each element, or write as much as they read."""
    wide = [stage for stage, axes in frame.axes.items() if axes.column is not None]
    return any(
        not isinstance(stage.op, ReduceOp) or len(stage.op.results) > 1 or stage.work > _LIGHT_WORK
        for stage in wide
    )


def _one_wave(frame: Frame, parameters: RowParameters, blocks: int) -> RowParameters:
    """Blocks that last long must all run at once. Tuples need twice the registers, so half fit."""
    if any(len(stage.op.results) > 1 for stage in frame.axes):
        return replace(parameters, blocks=max(blocks // 2, 2))
    return replace(parameters, blocks=blocks, batch=max(parameters.batch // 2, 1))
