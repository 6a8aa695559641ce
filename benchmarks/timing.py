"""Times calls in three ways: device activity through CUPTI, a CUDA graph's replay, host time."""

import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.accuracy import as_tensors
from benchmarks.systems import Call

ROUNDS, CALLS = 5, 12
_HOST_CALLS = 2000
_TRACE_ATTEMPTS = 3


class DeviceTime(NamedTuple):
    us: float
    spread: float
    """Returns how much slower the slowest round is than the fastest."""
    launches: int
    """Kernels, memsets and copies in a call."""


def finished(outputs: Any) -> list[torch.Tensor]:
    tensors = as_tensors(outputs)
    torch.cuda.synchronize()
    return tensors


class Rotation:
    """Calls on each set of inputs in turn. Results are kept, so that outputs rotate too."""

    def __init__(self, call: Call, sets: Sequence[Sequence[Any]]) -> None:
        self._call, self._sets = call, sets
        self.results: list[Any] = [None] * len(sets)

    def run(self, calls: int) -> Any:
        for count in range(calls):
            which = count % len(self._sets)
            self.results[which] = self._call(*self._sets[which])
        return self.results[(calls - 1) % len(self._sets)]


def device_time(rotation: Rotation) -> DeviceTime:
    """Returns the device time of a call, without the gaps, as the median over the rounds."""
    finished(rotation.run(len(rotation.results) + 1))
    for _ in range(_TRACE_ATTEMPTS):
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            finished(rotation.run(ROUNDS * CALLS))
        durations = _device_durations(trace)
        launches, lost = divmod(len(durations), ROUNDS * CALLS)
        if launches and not lost:
            per_round = launches * CALLS
            rounds = [
                sum(durations[i * per_round : (i + 1) * per_round]) / CALLS for i in range(ROUNDS)
            ]
            return DeviceTime(statistics.median(rounds), max(rounds) / min(rounds) - 1, launches)
    raise RuntimeError("the trace lost events")


def _device_durations(trace: Any) -> list[float]:
    """Returns the durations in µs, in order.

    It reads the raw events, as `trace.events()` is slow.
    """
    spans = sorted(
        (event.start_ns(), event.duration_ns())
        for event in trace.profiler.kineto_results.events()
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_hidden_event()
    )
    return [duration / 1e3 for _, duration in spans]


def replay_time(rotation: Rotation) -> float:
    """Microseconds per call when a round of calls is replayed as a CUDA graph, gaps included."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            rotation.run(CALLS)
        finally:
            graph.capture_end()
        for mark in marks:
            graph.replay()
            mark.record()
    torch.cuda.synchronize()
    milliseconds = map(torch.cuda.Event.elapsed_time, marks, marks[1:])
    return statistics.median(milliseconds) * 1e3 / CALLS


def host_time(call: Call, arguments: Sequence[Any], calls: int = _HOST_CALLS) -> float:
    """Returns the wall microseconds per call, for inputs too small to keep the device busy."""
    outputs, rounds = finished(call(*arguments)), []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(calls):
            outputs = call(*arguments)
        finished(outputs)
        rounds.append((time.perf_counter() - start) / calls * 1e6)
    return min(rounds)
