"""Runs plans on host arrays, by copying them to and from memory that the driver allocates."""

import copy
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, span_of
from fuser_mlir.runtime.arrays.copies import download, empty_strided
from fuser_mlir.runtime.arrays.kinds import describe_array, strided_view
from fuser_mlir.runtime.backends.base import Action, Run, evaluated
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.backends.polled_launch import polled_launcher
from fuser_mlir.runtime.cuda.driver import Gpu, checked
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.runtime.plans.plan import Plan, Release, View
from fuser_mlir.target.device import VECTOR_BYTES


class DeviceArray:
    """Holds device memory with the strides, and the offset from alignment, of a host array."""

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
        """A view keeps this array alive."""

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


class CopyingBackend(GpuBackend):
    """Copies NumPy arrays to the GPU, and the results back. Views are taken on the host."""

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        return partial(DeviceArray, self.gpu, shape, strides, dtype)

    def view(
        self, source: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        return source.view(shape, strides, offset)

    def launcher(
        self, kernel: KernelImage, slots: Sequence[int], sizes: Mapping[str, int]
    ) -> Action:
        if kernel.index_sites:
            return polled_launcher(self.gpu, kernel, sizes, slots)
        return super().launcher(kernel, slots, sizes)

    def to_host(self, array: Any) -> Any:
        return array.download()

    def fill(self, array: Any, values: Any) -> None:
        staged = empty_strided(array.shape, array.strides, array.dtype)
        staged[...] = convert(values, array.dtype)
        with self.gpu.current() as cuda:
            checked(cuda.cuMemcpyHtoD(array.data_ptr(), staged.ctypes.data, array.nbytes))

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
            uploaded = [
                DeviceArray.upload(self.gpu, x) if hasattr(x, "strides") else x for x in inputs
            ]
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
