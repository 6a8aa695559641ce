"""The backends that launch on a GPU: their base, torch's, and that for arrays on the host."""

import copy
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fuser_mlir.domain.conversion import convert
from fuser_mlir.domain.dtypes import DType
from fuser_mlir.runtime.array_info import ArrayInfo, span_of
from fuser_mlir.runtime.arrays import (
    describe_array,
    download,
    empty_strided,
    strided_view,
    torch_dtype,
)
from fuser_mlir.runtime.backend import Action, Backend, Run, Slots, evaluated
from fuser_mlir.runtime.driver import Gpu, checked, gpu_count
from fuser_mlir.runtime.generators import draw_on_gpu, refuse_capture
from fuser_mlir.runtime.launch import launcher
from fuser_mlir.runtime.library import TORCH_FUNCTIONS, call_with_torch, library_function
from fuser_mlir.runtime.plan import KernelImage, LibraryCall, Plan, Release, View
from fuser_mlir.scheduling.device import VECTOR_BYTES


class GpuBackend(Backend):
    address_of: Callable[[Any], int] | None = None
    """For arrays that have no `data_ptr()` method."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.name, self.device = gpu, gpu.name, gpu.device

    def stream_getter(self) -> Callable[[], int]:
        """By default the legacy default stream."""
        return lambda: 0

    def adopt(self, array: Any) -> Any:
        """A caller's array as the backend's actions take it."""
        return array

    def launcher(
        self, kernel: KernelImage, slots: Sequence[int], sizes: Mapping[str, int]
    ) -> Action:
        return launcher(self.gpu, kernel, sizes, slots, self.stream_getter(), self.address_of)


class TorchBackend(GpuBackend):
    """Allocates with torch and launches on its current stream. It never synchronizes."""

    def stream_getter(self) -> Callable[[], int]:
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, self.gpu.index)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        torch, index, element = sys.modules["torch"], self.gpu.index, torch_dtype(dtype)
        # What torch.compile's code allocates with. It skips the dispatcher, and takes no device.
        on_current, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice

        torch.cuda.init()
        if gpu_count() == 1:  # then it is always the current one
            return partial(on_current, shape, strides, element)

        def allocate() -> Any:
            if current() == index:
                return on_current(shape, strides, element)
            return torch.empty_strided(shape, strides, dtype=element, device=f"cuda:{index}")

        return allocate

    def view(
        self, source: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        return source.detach().as_strided(shape, strides, source.storage_offset() + offset)

    def library_caller(self, step: LibraryCall) -> Action:
        torch, function = sys.modules["torch"], library_function(TORCH_FUNCTIONS, step.function)

        def call(slots: Slots) -> None:
            outputs = call_with_torch(torch, function, [slots[slot] for slot in step.operands])
            for number, slot in step.results:
                made, wanted = outputs[number], slots[slot]
                fits = made.stride() == wanted.stride() and made.dtype == wanted.dtype
                aligned = made.data_ptr() % VECTOR_BYTES == 0
                slots[slot] = made if fits and aligned else wanted.copy_(made)

        return call

    def as_bytes(self, array: Any, length: int, is_written: bool) -> Any:
        return array.detach().as_strided((length,), (1,)).view(sys.modules["torch"].uint8)

    def draw(self) -> tuple[int, int]:
        torch = sys.modules["torch"]
        refuse_capture(torch.cuda.is_current_stream_capturing())
        return draw_on_gpu(torch.cuda.default_generators[self.gpu.index])


class DeviceArray:
    """Device memory with the strides, and the offset from alignment, of a host array."""

    def __init__(
        self,
        gpu: Gpu,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DType,
        offset: int = 0,
    ) -> None:
        self.gpu, self.shape, self.strides, self.dtype = gpu, shape, strides, dtype
        self.nbytes = span_of(shape, strides) * dtype.itemsize
        with gpu.current() as cuda:
            memory = checked(cuda.cuMemAlloc(max(self.nbytes + offset, 1)))
        weakref.finalize(self, _free, gpu, memory).atexit = False
        self._address = int(memory) + offset
        self.base: DeviceArray | None = None
        """The array that a view keeps alive."""

    @staticmethod
    def upload(gpu: Gpu, array: Any) -> "DeviceArray":
        info = describe_array(array)
        result = DeviceArray(gpu, info.shape, info.strides, info.dtype, info.address % VECTOR_BYTES)
        with gpu.current() as cuda:
            checked(cuda.cuMemcpyHtoD(result.data_ptr(), info.address, result.nbytes))
        return result

    def view(self, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> "DeviceArray":
        view = copy.copy(self)
        view.base, view.shape, view.strides = self, shape, strides
        view.nbytes = span_of(shape, strides) * self.dtype.itemsize
        view._address += offset * self.dtype.itemsize
        return view

    def download(self) -> Any:
        info = ArrayInfo(self.shape, self.strides, self.dtype, self._address, self.gpu.index)
        return download(info)

    def data_ptr(self) -> int:
        return self._address


def _free(gpu: Gpu, memory: Any) -> None:
    with gpu.current() as cuda:
        cuda.cuMemFree(memory)


class DeviceArrayBackend(GpuBackend):
    def adopt(self, array: Any) -> Any:
        return DeviceArray.upload(self.gpu, array)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        return partial(DeviceArray, self.gpu, shape, strides, dtype)

    def view(
        self, source: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        return source.view(shape, strides, offset)

    def to_host(self, array: Any) -> Any:
        return array.download()

    def fill(self, array: Any, values: Any) -> None:
        staged = empty_strided(array.shape, array.strides, array.dtype)
        staged[...] = convert(values, array.dtype)
        with self.gpu.current() as cuda:
            checked(cuda.cuMemcpyHtoD(array.data_ptr(), staged.ctypes.data, array.nbytes))


class CopyingBackend(DeviceArrayBackend):
    """Copies NumPy arrays to the GPU, and the results back. Views are taken on the host."""

    def prepare(self, plan: Plan, sizes: Mapping[str, int]) -> Run:
        views = {s.slot: s for s in plan.steps if isinstance(s, View) and s.slot in plan.outputs}
        stored = tuple(views[slot].source if slot in views else slot for slot in plan.outputs)
        steps = (
            Release(tuple(set(step.slots).difference(stored)))
            if isinstance(step, Release)
            else step
            for step in plan.steps
        )
        on_device = super().prepare(replace(plan, steps=tuple(steps), outputs=stored), sizes)

        def run(inputs: Sequence[Any]) -> list[Any]:
            uploaded = [self.adopt(x) if hasattr(x, "strides") else x for x in inputs]
            on_host = dict(enumerate(inputs))
            for slot, array in zip(stored, on_device(uploaded), strict=True):
                if slot not in on_host:
                    on_host[slot] = array.download()
            for slot in plan.updated:
                inputs[slot][...] = uploaded[slot].download()
            for slot, source, shape, strides, offset in views.values():
                window = evaluated(shape, sizes), evaluated(strides, sizes), offset.evaluate(sizes)
                on_host[slot] = strided_view(on_host[source], *window)
            return [on_host[slot] for slot in plan.outputs]

        return run
