"""Runs a host function once, and records what it does for calls of that form.

Views and arithmetic on sizes leave no trace. A fusion becomes its allocations and launches.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.runtime.arrays.kinds import torch_dtype
from fuser_mlir.runtime.backends.base import Backend, evaluated
from fuser_mlir.runtime.execution.executor import Call
from fuser_mlir.runtime.library import TORCH_PRODUCTS
from fuser_mlir.runtime.plans import plan
from fuser_mlir.runtime.plans.batching import batch_launches
from fuser_mlir.target.device import VECTOR_BYTES
from fuser_mlir.torch_backend.fused_call import FusedCall
from fuser_mlir.torch_backend.host_graph import inputs_and_body, step_of
from fuser_mlir.torch_backend.nodes import READ_STORAGE, is_mutation, is_view
from fuser_mlir.torch_backend.replay.forms import is_plain


class Place(NamedTuple):
    """Locates a tensor within one that exists at run time, its *base*. The inputs come first."""

    base: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Alias(NamedTuple):
    """Describes an output that is another object than its base."""

    place: Place
    is_view: bool
    """Autograd forbids writes to a view that a compiled function returns, unless it knew of it."""


class Allocation(NamedTuple):
    place: Place
    allocate: Callable[[], Any]


class KernelCall(NamedTuple):
    launch: plan.Launch | plan.LaunchBatch
    sizes: Mapping[str, int]
    arguments: Mapping[int, Any]
    """Each of the launch's slots has a place or a number."""


class TorchCall(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    results: Place | Sequence[Any] | None = None
    overwrites: bool = False


Event = Allocation | KernelCall | TorchCall


class Recording:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.bases: list[Place | None] = []
        """An input that is a number is no base, but keeps its position."""
        self.constants: dict[int, Tensor] = {}
        self.overwritten: set[int] = set()
        self.outputs: Any = ()
        self.backends: dict[str, Backend] = {}
        self.is_repeatable = True

    def run(self, host: GraphModule, inputs: list[Any]) -> Any:
        """Does what `host(inputs)` does, and likewise frees each tensor after its last use."""
        arguments, body = inputs_and_body(host)
        values = dict(zip(arguments, inputs, strict=True))
        inputs.clear()
        self.bases = [
            _place(n, x) if isinstance(x, Tensor) else None for n, x in enumerate(values.values())
        ]
        known = {node: self.bases[n] or values[node] for n, node in enumerate(arguments)}
        last_use = {source: node for node in body for source in node.all_input_nodes}
        *calls, output = body
        for node in calls:
            actual, recorded = (
                map_arg((node.args, node.kwargs), d.__getitem__) for d in (values, known)
            )
            function = _function(host, node)
            values[node] = function(*actual[0], **actual[1])
            known[node] = self._record(
                node, TorchCall(function, *recorded), actual[0], values[node]
            )
            del actual
            for dead in (n for n in (*node.all_input_nodes, node) if last_use.get(n, node) is node):
                del values[dead]
        self.outputs = map_arg(output.args[0], lambda n: self._output(known[n], values[n]))
        return map_arg(output.args[0], values.__getitem__)

    def _record(self, node: Node, call: TorchCall, actual: Sequence[Any], result: Any) -> Any:
        step = step_of(node)
        if node.op == "get_attr":
            return self._constant(result)
        if node.target is getitem:
            return call.args[0][call.args[1]]
        if isinstance(fused := node.target, FusedCall):
            if self.is_repeatable and _has_fixed_numbers(fused, call.args):
                if _can_inline(resolved := fused.resolve(actual), actual):
                    self.backends[str(fused.region.device)] = resolved.placement.backend
                    return self._inline(resolved, call.args)
        elif isinstance(step, Node) and is_view(step) and step.target not in READ_STORAGE:
            if (view := _as_view(call.args[0], actual[0], result)) is not None:
                return view
        elif isinstance(step, Node) and isinstance(result, int | float):
            return result  # it follows from the sizes
        overwrites = any(map(is_mutation, [step] if isinstance(step, Node) else step.nodes))
        is_sequence = isinstance(result, tuple | list)
        results = list(map(self._result, result)) if is_sequence else self._result(result)
        self.events.append(call._replace(results=results, overwrites=overwrites))
        return results

    def _output(self, known: Any, value: Any) -> Any:
        is_alias = isinstance(known, Place) and known is not self.bases[known.base]
        return Alias(known, value._is_view()) if is_alias else known

    def _new_base(self, like: Place) -> Place:
        self.bases.append(place := like._replace(base=len(self.bases)))
        return place

    def _constant(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        self.constants[len(self.bases)] = value
        return self._new_base(_place(0, value))

    def _result(self, value: Any) -> Any:
        if isinstance(value, Tensor) and is_plain(value) and value.data_ptr() % VECTOR_BYTES == 0:
            return self._new_base(_place(0, value))
        self.is_repeatable &= value is None or isinstance(value, int)
        return None if isinstance(value, Tensor) else value

    def _inline(self, call: Call, arguments: Sequence[Any]) -> list[Any]:
        slots, sizes, backend = dict(enumerate(arguments)), call.sizes, call.placement.backend
        self.overwritten.update(slots[slot].base for slot in call.plan.updated)
        for step in batch_launches(call.plan, sizes).steps:
            if isinstance(step, plan.Allocate):
                layout = evaluated(step.shape, sizes), evaluated(step.strides, sizes)
                place = slots[step.slot] = self._new_base(
                    Place(0, 0, *layout, torch_dtype(step.dtype))
                )
                self.events.append(Allocation(place, backend.allocator(*layout, step.dtype)))
            elif isinstance(step, plan.View):
                base, offset, *_, dtype = slots[step.source]
                layout = evaluated(step.shape, sizes), evaluated(step.strides, sizes)
                slots[step.slot] = Place(base, offset + step.offset.evaluate(sizes), *layout, dtype)
            elif isinstance(step, plan.Constant):
                slots[step.slot] = Literal(step.spelling).value
            elif isinstance(step, plan.LibraryCall):
                operands = [slots[slot] for slot in (step.results[0][1], *step.operands)]
                self.events.append(TorchCall(_product(step.function), operands, {}))
            elif isinstance(step, plan.Launch | plan.LaunchBatch):
                self.events.append(KernelCall(step, sizes, {n: slots[n] for n in step.slots}))
        return [slots[slot] for slot in call.plan.outputs]


def _function(host: GraphModule, node: Node) -> Callable[..., Any]:
    if callable(node.target):
        return node.target
    if node.op == "get_attr":
        return partial(attrgetter(node.target), host)
    return getattr(Tensor, node.target)


def _place(base: int, tensor: Tensor) -> Place:
    return Place(base, 0, tuple(tensor.shape), tensor.stride(), tensor.dtype)


def _as_view(place: Place | None, source: Tensor, result: Any) -> Any:
    if isinstance(result, tuple | list):
        views = [_as_view(place, source, each) for each in result]
        return None if None in views else views
    if place is None or not is_plain(result) or result.dtype is not source.dtype:
        return None
    offset = place.offset + result.storage_offset() - source.storage_offset()
    is_alias = source.untyped_storage() is result.untyped_storage()
    return _place(place.base, result)._replace(offset=offset) if is_alias else None


def _has_fixed_numbers(fused: FusedCall, arguments: Sequence[Any]) -> bool:
    scalars = fused.executor.signature.scalars
    return all(isinstance(x, Place) != (n in scalars) for n, x in enumerate(arguments))


def _can_inline(call: Call, actual: Sequence[Any]) -> bool:
    """A fusion stays a call if it may copy an input, or does more than launch and multiply."""
    memory = [x.untyped_storage()._cdata if isinstance(x, Tensor) else None for x in actual]
    return all(memory.count(memory[slot]) == 1 for slot in call.plan.updated) and all(
        step.function in TORCH_PRODUCTS
        if isinstance(step, plan.LibraryCall)
        else not isinstance(step, plan.Draw | plan.Communicate)
        for step in call.plan.steps
    )


def _product(name: str) -> Callable[..., None]:
    return partial(TORCH_PRODUCTS[name], torch)
