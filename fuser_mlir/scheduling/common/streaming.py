"""Chooses the parameters for rows that are streamed through, rather than held on chip."""

from dataclasses import replace

from fuser_mlir.dialects.fuser import ReduceOp
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ceildiv
from fuser_mlir.scheduling.common.frame import Frame
from fuser_mlir.scheduling.common.heuristics import (
    LADDER,
    POWERS_OF_TWO,
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
    vector_width,
)
from fuser_mlir.scheduling.common.memory_order import widest_reads
from fuser_mlir.scheduling.common.row_schedule import RowParameters
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.target.device import WARP, Device

BATCH = 4
"""Vectors in flight for each thread: enough to cover the latency of memory at half occupancy."""
_LIGHT_WORK = 12
"""Ops for each element up to which a stage counts as little more than its loads."""


def lanes_and_skew(frame: Frame, candidate: Candidate) -> tuple[int, bool]:
    """The vector width, and whether the rows start off vector boundaries and are worth skewing."""
    sources = [read.source for read in widest_reads(frame.reference)]
    widest = vector_width(sources)
    extent = frame.columns if frame.is_inner else frame.rows
    aligned = candidate.sizes.divisor(extent, widest)
    if aligned == widest or not candidate.sizes.holds(at_most(WARP // 2 * widest, extent)):
        return aligned, False
    if not frame.is_inner:
        return aligned, False
    # Both ends of each row go by element, which in a short row are much of a wide vector's work.
    is_short = widest > 4 and not candidate.sizes.holds(at_most(2 * WARP * widest, extent))
    return (4, aligned < 4) if is_short else (widest, frame.rows != 1)


def streaming_parameters(
    frame: Frame, candidate: Candidate, across_launches: bool
) -> RowParameters:
    """`across_launches` allows partial results, for a second launch to merge."""
    choose = _inner if frame.is_inner else _outer
    return choose(frame, candidate, across_launches)


def _inner(frame: Frame, candidate: Candidate, across_launches: bool) -> RowParameters:
    sizes, device = candidate.sizes, candidate.device
    vector, skew = lanes_and_skew(frame, candidate)
    block = min(256, device.max_threads)
    vectors = sizes.round_up(ceildiv(frame.columns + (vector - 1) * skew, vector), LADDER)
    fewest = min(4, ceil_power_of_two(vectors)) if vector > 2 else 1
    threads = clamp(floor_power_of_two(vectors // BATCH), fewest, block)
    batch = min(BATCH, ceil_div(vectors, threads))
    if threads < block:  # a short row takes one step
        batch = ceil_div(vectors, threads)
    elif skew and vectors > 2 * threads * batch:
        batch //= 2  # the checks at a row's ends take registers
    rows_together = max(1, block // 2 // threads) if frame.rows != 1 else 1
    parameters = RowParameters(vector, rows_together, threads, batch, skew=skew)
    steps = ceil_div(vectors, threads * batch)
    if steps < 2:
        return parameters
    rows = sizes.round_up(frame.rows, POWERS_OF_TWO[:12])
    blocks = _blocks_to_fill(device, threads) // rows
    return _spread(
        parameters, floor_power_of_two(min(blocks * 2, steps)), steps, device, across_launches
    )


def _outer(frame: Frame, candidate: Candidate, across_launches: bool) -> RowParameters:
    sizes, device = candidate.sizes, candidate.device
    vector, _ = lanes_and_skew(frame, candidate)
    block = min(256, device.max_threads)
    rows = sizes.round_up(frame.rows, LADDER[:96])
    columns = sizes.round_up(frame.columns, POWERS_OF_TWO[:24])
    # Too few columns to share among blocks: narrower vectors make more of those.
    while vector > 1 and columns <= 4 * block and rows < vector * 4 * device.multiprocessors:
        vector //= 2
    vectors = ceil_div(rows, vector)
    across = min(ceil_power_of_two(vectors), 8)  # a line of memory
    is_heavy = _is_heavy(frame) and across_launches and columns > 4 * block
    if is_heavy:  # few threads to a column keep the exchange cheap beside the math
        block, across = block // 2, min(ceil_power_of_two(vectors), 16)
    depth = clamp(columns // BATCH, 1, block // across)
    while depth > 1 and vectors * depth >= device.multiprocessors * device.resident_threads:
        depth //= 2
    across = min(ceil_power_of_two(vectors), block // depth)
    deeper = 4 if vector <= 2 else 2 if columns <= 16 * depth else 1
    batch = min(ceil_div(columns, depth), BATCH * deeper)
    parameters = RowParameters(vector, across, depth, batch)
    blocks = _blocks_to_fill(device, across * depth) // ceil_div(vectors, across)
    steps = columns // (depth * batch)
    if is_heavy and min(blocks, steps // 2) > 1:
        parameters = _one_wave(frame, parameters, min(blocks, steps // 2))
        grid = parameters.blocks * ceil_div(vectors, across)
        return replace(parameters, resident=ceil_div(grid, device.multiprocessors))
    spread = floor_power_of_two(min(blocks, steps // 2))
    return _spread(parameters, spread, steps, device, across_launches)


def _blocks_to_fill(device: Device, threads: int) -> int:
    """Half of the threads that a device can hold keep its memory busy."""
    return device.multiprocessors * min(device.resident_threads // 2 // threads, 32)


def _spread(
    parameters: RowParameters, blocks: int, steps: int, device: Device, across_launches: bool
) -> RowParameters:
    """Lets several blocks share each row. Clusters save a launch, but fill a device unevenly."""
    is_brief = blocks <= 2 * device.max_cluster and steps <= blocks * 4
    if blocks > 1 and across_launches and not is_brief:
        return replace(parameters, blocks=blocks)
    return replace(parameters, cluster=min(blocks, device.max_cluster))


def _is_heavy(frame: Frame) -> bool:
    """Whether the stages do much for each element, or write as much as they read."""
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
