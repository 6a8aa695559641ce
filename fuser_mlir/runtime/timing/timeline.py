"""Runs a call once, and times each of its launches as it happens."""

import copy
import time
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from fuser_mlir.runtime.arrays.kinds import describe_input
from fuser_mlir.runtime.backends.base import Action, Backend, Run, Slots, evaluated
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.cuda.driver import checked
from fuser_mlir.runtime.execution.executor import Call, Executor
from fuser_mlir.runtime.plans.plan import Allocate, Communicate, Launch, LibraryCall, Step


class Span(NamedTuple):
    step: Launch | LibraryCall
    start: float
    stop: float
    """Both times are in seconds of the device's clock."""
    input_bytes: int
    output_bytes: int


class Timeline(NamedTuple):
    call: Call
    outputs: list[Any]
    spans: list[Span]
    compile_seconds: float
    host_seconds: float


class Clock:
    """Records points in time: CUDA events on a GPU, and the host's time on the simulator."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend if isinstance(backend, GpuBackend) else None
        self._marks: list[Any] = []

    def timing(self, step: Step, action: Action) -> Action:
        """Returns the step's action, between two marks if it is a launch or a library call."""

        def timed(slots: Slots) -> None:
            self.mark()
            action(slots)
            self.mark()

        return timed if isinstance(step, Launch | LibraryCall) else action

    def mark(self) -> None:
        if self._backend is None:
            return self._marks.append(time.perf_counter())
        with self._backend.gpu.current() as cuda:
            self._marks.append(event := checked(cuda.cuEventCreate(0)))
            checked(cuda.cuEventRecord(event, self._backend.stream_getter()()))

    def read(self) -> list[tuple[float, float]]:
        """Waits for the marks, and takes them in pairs, as seconds since the first."""
        marks, self._marks = self._marks, []
        if self._backend is None or not marks:
            times = [mark - marks[0] for mark in marks]
        else:
            with self._backend.gpu.current() as cuda:
                checked(cuda.cuEventSynchronize(marks[-1]))
                times = [checked(cuda.cuEventElapsedTime(marks[0], mark)) / 1e3 for mark in marks]
                for mark in marks:
                    cuda.cuEventDestroy(mark)
        return list(zip(times[::2], times[1::2], strict=True))


def prepare_wrapped(
    executor: Executor, call: Call, inputs: Sequence[Any], wrap: Callable[[Step, Action], Action]
) -> Run:
    """Prepares a run as the executor does, but passes each step's action through `wrap`."""
    backend, wrapped = call.placement.backend, copy.copy(call.placement.backend)

    def action(step: Step, *context: Any) -> Action:
        return wrap(step, backend.action(step, *context))

    vars(wrapped)["action"] = action
    placement = call.placement._replace(backend=wrapped)
    return executor.prepare(call._replace(placement=placement), inputs)


def run_timed(executor: Executor, inputs: Sequence[Any], device: object) -> Timeline:
    began = time.perf_counter()
    call = executor.latest = executor.resolve(inputs, device)
    clock = Clock(call.placement.backend)
    run = prepare_wrapped(executor, call, inputs, clock.timing)
    compiled = time.perf_counter()
    outputs = run(inputs)
    returned = time.perf_counter()
    pairs = zip(_traffic(call, inputs), clock.read(), strict=True)
    spans = [Span(step, *times, read, written) for (step, read, written), times in pairs]
    return Timeline(call, outputs, spans, compiled - began, returned - compiled)


def stored_bytes(value: Any) -> int:
    """Returns the bytes of an array, without its expanded axes. A number has none."""
    if (array := describe_input(value).array) is None:
        return 0
    sizes = (
        size for size, step in zip(array.shape, array.strides, strict=True) if step or not size
    )
    return prod(sizes) * array.dtype.itemsize


def _traffic(call: Call, inputs: Sequence[Any]) -> list[tuple[Any, int, int]]:
    """Returns the bytes that each step reads and writes.

    The first step to get a buffer writes it.
    """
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
