"""Runs a function on handles, and keeps the definition that it builds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from xdsl.dialects.builtin import StringAttr

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.definition import FusionDefinition
from fuser_mlir.frontend.recording import user_location
from fuser_mlir.frontend.tracing.arguments import Arguments
from fuser_mlir.frontend.tracing.container_edits import Snapshot
from fuser_mlir.frontend.tracing.example_call import ExampleCall
from fuser_mlir.frontend.tracing.in_place import Writes
from fuser_mlir.frontend.tracing.observation import Observation
from fuser_mlir.frontend.tracing.surroundings import is_immutable
from fuser_mlir.frontend.tracing.trees import flatten, rebuild
from fuser_mlir.frontend.tracing.weak_types import WeakTypes
from fuser_mlir.frontend.values import PYTHON_TYPES, TensorView, Val, shape_of
from fuser_mlir.runtime.arrays import Kind, kind_of
from fuser_mlir.runtime.overwriting import with_scalars_stored


class Trace:
    execute: Callable[[Sequence[Any]], list[Any]]

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, approximate: bool
    ) -> None:
        self.definition = fd = FusionDefinition(approximate=approximate)
        self.observation = Observation()
        self._name = getattr(function, "__name__", type(function).__name__)
        if self._name.isidentifier():
            fd._recording.function.sym_name = StringAttr(self._name)
        with fd:
            handles = [
                fd.from_pytorch(x)
                if at in arguments.shapes
                else fd.define_scalar(PYTHON_TYPES[type(x)])
                for at, x in enumerate(arguments.inputs)
            ]
            self._extents = [
                (size.name, at, axis)
                for at, handle in enumerate(handles)
                for axis, size in enumerate(shape_of(handle))
                if size.name
            ]
            leaves = dict(enumerate(arguments.leaves))
            leaves.update(zip(arguments.positions, handles, strict=True))
            args, kwargs = rebuild(arguments.tree, iter(leaves.values()))
            self._example = ExampleCall(arguments.inputs, self._sizes(arguments))
            tensors = {at: x for at, x in enumerate(handles) if isinstance(x, TensorView)}
            kinds = {at: kind_of(arguments.inputs[at]) for at in tensors}
            writes = Writes(tensors, {at for at in tensors if kinds[at] is Kind.JAX})
            weak_types = WeakTypes(arguments.floats, tensors.values())
            recording = fd._recording
            recording.example, recording.write_in_place = self._example, writes.write
            recording.listeners = [writes.note, weak_types.note]
            try:
                snapshot = Snapshot((args, kwargs))
                result = self.observation.run(function, *args, **kwargs)
                self.edits_containers = bool(edits := snapshot.edits())
                """If so, its results are a pair of what the function returned and the edits."""
                self._return((result, edits) if edits else result, writes, weak_types)
            finally:
                recording.example, recording.write_in_place, recording.listeners = None, None, []
                self._example.close()
        self._write_order = writes.order
        self.program: Hashable = (
            fd.fusion._key(),
            tuple(recording.checks),
            self._write_order,
            tuple(self._written_by_value),
        )
        """Traces that have the same can share one compiled definition."""

    def compile(self, twin: Trace | None) -> None:
        """Makes `execute` work. `twin` is an earlier trace of the same program."""
        if twin is not None:
            self.definition, self.execute = twin.definition, twin.execute
            return
        compiled = self.definition._compiled()
        compiled._executor.signature.is_read_after = self._write_order.is_read_after
        self.execute = compiled.execute
        if self._written_by_value:
            self.execute = with_scalars_stored(compiled.execute, self._written_by_value)

    @property
    def depends_on_numbers(self) -> bool:
        return bool(self._example.number_guards)

    def serves(self, arguments: Arguments) -> bool:
        """For arguments of the form that it was traced for."""
        if not self._example.has_guards:
            return True
        return self._example.agrees(arguments.inputs, self._sizes(arguments))

    def results(self, outputs: list[Any]) -> Any:
        """The outputs, in the containers that the function returned."""
        if self._tree is None and not self._constants:
            return outputs[0]
        for position, constant in self._constants:
            outputs.insert(position, constant)
        return rebuild(self._tree, iter(outputs))

    def _sizes(self, arguments: Arguments) -> dict[str, int]:
        return {name: arguments.shapes[at][axis] for name, at, axis in self._extents}

    def _return(self, result: Any, writes: Writes, weak_types: WeakTypes) -> None:
        leaves: list[Any] = []
        self._tree = flatten(result, leaves)
        self._constants = [(at, x) for at, x in enumerate(leaves) if not isinstance(x, Val)]
        for _, constant in self._constants:
            if not is_immutable(constant):
                raise FuserError(
                    f"{self._name} returns a {type(constant).__name__}: it can return tensors, "
                    "scalars and constants, and tuples, lists and dicts of them",
                    user_location(),
                )
        if len(self._constants) == len(leaves) and not writes.order.targets:
            raise FuserError(f"{self._name} returns no tensor", user_location())
        for leaf in leaves:
            if isinstance(leaf, TensorView):
                output, dtype = writes.returned(leaf), weak_types.output_type(leaf)
                self.definition.add_output(
                    output if dtype is leaf.dtype else ops.cast(output, dtype)
                )
            elif isinstance(leaf, Val):
                self.definition.add_output(ops.full([], leaf, weak_types.output_type(leaf)))
        self._written_by_value = writes.store()
