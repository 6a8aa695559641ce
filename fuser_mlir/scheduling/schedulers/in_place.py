"""Schedules elementwise updates in place, such as an optimizer's step.

Each thread loads its elements of all the overwritten inputs into registers before it writes any,
and no other thread touches those. So the outputs may read one another's targets.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.updates import sources
from fuser_mlir.dialects.fuser import SegmentSetOp, StandaloneOp, UpdateAtOp, UpdateOp, type_of
from fuser_mlir.domain.axes.iter_domain import merge_all
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.cost_model import microseconds
from fuser_mlir.scheduling.common.heuristics import vector_width
from fuser_mlir.scheduling.common.memory_order import stored_axes
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.workload import workload

_ORDER = {"flat": ParallelType.BIDX, "thread": ParallelType.TIDX, "lane": ParallelType.VECTORIZE}


@dataclass(frozen=True)
class InPlaceParameters:
    vector: int
    threads: int


class InPlaceScheduler(Scheduler[InPlaceParameters]):
    """Takes elementwise ops that overwrite their inputs."""

    name = "in_place"
    parameter_type = InPlaceParameters
    is_exclusive = True

    def propose(self, candidate: Candidate) -> list[InPlaceParameters] | Refusal:
        fusion = candidate.fusion
        if not (targets := _targets_read(fusion)):
            return Refusal("it overwrites nothing that it reads")
        if fusion.accumulations or any(
            isinstance(op, SegmentSetOp | StandaloneOp | UpdateAtOp) for op in fusion.ops
        ):
            return Refusal("it is not elementwise")
        if len({type_of(output).logical for output in fusion.outputs}) > 1:
            return Refusal("its outputs differ in shape")
        if any(not sources(op).moved.isdisjoint(targets) for op in fusion.output_ops):
            return Refusal("it reads other elements of what it overwrites")
        threads = min(256, candidate.device.max_threads)
        return [InPlaceParameters(vector_width(fusion.outputs), threads)]

    def estimate(self, candidate: Candidate, parameters: InPlaceParameters) -> float:
        launch = candidate.analysis(workload).launch(parameters.threads, parameters.vector)
        return microseconds(launch, candidate.device)

    def apply(self, candidate: Candidate, parameters: InPlaceParameters) -> None:
        fusion = candidate.fusion
        order = [axis.position for axis in stored_axes(fusion.updates[0].target)]
        caches = [schedule.cache_after(target) for target in _targets_read(fusion)]
        for tensor in (*caches, *fusion.outputs) if order else ():
            tiler = Tiler(
                tensor, flat=merge_all([type_of(tensor).logical[position] for position in order])
            )
            tiler.split("flat", lane=parameters.vector, thread=parameters.threads)
            tiler.arrange(_ORDER)


def _targets_read(fusion: Subgraph) -> list[SSAValue]:
    return [
        update.target
        for update in fusion.updates
        if any(
            position != 1 or not isinstance(op, UpdateOp)
            for op, position in fusion.uses(update.target)
        )
    ]
