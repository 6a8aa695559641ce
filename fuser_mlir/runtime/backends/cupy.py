"""Runs plans on CuPy's arrays."""

import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import row_major_strides, span_of
from fuser_mlir.runtime.backends.base import Action, Slots
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.cuda.driver import Gpu, gpu_count
from fuser_mlir.runtime.library import library_function
from fuser_mlir.runtime.library.generators import draw_on_host, refuse_capture
from fuser_mlir.runtime.library.with_cupy import cupy_functions
from fuser_mlir.runtime.plans.plan import LibraryCall
from fuser_mlir.target.device import VECTOR_BYTES


class CupyBackend(GpuBackend):
    """Allocates from CuPy's pool and launches on its current stream. It never synchronizes."""

    address_of = attrgetter("data.ptr")

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self._cupy: Any = sys.modules["cupy"]

    def stream_getter(self) -> Callable[[], int]:
        current, index = self._cupy.cuda.get_current_stream, self.gpu.index
        return lambda: current(index).ptr

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        cupy, element = self._cupy, dtype.allocated_as.numpy
        try:
            cupy.ndarray((0,), element)
        except (TypeError, ValueError):
            raise FuserError(f"CuPy {cupy.__version__} has no arrays of {element}") from None
        if 0 in shape or strides == row_major_strides(shape):
            return self._on_device(partial(cupy.ndarray, shape, element))
        nbytes = span_of(shape, strides) * dtype.itemsize
        steps = tuple(stride * dtype.itemsize for stride in strides)
        return self._on_device(lambda: cupy.ndarray(shape, element, cupy.cuda.alloc(nbytes), steps))

    def view(
        self, source: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        size = source.itemsize
        first = source.data if 0 in shape else source.data + offset * size
        return self._cupy.ndarray(shape, source.dtype, first, tuple(s * size for s in strides))

    def library_caller(self, step: LibraryCall) -> Action:
        function = library_function(cupy_functions(self._cupy, self.draw), step.function)

        def call(slots: Slots) -> None:
            outputs = function(*(slots[slot] for slot in step.operands))
            for number, slot in step.results:
                result, buffer = self._cupy.asarray(outputs[number]), slots[slot]
                fits = result.strides == buffer.strides and result.dtype == buffer.dtype
                if fits and result.data.ptr % VECTOR_BYTES == 0:
                    slots[slot] = result
                else:
                    buffer[...] = result.astype(buffer.dtype, copy=False)

        return self._on_device(call)

    def draw(self) -> tuple[int, int]:
        stream = self._cupy.cuda.get_current_stream(self.gpu.index)
        refuse_capture(bool(stream.ptr) and stream.is_capturing())
        return draw_on_host()

    def _on_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if gpu_count() == 1:  # then it is always the current one
            return function

        def on_device(*arguments: Any) -> Any:
            with self._cupy.cuda.Device(self.gpu.index):
                return function(*arguments)

        return on_device
