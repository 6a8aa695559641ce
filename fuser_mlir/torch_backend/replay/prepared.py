"""Runs a host function from its recording, once a form of its inputs comes again.

The inputs are checked once for the whole graph. Each result is an ordinary allocation of torch's.

Views cost nothing, and temporaries share one allocation. Up to 24 consecutive kernels become one
CUDA graph as soon as torch's allocator gives them the same addresses again. A function with control
flow, a custom op that writes, or a size that depends on the data is not recorded, and runs call by
call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.runtime.backends.base import Action, Slots
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.backends.launch_series import LaunchSeries, Pointer, SizedLaunch
from fuser_mlir.runtime.execution.interceptors import INTERCEPTORS
from fuser_mlir.runtime.plans.plan import Launch, LaunchBatch
from fuser_mlir.target.device import VECTOR_BYTES
from fuser_mlir.torch_backend.bodies import Boxed
from fuser_mlir.torch_backend.host_graph import inputs_and_body, step_of
from fuser_mlir.torch_backend.nodes import example, follows_from_shapes
from fuser_mlir.torch_backend.replay.forms import Forms, picker
from fuser_mlir.torch_backend.replay.layout import Series, lay_out, places_in
from fuser_mlir.torch_backend.replay.recording import Alias, Place, Recording, TorchCall

_CAPTURING = -1
"""The last slot says whether the caller is capturing a CUDA graph."""
Getter = Callable[[Slots], Any]


@dataclass
class _Entry:
    run: Boxed | None = None


def prepared(host: GraphModule) -> Boxed:
    arguments, body = inputs_and_body(host)
    steps, plain = list(map(step_of, body[:-1])), host.forward
    on_gpu = [step.device.type == "cuda" for step in steps if not isinstance(step, Node)]
    if len(on_gpu) < 2 or not all(on_gpu):
        return plain
    if not all(follows_from_shapes(step) for step in steps if isinstance(step, Node)):
        return plain
    forms = Forms([example(step_of(node)) for node in arguments], _Entry)

    def run(inputs: list[Any]) -> Any:
        entry = None if INTERCEPTORS or torch.is_grad_enabled() else forms.find(inputs)
        if entry is None or entry.run:
            return (entry.run if entry and entry.run else plain)(inputs)
        recording, count = Recording(), len(inputs)
        outputs = recording.run(host, inputs)
        is_usable = recording.is_repeatable and len(recording.backends) == 1
        entry.run = _Program(recording, count).run if is_usable else plain
        return outputs

    return run


def _viewer(place: Place) -> Getter:
    """Its views share their base's version, so autograd notices a write to what it has saved."""
    slot, offset, shape, strides, _ = place
    return lambda s: s[slot].as_strided(shape, strides, s[slot].storage_offset() + offset)


class _Program:
    """Holds an action for each stage. Their slots are the recording's bases."""

    def __init__(self, recording: Recording, input_count: int) -> None:
        (backend,) = recording.backends.values()
        assert isinstance(backend, GpuBackend)
        self._backend, self._bases = backend, recording.bases
        others = range(input_count, len(self._bases) + 1)
        self._others = [recording.constants.get(slot) for slot in others]
        self._overwritten = picker(sorted(b for b in recording.overwritten if b < input_count))
        self._stages = [
            (self._launcher(work) if isinstance(work, Series) else self._caller(work), dead)
            for work, dead in lay_out(recording)
        ]
        self._outputs = self._getter(recording.outputs, shares_version=True)

    def run(self, inputs: list[Any]) -> Any:
        if overwritten := self._overwritten(inputs):
            torch.autograd.graph.increment_version(overwritten)
        slots: Slots = inputs + self._others
        slots[_CAPTURING] = torch._C._cuda_isCurrentStreamCapturing()
        inputs.clear()
        for action, dead in self._stages:
            action(slots)
            for slot in dead:
                slots[slot] = None
        return self._outputs(slots)

    def _getter(self, value: Any, shares_version: bool) -> Getter:
        """Returns what builds a tensor from its place, or a collection from those in it."""
        if isinstance(value, Alias):
            get = _viewer(value.place)
            return get if value.is_view else lambda slots: get(slots).detach()
        if isinstance(value, Place):
            slot, offset, shape, strides, _ = value
            if value == self._bases[slot]:
                return itemgetter(slot)
            if shares_version:
                return _viewer(value)
            view = self._backend.inner_viewer()
            return lambda slots: view(slots[slot], shape, strides, offset)
        if not any(places_in(value)):
            return lambda slots: value
        if isinstance(value, dict):
            items = self._getter(list(value.values()), shares_version)
            return lambda slots: dict(zip(value, items(slots), strict=True))
        getters = [
            (n, self._getter(x, shares_version)) for n, x in enumerate(value) if any(places_in(x))
        ]

        def collect(slots: Slots) -> list[Any]:
            values = list(value)
            for position, getter in getters:
                values[position] = getter(slots)
            return values

        return collect

    def _caller(self, call: TorchCall) -> Action:
        function, is_single = call.function, isinstance(call.results, Place)
        args, kwargs = (self._getter(x, call.overwrites) for x in (call.args, call.kwargs))
        results: Sequence[Any] = [call.results] if is_single else call.results or ()
        wanted = [(n, place) for n, place in enumerate(results) if isinstance(place, Place)]

        def action(slots: Slots) -> None:
            returned = function(*args(slots), **kwargs(slots))
            for position, place in wanted:
                x = returned if is_single else returned[position]
                is_same = x.stride() == place.strides and x.data_ptr() % VECTOR_BYTES == 0
                slots[place.base] = (
                    x if is_same else x.new_empty_strided(x.shape, place.strides).copy_(x)
                )

        return action

    def _launcher(self, series: Series) -> Action:
        allocators = [(place.base, allocate) for place, allocate in series.allocations]
        used = dict.fromkeys(p.base for call in series.launches for p in places_in(call.arguments))
        buffers = [base for base in used if base not in series.arena]
        launch, tensors, address = (
            self._series(series, buffers).launch,
            picker(buffers),
            Tensor.data_ptr,
        )
        arena = self._backend.allocator((series.arena_bytes,), (1,), DType.U8)

        def action(slots: Slots) -> None:
            for slot, allocate in allocators:
                slots[slot] = allocate()
            held = (*tensors(slots), arena()) if series.arena else tensors(slots)
            launch(tuple(map(address, held)), slots[_CAPTURING])

        return action

    def _series(self, series: Series, buffers: Sequence[int]) -> LaunchSeries:
        """The arena comes after the buffers."""
        starts = {base: Pointer(n, 0) for n, base in enumerate(buffers)}
        starts |= {base: Pointer(len(buffers), offset) for base, offset in series.arena.items()}
        places = list(
            dict.fromkeys(p for call in series.launches for p in places_in(call.arguments))
        )
        pointers = [
            Pointer(starts[p.base].buffer, starts[p.base].offset + p.offset * p.dtype.itemsize)
            for p in places
        ]
        slot_of, numbers, launches = {p: n for n, p in enumerate(places)}, [], list[SizedLaunch]()
        for step, sizes, arguments in series.launches:
            slots: dict[int, int] = {}
            for old, value in arguments.items():
                slots[old] = (
                    slot_of[value] if isinstance(value, Place) else len(places) + len(numbers)
                )
                numbers += [] if isinstance(value, Place) else [value]
            parts = step.launches if isinstance(step, LaunchBatch) else [step]
            moved = [Launch(kernel, tuple(slots[n] for n in used)) for kernel, used in parts]
            launches.append(
                (LaunchBatch(tuple(moved)) if step is not parts[0] else moved[0], sizes)
            )
        return LaunchSeries(self._backend, launches, pointers, numbers)
