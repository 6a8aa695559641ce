"""Wraps the CUDA driver's devices and modules. The driver starts only when a GPU is wanted."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.target.device import DEFAULT_DEVICE, Device

_OLDEST_ARCH, _OVERLAPPING_ARCH = 80, 90
_PORTABLE_CLUSTER = 8
_ON_THE_HOST = "set FUSER_DEVICE=simulator to run host arrays without the GPU"


@cache
def bindings() -> Any:
    from cuda.bindings import driver  # pyright: ignore[reportAttributeAccessIssue]

    return driver


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def _first_process() -> int:
    """Returns the process that started the driver."""
    return os.getpid()


def _is_forked() -> bool:
    torch = sys.modules.get("torch")
    return _first_process() != os.getpid() or bool(torch and torch.cuda._is_in_bad_fork())


def checked(result: tuple[Any, ...]) -> Any:
    """Returns the value of a driver call, or raises its error."""
    status, *values = result
    if status and _is_forked():
        raise FuserError(
            "CUDA was started before this process was forked, and cannot be used in a child: "
            f'start it with multiprocessing\'s method "spawn", or {_ON_THE_HOST}'
        )
    if status:
        raise FuserError(f"the CUDA driver reports {status.name}")
    return values[0] if values else None


@cache
def gpu_count() -> int:
    """Returns 0 if there is no driver or no GPU. A driver that is there but broken is an error."""
    try:
        library()
    except OSError:
        return 0
    _first_process()
    (status,) = bindings().cuInit(0)
    if status.name in ("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY"):
        return 0
    checked((status,))
    return checked(bindings().cuDeviceGetCount())


@cache
def gpu(index: int) -> Gpu:
    if not 0 <= index < gpu_count():
        raise FuserError(f"there is no CUDA device {index}: this machine has {gpu_count()}")
    _check_driver()
    return Gpu(index)


def _check_driver() -> None:
    """A driver loads the kernels of any NVRTC of its own major release, or of an earlier one."""
    version, needed = checked(bindings().cuDriverGetVersion()), bindings().CUDA_VERSION // 1000
    if version // 1000 < needed:
        raise FuserError(
            f"the driver supports CUDA {version // 1000}.{version % 1000 // 10}, and the kernels "
            f"are compiled for CUDA {needed}: update it, install fuser-mlir[cu12] for a driver of "
            f"CUDA 12, or {_ON_THE_HOST}"
        )


class Gpu:
    """Holds one device and its primary context, which frameworks use too."""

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
                f"{self.name} is sm_{arch}, and kernels need sm_{_OLDEST_ARCH} or later: "
                f"choose another with CUDA_VISIBLE_DEVICES, or {_ON_THE_HOST}"
            )
        self.device = Device(
            arch,
            self.attribute("MULTIPROCESSOR_COUNT"),
            self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            _PORTABLE_CLUSTER if self.attribute("CLUSTER_LAUNCH") else 1,
            self.attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
            self.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            self.attribute("MAX_THREADS_PER_BLOCK"),
            self._bandwidth() or DEFAULT_DEVICE.bandwidth,
            self.attribute("CLOCK_RATE") // 1000 or DEFAULT_DEVICE.megahertz,
            self.attribute("L2_CACHE_SIZE") or DEFAULT_DEVICE.cache_bytes,
        )
        self._context = checked(cuda.cuDevicePrimaryCtxRetain(self._handle))
        self._functions: dict[tuple[str, int, bool], Any] = {}
        self.overlapping: set[int] = set()
        """These loaded functions wait for the kernel ahead of them, and so may start early."""

    def _bandwidth(self) -> int:
        """Memory moves a bus of bits twice in each cycle. Some devices report 0 for either."""
        kilohertz, bits = map(self.attribute, ("MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH"))
        return 2 * kilohertz * bits // 8 // 10**6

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

    def follow_default_stream(self, stream: int) -> None:
        """Makes a stream wait for all that is now queued on the legacy default stream."""
        with self.current() as cuda:
            checked(cuda.cuEventRecord(self._events[0], 0))
            checked(cuda.cuStreamWaitEvent(stream, self._events[0], 0))

    def follow_stream(self, stream: int) -> None:
        """Makes the legacy default stream wait for all that is now queued on another."""
        with self.current() as cuda:
            event = checked(cuda.cuEventCreate(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            checked(cuda.cuEventRecord(event, stream))
            checked(cuda.cuStreamWaitEvent(0, event, 0))
            cuda.cuEventDestroy(event)

    def follow_all_streams(self) -> None:
        """Makes the legacy default stream wait for all that is now queued in the context."""
        with self.current() as cuda:
            checked(cuda.cuCtxRecordEvent(self._context, self._events[1]))
            checked(cuda.cuStreamWaitEvent(0, self._events[1], 0))

    @cached_property
    def _events(self) -> list[Any]:
        """Threads may share them: to record one again can only make a wait cover more."""
        cuda = bindings()
        untimed = cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return [checked(cuda.cuEventCreate(untimed)) for _ in range(2)]

    def function(self, kernel: KernelImage, is_polled: bool = False) -> Any:
        """A polled kernel is loaded apart from the usual one, so that it has its own variables."""
        key = kernel.source, kernel.shared_bytes, is_polled
        if key not in self._functions:
            cubin = kernel.compiled(self.device.arch).cubin
            with self.current() as cuda:
                module = checked(cuda.cuModuleLoadData(cubin))
                function = checked(cuda.cuModuleGetFunction(module, kernel.name.encode()))
                limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(cuda.cuFuncSetAttribute(function, limit, kernel.shared_bytes))
            self._functions.setdefault(key, function)
            if self.device.arch >= _OVERLAPPING_ARCH:
                self.overlapping.add(int(function))
        return self._functions[key]

    def resident_blocks(self, kernel: KernelImage) -> int:
        """Returns how many of the kernel's blocks the device holds at once."""
        function = self.function(kernel)
        with self.current() as cuda:
            per_multiprocessor = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                function, kernel.threads, kernel.shared_bytes
            )
        return checked(per_multiprocessor) * self.device.multiprocessors
