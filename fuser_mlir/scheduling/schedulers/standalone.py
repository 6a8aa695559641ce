"""The schedulers for segments that end in a collective, library call, scan, sort or scatter.

They transform no axes: the lowering of each of these ops knows how it spreads over threads.
"""

from typing import ClassVar

from fuser_mlir.dialects.fuser import (
    ArgsortOp,
    CollectiveOp,
    LibraryOp,
    ScanOp,
    ScatterOp,
    StandaloneOp,
)
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler


class StandaloneScheduler(Scheduler[None]):
    op_type: ClassVar[type[StandaloneOp]]

    def choose(self, candidate: Candidate) -> Refusal | None:
        fusion = candidate.fusion
        own = [op for op in fusion.ops if isinstance(op, self.op_type)]
        if not own or fusion.reductions or set(own) != set(fusion.output_ops):
            return Refusal("it does not end in such an op")
        return None

    def apply(self, candidate: Candidate, parameters: None) -> None:
        pass


class LibraryScheduler(StandaloneScheduler):
    name, op_type = "library", LibraryOp


class ScanScheduler(StandaloneScheduler):
    name, op_type = "scan", ScanOp


class SortScheduler(StandaloneScheduler):
    name, op_type = "sort", ArgsortOp


class ScatterScheduler(StandaloneScheduler):
    name, op_type = "scatter", ScatterOp


class CommunicationScheduler(StandaloneScheduler):
    name, op_type = "communication", CollectiveOp


STANDALONE_SCHEDULERS = [
    CommunicationScheduler(),
    LibraryScheduler(),
    ScanScheduler(),
    SortScheduler(),
    ScatterScheduler(),
]
