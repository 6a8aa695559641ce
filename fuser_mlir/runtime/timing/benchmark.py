"""Times a call's launches on a GPU with a cold cache, and leaves the caller's state as it was.

A large device copy runs before each launch. It pushes the launch's data out of the L2 cache, which
would make a small case look faster than memory allows, and it keeps the device busy while the host
queues the launch. Timed by itself, the same copy gives the bandwidth that sets the memory floor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from statistics import median
from typing import Any, NamedTuple

from fuser_mlir.domain.symbolic.expr import ONE, expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.progress import progress
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, span_of
from fuser_mlir.runtime.arrays.kinds import describe_array
from fuser_mlir.runtime.backends.base import Action, Slots
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.backends.host_copy import DeviceArray
from fuser_mlir.runtime.cuda.driver import checked
from fuser_mlir.runtime.execution.executor import Call, Executor
from fuser_mlir.runtime.plans.plan import (
    Allocate,
    Constant,
    Draw,
    Launch,
    LibraryCall,
    Plan,
    Release,
    Step,
    View,
)
from fuser_mlir.runtime.timing.timeline import Clock, prepare_wrapped
from fuser_mlir.target.device import VECTOR_BYTES

_ROUNDS = 7
_COPY_BYTES = 256 << 20
_BANDWIDTHS: dict[int, float] = {}
"""Each GPU's bandwidth is measured once, so that all explanations in a process have one floor."""


class Timings(NamedTuple):
    seconds: list[float]
    """Each launch and library call has its median time over the rounds here."""
    bandwidth: float
    """The device reads and writes this many bytes in a second."""


def benchmark_launches(executor: Executor, call: Call, inputs: Sequence[Any]) -> Timings:
    backend, updated = call.placement.backend, call.plan.updated
    assert isinstance(backend, GpuBackend)
    targets = {slot: describe_array(inputs[slot]) for slot in updated}
    plan = benchmark_plan(call.plan, len(inputs), targets, 1 + _ROUNDS)  # the first round warms up
    count = sum(isinstance(step, Launch | LibraryCall) for step in call.plan.steps)
    clock, flush = Clock(backend), _LargeCopy(backend)
    address_of = backend.address_of or methodcaller("data_ptr")
    rounds: list[list[float]] = []
    originals: dict[int, Any] = {}

    def wrap(step: Step, action: Action) -> Action:
        timed = clock.timing(step, action)

        def cold(slots: Slots) -> None:
            flush.run()
            timed(slots)
            task.done += 1
            if task.done % count == 0:  # waits, so that the next round may reuse the memory
                rounds.append([stop - start for start, stop in clock.read()])

        def with_contents(slots: Slots) -> None:
            assert isinstance(step, View)
            original = originals.setdefault(step.slot, slots[step.slot])
            action(slots)
            _copy(
                backend,
                address_of(slots[step.slot]),
                address_of(original),
                targets[step.slot].nbytes,
            )

        if isinstance(step, View) and step.slot in targets:
            return with_contents
        return cold if isinstance(step, Launch | LibraryCall) else action

    with progress("timing", count * (1 + _ROUNDS)) as task:
        prepare_wrapped(executor, call._replace(plan=plan), inputs, wrap)(inputs)
        return Timings(list(map(median, zip(*rounds[1:], strict=True))), flush.bandwidth())


def benchmark_plan(plan: Plan, inputs: int, targets: Mapping[int, ArrayInfo], rounds: int) -> Plan:
    """Returns a plan that repeats the steps, but returns, overwrites and draws nothing.

    In each round a `View` first moves each of the `targets` to spare memory, with its strides and
    alignment. It is filled anew there, or else a position that counts up would leave its range.
    """
    setup: list[Step] = []
    one_round: list[Step] = []
    for spare, (slot, info) in enumerate(targets.items(), plan.slot_count):
        offset = info.address % VECTOR_BYTES // info.dtype.itemsize
        length = expr(span_of(info.shape, info.strides) + offset)
        shape, strides = tuple(map(expr, info.shape)), tuple(map(expr, info.strides))
        setup.append(Allocate(spare, (length,), (ONE,), info.dtype))
        one_round.append(View(slot, spare, shape, strides, expr(offset)))
    for step in plan.steps:
        one_round += [Constant(slot, "0") for slot in step] if isinstance(step, Draw) else [step]
    one_round.append(Release(tuple(range(inputs, plan.slot_count))))
    steps, slots = (*setup, *one_round * rounds), plan.slot_count + len(targets)
    return replace(plan, steps=steps, slot_count=slots, outputs=(), updated=())


class _LargeCopy:
    def __init__(self, backend: GpuBackend) -> None:
        self._backend = backend
        self._bytes = max(_COPY_BYTES, 2 * backend.gpu.attribute("L2_CACHE_SIZE"))
        # The driver's own memory: a framework's allocator would keep it, and count it as its peak.
        self._memory = DeviceArray(backend.gpu, (2 * self._bytes,), (1,), DType.BOOL)

    def run(self) -> None:
        start = self._memory.data_ptr()
        _copy(self._backend, start + self._bytes, start, self._bytes)

    def bandwidth(self) -> float:
        """Returns the best of the rounds, as other users of the device can only slow them."""
        index = self._backend.gpu.index
        if index not in _BANDWIDTHS:
            clock = Clock(self._backend)
            self.run()
            for _ in range(_ROUNDS):
                clock.mark()
                for _ in range(4):
                    self.run()
                clock.mark()
            _BANDWIDTHS[index] = 4 * 2 * self._bytes / min(b - a for a, b in clock.read())
        return _BANDWIDTHS[index]


def _copy(backend: GpuBackend, target: int, source: int, nbytes: int) -> None:
    if nbytes:
        stream = backend.stream_getter()()
        with backend.gpu.current() as cuda:
            checked(cuda.cuMemcpyDtoDAsync(target, source, nbytes, stream))
