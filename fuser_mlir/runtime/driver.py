"""The CUDA driver: devices, memory and kernel launches. It is loaded only when a GPU is wanted."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from fuser_mlir.domain.conversion import convert
from fuser_mlir.domain.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.nvrtc import compile_cubin
from fuser_mlir.runtime.plan import KernelImage
from fuser_mlir.scheduling.device import Device

_OLDEST_ARCH = 80
_PORTABLE_CLUSTER = 8


@cache
def bindings() -> Any:
    from cuda.bindings import driver  # pyright: ignore[reportAttributeAccessIssue]

    return driver


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call."""
    status, *values = result
    if status:
        raise FuserError(f"the CUDA driver reports {status.name}")
    return values[0] if values else None


@cache
def gpu_count() -> int:
    """0 if there is no driver or no GPU. A driver that is there but broken is an error."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    (status,) = bindings().cuInit(0)
    if status.name in ("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY"):
        return 0
    checked((status,))
    return checked(bindings().cuDeviceGetCount())


@cache
def gpu(index: int) -> Gpu:
    if not 0 <= index < gpu_count():
        raise FuserError(f"there is no CUDA device {index}: this machine has {gpu_count()}")
    return Gpu(index)


class Gpu:
    """One device and its primary context, which frameworks use too."""

    def __init__(self, index: int) -> None:
        cuda = bindings()
        self.index, self._handle = index, checked(cuda.cuDeviceGet(index))
        self.name: str = (
            checked(cuda.cuDeviceGetName(128, self._handle)).partition(b"\0")[0].decode()
        )
        arch = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        if arch < _OLDEST_ARCH:
            raise FuserError(
                f"{self.name} is sm_{arch}, and kernels need sm_{_OLDEST_ARCH} or later"
            )
        self.device = Device(
            arch,
            self.attribute("MULTIPROCESSOR_COUNT"),
            self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            _PORTABLE_CLUSTER if self.attribute("CLUSTER_LAUNCH") else 1,
            self.attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
            self.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            self.attribute("MAX_THREADS_PER_BLOCK"),
        )
        self._context = checked(cuda.cuDevicePrimaryCtxRetain(self._handle))
        self._functions: dict[str, Any] = {}

    def attribute(self, name: str) -> int:
        cuda = bindings()
        which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(cuda.cuDeviceGetAttribute(which, self._handle))

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Makes the context current for a while, and lends the driver's functions."""
        cuda = bindings()
        checked(cuda.cuCtxPushCurrent(self._context))
        try:
            yield cuda
        finally:
            cuda.cuCtxPopCurrent()

    def function(self, kernel: KernelImage) -> Any:
        if kernel.source not in self._functions:
            cubin = compile_cubin(kernel.source, self.device.arch).cubin
            with self.current() as cuda:
                module = checked(cuda.cuModuleLoadData(cubin))
                function = checked(cuda.cuModuleGetFunction(module, kernel.name.encode()))
                limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(cuda.cuFuncSetAttribute(function, limit, kernel.shared_bytes))
            self._functions[kernel.source] = function
        return self._functions[kernel.source]

    def launcher(
        self, kernel: KernelImage, sizes: Mapping[str, int]
    ) -> Callable[[Sequence[int], int], None]:
        """A function of the arguments' bits (addresses, or `scalar_bits`) and a stream."""
        cuda, function, grid = bindings(), self.function(kernel), kernel.grid_for(sizes)
        count = len(kernel.scalars)
        # Each argument has an 8-byte cell. Narrower ones are its low bytes.
        cells = (ctypes.c_int64 * (count + len(kernel.size_names) + 1))(
            *[0] * count, *(sizes[n] for n in kernel.size_names)
        )
        table = (ctypes.c_void_p * len(cells))(
            *range(ctypes.addressof(cells), ctypes.addressof(cells) + 8 * len(cells), 8)
        )
        fill, lock = struct.Struct(f"{count}Q").pack_into, threading.Lock()
        head, tail = (
            (function, *grid, *kernel.block, kernel.shared_bytes),
            (ctypes.addressof(table), 0),
        )
        call = cuda.cuLaunchKernel
        if kernel.is_cooperative:
            with self.current():
                resident = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    function, kernel.threads, kernel.shared_bytes
                )
            kernel.check_resident(grid, checked(resident) * self.device.multiprocessors)
            call, tail = cuda.cuLaunchCooperativeKernel, tail[:1]

        def launch(arguments: Sequence[int], stream: int, _alive: object = table) -> None:
            with lock:
                fill(cells, 0, *arguments)
                if call(*head, stream, *tail)[0]:  # this thread may not have our context current
                    with self.current():
                        checked(call(*head, stream, *tail))

        return launch


def scalar_bits(value: Any, dtype: DType) -> int:
    return int(convert(value, dtype).view(f"u{dtype.itemsize}"))
