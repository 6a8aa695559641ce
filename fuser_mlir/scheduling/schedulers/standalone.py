"""A collective or a library call is a segment of its own, which the host runs without a kernel."""

from typing import ClassVar

from fuser_mlir.dialects.fuser import (
    CollectiveOp,
    LibraryOp,
    StandaloneOp,
)
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler


class StandaloneScheduler(Scheduler[None]):
    op_type: ClassVar[type[StandaloneOp]]

    def choose(self, candidate: Candidate) -> Refusal | None:
        fusion = candidate.fusion
        own = [op for op in fusion.ops if isinstance(op, self.op_type)]
        if not own or fusion.accumulations or set(own) != set(fusion.output_ops):
            return Refusal("it does not end in such an op")
        return None

    def apply(self, candidate: Candidate, parameters: None) -> None:
        pass


class LibraryScheduler(StandaloneScheduler):
    name, op_type = "library", LibraryOp


class CommunicationScheduler(StandaloneScheduler):
    name, op_type = "communication", CollectiveOp


STANDALONE_SCHEDULERS = [
    CommunicationScheduler(),
    LibraryScheduler(),
]
