"""Puts the schedulers' answers in the terms of the fusion's author."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.program import CHOICE, scheduler_of
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.symbolic.typical_sizes import SymbolValues
from fuser_mlir.explanation.products import compare_products
from fuser_mlir.explanation.records import Products, Rival
from fuser_mlir.explanation.sources import with_origins
from fuser_mlir.scheduling.choices import read_choice
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.schedulers.registry import ask_schedulers
from fuser_mlir.target.device import Device


class Choice(NamedTuple):
    scheduler: str
    parameters: Any = None
    estimate: float | None = None
    rivals: tuple[Rival, ...] = ()
    refusals: dict[str, str] = {}
    products: Products | None = None

    @property
    def settings(self) -> dict[str, int | bool | tuple[int, ...]]:
        return dict(vars(self.parameters)) if self.parameters else {}


def choice_on(function: FuncOp, sizes: Sizes, device: Device) -> Choice:
    """Describes a segment's choice and its rivals, with times for the example's own sizes."""
    if CHOICE not in function.attributes:
        return Choice(str(scheduler_of(function)))
    scheduler, parameters = read_choice(function)
    example = sizes.supposing(SymbolValues(sizes.example, sizes.definitions))
    candidate = Candidate(Subgraph.of(function), example, device)
    if scheduler.check(candidate, parameters):  # the next pass raises the error
        return Choice(scheduler.name)
    answers = _, proposals, refusals = ask_schedulers(candidate)
    rivals = (
        Rival(rival.scheduler.name, dict(vars(rival.parameters)), rival.microseconds / 1e6)
        for rival in sorted(proposals, key=lambda proposal: proposal.microseconds)
        if (rival.scheduler, rival.parameters) != (scheduler, parameters)
    )
    estimate = scheduler.estimate(candidate, parameters) / 1e6
    worded = worded_refusals(refusals, candidate)
    return Choice(
        scheduler.name,
        parameters,
        estimate,
        tuple(rivals),
        worded,
        compare_products(candidate, answers),
    )


def worded_refusals(refusals: Mapping[str, str], candidate: Candidate) -> dict[str, str]:
    return {name: with_origins(reason, candidate.fusion) for name, reason in refusals.items()}
