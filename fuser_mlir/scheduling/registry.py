"""The schedulers in the order in which they are asked, and the pass that runs them."""

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.dialects.attributes import Word
from fuser_mlir.dialects.fuser import ReduceOp
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import SCHEDULER, consult_sizes, unscheduled_functions
from fuser_mlir.domain.sizes import Sizes
from fuser_mlir.errors import ScheduleError
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.device import Device, device_of
from fuser_mlir.scheduling.in_place import InPlaceScheduler
from fuser_mlir.scheduling.inner_outer import InnerOuterScheduler
from fuser_mlir.scheduling.persistent import InnerPersistentScheduler, OuterPersistentScheduler
from fuser_mlir.scheduling.pointwise import PointwiseScheduler
from fuser_mlir.scheduling.reduction import ReductionScheduler
from fuser_mlir.scheduling.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.standalone import STANDALONE_SCHEDULERS
from fuser_mlir.scheduling.transpose import TransposeScheduler

SCHEDULERS: list[Scheduler[Any]] = [
    *STANDALONE_SCHEDULERS,
    InPlaceScheduler(),
    TransposeScheduler(),
    PointwiseScheduler(),
    ReductionScheduler(),
    InnerPersistentScheduler(),
    OuterPersistentScheduler(),
    InnerOuterScheduler(),
]


def first_accepting(candidate: Candidate) -> tuple[Scheduler[Any], Any] | Refusal:
    """The first scheduler that accepts, with its parameters, or the reasons of them all."""
    reasons: list[str] = []
    for scheduler in SCHEDULERS:
        choice = scheduler.choose(candidate)
        if not isinstance(choice, Refusal):
            return scheduler, choice
        reasons.append(f"{scheduler.name}: {choice.reason}")
    return Refusal("; ".join(reasons))


def apply_scheduler(
    function: FuncOp, scheduler: Scheduler[Any], parameters: Any, sizes: Sizes, device: Device
) -> None:
    fusion = Fusion.of(function)
    for output in fusion.outputs:
        if fusion.uses(output) or isinstance(output.owner, ReduceOp):
            schedule.cache_fork(output)
    scheduler.apply(Candidate(Fusion.of(function), sizes, device), parameters)
    function.attributes[SCHEDULER] = Word(scheduler.name)


@dataclass(frozen=True)
class AutoSchedulePass(ModulePass):
    """Schedule each segment with the first scheduler that accepts it."""

    name = "auto-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        device = device_of(op)
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                fusion = Fusion.of(function)
                if not fusion.ops:
                    continue
                with blame(function):
                    choice = first_accepting(Candidate(fusion, sizes, device))
                    if isinstance(choice, Refusal):
                        problem = f"no scheduler accepts this fusion: segment it ({choice.reason})"
                        raise ScheduleError(problem)
                    apply_scheduler(function, *choice, sizes, device)
