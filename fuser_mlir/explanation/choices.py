"""Puts the schedulers' answers in the terms of the fusion's author."""

import dataclasses
from typing import Any, NamedTuple

from fuser_mlir.explanation.sources import with_origins
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.schedulers.registry import ask_schedulers


class Choice(NamedTuple):
    scheduler: str | None
    """This is `None` if all schedulers refuse."""
    parameters: Any
    refusals: dict[str, str]

    @property
    def settings(self) -> dict[str, int | bool | tuple[int, ...]]:
        return dataclasses.asdict(self.parameters) if self.parameters else {}


def choice_for(candidate: Candidate) -> Choice:
    scheduler, parameters, refusals = ask_schedulers(candidate)
    worded = {name: with_origins(reason, candidate.fusion) for name, reason in refusals.items()}
    return Choice(scheduler and scheduler.name, parameters, worded)
