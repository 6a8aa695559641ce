"""Runs a function on handles, and keeps the definition that it builds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import BlockArgument

from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.frontend.recording import BuilderCall, user_location
from fuser_mlir.frontend.recording.example_call import ExampleCall
from fuser_mlir.frontend.tracing.arguments import Arguments
from fuser_mlir.frontend.tracing.container_edits import Snapshot
from fuser_mlir.frontend.tracing.frameworks.program import Program
from fuser_mlir.frontend.tracing.frameworks.torch_modes import GradMode, with_autocast
from fuser_mlir.frontend.tracing.in_place import InPlaceWrites
from fuser_mlir.frontend.tracing.observation import Observation
from fuser_mlir.frontend.tracing.operand_types import (
    note_widened,
    with_library_types,
    with_widened_rounded,
)
from fuser_mlir.frontend.tracing.trees import flatten, rebuild
from fuser_mlir.frontend.tracing.walk import is_immutable
from fuser_mlir.frontend.tracing.weak_types import WeakTypes
from fuser_mlir.frontend.values import PYTHON_TYPES, TensorView, Val
from fuser_mlir.runtime.arrays.kinds import ArrayKind, kind_of
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.call_key import Matcher
from fuser_mlir.runtime.calls.overwriting import with_scalars_stored


class _ArrayRules:
    """This tracer makes tensors behave as the caller's arrays would."""

    def __init__(self, arguments: Arguments, handles: Sequence[Val]) -> None:
        tensors = {position: x for position, x in enumerate(handles) if isinstance(x, TensorView)}
        immutable = {
            position for position in tensors if kind_of(arguments.inputs[position]) is ArrayKind.JAX
        }
        self.caller, self.grad_mode = arguments.caller, GradMode(arguments.caller.records_gradient)
        self.differentiating = self.grad_mode.differentiating
        self.writes = InPlaceWrites(
            tensors, immutable, self.caller.library, self.grad_mode.check_write
        )
        self.weak_types = WeakTypes(self.caller, tensors.values())
        self.default_float = self.weak_types.default_float
        self.write, self.assign = self.writes.write, self.writes.assign
        self.subscripted, self.viewed = self.writes.subscripted, self.writes.viewed

    def adapted(self, name: str, op: Callable[..., Any]) -> Callable[..., Any]:
        op = self.weak_types.adapted(name, with_widened_rounded(name, op))
        if self.caller.library is ArrayKind.TORCH:
            op = with_autocast(name, op, self.caller.device_type)
        return with_library_types(self.grad_mode.adapted(op))

    def note(self, call: BuilderCall) -> None:
        self.writes.note(call)
        self.weak_types.note(call)
        self.grad_mode.note(call)
        note_widened(call)

    def output(self, result: Val) -> TensorView:
        dtype = self.weak_types.output_type(result)
        if not isinstance(result, TensorView):
            return ops.full([], result, dtype)
        tensor = self.writes.returned(result)
        return tensor if dtype is tensor.dtype else ops.cast(tensor, dtype)


class Trace:
    execute: Callable[[Sequence[Any]], list[Any]]
    program: Callable[[], Program]
    """This returns the definition as torch and JAX call it, which is made when it is needed."""
    is_constant: bool
    """This is true if all ops have run under `torch.no_grad`, and no argument is passed on."""
    edits_containers: bool
    """If this is true, the results are a pair: what the function returned, and its edits."""

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, approximate: bool, autotune: bool
    ) -> None:
        self.definition = fd = FusionDefinition(approximate=approximate, autotune=autotune)
        recording = fd._recording
        recording.is_array_code = True
        self._name = getattr(function, "__name__", type(function).__name__)
        if self._name.isidentifier():
            recording.function.sym_name = StringAttr(self._name)
        with fd:
            handles = self._define_inputs(arguments)
            leaves = dict(enumerate(arguments.leaves))
            leaves.update(zip(arguments.positions, handles, strict=True))
            args, kwargs = rebuild(arguments.tree, iter(leaves.values()))
            snapshot, rules = Snapshot((args, kwargs)), _ArrayRules(arguments, handles)
            self.observation = Observation(rules.grad_mode.check_autograd_function)
            self._example = ExampleCall(arguments.inputs, self._sizes(arguments))
            recording.example, recording.tracer = self._example, rules
            try:
                result = self.observation.run(function, *args, **kwargs)
                self.edits_containers = bool(edits := snapshot.edits())
                self._return((result, edits) if edits else result, rules)
                self.is_constant = rules.grad_mode.is_constant and not any(
                    isinstance(y, BlockArgument) and y.index not in rules.writes.order.targets
                    for y in recording.returned.operands
                )
                self._written_by_value = rules.writes.store()
                self._whole_writes = rules.writes.narrow_updates()
            finally:
                recording.example = recording.tracer = None
                self._example.close()
        self._write_order = rules.writes.order
        self.reads_default_float = rules.weak_types.reads_default_float
        self.key: Hashable = fd.fusion._key(), tuple(recording.checks), self._write_order
        """Traces that have the same can share one compiled definition."""

    def compile(self, equivalent: Trace | None) -> None:
        """Sets `execute`.

        `equivalent` is an earlier trace of the same program, whose kernels it shares.
        """
        if equivalent is not None:
            self.definition, self.execute = equivalent.definition, equivalent.execute
            self.program = equivalent.program
            return
        compiled = self.definition._compiled()
        compiled._executor.signature.is_read_after = self._write_order.is_read_after
        self.execute, executor = compiled.execute, compiled._executor
        approximate = self.definition._recording.approximate
        self.program = cache(
            partial(
                Program,
                self._whole_writes or executor.module,
                approximate,
                executor.signature,
                executor.tuner,
            )
        )
        if self._written_by_value:
            self.execute = with_scalars_stored(compiled.execute, self._written_by_value)

    @property
    def depends_on_numbers(self) -> bool:
        return bool(self._example.number_guards)

    @property
    def writes_by_value(self) -> bool:
        """This is true if it writes to a host array of rank 0, which only `execute` can do."""
        return bool(self._written_by_value)

    def serves(self, arguments: Arguments) -> bool:
        """Returns whether the guards hold for arguments with the signature that was traced."""
        if not self._example.has_guards:
            return True
        return self._example.agrees(arguments.inputs, self._sizes(arguments))

    def ask_again(self, inputs: Sequence[Any]) -> None:
        """Evaluates the guards on symbolic sizes, whose library then adds guards of its own."""
        self._example.agrees(inputs, {n: inputs[at].shape[axis] for n, at, axis in self._extents})

    def repeater(self, inputs: Sequence[Any]) -> tuple[Matcher, Run] | None:
        """Returns a quick test for inputs like those of the latest call, and what runs them."""
        found = self.definition.fec._executor.repeater(inputs)
        return (found[0], self.execute) if found and self._written_by_value else found

    def results(self, outputs: list[Any]) -> Any:
        """Returns the outputs, in the containers that the function returned."""
        if self._tree is None and not self._constants:
            return outputs[0]
        for position, constant in self._constants:
            outputs.insert(position, constant)
        return rebuild(self._tree, iter(outputs))

    def _define_inputs(self, arguments: Arguments) -> list[Val]:
        fd = self.definition
        handles = [
            fd._define_like(arguments.arrays[position])
            if position in arguments.arrays
            else fd.define_scalar(PYTHON_TYPES[type(x)])
            for position, x in enumerate(arguments.inputs)
        ]
        self._extents = [
            (size.name, position, axis)
            for position, argument in enumerate(fd._recording.function.args)
            for axis, size in enumerate(type_of(argument).shape)
            if size.name
        ]
        return handles

    def _sizes(self, arguments: Arguments) -> dict[str, int]:
        return {name: arguments.arrays[at].shape[axis] for name, at, axis in self._extents}

    def _return(self, result: Any, rules: _ArrayRules) -> None:
        leaves: list[Any] = []
        self._tree = flatten(result, leaves)
        self._constants = [
            (position, x) for position, x in enumerate(leaves) if not isinstance(x, Val)
        ]
        for _, constant in self._constants:
            if not is_immutable(constant):
                verb = "returns or stores" if self.edits_containers else "returns"
                raise FuserError(
                    f"{self._name} {verb} a {type(constant).__name__}: it can return tensors, "
                    "scalars and constants, and tuples, lists and dicts of them",
                    user_location(),
                )
        if len(self._constants) == len(leaves) and not rules.writes.order.targets:
            raise FuserError(f"{self._name} returns no tensor", user_location())
        for leaf in leaves:
            if isinstance(leaf, Val):
                self.definition.add_output(rules.output(leaf))
