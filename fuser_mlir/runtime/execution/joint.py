"""Runs many independent calls as one, as an optimizer makes one for each parameter.

The calls are checked together, and their plans are joined, so that equal kernels share a launch.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp

from fuser_mlir.rewrites.flatten_updates import flatten_updates
from fuser_mlir.runtime.arrays.array_info import dense_order
from fuser_mlir.runtime.arrays.kinds import Argument, describe_input
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.placement import place
from fuser_mlir.runtime.execution.executor import Call, Executor
from fuser_mlir.runtime.plans.joining import Part, join_plans
from fuser_mlir.runtime.plans.plan_cache import Target


class JointMember(NamedTuple):
    """Describes one of the calls. No scalar of its fusion may decide a size or have a check."""

    executor: Executor
    inputs: Sequence[int]
    """These are the positions of its inputs among those of all the calls."""


class JointExecutor(Executor):
    """Takes the inputs of all its members, and returns all their outputs in order."""

    def __init__(self, members: Sequence[JointMember]) -> None:
        types = {
            position: input_type
            for executor, inputs in members
            for position, input_type in zip(inputs, executor.signature.types, strict=True)
        }
        function = FuncOp("fusion", ([types[position] for position in range(len(types))], ()))
        function.body.block.add_op(ReturnOp())
        super().__init__(ModuleOp([function]))
        self._members = members
        self._flat = {executor: _flat(executor) for executor in {m.executor for m in members}}

    def find_run(self, inputs: Sequence[Any]) -> Run:
        """Checks the inputs, and returns the function that runs the calls on them."""
        recent = self._recent
        return recent.run if recent.matches(inputs) else self._find_run(inputs, None)

    def resolve(self, inputs: Sequence[Any], device: object = None) -> Call:
        self.signature.check_count(len(inputs))
        arguments = [describe_input(value) for value in inputs]
        scalars = set(self.signature.scalars)
        tensors = [
            (inputs[position], array)
            for position, (array, _) in enumerate(arguments)
            if array is not None and position not in scalars
        ]
        placement = place(tensors, device)
        parts = self.compile_parts(arguments, placement.backend.target)
        return Call(placement, *join_plans(parts, len(inputs)))

    def compile_parts(self, arguments: Sequence[Argument], target: Target) -> list[Part]:
        """Checks each member's arguments, and finds or compiles its plan."""
        parts: list[Part] = []
        for executor, positions in self._members:
            own = [arguments[position] for position in positions]
            sizes = executor.signature.bind(own)
            if (flat := self._flat[executor]) and (flattened := _flattened(own)):
                executor, sizes = flat, flat.signature.bind(flattened)
            parts.append(Part(*executor.plans.find_or_compile(target, sizes), positions))
        return parts


def _flat(executor: Executor) -> Executor | None:
    module = flatten_updates(executor.module)
    return module and Executor(module, executor.compiler.pipeline.approximate)


def _flattened(arguments: Sequence[Argument]) -> list[Argument] | None:
    """Describes the tensors as flat ones, if their elements lie in memory in one dense order."""
    arrays = [array for array, _ in arguments if array and array.shape]
    steps = {tuple(s * (n > 1) for n, s in zip(a.shape, a.strides, strict=True)) for a in arrays}
    if len(steps) != 1 or dense_order(arrays[0].shape, arrays[0].strides) is None:
        return None
    flat = {"shape": (prod(arrays[0].shape),), "strides": (1,)}
    return [
        Argument(array._replace(**flat) if array and array.shape else array, number)
        for array, number in arguments
    ]
