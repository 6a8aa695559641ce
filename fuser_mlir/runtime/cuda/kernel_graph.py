"""Builds a CUDA graph of kernels node by node. Unlike a capture, that disturbs no other thread."""

import ctypes
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fuser_mlir.runtime.cuda.driver import Gpu, bindings, checked, library

# A CUDA_KERNEL_NODE_PARAMS: the function, the start of a CUlaunchConfig, and the arguments.
_NODE = struct.Struct("=Q28s4xQ24x")
_RELAXED = 2


class KernelGraph:
    """Runs the kernels that are added to it one after another."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._launch = gpu, library().cuGraphLaunch
        self._graph, self._last, self._ready = (ctypes.c_void_p() for _ in range(3))
        with _driver(gpu) as cuda:
            _check(cuda.cuGraphCreate(ctypes.byref(self._graph), 0))
        weakref.finalize(self, _destroy, gpu, self._graph, self._ready).atexit = False

    def add(self, config: Any, function: ctypes.c_void_p, arguments: Any, extra: None) -> int:
        """Takes what `cuLaunchKernelEx` takes, and copies the arguments as that does."""
        packed = _NODE.pack(function.value, config.raw[:28], ctypes.addressof(arguments))
        node, count = ctypes.c_void_p(), ctypes.c_size_t(bool(self._last))
        with _driver(self._gpu) as cuda:
            after = ctypes.byref(self._last) if self._last else None
            _check(
                cuda.cuGraphAddKernelNode_v2(ctypes.byref(node), self._graph, after, count, packed)
            )
        self._last = node
        return 0

    def finish(self) -> None:
        with _driver(self._gpu) as cuda:
            flags = ctypes.c_ulonglong(0)
            _check(cuda.cuGraphInstantiateWithFlags(ctypes.byref(self._ready), self._graph, flags))

    def launch(self, stream: int) -> None:
        if self._launch(self._ready, ctypes.c_void_p(stream)):
            with self._gpu.current():  # as in `launch.py`
                _check(self._launch(self._ready, ctypes.c_void_p(stream)))


def _check(status: int) -> None:
    checked((bindings().CUresult(status),))


@contextmanager
def _driver(gpu: Gpu) -> Iterator[ctypes.CDLL]:
    """Lends the driver in the mode in which its calls do not spoil a capture that is under way."""
    cuda, mode = library(), ctypes.c_int(_RELAXED)
    with gpu.current():
        cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        try:
            yield cuda
        finally:
            cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


def _destroy(gpu: Gpu, graph: ctypes.c_void_p, ready: ctypes.c_void_p) -> None:
    with _driver(gpu) as cuda:
        cuda.cuGraphDestroy(graph)
        if ready:
            cuda.cuGraphExecDestroy(ready)
