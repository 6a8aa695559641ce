"""Times the schedulers' proposals on the GPU with a call's own inputs, and keeps the fastest.

Segments do not affect one another's times much, so they are tuned side by side: the first trial
gives each segment its first rival, the second trial its second, and so on. The number of compiles
is thus the same however many segments there are. No trial writes to an input or draws a number.

A call that is being captured in a CUDA graph runs the untuned plan, and the next call outside a
capture tunes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects import host
from fuser_mlir.dialects.locations import location_of, set_location
from fuser_mlir.dialects.program import CHOICE, functions, main_function, read_sizes
from fuser_mlir.errors import FuserError, Location, ScheduleError
from fuser_mlir.pipeline import watching_passes
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.execution.executor import Call, Executor
from fuser_mlir.runtime.plans.plan import ChoiceData, Hints, Plan
from fuser_mlir.runtime.plans.plan_cache import Target
from fuser_mlir.runtime.timing.benchmark import benchmark_launches
from fuser_mlir.scheduling.auto_schedule import ApplyChoicesPass, ChooseSchedulesPass
from fuser_mlir.scheduling.choices import rival_choices

_MAX_RIVALS = 8
_MARGIN = 0.97
"""A rival must take less than this share of the time, or else it may have won by noise."""


class _Trial(NamedTuple):
    plan: Plan
    segments: list[str]
    """Each launch and library call of the plan has the name of its segment here."""


def tune(executor: Executor, call: Call, inputs: Sequence[Any]) -> Call:
    """Returns the call with a tuned plan, or as it is while its stream is being captured."""
    backend = call.placement.backend
    if isinstance(backend, GpuBackend) and backend.is_capturing():
        return call
    given = {name: size for name, size in call.sizes.items() if name not in call.plan.definitions}
    search = partial(_search, executor, call, inputs, given)
    return Call(call.placement, *executor.plans.find_or_tune(backend.target, given, search))


def _search(
    executor: Executor, call: Call, inputs: Sequence[Any], sizes: Mapping[str, int]
) -> Hints:
    target, hints = call.placement.backend.target, call.plan.hints
    rivals = _rivals(executor, target, sizes, hints)
    if not (count := max(map(len, rivals.values()), default=0)):
        return hints._replace(winners=())
    lineups = [
        tuple((name, choices[n]) for name, choices in rivals.items() if n < len(choices))
        for n in range(count)
    ]

    def seconds_of(trial: _Trial) -> dict[str, float]:
        values = trial.plan.accept(sizes)
        assert values is not None
        timings = benchmark_launches(executor, Call(call.placement, trial.plan, values), inputs)
        totals = defaultdict[str, float](float)
        for name, seconds in zip(trial.segments, timings.seconds, strict=True):
            totals[name] += seconds
        return totals

    with ThreadPoolExecutor(count + 1) as threads:  # NVRTC releases the GIL
        first, *others = [
            threads.submit(_compile_trial, executor, target, sizes, hints._replace(winners=lineup))
            for lineup in ((), *lineups)
        ]
    to_beat = {name: seconds * _MARGIN for name, seconds in seconds_of(first.result()).items()}
    winners: dict[str, ChoiceData] = {}
    for lineup, trial in zip(lineups, others, strict=True):
        if isinstance(trial.exception(), FuserError):  # the lowering has the last word on a rival
            continue
        with suppress(ScheduleError):  # and so has the device
            times = seconds_of(trial.result())
            for name, choice in lineup:
                if times[name] < to_beat.get(name, 0):
                    winners[name], to_beat[name] = choice, times[name]
    return hints._replace(winners=tuple(winners.items()))


def _rivals(
    executor: Executor, target: Target, sizes: Mapping[str, int], hints: Hints
) -> dict[str, list[ChoiceData]]:
    module = executor.lower(target.device, sizes, ChooseSchedulesPass.name, hints)
    return {
        function.sym_name.data: [
            choice.data
            for choice in rival_choices(function, read_sizes(module), target.device)[:_MAX_RIVALS]
        ]
        for function in functions(module)
        if CHOICE in function.attributes
    }


def _compile_trial(
    executor: Executor, target: Target, sizes: Mapping[str, int], hints: Hints
) -> _Trial:
    lowered: list[ModuleOp] = []

    def mark_calls(next_pass: str, module: ModuleOp) -> AbstractContextManager[None]:
        """Stores a segment's name as its call's location, which the call's launches inherit."""
        if next_pass == ApplyChoicesPass.name:
            lowered.append(module)
            for op in main_function(module).walk():
                if isinstance(op, host.CallOp):
                    set_location(op, Location(op.callee.root_reference.data, 0, 0))
        return nullcontext()

    with watching_passes(mark_calls):
        plan = executor.plans.compile(target, sizes, hints)
    ops = main_function(lowered[0]).walk()
    places = (location_of(op) for op in ops if isinstance(op, host.LaunchOp | host.LibraryOp))
    return _Trial(plan, [place.file if place else "" for place in places])
