"""Estimates the time of a launch, in microseconds. All schedulers and the segmenter share this.

A kernel waits for device memory, for the L2 cache, or for its instructions to issue. How fast each
of those goes depends on the threads that run at once, which registers and shared memory limit. The
constants are fitted to sweeps of schedules on an H100 and an H200.
"""

from typing import NamedTuple

from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.target.device import WARP, Device

LAUNCH = 2.0
"""The smallest kernel takes this long."""
MAX_REGISTERS = 255
_COPY_SHARE = 0.9
"""A large copy reaches this share of the peak bandwidth."""
_MEMORY_LATENCY = 0.6
_CACHE_BYTES_PER_CYCLE = 32
"""This much passes between a multiprocessor and the L2 cache."""
_INSTRUCTIONS_PER_CYCLE = 100
"""The threads of a multiprocessor issue this many, of the 128 that they could."""
_CYCLES_PER_INSTRUCTION = 3
"""One thread issues no faster than this."""
_FLOPS_PER_CYCLE = {80: 1700, 90: 3070, 100: 5600}
_OTHER_FLOPS_PER_CYCLE = 450
"""A multiprocessor's tensor cores sustain this many on 16-bit floats, by compute capability."""
_MAX_RESIDENT_BLOCKS = 32
_SPILL_BYTES = 8
"""A spilled register is stored and loaded once in each step."""
_OVERLAP = 4
"""Times that overlap add up by this norm, so that two equal ones take a fifth longer than one."""


class Launch(NamedTuple):
    """Describes a kernel to the cost model. The amounts are totals over the grid."""

    bytes: float
    """This much moves to and from device memory."""
    instructions: float
    """This counts an instruction once for each thread that runs it."""
    blocks: int
    threads: int
    in_flight: float = 64
    """A thread has this many bytes on their way at once."""
    registers: int = 32
    shared_bytes: int = 0
    cached_bytes: float = 0
    """This much more comes from the L2 cache."""
    flops: float = 0
    """The tensor cores do this many, counted as on 16-bit floats."""
    steps: float = 1
    """A thread loads, computes and stores this many times in a row."""
    stall: float = 0
    """In each step, a block has nothing in flight for this long, as at a barrier."""


def microseconds(launch: Launch, device: Device) -> float:
    """Blocks run in waves that fill the device, and a last one that may not."""
    spilled = launch.registers - min(MAX_REGISTERS, device.registers // launch.threads)
    if spilled > 0:
        traffic = _SPILL_BYTES * spilled * launch.blocks * launch.threads * launch.steps
        launch = launch._replace(
            registers=launch.registers - spilled, cached_bytes=launch.cached_bytes + traffic
        )
    wave = device.multiprocessors * resident_blocks(launch, device)
    full, rest = divmod(launch.blocks, wave)
    return LAUNCH + sum(
        count * _wave_time(launch, blocks, device)
        for count, blocks in ((full, wave), (1, rest))
        if count and blocks
    )


def least_microseconds(nbytes: float, instructions: float, flops: float, device: Device) -> float:
    """Returns the time of a launch that keeps the whole device busy, and overlaps all its work."""
    cycles = max(instructions / _INSTRUCTIONS_PER_CYCLE, flops / _flops_per_cycle(device))
    math = cycles / (device.multiprocessors * device.megahertz)
    return LAUNCH + max(nbytes / _bytes_per_microsecond(device), math)


def resident_blocks(launch: Launch, device: Device) -> int:
    """Counts the blocks that one multiprocessor runs at once."""
    threads = ceil_div(launch.threads, WARP) * WARP
    limits = (
        _MAX_RESIDENT_BLOCKS,
        device.resident_threads // threads,
        device.registers // (threads * ceil_div(launch.registers, 8) * 8),
        device.shared_bytes // max(launch.shared_bytes, 1),
    )
    return max(min(limits), 1)


def _wave_time(launch: Launch, blocks: int, device: Device) -> float:
    share, sharing = blocks / launch.blocks, ceil_div(blocks, device.multiprocessors)
    own = sharing / launch.blocks  # the share of the busiest multiprocessor
    issued = min(_INSTRUCTIONS_PER_CYCLE, sharing * launch.threads / _CYCLES_PER_INSTRUCTION)
    cycles = (
        (launch.bytes + launch.cached_bytes) * own / _CACHE_BYTES_PER_CYCLE,
        launch.instructions * own / issued,
        launch.flops * own / _flops_per_cycle(device),
    )
    round_trips = launch.bytes / (launch.blocks * launch.threads * launch.in_flight)
    times = (
        launch.bytes * share / _bytes_per_microsecond(device),
        max(cycles) / device.megahertz,
        round_trips * _MEMORY_LATENCY + launch.steps * launch.stall,
    )
    return sum(time**_OVERLAP for time in times) ** (1 / _OVERLAP)


def _bytes_per_microsecond(device: Device) -> float:
    return _COPY_SHARE * 1e3 * device.bandwidth


def _flops_per_cycle(device: Device) -> int:
    return _FLOPS_PER_CYCLE.get(device.arch, _OTHER_FLOPS_PER_CYCLE)
