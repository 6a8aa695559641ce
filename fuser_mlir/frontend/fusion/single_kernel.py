"""Compiles a fusion to one kernel: as a script scheduled it, or by a scheduler that it named."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import SegmentSetOp
from fuser_mlir.dialects.program import SCHEDULER, USER, consult_sizes, main_function, scheduler_of
from fuser_mlir.dialects.syntax.attributes import Word
from fuser_mlir.errors import ScheduleError
from fuser_mlir.frontend.fusion.inputs import flattened
from fuser_mlir.frontend.fusion.parameters import (
    SchedulerType,
)
from fuser_mlir.frontend.recording import Recording
from fuser_mlir.frontend.values.copy_kinds import check_copies, settle_copies
from fuser_mlir.frontend.values.handles import Handles
from fuser_mlir.pipeline import flatten, run_passes
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.runtime.execution.sharded import executor_for
from fuser_mlir.runtime.plans.plan import Hints
from fuser_mlir.runtime.plans.plan_table import PlanTable
from fuser_mlir.scheduling.choices import apply_scheduler
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.schedulers.registry import ask, cheapest, scheduler_named
from fuser_mlir.scheduling.segmentation.extraction import SegmentPass
from fuser_mlir.target.device import Device


class WholeFusionExecutor(Executor):
    """Gives the whole fusion to one scheduler. Its `parameters`, if set, hold for all sizes."""

    def __init__(self, recording: Recording, kind: SchedulerType, parameters: Any = None) -> None:
        if not isinstance(kind, SchedulerType):
            raise TypeError(f"expected a SchedulerType, not {kind!r}")
        super().__init__(recording.module.clone(), recording.approximate)
        self._kind, self._parameters = kind, parameters
        self.plans = PlanTable(self.lower, cache_key=None)  # the parameters can change the code
        passes = flatten([self.compiler.pipeline])
        cut = [pass_.name for pass_ in passes].index(SegmentPass.name)
        self._last_rewrite, self._lowering = passes[cut - 1].name, passes[cut:]

    def choose(self, inputs: Sequence[Any], device: object = None) -> Any:
        """Returns the scheduler's parameters for these inputs, or its `Refusal`."""
        placement, sizes = self.bind(flattened(inputs), device)
        target = placement.backend.device
        choice = self._choose(super().lower(target, sizes, self._last_rewrite), target)
        if isinstance(choice, Refusal):
            return choice
        if Subgraph.of(main_function(self.module)).updates:
            try:  # only the lowering knows whether a write over an input comes too early
                self.lower(target, sizes)
            except ScheduleError as error:
                return Refusal(error.message)
        return choice[1]

    def lower(
        self,
        device: Device,
        sizes: Mapping[str, int],
        last_pass: str | None = None,
        hints: Hints | None = None,
    ) -> ModuleOp:
        module = super().lower(device, sizes, self._last_rewrite)
        if isinstance(choice := self._choose(module, device), Refusal):
            raise refusal_error(self._kind, choice)
        scheduler, parameters = choice
        with consult_sizes(module) as known:
            parameters = self._parameters or parameters
            apply_scheduler(main_function(module), scheduler, parameters, known, device)
        run_passes(module, self._lowering)
        return module

    def _choose(self, module: ModuleOp, device: Device) -> tuple[Scheduler[Any], Any] | Refusal:
        scheduler = scheduler_named(self._kind.name)
        function = main_function(module)
        fusion = Subgraph.of(function)
        if scheduler is None:
            return Refusal(f"there is no separate {self._kind.name} scheduler")
        if scheduler_of(function) is not None:
            return Refusal("the fusion has a schedule already")
        if not fusion.ops:
            return Refusal("the fusion computes nothing")
        if any(isinstance(op, SegmentSetOp) for op in fusion.ops):
            return Refusal("a segment_set asks for more than one kernel")
        with consult_sizes(module) as sizes:
            candidate = Candidate(fusion, sizes, device)
            if candidate.is_too_large():
                return Refusal("the fusion is too large for one kernel")
            choice = ask(scheduler, candidate)
        return choice if isinstance(choice, Refusal) else (scheduler, cheapest(choice).parameters)


def refusal_error(kind: SchedulerType, refusal: Refusal) -> ScheduleError:
    return ScheduleError(f"the {kind.name} scheduler refuses the fusion: {refusal.reason}")


def scheduled_executor(recording: Recording) -> Executor:
    """Returns an executor that runs the fusion as one kernel, exactly as it is scheduled."""
    if (chosen := recording.heuristics) is not None:
        return WholeFusionExecutor(recording, chosen.scheduler_type, chosen._edited())
    settle_copies(handles := Handles.of(recording.function.body.block))
    check_copies(handles)
    module = recording.module.clone()
    main_function(module).attributes.setdefault(SCHEDULER, Word(USER))
    return executor_for(module, recording.approximate)
