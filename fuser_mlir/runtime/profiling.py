"""Facts about each kernel of a call and, on a GPU, its time."""

import statistics
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from fuser_mlir.runtime.arrays import describe_input
from fuser_mlir.runtime.backend import Action, Slots
from fuser_mlir.runtime.driver import checked
from fuser_mlir.runtime.executor import Call
from fuser_mlir.runtime.gpu_backends import DeviceArray, GpuBackend
from fuser_mlir.runtime.plan import Allocate, KernelImage, Launch

_ROUNDS, _LAUNCHES = 5, 20


class KernelProfile(NamedTuple):
    image: KernelImage
    grid: tuple[int, ...]
    registers: int
    bytes: int
    """Of its arguments, each counted once."""
    seconds: float | None


def profile(call: Call, inputs: Sequence[Any], scalars: Sequence[int]) -> list[KernelProfile]:
    """Times each kernel by itself, relaunched on the same buffers, which the cache may hold."""
    backend, plan, sizes = call.placement.backend, call.plan, call.sizes
    slots: Slots = [*inputs, *[None] * (plan.slot_count - len(inputs))]
    nbytes = dict.fromkeys(range(plan.slot_count), 0)
    for slot, value in enumerate(inputs):
        if (info := describe_input(value).array) and info.shape:
            stored = (size for size, stride in zip(info.shape, info.strides, strict=True) if stride)
            nbytes[slot] = prod(stored) * info.dtype.itemsize
        if (
            info
            and info.cuda_device is None
            and isinstance(backend, GpuBackend)
            and slot not in scalars
        ):
            slots[slot] = DeviceArray.upload(backend.gpu, value)
    profiles: list[KernelProfile] = []
    for step in plan.steps:
        seconds = None
        if isinstance(backend, GpuBackend):
            action = backend.action(step, sizes)
            action(slots)
            if isinstance(step, Launch):
                seconds = _time(backend, action, slots)
        if isinstance(step, Allocate):
            nbytes[step.slot] = (
                prod(size.evaluate(sizes) for size in step.shape) * step.dtype.itemsize
            )
        elif isinstance(step, Launch):
            registers = step.kernel.compiled(backend.device.arch).registers
            moved = sum(nbytes[slot] for slot in step.slots)
            profiles.append(
                KernelProfile(step.kernel, step.kernel.grid_for(sizes), registers, moved, seconds)
            )
    return profiles


def _time(backend: GpuBackend, launch: Action, slots: Slots) -> float:
    stream, rounds = backend.stream_getter()(), []
    with backend.gpu.current() as cuda:
        start, stop = (checked(cuda.cuEventCreate(0)) for _ in range(2))
        for _ in range(_ROUNDS):
            launch(slots)  # keeps the device busy while the first timed launch is queued
            checked(cuda.cuEventRecord(start, stream))
            for _ in range(_LAUNCHES):
                launch(slots)
            checked(cuda.cuEventRecord(stop, stream))
            checked(cuda.cuEventSynchronize(stop))
            rounds.append(checked(cuda.cuEventElapsedTime(start, stop)) / 1e3 / _LAUNCHES)
        for event in (start, stop):
            cuda.cuEventDestroy(event)
    return statistics.median(rounds)
