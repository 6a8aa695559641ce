"""Schedules products whose operands are in memory on Hopper's tensor cores, with any epilogue."""

from fuser_mlir.dialects.fuser import ContractOp, LibraryProductOp
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.products.frame import product_frame
from fuser_mlir.scheduling.products.size_classes import guard_size_class
from fuser_mlir.scheduling.products.sums import with_exposed_sums
from fuser_mlir.scheduling.products.warpgroup_costs import warpgroup_microseconds
from fuser_mlir.scheduling.products.warpgroup_schedule import (
    WarpgroupParameters,
    schedule_warpgroups,
)
from fuser_mlir.scheduling.products.warpgroup_search import (
    configurations,
    product_work,
    warpgroup_obstacle,
)

_PROPOSALS = 4


class WarpgroupProductScheduler(Scheduler[WarpgroupParameters]):
    """Takes products of operands in memory, with their epilogues, on Hopper.

    Rows must start at multiples of 16 bytes. 16-bit operands may have their axes in either order.
    The epilogue's matrices arrive by tile copies too, if they are aligned alike.
    """

    name = "warpgroup_product"
    parameter_type = WarpgroupParameters
    special_ops = (LibraryProductOp, ContractOp)

    def propose(self, candidate: Candidate) -> list[WarpgroupParameters] | Refusal:
        frame = candidate.analysis(product_frame)
        if isinstance(frame, Refusal):
            return frame
        if obstacle := warpgroup_obstacle(frame, candidate):
            return Refusal(obstacle)
        guard_size_class(candidate)
        work = candidate.analysis(product_work)
        found = list(configurations(frame, work, candidate))
        found.sort(key=lambda p: warpgroup_microseconds(work, p, candidate.device))
        return found[:_PROPOSALS] or Refusal("no tile fits the registers and the shared memory")

    def estimate(self, candidate: Candidate, parameters: WarpgroupParameters) -> float:
        return warpgroup_microseconds(
            candidate.analysis(product_work), parameters, candidate.device
        )

    def apply(self, candidate: Candidate, parameters: WarpgroupParameters) -> None:
        candidate, frame = with_exposed_sums(candidate)
        schedule_warpgroups(frame, candidate, parameters)
