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
_RELAXED = 2  # a CUstreamCaptureMode
_KERNEL_NODE = 0  # a CUgraphNodeType
_COOPERATIVE, _ATTRIBUTE_BYTES = 2, 64  # a CUlaunchAttributeID, and the size of any such value
_PLAIN_EDGE, _PROGRAMMATIC_EDGE = bytes(8), struct.pack("=3B5x", 1, 0, 1)
"""A CUgraphEdgeData has the ports at both ends of an edge, and its type."""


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
        overlap_kernels(self._gpu, self._graph)
        with _driver(self._gpu) as cuda:
            flags = ctypes.c_ulonglong(0)
            _check(cuda.cuGraphInstantiateWithFlags(ctypes.byref(self._ready), self._graph, flags))

    def launch(self, stream: int) -> None:
        if self._launch(self._ready, ctypes.c_void_p(stream)):
            with self._gpu.current():  # as in `launch.py`
                _check(self._launch(self._ready, ctypes.c_void_p(stream)))


def overlap_kernels(gpu: Gpu, graph: ctypes.c_void_p) -> None:
    """Lets each generated kernel in a graph start while the kernel before it is finishing.

    CUDA calls this programmatic dependent launch. It is safe because each such kernel begins by
    waiting until the results of the earlier ones are in memory.
    """
    with _driver(gpu) as cuda:
        for before, after in _plain_edges(cuda, graph) if gpu.overlapping else ():
            are_kernels = _is_plain_kernel(cuda, before) and _is_plain_kernel(cuda, after)
            if are_kernels and _function_of(cuda, after) in gpu.overlapping:
                ends, one = (ctypes.byref(before), ctypes.byref(after)), ctypes.c_size_t(1)
                _check(cuda.cuGraphRemoveDependencies_v2(graph, *ends, _PLAIN_EDGE, one))
                _check(cuda.cuGraphAddDependencies_v2(graph, *ends, _PROGRAMMATIC_EDGE, one))


def _plain_edges(
    cuda: ctypes.CDLL, graph: ctypes.c_void_p
) -> list[tuple[ctypes.c_void_p, ctypes.c_void_p]]:
    count = ctypes.c_size_t()
    _check(cuda.cuGraphGetEdges_v2(graph, None, None, None, ctypes.byref(count)))
    if not count.value:
        return []
    starts, ends, kinds = ((ctypes.c_uint64 * count.value)() for _ in range(3))
    _check(cuda.cuGraphGetEdges_v2(graph, starts, ends, kinds, ctypes.byref(count)))
    edges = zip(starts, ends, kinds, strict=True)
    return [(ctypes.c_void_p(a), ctypes.c_void_p(b)) for a, b, kind in edges if not kind]


def _is_plain_kernel(cuda: ctypes.CDLL, node: ctypes.c_void_p) -> bool:
    """Returns whether a node launches a kernel that is not cooperative."""
    kind, is_cooperative = ctypes.c_int(), ctypes.create_string_buffer(_ATTRIBUTE_BYTES)
    _check(cuda.cuGraphNodeGetType(node, ctypes.byref(kind)))
    if kind.value != _KERNEL_NODE:
        return False
    _check(cuda.cuGraphKernelNodeGetAttribute(node, _COOPERATIVE, is_cooperative))
    return not struct.unpack_from("=i", is_cooperative)[0]


def _function_of(cuda: ctypes.CDLL, node: ctypes.c_void_p) -> int:
    parameters = ctypes.create_string_buffer(_NODE.size)
    _check(cuda.cuGraphKernelNodeGetParams_v2(node, parameters))
    return _NODE.unpack(parameters)[0]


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
