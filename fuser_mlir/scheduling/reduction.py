"""The scheduler for reductions whose rows are streamed through once and never held."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.dialects.fuser import ReduceOp, TensorOp, describe
from fuser_mlir.domain.conditions import at_most
from fuser_mlir.domain.symbolic import ceildiv
from fuser_mlir.scheduling.device import WARP
from fuser_mlir.scheduling.frame import Frame, find_frame
from fuser_mlir.scheduling.heuristics import (
    LADDER,
    POWERS_OF_TWO,
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
    vector_width,
)
from fuser_mlir.scheduling.memory_order import widest_reads
from fuser_mlir.scheduling.row_schedule import RowParameters, schedule_rows
from fuser_mlir.scheduling.scheduler import Candidate, Refusal, Scheduler

BATCH = 4
"""Vectors in flight for each thread: enough to cover the latency of memory at half occupancy."""


class ReductionScheduler(Scheduler[RowParameters]):
    name = "reduction"

    def choose(self, candidate: Candidate) -> RowParameters | Refusal:
        frame = balanced_frame(candidate)
        if isinstance(frame, Refusal):
            return frame
        if again := frame.second_pass:
            return Refusal(f"{describe(again[0].op.result)} needs a second pass over the row")
        return streaming_parameters(frame, candidate, across_launches=True)

    def apply(self, candidate: Candidate, parameters: RowParameters) -> None:
        frame = find_frame(candidate.fusion, candidate.stages)
        assert isinstance(frame, Frame)
        outputs = [stage.op.result for stage in frame.axes if stage.producers]
        if partials := schedule_rows(frame, parameters):
            finish_partials(candidate, partials, outputs)


def finish_partials(
    candidate: Candidate, partials: list[ReduceOp], outputs: Sequence[SSAValue]
) -> None:
    """Schedules the second launch, which merges partial results in a fixed order."""
    whole = Fusion.around(partials[0].result)
    needed: set[object] = {output.owner for output in outputs}
    ops: list[TensorOp] = []
    for op in reversed(whole.ops):
        if op in needed and op not in partials:
            ops.insert(0, op)
            needed.update(operand.owner for operand in op.operands)
    tail = Candidate(Fusion(ops, outputs), candidate.sizes, candidate.device)
    frame = find_frame(tail.fusion, tail.stages, connected_by=whole)
    assert isinstance(frame, Frame), frame
    schedule_rows(frame, streaming_parameters(frame, tail, across_launches=False))


def balanced_frame(candidate: Candidate) -> Frame | Refusal:
    """The frame, unless a stage has so many more columns that the rows' threads are too few."""
    frame = find_frame(candidate.fusion, candidate.stages)
    if isinstance(frame, Refusal):
        return frame
    for stage, (_, column) in frame.axes.items():
        if column and not candidate.sizes.holds(at_most(column.extent, frame.columns * 4)):
            return Refusal(f"{describe(stage.op.result)} has far longer rows than the reduction")
    return frame


def lanes_and_skew(frame: Frame, candidate: Candidate) -> tuple[int, bool]:
    """The vector width, and whether the rows start off vector boundaries and are worth skewing."""
    sources = [read.source for read in widest_reads(frame.reference)]
    widest = vector_width(sources)
    extent = frame.columns if frame.is_inner else frame.rows
    aligned = candidate.sizes.divisor(extent, widest)
    if aligned == widest or not candidate.sizes.holds(at_most(WARP * widest, extent)):
        return aligned, False
    return (widest, frame.rows != 1) if frame.is_inner else (aligned, False)


def streaming_parameters(
    frame: Frame, candidate: Candidate, across_launches: bool
) -> RowParameters:
    vector, skew = lanes_and_skew(frame, candidate)
    choose = _inner if frame.is_inner else _outer
    parameters, row_blocks, steps = choose(frame, candidate, vector)
    device = candidate.device
    # Too few rows to fill the device: let several blocks share each.
    threads = parameters.row_threads * parameters.column_threads
    wanted = device.multiprocessors * device.resident_threads // (2 * threads)
    spread = floor_power_of_two(min(ceil_div(wanted, row_blocks), steps // 2))
    if spread > device.max_cluster and across_launches:
        return replace(parameters, skew=skew, blocks=spread)
    return replace(parameters, skew=skew, cluster=min(spread, device.max_cluster))


def _inner(frame: Frame, candidate: Candidate, vector: int) -> tuple[RowParameters, int, int]:
    """Parameters for one block a row, how many blocks that makes, and how many steps each takes."""
    sizes, device = candidate.sizes, candidate.device
    block = min(256, device.max_threads)
    vectors = sizes.round_up(ceildiv(frame.columns, vector), LADDER)
    threads = clamp(floor_power_of_two(vectors // BATCH), min(4, ceil_power_of_two(vectors)), block)
    batch = min(BATCH, ceil_div(vectors, threads))
    rows_together = max(1, block // 2 // threads) if frame.rows != 1 else 1
    steps = ceil_div(vectors, threads * batch)
    rows = sizes.round_up(frame.rows, POWERS_OF_TWO[:12]) if steps >= 4 else 1
    return RowParameters(vector, rows_together, threads, batch), rows, steps


def _outer(frame: Frame, candidate: Candidate, vector: int) -> tuple[RowParameters, int, int]:
    sizes, device = candidate.sizes, candidate.device
    block = min(256, device.max_threads)
    vectors = sizes.round_up(ceildiv(frame.rows, vector), POWERS_OF_TWO[:20])
    columns = sizes.round_up(frame.columns, POWERS_OF_TWO[:24])
    depth = clamp(columns // BATCH, 1, block // min(vectors, 8))
    # Wide tiles read whole lines of memory, but narrow ones make more blocks.
    while depth > block // WARP and vectors * depth >= 8 * block * device.multiprocessors:
        depth //= 2
    if vectors >= device.multiprocessors * device.resident_threads // 2:
        depth = 1
    threads = min(vectors, block // depth)
    batch = min(BATCH, ceil_div(columns, depth))
    return (
        RowParameters(vector, threads, depth, batch),
        vectors // threads,
        columns // (depth * batch),
    )
