"""Runs a function on handles, and keeps the definition that it builds."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import StringAttr

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.definition import FusionDefinition
from fuser_mlir.frontend.recording import user_location
from fuser_mlir.frontend.tracing.arguments import Arguments
from fuser_mlir.frontend.tracing.example_call import ExampleCall
from fuser_mlir.frontend.tracing.surroundings import is_immutable
from fuser_mlir.frontend.tracing.trees import flatten, rebuild
from fuser_mlir.frontend.values import PYTHON_TYPES, TensorView, Val, shape_of


class _FloatArgument(Val):
    __class__ = float  # pyright: ignore


class _ComplexArgument(Val):
    __class__ = complex  # pyright: ignore


def _number_argument(fd: FusionDefinition, kind: type) -> Val:
    """A run-time scalar that `isinstance` takes for the number that the caller passed."""
    handle = fd.define_scalar(dtype=PYTHON_TYPES[kind])
    handle.__class__ = _FloatArgument if kind is float else _ComplexArgument
    return handle


class Trace:
    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, approximate: bool
    ) -> None:
        self.definition = fd = FusionDefinition(approximate=approximate)
        self._name = getattr(function, "__name__", type(function).__name__)
        if self._name.isidentifier():
            fd._recording.function.sym_name = StringAttr(self._name)
        with fd:
            handles = [
                fd.from_pytorch(x) if at in arguments.shapes else _number_argument(fd, type(x))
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
            fd._recording.example = self._example
            try:
                self._return(function(*args, **kwargs))
            finally:
                fd._recording.example = None
                self._example.close()
        self.execute = fd._compiled().execute

    @property
    def depends_on_numbers(self) -> bool:
        return bool(self._example.number_guards)

    def serves(self, arguments: Arguments) -> bool:
        """For arguments of the form that it was traced for."""
        if not (self._example.size_guards or self._example.number_guards):
            return True
        return self._example.agrees(arguments.inputs, self._sizes(arguments))

    def results(self, outputs: list[Any]) -> Any:
        """The outputs, in the containers that the function returned."""
        if self._tree is None:
            return outputs[0]
        for position, constant in self._constants:
            outputs.insert(position, constant)
        return rebuild(self._tree, iter(outputs))

    def _sizes(self, arguments: Arguments) -> dict[str, int]:
        return {name: arguments.shapes[at][axis] for name, at, axis in self._extents}

    def _return(self, result: Any) -> None:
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
        if len(self._constants) == len(leaves):
            raise FuserError(f"{self._name} returns no tensor", user_location())
        for leaf in leaves:
            if isinstance(leaf, TensorView):
                self.definition.add_output(leaf)
            elif isinstance(leaf, Val):
                self.definition.add_output(ops.full([], leaf, leaf.dtype()))
