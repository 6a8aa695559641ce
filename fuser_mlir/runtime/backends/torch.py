"""Runs plans on torch's CUDA tensors."""

import sys
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.runtime.arrays.kinds import torch_dtype
from fuser_mlir.runtime.backends.base import Action, Slots
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.cuda.driver import gpu_count
from fuser_mlir.runtime.library import (
    TORCH_FUNCTIONS,
    TORCH_PRODUCTS,
    call_with_torch,
    library_function,
)
from fuser_mlir.runtime.library.generators import draw_on_gpu, refuse_capture
from fuser_mlir.runtime.plans.plan import LibraryCall
from fuser_mlir.target.device import VECTOR_BYTES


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

    def inner_viewer(self) -> Callable[..., Any]:
        """This is what torch.compile's code makes views with. It skips the dispatcher."""
        return sys.modules["torch"]._C._dynamo.guards._reinterpret_tensor

    def library_caller(self, step: LibraryCall) -> Action:
        if step.function in TORCH_PRODUCTS:
            return _product_caller(step)
        torch, function = sys.modules["torch"], library_function(TORCH_FUNCTIONS, step.function)

        def call(slots: Slots) -> None:
            outputs = call_with_torch(torch, function, [slots[slot] for slot in step.operands])
            for number, slot in step.results:
                result, buffer = outputs[number], slots[slot]
                fits = result.stride() == buffer.stride() and result.dtype == buffer.dtype
                aligned = result.data_ptr() % VECTOR_BYTES == 0
                slots[slot] = result if fits and aligned else buffer.copy_(result)

        return call

    def as_bytes(self, array: Any, length: int, is_written: bool) -> Any:
        return array.detach().as_strided((length,), (1,)).view(sys.modules["torch"].uint8)

    def draw(self) -> tuple[int, int]:
        torch = sys.modules["torch"]
        refuse_capture(torch.cuda.is_current_stream_capturing())
        return draw_on_gpu(torch.cuda.default_generators[self.gpu.index])


def _product_caller(step: LibraryCall) -> Action:
    torch, function = sys.modules["torch"], TORCH_PRODUCTS[step.function]
    arguments = itemgetter(step.results[0][1], *step.operands)

    def call(slots: Slots) -> None:
        if torch.is_grad_enabled():  # a fusion records no gradients
            with torch.no_grad():
                function(torch, *arguments(slots))
        else:
            function(torch, *arguments(slots))

    return call
