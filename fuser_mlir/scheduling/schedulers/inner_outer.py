"""Schedules reductions along both the rows and the columns, as in a norm's backward pass.

A fixed number of blocks walk the rows, and fetch the next while they work on one. A thread keeps
the same columns throughout, and so their sums, in registers. A second launch adds the blocks' sums.
Longer rows wait in shared memory, which bulk copies fill, and the longest take a cluster.

Bulk copies are used only where registers cannot hold two rows. Elsewhere, on an H100, they were
between 1% faster and 9% slower in the backward passes of norms, and 25% to 50% slower in the
forward passes of long rows.
"""

from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import ReduceOp, describe
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.cost_model import (
    microseconds,
)
from fuser_mlir.scheduling.common.frame import Frame, find_frame, walk_order
from fuser_mlir.scheduling.common.heuristics import (
    ceil_div,
)
from fuser_mlir.scheduling.common.loads import Walk
from fuser_mlir.scheduling.common.partial_results import finish_partials
from fuser_mlir.scheduling.common.row_costs import exchange, merging_microseconds
from fuser_mlir.scheduling.common.row_schedule import leave_partials
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.scheduling.schedulers.inner_outer_parameters import (
    DEPTH,
    LONE_REGISTERS,
    HeldBytes,
    InnerOuterParameters,
    held_bytes,
    inner_outer_parameters,
)

_ORDER = {
    "block": ParallelType.BIDX,
    "row_thread": ParallelType.TIDY,
    "row": ParallelType.SERIAL,
    "cluster": ParallelType.CLUSTER,
    "column_thread": ParallelType.TIDX,
    "column": ParallelType.SERIAL,
    "batch": ParallelType.SERIAL,
    "lane": ParallelType.VECTORIZE,
    "run": ParallelType.BULK,
}
_STEP_INSTRUCTIONS = 60
"""A thread takes this many for each row, to fetch the next and to wait for this one."""


class InnerOuterScheduler(Scheduler[InnerOuterParameters]):
    """Takes reductions along both rows and columns, as in a norm's backward pass.

    One or two blocks on each multiprocessor fetch the next row while they work, and keep the column
    sums in registers for a second launch.
    """

    name = "inner_outer_persistent"
    parameter_type = InnerOuterParameters

    def propose(self, candidate: Candidate) -> list[InnerOuterParameters] | Refusal:
        found = candidate.analysis(_find_frame)
        if isinstance(found, Refusal):
            return found
        return inner_outer_parameters(found[0], candidate, candidate.analysis(_held)) or Refusal(
            "the rows are too long for a cluster, or too long for one block and too few"
        )

    def estimate(self, candidate: Candidate, parameters: InnerOuterParameters) -> float:
        found = candidate.analysis(_find_frame)
        assert not isinstance(found, Refusal)
        (frame, crosswise), held = found, candidate.analysis(_held)
        threads = parameters.row_threads * parameters.column_threads
        own, blocks = parameters.vector * parameters.batch, parameters.blocks * parameters.cluster
        launch = candidate.analysis(workload).launch(threads, own, blocks)
        along = [s.op for s in frame.axes if isinstance(s.op, ReduceOp) and s not in crosswise]
        merging = exchange(along, parameters.column_threads, parameters.cluster)
        steps = ceil_div(candidate.size(frame.rows), parameters.blocks * parameters.row_threads)
        for_each_step = (_STEP_INSTRUCTIONS + merging.instructions) * steps * blocks * threads
        launch = launch._replace(
            instructions=launch.instructions + for_each_step,
            registers=LONE_REGISTERS + held.registers(own, parameters.bulk),
            steps=steps + 1,  # nothing hides the first row's loads
            stall=merging.stall,
            cluster=parameters.cluster,
            prefetches=True,
        )
        partials = held.sums * candidate.size(frame.columns) * parameters.blocks
        return microseconds(launch, candidate.device) + merging_microseconds(partials, candidate)

    def check(self, candidate: Candidate, parameters: InnerOuterParameters) -> Refusal | None:
        if isinstance(found := candidate.analysis(_find_frame), Refusal):
            return found
        return Refusal("blocks must be at least 2") if parameters.blocks < 2 else None

    def apply(self, candidate: Candidate, parameters: InnerOuterParameters) -> None:
        found = _find_frame(candidate)
        assert not isinstance(found, Refusal)
        frame, crosswise = found
        per_row: dict[SSAValue, int] = {}
        prefetched: list[SSAValue] = []
        for load in frame.loads(frame.axes):
            cache = schedule.cache_after(load.tensor, load.users)
            is_bulk = parameters.bulk and frame.is_matrix(load)
            tiler = _tile(cache, load.walk, parameters, is_bulk)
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
        grid, multiprocessors = (
            parameters.blocks * parameters.cluster,
            candidate.device.multiprocessors,
        )
        if resident := grid // multiprocessors or int(parameters.bulk or parameters.cluster > 1):
            schedule.keep_resident(frame.reference.op.result, resident)
        for cache in prefetched:
            schedule.circular_buffer(cache, DEPTH)
        tail = [stage.op.result for stage in candidate.stages if stage not in frame.axes]
        finish_partials(candidate, partials, tail)


def _tile(
    tensor: SSAValue, walk: Walk, parameters: InnerOuterParameters, is_bulk: bool = False
) -> Tiler:
    tiler = Tiler(tensor, row=walk[0], column=walk[1])
    tiler.split("row", row_thread=parameters.row_threads, block=parameters.blocks)
    vector, threads, batch = parameters.vector, parameters.column_threads, parameters.batch
    if parameters.bulk:
        part = "run" if is_bulk else "batch"
        tiler.split("column", **{part: vector * threads * batch}, cluster=parameters.cluster)
        tiler.split("batch", lane=vector, column_thread=threads)
    else:
        tiler.split(
            "column", lane=vector, column_thread=threads, batch=batch, cluster=parameters.cluster
        )
    tiler.arrange(_ORDER)
    if is_bulk:
        schedule.set_memory(tensor, MemoryType.SHARED)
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


def _held(candidate: Candidate) -> HeldBytes:
    found = candidate.analysis(_find_frame)
    assert not isinstance(found, Refusal)
    return held_bytes(*found)
