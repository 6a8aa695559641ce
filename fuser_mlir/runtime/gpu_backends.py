"""The backends that launch on a GPU: for torch's CUDA tensors, and for arrays on the host."""

import sys
import weakref
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fuser_mlir.domain.dtypes import DType
from fuser_mlir.runtime.arrays import describe_array, empty_strided, span_of, torch_dtype
from fuser_mlir.runtime.backend import Action, Backend, Run, Slots
from fuser_mlir.runtime.driver import Gpu, checked, scalar_bits
from fuser_mlir.runtime.plan import KernelImage, Plan
from fuser_mlir.scheduling.device import VECTOR_BYTES


class GpuBackend(Backend):
    """Its arrays have a `data_ptr()` method."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.name, self.device = gpu, gpu.name, gpu.device

    @abstractmethod
    def stream_getter(self) -> Callable[[], int]: ...

    def launcher(
        self, kernel: KernelImage, slots: Sequence[int], sizes: Mapping[str, int]
    ) -> Action:
        launch, stream = self.gpu.launcher(kernel, sizes), self.stream_getter()
        if not any(kernel.scalars):
            return lambda values: launch([values[slot].data_ptr() for slot in slots], stream())
        arguments = list(zip(slots, kernel.scalars, strict=True))

        def action(values: Slots) -> None:
            bits = [
                scalar_bits(values[s], dtype) if dtype else values[s].data_ptr()
                for s, dtype in arguments
            ]
            launch(bits, stream())

        return action


class TorchBackend(GpuBackend):
    """Allocates with torch and launches on its current stream. It never synchronizes."""

    def stream_getter(self) -> Callable[[], int]:
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, self.gpu.index)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        like = sys.modules["torch"].empty(
            0, dtype=torch_dtype(dtype), device=f"cuda:{self.gpu.index}"
        )
        return partial(like.new_empty_strided, shape, strides)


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

    @staticmethod
    def upload(gpu: Gpu, array: Any) -> "DeviceArray":
        info = describe_array(array)
        result = DeviceArray(gpu, info.shape, info.strides, info.dtype, info.address % VECTOR_BYTES)
        with gpu.current() as cuda:
            checked(cuda.cuMemcpyHtoD(result.data_ptr(), info.address, result.nbytes))
        return result

    def download(self) -> Any:
        array = empty_strided(self.shape, self.strides, self.dtype)
        with self.gpu.current() as cuda:
            checked(cuda.cuMemcpyDtoH(array.ctypes.data, self._address, self.nbytes))
        return array

    def data_ptr(self) -> int:
        return self._address


def _free(gpu: Gpu, memory: Any) -> None:
    with gpu.current() as cuda:
        cuda.cuMemFree(memory)


class DeviceArrayBackend(GpuBackend):
    def stream_getter(self) -> Callable[[], int]:
        return lambda: 0

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        return partial(DeviceArray, self.gpu, shape, strides, dtype)


class CopyingBackend(DeviceArrayBackend):
    """Copies NumPy arrays to the GPU, and the results back."""

    def prepare(self, plan: Plan, sizes: Mapping[str, int]) -> Run:
        on_device = super().prepare(plan, sizes)

        def run(inputs: Sequence[Any]) -> list[Any]:
            uploaded = [
                DeviceArray.upload(self.gpu, x) if hasattr(x, "strides") else x for x in inputs
            ]
            outputs = zip(plan.outputs, on_device(uploaded), strict=True)
            return [
                inputs[slot] if slot < len(inputs) else array.download() for slot, array in outputs
            ]

        return run
