"""Writes the cheapest proposal on a segment as an attribute, and applies what the attribute says.

    func.func private @f_segment0(...) attributes {
        fuser.choice = #fuser.choice<pointwise, vector = 4, threads = 256, ...>}

A person may edit the attribute in between, so nothing in it is trusted.
"""

from dataclasses import MISSING, Field, fields
from functools import cache
from typing import Any, get_origin, get_type_hints

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ContractOp, LineOp, ReduceOp
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import CHOICE, SCHEDULER
from fuser_mlir.dialects.syntax.attributes import Choice, Setting, Word
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.errors import ScheduleError
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.schedulers.registry import (
    SCHEDULERS,
    Proposal,
    ask,
    ask_schedulers,
    foreign_op,
    scheduler_named,
)
from fuser_mlir.target.device import Device

_MAX_COUNT = 1 << 16
"""No parameter is larger."""


def choose(function: FuncOp, sizes: Sizes, device: Device) -> None:
    with blame(function):
        best, _, refusals = ask_schedulers(Candidate(Subgraph.of(function), sizes, device))
        if best is None:
            why = "; ".join(f"{name}: {reason}" for name, reason in refusals.items())
            raise ScheduleError(f"no scheduler accepts this fusion: segment it ({why})")
    function.attributes[CHOICE] = _as_choice(best)


def rival_choices(function: FuncOp, sizes: Sizes, device: Device) -> list[Choice]:
    """Returns what is proposed for a segment besides its choice, the lowest estimate first."""
    candidate, proposals = Candidate(Subgraph.of(function), sizes, device), list[Proposal]()
    for scheduler in SCHEDULERS:
        if not isinstance(answer := ask(scheduler, candidate), Refusal):
            proposals += answer
            if scheduler.is_exclusive:
                break
    proposals.sort(key=lambda proposal: proposal.microseconds)
    distinct = dict.fromkeys(map(_as_choice, proposals))
    return [choice for choice in distinct if choice != function.attributes[CHOICE]]


def overrule(function: FuncOp, rival: Choice, sizes: Sizes, device: Device) -> None:
    """Replaces a segment's choice. Asking the rival's scheduler adds the guards that it needs."""
    function.attributes[CHOICE] = rival
    ask(read_choice(function)[0], Candidate(Subgraph.of(function), sizes, device))


def _as_choice(proposal: Proposal) -> Choice:
    return Choice((proposal.scheduler.name, tuple(vars(proposal.parameters).items())))


def apply_choice(function: FuncOp, sizes: Sizes, device: Device) -> None:
    """Schedules a function as its `fuser.choice` says, and leaves just the scheduler's name."""
    with blame(function):
        scheduler, parameters = read_choice(function)
        candidate = Candidate(Subgraph.of(function), sizes, device)
        if refusal := foreign_op(scheduler, candidate) or scheduler.check(candidate, parameters):
            raise ScheduleError(
                f"the {scheduler.name} scheduler refuses this {CHOICE}: {refusal.reason}"
            )
        apply_scheduler(function, scheduler, parameters, sizes, device)
    del function.attributes[CHOICE]


def apply_scheduler(
    function: FuncOp, scheduler: Scheduler[Any], parameters: Any, sizes: Sizes, device: Device
) -> None:
    fusion = Subgraph.of(function)
    for output in fusion.outputs:
        if fusion.uses(output) or isinstance(output.owner, ReduceOp | ContractOp | LineOp):
            schedule.cache_fork(output)
    scheduler.apply(Candidate(Subgraph.of(function), sizes, device), parameters)
    function.attributes[SCHEDULER] = Word(scheduler.name)


def read_choice(function: FuncOp) -> tuple[Scheduler[Any], Any]:
    """Returns the scheduler and the parameters. One with a default may be left out."""
    choice = function.attributes[CHOICE]
    assert isinstance(choice, Choice)
    name, settings = choice.data
    if (scheduler := scheduler_named(name)) is None:
        names = ", ".join(known.name for known in SCHEDULERS)
        raise ScheduleError(f"{CHOICE} names no scheduler: {name} is not among {names}")
    known = {field.name: field for field in fields(scheduler.parameter_type)}
    types = _field_types(scheduler.parameter_type)
    given: dict[str, Setting] = {}
    for key, value in settings:
        if key not in known:
            takes = ", ".join(known) or "none"
            raise ScheduleError(f"the {name} scheduler has no parameter {key}: it takes {takes}")
        if key in given:
            raise ScheduleError(f"{CHOICE} gives {key} twice")
        if wanted := _expectation(known[key], types[key], value):
            raise ScheduleError(f"{key} must be {wanted}, not {Choice.spell(value)}")
        given[key] = value
    if missing := [k for k, field in known.items() if k not in given and field.default is MISSING]:
        raise ScheduleError(f"the {name} scheduler needs a value for {', '.join(missing)}")
    return scheduler, scheduler.parameter_type(**given)


_field_types = cache(get_type_hints)


def _expectation(field: Field[Any], kind: object, value: Setting) -> str | None:
    """Describes what a parameter takes, unless the value is such. Only a default may be 0."""
    if kind is bool:
        return None if isinstance(value, bool) else "true or false"
    least, is_list = 0 if field.default == 0 else 1, get_origin(kind) is tuple
    numbers = value if isinstance(value, tuple) else (value,)
    if is_list == isinstance(value, tuple):
        if all(type(number) is int and least <= number <= _MAX_COUNT for number in numbers):
            return None
    return f"{'a list of integers' if is_list else 'an integer'} from {least} to {_MAX_COUNT}"
