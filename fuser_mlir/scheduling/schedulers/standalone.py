"""A collective or a library call is a segment of its own, which the host runs without a kernel."""

from dataclasses import dataclass

from fuser_mlir.analysis.library_use import library_obstacle
from fuser_mlir.analysis.product_rates import slowdown_of
from fuser_mlir.dialects.fuser import CollectiveOp, LibraryOp, SlicesOp
from fuser_mlir.dialects.fuser.library import LibraryProductOp
from fuser_mlir.scheduling.common.cost_model import least_microseconds
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.workload import elements, workload
from fuser_mlir.scheduling.products.layouts import views_of
from fuser_mlir.scheduling.products.size_classes import guard_size_class
from fuser_mlir.scheduling.products.warpgroup_search import library_microseconds
from fuser_mlir.target.device import VECTOR_BYTES

_WORST_LIBRARY = 1.6
"""A library has a kernel for any shape that takes at most this many times the ideal."""
_UNALIGNED = 3
"""It takes at least this many times as long if the result's rows are no multiples of 16 bytes."""


@dataclass(frozen=True)
class NoParameters:
    pass


class StandaloneScheduler(Scheduler[NoParameters]):
    parameter_type = NoParameters

    def propose(self, candidate: Candidate) -> list[NoParameters] | Refusal:
        fusion = candidate.fusion
        own = [op for op in fusion.ops if isinstance(op, self.special_ops)]
        if not own or fusion.accumulations or set(own) != set(fusion.output_ops):
            return Refusal("it does not end in such an op")
        return [NoParameters()]

    def estimate(self, candidate: Candidate, parameters: NoParameters) -> float:
        work = candidate.analysis(workload)
        flops = sum(
            2 * elements(op.type.logical, candidate) * slowdown_of(op)
            for op in candidate.fusion.ops
            if isinstance(op, LibraryProductOp)
        )
        return least_microseconds(work.read + work.written, 0, flops, candidate.device)

    def apply(self, candidate: Candidate, parameters: NoParameters) -> None:
        pass


class LibraryScheduler(StandaloneScheduler):
    """Takes a lone matrix product or attention, for which the host calls the arrays' library."""

    name, special_ops = "library", (LibraryOp,)

    def propose(self, candidate: Candidate) -> list[NoParameters] | Refusal:
        for product in candidate.fusion.products:
            if isinstance(product, LibraryProductOp) and (
                obstacle := library_obstacle(product, candidate.device)
            ):
                return Refusal(obstacle)
            is_sliced = any(isinstance(op, SlicesOp) for op in candidate.fusion.ops)
            if is_sliced or not all(views_of(operand, candidate) for operand in product.operands):
                return Refusal("an operand is not in memory")
            if product.operand_type().dtype.is_half_width_float:  # generated kernels are rivals
                guard_size_class(candidate)
        return super().propose(candidate)

    def estimate(self, candidate: Candidate, parameters: NoParameters) -> float:
        ideal = super().estimate(candidate, parameters)
        if not candidate.fusion.products:
            return ideal
        typical = candidate.supposing(candidate.values)
        if (like_ours := library_microseconds(typical)) is None:
            return ideal
        slowdown = 1 if _has_aligned_rows(typical) else _UNALIGNED
        return slowdown * min(like_ours, _WORST_LIBRARY * ideal)


def _has_aligned_rows(candidate: Candidate) -> bool:
    result = candidate.fusion.products[0].type
    return candidate.size(result.shape[-1]) * result.dtype.itemsize % VECTOR_BYTES == 0


class CommunicationScheduler(StandaloneScheduler):
    """Takes a collective, which the host calls."""

    name, special_ops = "communication", (CollectiveOp,)


STANDALONE_SCHEDULERS = [
    CommunicationScheduler(),
    LibraryScheduler(),
]
