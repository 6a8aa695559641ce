"""The scheduler for fusions without reductions: slices, pads, concatenations and gathers too.

Each output is flattened in its memory order and cut into vectors. Nothing else is stored, so each
input is read at whatever coordinates an element needs, with the widest access that those allow.
"""

from dataclasses import dataclass

from fuser_mlir.domain.axes import merge_all
from fuser_mlir.domain.tensor_domain import ParallelType
from fuser_mlir.scheduling.heuristics import vector_width
from fuser_mlir.scheduling.memory_order import own_order, widest_reads
from fuser_mlir.scheduling.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.tiler import Tiler

_ORDER = {
    "flat": ParallelType.BIDX,
    "thread": ParallelType.TIDX,
    "batch": ParallelType.UNROLL,
    "lane": ParallelType.VECTORIZE,
}


@dataclass(frozen=True)
class PointwiseParameters:
    vector: int
    threads: int
    batch: int
    """Vectors for each thread."""


class PointwiseScheduler(Scheduler[PointwiseParameters]):
    name = "pointwise"

    def choose(self, candidate: Candidate) -> PointwiseParameters | Refusal:
        if candidate.fusion.reductions:
            return Refusal("it has a reduction")
        sources = [read.source for stage in candidate.stages for read in widest_reads(stage)]
        vector = vector_width([*sources, *candidate.fusion.outputs])
        return PointwiseParameters(vector, min(128, candidate.device.max_threads), 1)

    def apply(self, candidate: Candidate, parameters: PointwiseParameters) -> None:
        for stage in candidate.stages:
            if axes := own_order(stage):
                tiler = Tiler(stage.op.result, flat=merge_all(axes))
                tiler.split(
                    "flat",
                    lane=parameters.vector,
                    thread=parameters.threads,
                    batch=parameters.batch,
                )
                tiler.arrange(_ORDER)
