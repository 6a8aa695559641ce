"""`PythonProfiler` measures where the time of a call goes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.runtime.execution.interceptors import INTERCEPTORS
from fuser_mlir.runtime.plans.plan import Launch
from fuser_mlir.runtime.timing.timeline import Span, Timeline, run_timed, stored_bytes

_FUSION_IDS: WeakKeyDictionary[Executor, int] = WeakKeyDictionary()
_NUMBERS = itertools.count()


@dataclass(frozen=True)
class KernelProfile:
    """Describes one launch or library call.

    The latter has the scheduler `expr_eval` and no grid.
    """

    name: str
    scheduler: str
    segment_id: int
    device: int
    stream: int
    time_ms: float
    compile_time_ms: float
    """This is an even share of the compile time of the whole call."""
    input_bytes: int
    output_bytes: int
    effective_bandwidth_gbs: float
    percentage_peak_bandwidth: float
    grid_str: str = ""
    block_str: str = ""
    cluster_str: str = ""
    shared_mem_str: str = ""
    """This lists the bytes of dynamic and of static shared memory."""
    registers: int = 0


@dataclass(frozen=True)
class FusionProfile:
    """Describes one call of a fusion, with an entry for each launch or library call."""

    fusion_id: int
    """All calls of one compiled definition have the same number. Numbers start at 0."""
    segments: int
    kernel_time_ms: float
    host_time_ms: float
    compile_time_ms: float
    cuda_evt_time_ms: float
    """This is the time from the start of the first kernel to the end of the last."""
    input_bytes: int
    output_bytes: int
    effective_bandwidth_gbs: float
    kernel_profiles: list[KernelProfile]


class PythonProfiler:
    """Within `with PythonProfiler() as p:` each call is timed, and waits for the device.

    `p.profile` describes the latest. On the simulator the times are those of the simulation, the
    device is -1 and there is no peak bandwidth. Manual schedules need no `auto_scheduled=False`.
    """

    def __init__(self, auto_scheduled: bool = True) -> None:
        self._profile: FusionProfile | None = None

    def __enter__(self) -> Self:
        INTERCEPTORS.append(self._run)
        return self

    def __exit__(self, *exception: object) -> None:
        INTERCEPTORS.remove(self._run)

    @property
    def profile(self) -> FusionProfile:
        """This describes the latest call that ran under the profiler."""
        if self._profile is None:
            raise FuserError("no fusion has run under this profiler")
        return self._profile

    def _run(self, executor: Executor, inputs: Sequence[Any], device: object) -> list[Any]:
        timeline = run_timed(executor, inputs, device)
        kernels = [_kernel_profile(timeline, *pair) for pair in enumerate(timeline.spans)]
        milliseconds = sum(kernel.time_ms for kernel in kernels)
        read, written = (sum(map(stored_bytes, arrays)) for arrays in (inputs, timeline.outputs))
        if executor not in _FUSION_IDS:
            _FUSION_IDS[executor] = next(_NUMBERS)
        self._profile = FusionProfile(
            fusion_id=_FUSION_IDS[executor],
            segments=len(kernels),
            kernel_time_ms=milliseconds,
            host_time_ms=timeline.host_seconds * 1e3,
            compile_time_ms=timeline.compile_seconds * 1e3,
            cuda_evt_time_ms=timeline.spans[-1].stop * 1e3 if kernels else 0.0,
            input_bytes=read,
            output_bytes=written,
            effective_bandwidth_gbs=_bandwidth(read + written, milliseconds),
            kernel_profiles=kernels,
        )
        return timeline.outputs


def peak_bandwidth_gbs(memory_clock_khz: int, bus_bits: int) -> float:
    """Returns the peak bandwidth of a memory that moves data on both edges of its clock."""
    return 2 * memory_clock_khz * 1e3 * bus_bits / 8 / 1e9


def _bandwidth(count: int, milliseconds: float) -> float:
    return count / milliseconds / 1e6 if milliseconds else 0.0


def _kernel_profile(timeline: Timeline, number: int, span: Span) -> KernelProfile:
    backend, step = timeline.call.placement.backend, span.step
    milliseconds = (span.stop - span.start) * 1e3
    bandwidth = _bandwidth(span.input_bytes + span.output_bytes, milliseconds)
    device, stream, peak = -1, 0, 0.0
    if isinstance(backend, GpuBackend):
        device, stream = backend.gpu.index, backend.stream_getter()()
        memory = map(backend.gpu.attribute, ("MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH"))
        peak = peak_bandwidth_gbs(*memory)
    if isinstance(step, Launch):
        kernel = step.kernel
        facts: dict[str, Any] = {
            "name": kernel.name,
            "scheduler": kernel.scheduler,
            "grid_str": str(list(kernel.grid_for(timeline.call.sizes))),
            "block_str": str(list(kernel.block)),
            "cluster_str": str([kernel.cluster, 1, 1]),
            "shared_mem_str": str([kernel.shared_bytes, 0]),
            "registers": kernel.compiled(backend.device.arch).registers,
        }
    else:
        facts = {"name": step.function, "scheduler": "expr_eval"}
    return KernelProfile(
        segment_id=number,
        device=device,
        stream=stream,
        time_ms=milliseconds,
        compile_time_ms=timeline.compile_seconds * 1e3 / len(timeline.spans),
        input_bytes=span.input_bytes,
        output_bytes=span.output_bytes,
        effective_bandwidth_gbs=bandwidth,
        percentage_peak_bandwidth=100 * bandwidth / peak if peak else 0.0,
        **facts,
    )
