"""Compiles a fusion for the inputs that it meets, and runs it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.fingerprint import fingerprint
from fuser_mlir.analysis.labels import kernel_prefix
from fuser_mlir.analysis.shardings import is_multi_device
from fuser_mlir.dialects.program import consult_sizes, main_function, read_sizes, set_device
from fuser_mlir.domain.axes.mesh import DEVICE
from fuser_mlir.errors import FuserError
from fuser_mlir.pipeline import FuserPipeline, flatten, run_passes
from fuser_mlir.rewrites.locate_index_sites import locate_index_sites
from fuser_mlir.runtime.arrays.kinds import Kind, describe_input
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.adapters import on_numpy_views, with_plain_scalars
from fuser_mlir.runtime.calls.call_key import Matcher, key_function, matcher, never
from fuser_mlir.runtime.calls.overwriting import with_exclusive_targets
from fuser_mlir.runtime.calls.placement import Placement, place
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.runtime.plans.plan import Plan
from fuser_mlir.runtime.plans.plan_cache import Target, compile_plan, plan_for
from fuser_mlir.target.device import Device

_MAX_PREPARED = 1024

INTERCEPTORS: list[Callable[[Executor, Sequence[Any], object], list[Any]]] = []
"""While there are any, the last runs each call in its executor's place, as a profiler does."""


class Call(NamedTuple):
    """What a set of inputs resolves to."""

    placement: Placement
    plan: Plan
    sizes: Mapping[str, int]


class _Prepared(NamedTuple):
    device: object
    """What the caller asked for."""
    matches: Matcher
    run: Run
    call: Call | None


class Executor:
    """Holds the plans of one fusion, and a prepared run for each exact form of its inputs."""

    takes_shards = False

    def __init__(self, module: ModuleOp, approximate: bool = True) -> None:
        if DEVICE.text in read_sizes(module).example:
            raise FuserError("the module is one device's part of a fusion: run the whole fusion")
        if not self.takes_shards and is_multi_device(main_function(module)):
            raise FuserError("a fusion with a device mesh runs through FusionDefinition.execute")
        locate_index_sites(module)
        self.module, self.signature = module, Signature(main_function(module))
        self._pipeline = FuserPipeline(approximate=approximate)
        self._program = f"{fingerprint(module)} {kernel_prefix(module)} {self._pipeline!r}"
        self._plans: dict[Target, list[Plan]] = {}
        self._prepared: dict[object, _Prepared] = {}
        self._recent = _Prepared(None, never, list, None)
        self.latest: Call | None = None
        self._key = key_function(self.signature)
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[Any], device: object = None) -> list[Any]:
        if INTERCEPTORS:
            return INTERCEPTORS[-1](self, inputs, device)
        asked, matches, run, call = self._recent
        if device is asked and matches(inputs):
            self.latest = call
            return run(inputs)
        return self._find_run(inputs, device)(inputs)

    def matcher_of(self, inputs: Sequence[Any]) -> Matcher | None:
        """The quick test for inputs of this form, if the latest call had it and left one."""
        matches = self._recent.matches
        return matches if matches(inputs) else None

    def resolve(self, inputs: Sequence[Any], device: object = None) -> Call:
        """Checks the inputs, and finds or compiles the plan for them."""
        placement, sizes = self.bind(inputs, device)
        return Call(placement, *self.plan(placement.backend.target, sizes))

    def plan(self, target: Target, sizes: Mapping[str, int]) -> tuple[Plan, dict[str, int]]:
        with self._lock:
            while not (found := self.find_plan(target, sizes)):
                self._plans.setdefault(target, []).append(self._new_plan(target, sizes))
        return found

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

    def find_plan(
        self, target: Target, sizes: Mapping[str, int]
    ) -> tuple[Plan, dict[str, int]] | None:
        """A compiled plan whose guards these sizes pass. It involves no IR."""
        accepted = ((plan, plan.accept(sizes)) for plan in self._plans.get(target, ()))
        return next(((plan, values) for plan, values in accepted if values is not None), None)

    def lower(
        self, device: Device, sizes: Mapping[str, int], last_pass: str | None = None
    ) -> ModuleOp:
        """A copy of the module, compiled up to and including a pass."""
        module = self.module.clone()
        set_device(module, device)
        with consult_sizes(module) as known:
            known.example = dict(sizes)
        passes = flatten([self._pipeline])
        names = [each.name for each in passes]
        run_passes(module, passes[: names.index(last_pass) + 1] if last_pass else passes)
        return module

    def _new_plan(self, target: Target, sizes: Mapping[str, int]) -> Plan:
        lower = partial(self.lower, target.device, sizes)
        if type(self).lower is not Executor.lower:  # then the program does not determine the plan
            return compile_plan(target, sizes, lower)
        return plan_for(self._program, target, sizes, lower)

    def _find_run(self, inputs: Sequence[Any], device: object) -> Run:
        try:
            key = self._key(inputs, device)
            prepared = self._prepared.get(key)
        except Exception:  # the checks say what is wrong, if anything is
            key = prepared = None
        if prepared is None:
            call = self.latest = self.resolve(inputs, device)
            run = self.prepare(call, inputs)
            if key is None or not self._depends_on_key_alone(call):
                return run
            if len(self._prepared) >= _MAX_PREPARED:
                self._prepared.clear()
            matches = matcher(self.signature, inputs)
            prepared = self._prepared[key] = _Prepared(device, matches, run, call)
        self._recent, self.latest = prepared, prepared.call
        return prepared.run

    def _depends_on_key_alone(self, call: Call) -> bool:
        """Without CUDA tensors, the environment and the current device decide the placement."""
        has_tensors = len(self.signature.scalars) < len(self.signature.types)
        return has_tensors and call.placement.host_kind is None

    def _prepare(self, call: Call) -> Run:
        run = call.placement.backend.prepare(call.plan, call.sizes)
        if (kind := call.placement.host_kind) and kind is not Kind.NUMPY:
            run = on_numpy_views(run, call.plan, self.signature, kind)
        if self.signature.scalars:
            run = with_plain_scalars(run, call.plan, self.signature, call.sizes)
        return run
