"""Runs a fusion: it checks the inputs, picks their plan, and keeps repeated calls fast."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.shardings import is_multi_device
from fuser_mlir.dialects.program import main_function, read_sizes
from fuser_mlir.domain.axes.mesh import DEVICE
from fuser_mlir.errors import FuserError
from fuser_mlir.pipeline import FuserPipeline, SpecializingPipeline
from fuser_mlir.rewrites.locate_index_sites import locate_index_sites
from fuser_mlir.rewrites.restate_guards import restate_guards
from fuser_mlir.runtime.arrays.kinds import ArrayKind, describe_input
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.adapters import on_numpy_views, with_plain_scalars
from fuser_mlir.runtime.calls.call_key import Matcher, key_function, matcher, never
from fuser_mlir.runtime.calls.overwriting import with_exclusive_targets
from fuser_mlir.runtime.calls.placement import Placement, place
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.runtime.execution.compiler import Compiler
from fuser_mlir.runtime.execution.helpers import lower_anywhere
from fuser_mlir.runtime.execution.interceptors import INTERCEPTORS
from fuser_mlir.runtime.plans.batching import batch_launches
from fuser_mlir.runtime.plans.plan import Hints, Plan
from fuser_mlir.runtime.plans.plan_table import PlanTable
from fuser_mlir.target.device import Device

_MAX_PREPARED = 1024


class Call(NamedTuple):
    """Holds what a set of inputs resolves to: where they run, their plan and their sizes."""

    placement: Placement
    plan: Plan
    sizes: Mapping[str, int]


Tuner = Callable[["Executor", Call, Sequence[Any]], Call]


class _Prepared(NamedTuple):
    device: object
    """This is the `device` argument as the caller gave it."""
    matches: Matcher
    run: Run
    call: Call | None


class Executor:
    """Runs one fusion. It keeps a prepared run for each exact form that the inputs have had."""

    takes_shards = False
    pipeline = FuserPipeline

    def __init__(self, module: ModuleOp, approximate: bool = True) -> None:
        if DEVICE.text in read_sizes(module).example:
            raise FuserError("the module is one device's part of a fusion: run the whole fusion")
        if not self.takes_shards and is_multi_device(main_function(module)):
            raise FuserError("a fusion with a device mesh runs through FusionDefinition.execute")
        locate_index_sites(module)
        restate_guards(module)
        self.module, self.signature = module, Signature(main_function(module))
        self.compiler = Compiler(module, self.pipeline(approximate=approximate))
        delegate = partial(lower_anywhere, self.compiler)
        self.plans = PlanTable(self.compiler.lower, self.compiler.cache_key, delegate)
        self.tuner: Tuner | None = None
        """If set, this turns a call on a GPU into one whose schedules were timed."""
        self._prepared: dict[object, _Prepared] = {}
        self._recent = _Prepared(None, never, list, None)
        self.latest: Call | None = None
        self._key = key_function(self.signature)

    def run(self, inputs: Sequence[Any], device: object = None) -> list[Any]:
        if INTERCEPTORS:
            return INTERCEPTORS[-1](self, inputs, device)
        asked, matches, run, call = self._recent
        if device is asked and matches(inputs):
            self.latest = call
            return run(inputs)
        return self._find_run(inputs, device)(inputs)

    def repeater(self, inputs: Sequence[Any]) -> tuple[Matcher, Run] | None:
        """Returns a quick test for inputs like these, and what runs those without looking again.

        They must be those of the latest call, and of a kind that has such a test.
        """
        _, matches, run, call = self._recent

        def repeat(inputs: Sequence[Any]) -> list[Any]:
            if INTERCEPTORS:
                return self.run(inputs)
            self.latest = call
            return run(inputs)

        return (matches, repeat) if matches(inputs) else None

    def resolve(self, inputs: Sequence[Any], device: object = None) -> Call:
        """Checks the inputs, and finds or compiles the plan for them."""
        placement, sizes = self.bind(inputs, device)
        call = Call(placement, *self.plans.find_or_compile(placement.backend.target, sizes))
        return self.tuner(self, call, inputs) if self.tuner and self._is_untuned(call) else call

    def prepare(self, call: Call, inputs: Sequence[Any]) -> Run:
        run = self._prepare(call)
        if targets := call.plan.updated:
            return with_exclusive_targets(run, inputs, self.signature, targets)
        return run

    def bind(
        self, inputs: Sequence[Any], device: object = None
    ) -> tuple[Placement, dict[str, int]]:
        self.signature.check_count(len(inputs))
        arguments = []
        for position, value in enumerate(inputs):
            try:
                arguments.append(describe_input(value))
            except FuserError as error:
                raise FuserError(f"input {position}: {error.message}") from None
        sizes = self.signature.bind(arguments)
        tensors = [
            (inputs[position], array)
            for position, (array, _) in enumerate(arguments)
            if array is not None and position not in self.signature.scalars
        ]
        return place(tensors, device), sizes

    def lower(
        self,
        device: Device,
        sizes: Mapping[str, int],
        last_pass: str | None = None,
        hints: Hints | None = None,
    ) -> ModuleOp:
        """Returns the IR behind this executor's plan for the sizes, for tools that show it."""
        hints = hints or self.plans.hints_for(device, sizes)
        return self.compiler.lower(device, sizes, last_pass, hints)

    def _find_run(self, inputs: Sequence[Any], device: object) -> Run:
        try:
            key = self._key(inputs, device)
            prepared = self._prepared.get(key)
        except Exception:  # the checks say what is wrong, if anything is
            key = prepared = None
        if prepared is None:
            call = self.latest = self.resolve(inputs, device)
            run = self.prepare(call._replace(plan=batch_launches(call.plan, call.sizes)), inputs)
            if key is None or not self._depends_on_key_alone(call) or self._is_untuned(call):
                return run
            if len(self._prepared) >= _MAX_PREPARED:
                self._prepared.clear()
            matches = matcher(self.signature, inputs)
            prepared = self._prepared[key] = _Prepared(device, matches, run, call)
        self._recent, self.latest = prepared, prepared.call
        return prepared.run

    def _is_untuned(self, call: Call) -> bool:
        """Returns whether the plan is yet to be tuned, as it is after a call in a capture."""
        is_timeable = self.tuner is not None and not call.placement.backend.target.is_simulated
        return is_timeable and call.plan.hints.winners is None

    def _depends_on_key_alone(self, call: Call) -> bool:
        """Without CUDA tensors, the environment and the current device decide the placement."""
        has_tensors = len(self.signature.scalars) < len(self.signature.types)
        return has_tensors and call.placement.host_kind is None

    def _prepare(self, call: Call) -> Run:
        run = call.placement.backend.prepare(call.plan, call.sizes)
        if (kind := call.placement.host_kind) and kind is not ArrayKind.NUMPY:
            run = on_numpy_views(run, call.plan, self.signature, kind)
        if self.signature.scalars:
            run = with_plain_scalars(run, call.plan, self.signature, call.sizes)
        return run


class SpecializingExecutor(Executor):
    """Runs array code, which leaves all its extents to run time."""

    pipeline = SpecializingPipeline
