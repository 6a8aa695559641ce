"""Lists the schedulers in the order in which they are asked, and finds the cheapest proposal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.schedulers.block_product import BlockProductScheduler
from fuser_mlir.scheduling.schedulers.chained_products import ChainedProductsScheduler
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
from fuser_mlir.scheduling.schedulers.skinny_product import SkinnyProductScheduler
from fuser_mlir.scheduling.schedulers.sort import SortScheduler
from fuser_mlir.scheduling.schedulers.standalone import STANDALONE_SCHEDULERS
from fuser_mlir.scheduling.schedulers.transpose import TransposeScheduler
from fuser_mlir.scheduling.schedulers.warpgroup_product import WarpgroupProductScheduler
from fuser_mlir.scheduling.schedulers.window import WindowScheduler

SCHEDULERS: list[Scheduler[Any]] = [
    *STANDALONE_SCHEDULERS,
    ChainedProductsScheduler(),
    SkinnyProductScheduler(),
    WarpgroupProductScheduler(),
    BlockProductScheduler(),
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


_RELATIVE_ERROR, _ABSOLUTE_ERROR = 0.05, 0.5
"""Estimates are no finer than this share, plus these microseconds. A closer rival does not win."""


class Proposal(NamedTuple):
    scheduler: Scheduler[Any]
    parameters: Any
    microseconds: float


class Answers(NamedTuple):
    best: Proposal | None
    proposals: list[Proposal]
    """These are all of them, in the order of the schedulers."""
    refusals: dict[str, str]
    """This maps the name of each scheduler that refused to its reason."""


def ask_schedulers(candidate: Candidate) -> Answers:
    """Asks every scheduler, and picks the cheapest proposal.

    A scheduler's questions about sizes become guards. So once one has accepted, the others are
    first asked about typical sizes, and about the real ones only if they would win.
    """
    best: Proposal | None = None
    proposals: list[Proposal] = []
    refusals: dict[str, str] = {}
    supposed = candidate
    for scheduler in SCHEDULERS:
        answer = ask(scheduler, supposed)
        if supposed is not candidate and not isinstance(answer, Refusal):
            if cheapest(answer, best) is not best:
                answer = ask(scheduler, candidate)
        if isinstance(answer, Refusal):
            refusals[scheduler.name] = answer.reason
            continue
        proposals += answer
        best = cheapest(answer, best)
        if scheduler.is_exclusive:
            break
        if supposed is candidate and not candidate.is_static:
            supposed = candidate.supposing(candidate.values)
    return Answers(best, proposals, refusals)


def ask(scheduler: Scheduler[Any], candidate: Candidate) -> list[Proposal] | Refusal:
    """Returns one scheduler's proposals with their estimates, or its refusal."""
    proposed = foreign_op(scheduler, candidate) or scheduler.propose(candidate)
    if isinstance(proposed, Refusal):
        return proposed
    return [Proposal(scheduler, each, scheduler.estimate(candidate, each)) for each in proposed]


def cheapest(proposals: Sequence[Proposal], incumbent: Proposal | None = None) -> Proposal:
    """Returns the incumbent, or else the first proposal, unless another is clearly cheaper."""
    first = incumbent or proposals[0]
    rival = min(proposals, key=lambda proposal: proposal.microseconds)
    limit = first.microseconds * (1 - _RELATIVE_ERROR) - _ABSOLUTE_ERROR
    return rival if rival.microseconds < limit else first


def foreign_op(scheduler: Scheduler[Any], candidate: Candidate) -> Refusal | None:
    fusion = candidate.fusion
    if all(
        isinstance(op, scheduler.special_ops) for op in (*fusion.standalone_ops, *fusion.products)
    ):
        return None
    return Refusal("it has a matrix product, a library call or a collective")


def scheduler_named(name: str) -> Scheduler[Any] | None:
    return next((scheduler for scheduler in SCHEDULERS if scheduler.name == name), None)
