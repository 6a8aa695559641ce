"""Runs plans on CUDA arrays that are known only through DLPack.

The protocol cannot say which stream a library is using. So kernels run on the legacy default
stream, which the producers make wait for the inputs, and which consumers wait for in turn.

An input's memory is held until the kernels have run, and a caller that is over 32 calls ahead of
the GPU waits. Outputs come from the driver's stream-ordered pool. The next call frees those that
were dropped, after all the work that is then queued on the GPU.
"""

import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo
from fuser_mlir.runtime.arrays.dlpack import Loan, borrow, lend
from fuser_mlir.runtime.backends.base import Action, Run
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.cuda.driver import Gpu, checked
from fuser_mlir.runtime.plans.plan import LibraryCall, Plan

_MAX_QUEUED_CALLS = 32
"""A caller that is further ahead of the GPU waits, so that dead inputs do not pile up."""


class DLPackBackend(GpuBackend):
    address_of = attrgetter("info.address")

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self.device = gpu.device._replace(has_library=False)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        info, pool = ArrayInfo(shape, strides, dtype, 0, self.gpu.index), _pool(self.gpu)

        def allocate() -> Loan:
            block = pool.allocate(info.nbytes)
            return Loan(info._replace(address=block.address), block)

        return allocate

    def view(
        self, source: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        address = source.info.address + offset * source.info.dtype.itemsize
        return source._replace(
            info=source.info._replace(shape=shape, strides=strides, address=address)
        )

    def library_caller(self, step: LibraryCall) -> Action:
        raise FuserError(
            f"{step.function} is a call to the inputs' own library, which on a GPU must be torch, "
            "CuPy or JAX: convert the inputs with the from_dlpack of one of them"
        )

    def prepare(self, plan: Plan, sizes: Mapping[str, int]) -> Run:
        on_loans, lender, pool = super().prepare(plan, sizes), _returns(self.gpu), _pool(self.gpu)

        def run(inputs: Sequence[Any]) -> list[Any]:
            loans = [x if isinstance(x, Number) else borrow(x) for x in inputs]
            try:
                outputs = on_loans(loans)
            finally:
                lender.return_later(loans)
            like = next((x for x in inputs if hasattr(x, "__array_namespace__")), None)
            for position, (slot, output) in enumerate(zip(plan.outputs, outputs, strict=True)):
                if slot < len(inputs):
                    outputs[position] = inputs[slot]
                elif isinstance(output, Loan):
                    pool.share(output.owner)
                    outputs[position] = lend(output, like)
            return outputs

        return run


class _Block:
    def __init__(self, address: int, release: Callable[[int], None]) -> None:
        self.address = address
        weakref.finalize(self, release, address).atexit = False


class _Pool:
    """Allocates from the driver's stream-ordered memory pool.

    A consumer may drop a block while its own kernels are still queued on a stream that we do not
    know. So a block that was shared is freed only behind all the work in the context.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._shared: set[int] = set()
        self._dropped: deque[int] = deque()
        self._lock = threading.Lock()

    def allocate(self, nbytes: int) -> _Block:
        with self._lock, self._gpu.current() as cuda:
            if dropped := [self._dropped.popleft() for _ in range(len(self._dropped))]:
                if not self._shared.isdisjoint(dropped):
                    self._gpu.follow_all_streams()
                    self._shared.difference_update(dropped)
                for address in dropped:
                    checked(cuda.cuMemFreeAsync(address, 0))
            address = int(checked(cuda.cuMemAllocAsync(max(nbytes, 1), 0)))
        return _Block(address, self._dropped.append)

    def share(self, owner: object) -> None:
        if isinstance(owner, _Block):
            self._shared.add(owner.address)


class _Returns:
    """Keeps the inputs of each call until its kernels have run, and then lets go of them."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._calls: queue.Queue[tuple[Any, object]] = queue.Queue(_MAX_QUEUED_CALLS)
        threading.Thread(target=self._work, name="fuser-mlir-dlpack", daemon=True).start()

    def return_later(self, loans: object) -> None:
        with self._gpu.current() as cuda:
            flags = cuda.CUevent_flags
            event = checked(
                cuda.cuEventCreate(flags.CU_EVENT_DISABLE_TIMING | flags.CU_EVENT_BLOCKING_SYNC)
            )
            checked(cuda.cuEventRecord(event, 0))
        self._calls.put((event, loans))

    def _work(self) -> None:
        with self._gpu.current() as cuda:
            # Else waiting here would break a graph that another thread is capturing.
            relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            cuda.cuThreadExchangeStreamCaptureMode(relaxed)
            while True:
                event, loans = self._calls.get()
                cuda.cuEventSynchronize(event)
                cuda.cuEventDestroy(event)
                del loans


_pool, _returns = cache(_Pool), cache(_Returns)
