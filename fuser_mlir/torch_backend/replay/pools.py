"""Holds the memory of CUDA graphs, which share it as long as no results lie in it."""

import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage

from fuser_mlir.runtime.cuda.driver import checked, gpu
from fuser_mlir.runtime.cuda.kernel_graph import overlap_kernels

_NON_BLOCKING = 1


class Loan:
    """Tells whether any tensor that was made after this object still uses some storages."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._held = [(x, x.untyped_storage()) for x in tensors]
        self._handles = [storage._cdata for _, storage in self._held]
        self._uses = self._count()

    @property
    def is_returned(self) -> bool:
        return self._count() == self._uses

    def _count(self) -> int:
        return sum(map(torch._C._storage_Use_Count, self._handles))


class Pool:
    """Its graphs run on one stream, and hold its lock until their results are copied or lent."""

    def __init__(self, device: torch.device) -> None:
        self.lock, self._device = threading.RLock(), device
        self._loan = Loan([])
        self._first: torch.cuda.CUDAGraph | None = None
        # cuBLAS has a workspace for each stream. That of a new one will lie in this pool.
        with gpu(device.index).current() as cuda:
            stream = int(checked(cuda.cuStreamCreate(_NON_BLOCKING)))
        self._stream = torch.cuda.ExternalStream(stream, device)

    @property
    def is_free(self) -> bool:
        return self._loan.is_returned

    def waits_for_another(self, loan: Loan) -> bool:
        return self._loan is not loan and not self.is_free

    def lend(self, loan: Loan) -> None:
        self._loan = loan

    @contextmanager
    def capture(self) -> Iterator[torch.cuda.CUDAGraph]:
        graph, pool = torch.cuda.CUDAGraph(keep_graph=True), self._first and self._first.pool()
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            with torch.inference_mode(False), torch.no_grad():  # it writes the generator's state
                graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                yield graph
            finally:
                graph.capture_end()
            overlap_kernels(gpu(self._device.index), ctypes.c_void_p(graph.raw_cuda_graph()))
            graph.instantiate()
        self._first = self._first or graph

    def borrowed(self, storage: UntypedStorage) -> UntypedStorage:
        """Returns the same memory as a storage that keeps the pool alive, but no block in it."""
        twin: Any = torch._C._construct_storage_from_data_pointer(
            storage.data_ptr(), storage.device, storage.nbytes()
        )
        vars(twin)["graph"] = self._first
        return twin


_SCRATCH = WeakValueDictionary[tuple[torch.device, int], Pool]()


def scratch_pool(device: torch.device, stream: int) -> Pool:
    """Returns the pool of all the graphs on a stream that lend nothing."""
    return _SCRATCH.get((device, stream)) or _SCRATCH.setdefault((device, stream), Pool(device))


def is_lent(tensor: Tensor) -> bool:
    return "graph" in vars(tensor.untyped_storage())
