"""Schedules reductions along both the rows and the columns, as in a norm's backward pass.

A fixed number of blocks walk the rows, and fetch the next while they work on one. A thread keeps
the same columns throughout, and so their sums, in registers. A second launch adds the blocks' sums.
Longer rows are refused: in a cluster, the barrier for each row costs more than reading twice.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import ReduceOp, describe, type_of
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.expr import ceildiv
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.cost_model import microseconds
from fuser_mlir.scheduling.common.frame import Frame, find_frame, walk_order
from fuser_mlir.scheduling.common.heuristics import (
    LADDER,
    POWERS_OF_TWO,
    ceil_div,
    ceil_power_of_two,
    floor_power_of_two,
    vector_width,
)
from fuser_mlir.scheduling.common.loads import Walk
from fuser_mlir.scheduling.common.memory_order import widest_reads
from fuser_mlir.scheduling.common.partial_results import finish_partials
from fuser_mlir.scheduling.common.row_costs import BLOCK_EXCHANGE, merging_microseconds
from fuser_mlir.scheduling.common.row_schedule import leave_partials
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.target.device import WARP

_ORDER = {
    "block": ParallelType.BIDX,
    "row_thread": ParallelType.TIDY,
    "row": ParallelType.SERIAL,
    "column_thread": ParallelType.TIDX,
    "column": ParallelType.SERIAL,
    "batch": ParallelType.SERIAL,
    "lane": ParallelType.VECTORIZE,
}
_WORKING_REGISTERS = 48
"""A thread needs these for addresses and the math of one vector, beside all that it holds."""
_LONE_REGISTERS = 36
"""These suffice for a thread that holds a single vector."""
_MAX_REGISTERS = 255


@dataclass(frozen=True)
class InnerOuterParameters:
    vector: int
    row_threads: int
    column_threads: int
    batch: int
    blocks: int


class InnerOuterScheduler(Scheduler[InnerOuterParameters]):
    name = "inner_outer_persistent"
    parameter_type = InnerOuterParameters

    def propose(self, candidate: Candidate) -> list[InnerOuterParameters] | Refusal:
        found = candidate.analysis(_find_frame)
        if isinstance(found, Refusal):
            return found
        frame, crosswise = found
        sizes, device = candidate.sizes, candidate.device
        widest = vector_width(read.source for read in widest_reads(frame.reference))
        vector = sizes.divisor(frame.columns, widest)
        vectors = sizes.round_up(ceildiv(frame.columns, vector), LADDER)
        held = _held_registers(frame, crosswise, vector)
        # Two vectors a thread, unless the row is short, or too long for that many threads.
        for batch in (1 if vectors < 256 else 2, 3, 4, 6, 8):
            threads = _whole_warps(ceil_div(vectors, batch))
            registers = _WORKING_REGISTERS + batch * held
            max_threads = min(device.registers // registers, device.max_threads)
            if threads <= max_threads and registers <= _MAX_REGISTERS:
                break
        else:
            return Refusal("a row and its columns' partial results do not fit the registers")
        # Fewer blocks leave fewer partial results, but short rows would wait on each other in them.
        resident = 2 if threads <= min(128, max_threads // 2) else 1
        if batch == 1:
            max_threads = min(device.registers // (_LONE_REGISTERS + held), device.max_threads)
        rows_per_block = floor_power_of_two(max_threads // resident // threads)
        steps = sizes.round_up(ceildiv(frame.rows, rows_per_block), POWERS_OF_TWO[2:11:2])
        blocks = min(steps, device.multiprocessors * resident)
        return [InnerOuterParameters(vector, rows_per_block, threads, batch, blocks)]

    def estimate(self, candidate: Candidate, parameters: InnerOuterParameters) -> float:
        found = candidate.analysis(_find_frame)
        assert not isinstance(found, Refusal)
        frame, crosswise = found
        threads = parameters.row_threads * parameters.column_threads
        held = parameters.vector * parameters.batch
        launch = candidate.analysis(workload).launch(threads, held, parameters.blocks)
        registers = parameters.batch * _held_registers(frame, crosswise, parameters.vector)
        launch = launch._replace(registers=_LONE_REGISTERS + registers, stall=BLOCK_EXCHANGE)
        partials = 4 * len(crosswise) * candidate.size(frame.columns) * parameters.blocks
        return microseconds(launch, candidate.device) + merging_microseconds(partials, candidate)

    def apply(self, candidate: Candidate, parameters: InnerOuterParameters) -> None:
        found = _find_frame(candidate)
        assert not isinstance(found, Refusal)
        frame, crosswise = found
        per_row: dict[SSAValue, int] = {}
        prefetched: list[SSAValue] = []
        for load in frame.loads(frame.axes):
            cache = schedule.cache_after(load.tensor, load.users)
            tiler = _tile(cache, load.walk, parameters)
            if load.walk[0] is not None:
                per_row[cache] = tiler.after("row")
                prefetched.append(cache)
        partials: list[ReduceOp] = []
        for stage, axes in frame.axes.items():
            tiler = _tile(stage.op.result, axes, parameters)
            if isinstance(stage.op, ReduceOp) and stage in crosswise:
                partials.append(leave_partials(stage.op, tiler, innermost=False))
            elif isinstance(stage.op, ReduceOp):
                per_row[stage.op.result] = tiler.after("row")
        schedule.inline(per_row)
        if resident := parameters.blocks // candidate.device.multiprocessors:
            schedule.keep_resident(frame.reference.op.result, resident)
        for cache in prefetched:
            schedule.circular_buffer(cache, 2)
        tail = [stage.op.result for stage in candidate.stages if stage not in frame.axes]
        finish_partials(candidate, partials, tail)


def _whole_warps(threads: int) -> int:
    """Rounds a thread count up to whole warps, or to a power of two if it is below one warp."""
    return ceil_power_of_two(threads) if threads < WARP else ceil_div(threads, WARP) * WARP


def _tile(tensor: SSAValue, walk: Walk, parameters: InnerOuterParameters) -> Tiler:
    tiler = Tiler(tensor, row=walk[0], column=walk[1])
    tiler.split("row", row_thread=parameters.row_threads, block=parameters.blocks)
    tiler.split(
        "column",
        lane=parameters.vector,
        column_thread=parameters.column_threads,
        batch=parameters.batch,
    )
    tiler.arrange(_ORDER)
    return tiler


def _find_frame(candidate: Candidate) -> tuple[Frame, list[Stage]] | Refusal:
    """Returns the frame of the first launch, and the reductions in it that run down the columns."""
    reductions = [stage for stage in candidate.stages if isinstance(stage.op, ReduceOp)]
    crosswise = [stage for stage in reductions if not walk_order(stage)[-1].is_reduction]
    if len(crosswise) in (0, len(reductions)):
        return Refusal("it does not have both inner and outer reductions")
    if len(candidate.fusion.accumulations) > len(reductions):
        return Refusal("it has a scan, a sort or a scatter")
    tail = [s for s in candidate.stages if any(p in crosswise for p, _ in s.producers)]
    for stage in tail:
        if stage in reductions or not all(p in crosswise for p, _ in stage.producers):
            return Refusal(f"{describe(stage.op.result)} needs both kinds of reduction finished")
    first = [stage for stage in candidate.stages if stage not in tail]
    frame = find_frame(candidate.fusion, first, crosswise=crosswise)
    if isinstance(frame, Refusal):
        return frame
    second = find_frame(candidate.fusion, [*crosswise, *tail])
    if isinstance(second, Refusal):
        return second
    if any(second.axes[stage].column for stage in tail):
        return Refusal("an outer reduction is followed by another pass over the rows")
    for stage, (_, column) in frame.axes.items():
        if column is not None and column.extent != frame.columns:
            return Refusal(f"{describe(stage.op.result)} has rows of another length")
    return frame, crosswise


def _held_registers(frame: Frame, crosswise: list[Stage], vector: int) -> int:
    """Counts a vector's registers: this row, the next, the columns' inputs and their sums."""
    held = sum(len(stage.op.results) * stage.op.type.dtype.itemsize for stage in crosswise)
    for load in frame.loads(frame.axes):
        if load.walk[1] is not None:
            held += type_of(load.tensor).dtype.itemsize * (2 if frame.is_matrix(load) else 1)
    return ceil_div(held * vector, 4)
