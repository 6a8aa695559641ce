"""Sorts a call's arguments into the fusion's inputs and the constants that it is built for."""

import inspect
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType
from fuser_mlir.frontend.recording import Caller, user_location
from fuser_mlir.frontend.tracing.frameworks import jax_op, torch_context
from fuser_mlir.frontend.tracing.layouts import layout_of
from fuser_mlir.frontend.tracing.trees import flatten, paths, rebuild
from fuser_mlir.frontend.tracing.walk import is_immutable
from fuser_mlir.frontend.values import Val
from fuser_mlir.runtime.arrays.array_info import ArrayInfo
from fuser_mlir.runtime.arrays.kinds import ArrayKind, describe_array, kind_of


class Arguments:
    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._function, self.leaves = function, []
        self.tree = flatten((args, kwargs), self.leaves)
        if "torch" in sys.modules:
            self.leaves = list(map(torch_context.plain_number, self.leaves))
        self.positions: list[int] = []
        """These are the positions of the leaves that are inputs of the fusion."""
        self.inputs: list[Any] = []
        self.arrays: dict[int, ArrayInfo] = {}
        """This describes each input that is an array, by its position among the inputs."""
        self.tracer = ArrayKind.JAX if any(map(jax_op.is_tracer, self.leaves)) else None
        """This is the library that is to see the call as an op of its own, if there is one."""
        self.objects: list[object] = []
        """These are the leaves that are neither inputs nor immutable."""
        self._kinds: list[ArrayKind] = []
        signatures = []
        for position, leaf in enumerate(self.leaves):
            try:
                signatures.append(self._classify(position, leaf))
            except FuserError as error:
                message = f"argument {self.names()[position]}: {error.message}"
                raise FuserError(message, user_location()) from None
        self.is_jax = ArrayKind.JAX in self._kinds
        self.caller = self._caller()
        self.signature = self.tree, tuple(signatures), self.caller
        """Calls with one signature share a definition, unless it depends on a scalar's value."""

    def names(self) -> list[str]:
        """Returns how the function spells each leaf."""
        args, kwargs = rebuild(self.tree, iter(self.leaves))
        parameters = inspect.signature(self._function).parameters.values()
        named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        given = [
            (named[index] if index < len(named) else str(index), x) for index, x in enumerate(args)
        ]
        found = (paths(flatten(x, []), name) for name, x in [*given, *kwargs.items()])
        return [path for leaf_paths in found for path in leaf_paths]

    def _caller(self) -> Caller:
        if ArrayKind.TORCH in self._kinds:
            device = torch_context.device_type(self.inputs)
            return Caller(
                library=ArrayKind.TORCH,
                device_type=device,
                default_float=DATA_TYPE_OF[torch_context.default_float()],
                autocast=torch_context.autocast_type(device),
                records_gradient=bool(torch_context.variables_of(self.inputs)),
            )
        is_on_host = all(array.cuda_device is None for array in self.arrays.values())
        has_64_bits = not self.is_jax or sys.modules["jax"].config.jax_enable_x64
        return Caller(
            library=next((k for k in self._kinds if k is not ArrayKind.NUMPY), ArrayKind.NUMPY),
            device_type="cpu" if is_on_host else "cuda",
            default_float=DataType.Double if has_64_bits else DataType.Float,
            has_64_bits=has_64_bits,
        )

    def _classify(self, position: int, leaf: Any) -> Hashable:
        if kind := kind_of(leaf):
            self._kinds.append(kind)
            shape, strides, dtype, _, device = self.arrays[len(self.inputs)] = self._describe(
                kind, leaf
            )
            signature = kind, dtype, layout_of(shape, strides), not shape and device is None
        elif isinstance(leaf, float | complex | np.inexact):
            leaf = complex(leaf) if isinstance(leaf, complex | np.complexfloating) else float(leaf)
            signature = type(leaf)
        elif isinstance(leaf, Val):
            raise FuserError("it is a value of a definition, among arrays or after that has ended")
        elif is_immutable(leaf):
            return type(leaf), leaf
        else:
            return self.objects.append(leaf)
        self.positions.append(position)
        self.inputs.append(leaf)
        return signature

    def _describe(self, kind: ArrayKind, array: Any) -> ArrayInfo:
        if self.tracer is ArrayKind.JAX:
            if kind not in (ArrayKind.JAX, ArrayKind.NUMPY):
                raise FuserError(f"JAX cannot trace a {kind.value} array")
            return jax_op.describe_traced(
                array if kind is ArrayKind.JAX else sys.modules["jax"].numpy.asarray(array)
            )
        if kind is ArrayKind.TORCH:
            torch_context.check_is_plain(array)
            if torch_context.is_watched(array):
                self.tracer = kind
                return torch_context.describe_watched(array)
        return describe_array(array)
