"""Asks the schedulers as the compiler does, but keeps each answer."""

import dataclasses
from typing import Any, NamedTuple

from fuser_mlir.explanation.sources import with_origins
from fuser_mlir.scheduling.registry import SCHEDULERS
from fuser_mlir.scheduling.scheduler import Candidate, Refusal
from fuser_mlir.scheduling.standalone import StandaloneScheduler


class Choice(NamedTuple):
    scheduler: str | None
    """`None` if all refuse."""
    parameters: Any
    refusals: dict[str, str]

    @property
    def settings(self) -> dict[str, int | bool]:
        return dataclasses.asdict(self.parameters) if self.parameters else {}


def ask_schedulers(candidate: Candidate) -> Choice:
    refusals: dict[str, str] = {}
    for scheduler in SCHEDULERS:
        answer = scheduler.choose(candidate)
        if not isinstance(answer, Refusal):
            return Choice(scheduler.name, answer, refusals)
        if isinstance(scheduler, StandaloneScheduler):  # one wording, so that they share a line
            answer = Refusal("it does not end in such an op")
        refusals[scheduler.name] = with_origins(answer.reason, candidate.fusion)
    return Choice(None, None, refusals)
