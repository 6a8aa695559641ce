"""Runs a call once, and times each of its launches as it happens."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from fuser_mlir.runtime.arrays import describe_input
from fuser_mlir.runtime.backend import Action, Backend, Slots, evaluated
from fuser_mlir.runtime.driver import checked
from fuser_mlir.runtime.executor import Call, Executor
from fuser_mlir.runtime.gpu_backends import GpuBackend
from fuser_mlir.runtime.plan import Allocate, Communicate, Launch, LibraryCall, Step


class Span(NamedTuple):
    step: Launch | LibraryCall
    start: float
    stop: float
    """In seconds of the device's clock."""
    input_bytes: int
    output_bytes: int


class Timeline(NamedTuple):
    call: Call
    outputs: list[Any]
    spans: list[Span]
    compile_seconds: float
    host_seconds: float


class _Clock:
    """Marks are CUDA events on a GPU, and the host's time on the simulator."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend if isinstance(backend, GpuBackend) else None
        self._marks: list[Any] = []

    def mark(self) -> None:
        if self._backend is None:
            return self._marks.append(time.perf_counter())
        with self._backend.gpu.current() as cuda:
            self._marks.append(event := checked(cuda.cuEventCreate(0)))
            checked(cuda.cuEventRecord(event, self._backend.stream_getter()()))

    def read(self) -> list[float]:
        """Waits for the marks, and gives the seconds from the first to each."""
        marks = self._marks
        if self._backend is None or not marks:
            return [mark - marks[0] for mark in marks]
        with self._backend.gpu.current() as cuda:
            checked(cuda.cuEventSynchronize(marks[-1]))
            times = [checked(cuda.cuEventElapsedTime(marks[0], mark)) / 1e3 for mark in marks]
            for mark in marks:
                cuda.cuEventDestroy(mark)
        return times


def run_timed(executor: Executor, inputs: Sequence[Any], device: object) -> Timeline:
    began = time.perf_counter()
    call = executor.latest = executor.resolve(inputs, device)
    backend = call.placement.backend
    clock, timed = _Clock(backend), copy.copy(backend)
    vars(timed)["action"] = _between_marks(backend.action, clock)
    run = executor.prepare(call._replace(placement=call.placement._replace(backend=timed)), inputs)
    compiled = time.perf_counter()
    outputs = run(inputs)
    returned = time.perf_counter()
    times = iter(clock.read())
    spans = [
        Span(step, next(times), next(times), *moved) for step, *moved in _traffic(call, inputs)
    ]
    return Timeline(call, outputs, spans, compiled - began, returned - compiled)


def stored_bytes(value: Any) -> int:
    """Those of an array, without its expanded axes. A number has none."""
    if (array := describe_input(value).array) is None:
        return 0
    sizes = (
        size for size, step in zip(array.shape, array.strides, strict=True) if step or not size
    )
    return prod(sizes) * array.dtype.itemsize


MakeAction = Callable[[Step, Mapping[str, int]], Action]


def _between_marks(make: MakeAction, clock: _Clock) -> MakeAction:
    def make_timed(step: Step, sizes: Mapping[str, int]) -> Action:
        action = make(step, sizes)

        def timed(slots: Slots) -> None:
            clock.mark()
            action(slots)
            clock.mark()

        return timed if isinstance(step, Launch | LibraryCall) else action

    return make_timed


def _traffic(call: Call, inputs: Sequence[Any]) -> list[tuple[Any, int, int]]:
    """The bytes that each step reads and writes. The first step to get a buffer writes it."""
    readable = dict(enumerate(map(stored_bytes, inputs)))
    unwritten: dict[int, int] = {}
    found = []
    for step in call.plan.steps:
        if isinstance(step, Allocate):
            unwritten[step.slot] = prod(evaluated(step.shape, call.sizes)) * step.dtype.itemsize
        elif isinstance(step, Communicate):
            readable[step.slots[-1]] = unwritten.pop(step.slots[-1])
        elif isinstance(step, Launch | LibraryCall):
            is_kernel = isinstance(step, Launch)
            slots = set(step.slots if is_kernel else [*step.operands, *dict(step.results).values()])
            read = sum(readable.get(slot, 0) for slot in slots)
            written = {slot: unwritten.pop(slot) for slot in slots & unwritten.keys()}
            readable |= written
            found.append((step, read, sum(written.values())))
    return found
