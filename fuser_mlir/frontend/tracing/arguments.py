"""Sorts a call's arguments into the fusion's inputs and the constants that it is built for."""

import inspect
import sys
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.recording import user_location
from fuser_mlir.frontend.tracing.gradients import why_gradient_is_lost
from fuser_mlir.frontend.tracing.trees import flatten, paths, rebuild
from fuser_mlir.frontend.tracing.walk import is_immutable
from fuser_mlir.frontend.tracing.weak_types import default_float_of
from fuser_mlir.frontend.values import Val
from fuser_mlir.frontend.values.descriptors import compute_tensor_descriptor
from fuser_mlir.runtime.arrays.kinds import ArrayKind, describe_array, kind_of


class Arguments:
    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._function, self.leaves = function, []
        self.tree = flatten((args, kwargs), self.leaves)
        self.positions: list[int] = []
        """These are the positions of the leaves that are inputs of the fusion."""
        self.inputs: list[Any] = []
        self.shapes: dict[int, tuple[int, ...]] = {}
        """This has the shape of each input that is an array, by its position among the inputs."""
        self.objects: list[object] = []
        """These are the leaves that are neither inputs nor immutable."""
        self._kinds: list[ArrayKind] = []
        signatures = []
        for position, leaf in enumerate(self.leaves):
            try:
                signatures.append(self._classify(position, leaf))
            except FuserError as error:
                message = f"argument {self.name(position)}: {error.message}"
                raise FuserError(message, user_location()) from None
        self.floats = default_float_of(self._kinds)
        self.signature = self.tree, tuple(signatures), self.floats
        """Calls with one signature share a definition, unless it depends on a scalar's value."""

    def name(self, position: int) -> str:
        args, kwargs = rebuild(self.tree, iter(self.leaves))
        parameters = inspect.signature(self._function).parameters.values()
        named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        given = [
            (named[index] if index < len(named) else str(index), x) for index, x in enumerate(args)
        ]
        found = (paths(flatten(x, []), name) for name, x in [*given, *kwargs.items()])
        return [path for leaf_paths in found for path in leaf_paths][position]

    def refuse_gradients(self) -> None:
        for position, value in zip(self.positions, self.inputs, strict=True):
            if problem := why_gradient_is_lost(value):
                raise FuserError(f"argument {self.name(position)}: {problem}", user_location())

    def _classify(self, position: int, leaf: Any) -> Hashable:
        if kind := kind_of(leaf):
            self._kinds.append(kind)
            if kind is ArrayKind.TORCH:
                _check_is_plain(leaf)
            shape, strides, dtype, _, device = describe_array(leaf)
            self.shapes[len(self.inputs)] = shape
            signature = kind, dtype, _layout(shape, strides), not shape and device is None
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


def _check_is_plain(tensor: Any) -> None:
    """Refuses a torch tensor that means more than the elements in its memory."""
    torch, kind = sys.modules["torch"], type(tensor)
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise FuserError("a jit function cannot run under torch.func's transforms, such as grad")
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        return
    for hook in ("__torch_function__", "__torch_dispatch__", "__add__", "__mul__"):
        plain = [inspect.getattr_static(base, hook) for base in (torch.Tensor, torch.nn.Parameter)]
        if inspect.getattr_static(kind, hook) not in plain:
            raise FuserError(
                f"a {kind.__name__} computes in its own way, which a jit function would ignore: "
                "pass a plain tensor, such as x.as_subclass(torch.Tensor)"
            )


@lru_cache(maxsize=4096)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...]) -> Hashable:
    """Returns what `from_pytorch` keeps of a shape and its strides."""
    contiguity, order = compute_tensor_descriptor(shape, strides)
    return tuple(size == 1 for size in shape), tuple(contiguity), tuple(order)
