"""Compiles a fusion for the inputs that it meets, and runs it."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects.program import consult_sizes, main_function
from fuser_mlir.domain.dtypes import Number
from fuser_mlir.errors import FuserError
from fuser_mlir.pipeline import FuserPipeline, flatten, run_passes
from fuser_mlir.runtime.arrays import describe_input, to_numpy, to_torch
from fuser_mlir.runtime.backend import Run
from fuser_mlir.runtime.placement import Placement, place
from fuser_mlir.runtime.plan import Plan
from fuser_mlir.runtime.signature import Signature, check_scalar
from fuser_mlir.scheduling.device import Device, set_device

_MAX_PREPARED = 1024


class Call(NamedTuple):
    """What a set of inputs resolves to."""

    placement: Placement
    plan: Plan
    sizes: Mapping[str, int]


class Executor:
    """Holds the plans of one fusion, and a prepared run for each exact form of its inputs."""

    def __init__(self, module: ModuleOp, approximate: bool = True) -> None:
        self.module, self.signature = module, Signature(main_function(module))
        self._pipeline = FuserPipeline(approximate=approximate)
        self._plans: dict[Device, list[Plan]] = {}
        self._prepared: dict[object, Run] = {}
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[Any], device: object = None) -> list[Any]:
        try:
            key = self._key(inputs, device)
        except (AttributeError, IndexError, RuntimeError, TypeError):
            key = None  # not the hot path: the checks below say what is wrong, if anything is
        if (prepared := self._prepared.get(key)) is None:
            prepared = self._prepare(inputs, device)
            if key is not None:
                if len(self._prepared) >= _MAX_PREPARED:
                    self._prepared.clear()
                self._prepared[key] = prepared
        return prepared(inputs)

    def resolve(self, inputs: Sequence[Any], device: object = None) -> Call:
        """Checks the inputs, and finds or compiles the plan for them."""
        placement, sizes = self.bind(inputs, device)
        target = placement.backend.device
        with self._lock:
            if found := self.find_plan(target, sizes):
                return Call(placement, *found)
            plan = Plan.of(self.lower(target, sizes))
            accepted = plan.accept(sizes)
            if accepted is None:
                raise FuserError(
                    "the inputs do not pass the guards that the module was lowered with"
                )
            self._plans.setdefault(target, []).append(plan)
        return Call(placement, plan, accepted)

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
        self, device: Device, sizes: Mapping[str, int]
    ) -> tuple[Plan, dict[str, int]] | None:
        """A compiled plan whose guards these sizes pass. It involves no IR."""
        accepted = ((plan, plan.accept(sizes)) for plan in self._plans.get(device, ()))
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

    def _key(self, inputs: Sequence[Any], device: object) -> object:
        """All that a prepared run depends on. Only calls on CUDA tensors have one."""
        signature = self.signature
        if signature.scalars:
            numbers = [type(inputs[at]) for at in signature.scalars]
            numbers += [inputs[at] for at in signature.size_scalars]
            if not {bool, int, float}.issuperset(numbers[: len(signature.scalars)]):
                return None
            device = (device, *numbers)
            inputs = [value for at, value in enumerate(inputs) if at not in signature.scalars]
        if not inputs or not inputs[0].is_cuda:
            return None
        return device, *[
            (t.shape, t.stride(), t.dtype, t.data_ptr() & 15, t.get_device()) for t in inputs
        ]

    def _prepare(self, inputs: Sequence[Any], device: object) -> Run:
        placement, plan, sizes = self.resolve(inputs, device)
        run = placement.backend.prepare(plan, sizes)
        scalars = {at: self.signature.types[at].dtype for at in self.signature.scalars}
        if not scalars and not placement.converts_torch:
            return run
        convert_tensor = to_numpy if placement.converts_torch else lambda tensor: tensor

        def converted(position: int, value: Any) -> Any:
            if position not in scalars:
                return convert_tensor(value)
            number = value if isinstance(value, Number) else value.item()
            check_scalar(number, scalars[position])
            return number

        def adapted(inputs: Sequence[Any]) -> list[Any]:
            outputs = run([converted(position, value) for position, value in enumerate(inputs)])
            return [
                inputs[slot]
                if slot < len(inputs)
                else to_torch(output)
                if placement.converts_torch
                else output
                for slot, output in zip(plan.outputs, outputs, strict=True)
            ]

        return adapted
