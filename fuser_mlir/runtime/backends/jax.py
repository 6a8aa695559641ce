"""Runs plans on JAX's CUDA arrays. XLA allocates all the memory.

XLA does not lend its stream, so kernels run on the legacy default stream, between two fences.
DLPack makes our stream wait for each input and each fresh array. Then a *token*, an array that is
ready when our kernels are done, goes into a small XLA program together with all the arrays that
they used. So XLA itself knows those to be in use until then, whether the caller drops, deletes or
donates them. The program returns the outputs, which are donated to it and therefore not copied.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, dense_order, is_row_major, span_of
from fuser_mlir.runtime.arrays.dlpack import DLPackArray, Loan
from fuser_mlir.runtime.arrays.jax_arrays import (
    JaxView,
    read_view,
    refuse_narrowing,
    write_view,
)
from fuser_mlir.runtime.arrays.kinds import describe_array
from fuser_mlir.runtime.backends.base import Action, Run, Slots
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.backends.host_copy import DeviceArray
from fuser_mlir.runtime.cuda.driver import Gpu, checked
from fuser_mlir.runtime.library import library_function
from fuser_mlir.runtime.library.generators import draw_on_host
from fuser_mlir.runtime.library.with_jax import jax_functions
from fuser_mlir.runtime.plans.plan import Allocate, LibraryCall, Plan, Release, View

_ATTENTION_OPTIONS = slice(3, 6)
"""These operands must be Python numbers when JAX traces attention."""


class _JaxBuffer(NamedTuple):
    """Holds a JAX array, or a strided view of its memory."""

    address: int
    array: Any
    info: ArrayInfo
    """This describes the whole array, even for a view."""
    window: JaxView | None = None


class JaxBackend(GpuBackend):
    address_of = attrgetter("address")

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self._jax: Any = sys.modules["jax"]

    def adopt(self, array: Any, window: JaxView | None = None) -> _JaxBuffer:
        info = describe_array(array)
        return _JaxBuffer(info.address, array, info, window)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        window = None if is_row_major(shape, strides) else JaxView((0,), shape, strides, 0)
        stored = (span_of(shape, strides),) if window else shape
        empty, wide = _empty(self._jax, self.gpu.index, stored, dtype), self._jax.enable_x64

        def allocate() -> _JaxBuffer:
            with wide(True):
                return self.adopt(empty(), window)

        return allocate

    def view(
        self, source: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        info = source.info
        address = source.address + offset * info.dtype.itemsize
        order = dense_order(info.shape, info.strides)
        assert order is not None
        first = (address - info.address) // info.dtype.itemsize
        return source._replace(address=address, window=JaxView(order, shape, strides, first))

    def library_caller(self, step: LibraryCall) -> Action:
        jax, is_attention = self._jax, step.function.startswith("attention")
        library_function(jax_functions(jax, None), step.function)

        def call(slots: Slots) -> None:
            operands, seed = [slots[slot] for slot in step.operands], None
            if is_attention:
                options = operands[_ATTENTION_OPTIONS] = [
                    x if isinstance(x, Number) else self._publish([x], [])[0].item()
                    for x in operands[_ATTENTION_OPTIONS]
                ]
                if options[0] and step.function == "attention":
                    seed = np.array(draw_on_host(), np.int64)
            # Numbers go by their text, as NaN, which stands for no scale, equals nothing.
            forms = tuple(x.window if isinstance(x, _JaxBuffer) else repr(x) for x in operands)
            wanted = tuple((n, slots[s].info.dtype, slots[s].window) for n, s in step.results)
            arrays = [x.array for x in operands if isinstance(x, _JaxBuffer)]
            with jax.enable_x64(True):
                results = _library(jax)(self._token(), arrays, seed, step.function, forms, wanted)
            for (_, slot), array in zip(step.results, results, strict=True):
                slots[slot] = self.adopt(array, slots[slot].window)

        return call

    def prepare(self, plan: Plan, sizes: Mapping[str, int]) -> Run:
        steps = tuple(step for step in plan.steps if not isinstance(step, Release))
        every_slot = tuple(range(plan.slot_count))
        fill_slots = super().prepare(replace(plan, steps=steps, outputs=every_slot), sizes)
        dtypes = {step.slot: step.dtype for step in steps if isinstance(step, Allocate)}
        views = {step.slot: step.source for step in steps if isinstance(step, View)}
        new_slots = [
            slot for slot in dict.fromkeys(plan.outputs) if slot in dtypes or slot in views
        ]
        for slot, source in views.items():
            if source in dtypes:
                dtypes[slot] = dtypes[source]
        output_types = [dtypes.get(slot) for slot in plan.outputs]

        def run(inputs: Sequence[Any]) -> list[Any]:
            refuse_narrowing(self._jax, output_types)
            try:
                slots = fill_slots([x if isinstance(x, Number) else self.adopt(x) for x in inputs])
                results = self._publish([slots[slot] for slot in new_slots], slots, donate=True)
            except BaseException:  # XLA has not been told what our queued kernels use
                with self.gpu.current() as cuda:
                    checked(cuda.cuStreamSynchronize(0))
                raise
            slots[: len(inputs)] = inputs
            for slot, array in zip(new_slots, results, strict=True):
                slots[slot] = array
            return [slots[slot] for slot in plan.outputs]

        return run

    def _publish(self, wanted: list[_JaxBuffer], used: Slots, donate: bool = False) -> list[Any]:
        """Returns JAX arrays with the values that `wanted` will have once our kernels have run."""
        donated = {id(x.array): x.array for x in wanted if donate and x.window is None}
        kept = {
            id(x.array): x.array
            for x in (*wanted, *used)
            if isinstance(x, _JaxBuffer) and id(x.array) not in donated
        }
        positions = {key: position for position, key in enumerate((*donated, *kept))}
        reads = tuple((positions[id(x.array)], x.window) for x in wanted)
        with self._jax.enable_x64(True):
            return _fence(self._jax)(self._token(), [*donated.values()], [*kept.values()], reads)

    def _token(self) -> Any:
        return self._jax.dlpack.from_dlpack(_token_memory(self.gpu))


@cache
def _token_memory(gpu: Gpu) -> DLPackArray:
    memory = DeviceArray.upload(gpu, np.zeros(4, np.int32))
    return DLPackArray(Loan(ArrayInfo((4,), (1,), DType.I32, memory.data_ptr(), gpu.index), memory))


@lru_cache(maxsize=1024)
def _empty(jax: Any, index: int, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
    on_device = jax.sharding.SingleDeviceSharding(_device(jax, index))
    return jax.jit(lambda: jax.lax.empty(shape, dtype.allocated_as.numpy), out_shardings=on_device)


def _device(jax: Any, index: int) -> Any:
    return next(d for d in jax.local_devices(backend="cuda") if d.local_hardware_id == index)


@cache
def _fence(jax: Any) -> Callable[..., list[Any]]:
    @partial(jax.jit, donate_argnums=1, static_argnums=3, keep_unused=True)
    def fuser_mlir_fence(token: Any, donated: Any, kept: Any, reads: Any) -> list[Any]:
        _, arrays = jax.lax.optimization_barrier((token, [*donated, *kept]))
        return [read_view(jax, arrays[position], window) for position, window in reads]

    return fuser_mlir_fence


@cache
def _library(jax: Any) -> Callable[..., list[Any]]:
    @partial(jax.jit, static_argnums=(3, 4, 5), keep_unused=True)
    def fuser_mlir_library(
        token: Any, arrays: Any, seed: Any, name: str, forms: Any, wanted: Any
    ) -> list[Any]:
        ready = iter(jax.lax.optimization_barrier((token, arrays))[1])
        operands = [
            _number(form) if isinstance(form, str) else read_view(jax, next(ready), form)
            for form in forms
        ]
        with jax.default_matmul_precision("highest"):
            outputs = jax_functions(jax, seed)[name](*operands)
        return [
            write_view(jax, jax.numpy.asarray(outputs[number]).astype(dtype.numpy), window)
            for number, dtype, window in wanted
        ]

    return fuser_mlir_library


def _number(text: str) -> Number:
    return text == "True" if text in ("True", "False") else float(text)
