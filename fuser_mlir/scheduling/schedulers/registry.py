"""Lists the schedulers in the order in which they are asked, and applies one to a segment."""

from typing import Any, NamedTuple

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import LineOp, ReduceOp
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import SCHEDULER
from fuser_mlir.dialects.syntax.attributes import Word
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.errors import ScheduleError
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.schedulers.in_place import InPlaceScheduler
from fuser_mlir.scheduling.schedulers.inner_outer import InnerOuterScheduler
from fuser_mlir.scheduling.schedulers.persistent import (
    InnerPersistentScheduler,
    OuterPersistentScheduler,
)
from fuser_mlir.scheduling.schedulers.pointwise import PointwiseScheduler
from fuser_mlir.scheduling.schedulers.reduction import ReductionScheduler
from fuser_mlir.scheduling.schedulers.scan import ScanScheduler
from fuser_mlir.scheduling.schedulers.short_transpose import ShortTransposeScheduler
from fuser_mlir.scheduling.schedulers.sort import SortScheduler
from fuser_mlir.scheduling.schedulers.standalone import STANDALONE_SCHEDULERS
from fuser_mlir.scheduling.schedulers.transpose import TransposeScheduler
from fuser_mlir.scheduling.schedulers.window import WindowScheduler
from fuser_mlir.target.device import Device

SCHEDULERS: list[Scheduler[Any]] = [
    *STANDALONE_SCHEDULERS,
    InPlaceScheduler(),
    WindowScheduler(),
    TransposeScheduler(),
    ShortTransposeScheduler(),
    PointwiseScheduler(),
    ReductionScheduler(),
    InnerPersistentScheduler(),
    OuterPersistentScheduler(),
    InnerOuterScheduler(),
    ScanScheduler(),
    SortScheduler(),
]


class Answers(NamedTuple):
    accepting: Scheduler[Any] | None
    parameters: Any
    refusals: dict[str, str]
    """This maps the name of each scheduler that refused to its reason."""


def ask_schedulers(candidate: Candidate) -> Answers:
    """Asks the schedulers in order, until one accepts."""
    refusals: dict[str, str] = {}
    for scheduler in SCHEDULERS:
        answer = scheduler.choose(candidate)
        if not isinstance(answer, Refusal):
            return Answers(scheduler, answer, refusals)
        refusals[scheduler.name] = answer.reason
    return Answers(None, None, refusals)


def apply_scheduler(
    function: FuncOp, scheduler: Scheduler[Any], parameters: Any, sizes: Sizes, device: Device
) -> None:
    fusion = Subgraph.of(function)
    for output in fusion.outputs:
        if fusion.uses(output) or isinstance(output.owner, ReduceOp | LineOp):
            schedule.cache_fork(output)
    scheduler.apply(Candidate(Subgraph.of(function), sizes, device), parameters)
    function.attributes[SCHEDULER] = Word(scheduler.name)


def schedule_segment(function: FuncOp, sizes: Sizes, device: Device) -> None:
    """Applies the first scheduler that accepts the segment."""
    with blame(function):
        candidate = Candidate(Subgraph.of(function), sizes, device)
        scheduler, parameters, refusals = ask_schedulers(candidate)
        if scheduler is None:
            why = "; ".join(f"{name}: {reason}" for name, reason in refusals.items())
            raise ScheduleError(f"no scheduler accepts this fusion: segment it ({why})")
        apply_scheduler(function, scheduler, parameters, sizes, device)
