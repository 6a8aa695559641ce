"""A collective or a library call is a segment of its own, which the host runs without a kernel."""

from dataclasses import dataclass

from fuser_mlir.dialects.fuser import CollectiveOp, LibraryOp
from fuser_mlir.dialects.fuser.library import ContractionOp
from fuser_mlir.scheduling.common.cost_model import least_microseconds
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.workload import elements, workload

_SLOWDOWNS = {2: 1, 4: 16, 8: 16, 16: 64}
"""A product of elements with this many bytes takes this many times as long as one of 16 bits."""


@dataclass(frozen=True)
class NoParameters:
    pass


class StandaloneScheduler(Scheduler[NoParameters]):
    parameter_type = NoParameters

    def propose(self, candidate: Candidate) -> list[NoParameters] | Refusal:
        fusion = candidate.fusion
        own = [op for op in fusion.ops if isinstance(op, self.standalone_ops)]
        if not own or fusion.accumulations or set(own) != set(fusion.output_ops):
            return Refusal("it does not end in such an op")
        return [NoParameters()]

    def estimate(self, candidate: Candidate, parameters: NoParameters) -> float:
        work = candidate.analysis(workload)
        flops = sum(
            2 * elements(op.type.logical, candidate) * _SLOWDOWNS[op.operand_type().dtype.itemsize]
            for op in candidate.fusion.ops
            if isinstance(op, ContractionOp)
        )
        return least_microseconds(work.read + work.written, 0, flops, candidate.device)

    def apply(self, candidate: Candidate, parameters: NoParameters) -> None:
        pass


class LibraryScheduler(StandaloneScheduler):
    name, standalone_ops = "library", (LibraryOp,)


class CommunicationScheduler(StandaloneScheduler):
    name, standalone_ops = "communication", (CollectiveOp,)


STANDALONE_SCHEDULERS = [
    CommunicationScheduler(),
    LibraryScheduler(),
]
