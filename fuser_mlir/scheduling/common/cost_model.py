"""Estimates the time of a launch, in microseconds. All schedulers and the segmenter share this.

A kernel waits for device memory, for the L2 cache, or for its instructions to issue. How fast each
of those goes depends on the threads that run at once, which registers and shared memory limit. The
constants are fitted to sweeps of schedules on an H100 and an H200.

An estimate adds no guard. It assumes sizes that are typical of the guards so far, or large ones if
there are none. So the same input gets the same schedule whatever ran before it.
"""

from typing import NamedTuple

from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.target.device import WARP, Device

LAUNCH = 2.0
"""The smallest kernel takes this long."""
MAX_REGISTERS = 255
_COPY_SHARE = 0.9
"""A large copy reaches this share of the peak bandwidth."""
_MEMORY_LATENCY = 0.5
_CACHE_BYTES_PER_CYCLE = 64
"""This much passes between a multiprocessor and the L2 cache."""
_INSTRUCTIONS_PER_CYCLE = 128
"""The threads of a multiprocessor issue this many."""
_CYCLES_PER_INSTRUCTION = 4
"""One thread issues no faster than this."""
_FLOPS_PER_CYCLE = {80: 1700, 90: 3070, 100: 5600}
_OTHER_FLOPS_PER_CYCLE = 450
"""A multiprocessor's tensor cores sustain this many on 16-bit floats, by compute capability."""
_MAX_RESIDENT_BLOCKS = 32
_PARTITIONS = 4
_CLUSTER_SHARE = 0.88
"""Clusters of four or eight blocks can count on this share of the multiprocessors."""
_BLOCK_BYTES_PER_CYCLE = 46
"""A block moves this much at best, while the other multiprocessors leave memory to it."""
_SPILL_BYTES = 8
"""A spilled register is stored and loaded once in each step."""
_OVERLAP = 3
"""Times that overlap add up by this norm, so that two equal ones take a quarter longer than one."""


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
    cluster: int = 1
    prefetches: bool = False
    """The loads of a step then overlap the math of the one before."""


def microseconds(launch: Launch, device: Device) -> float:
    """Blocks run in waves that fill the device, and a last one that may not."""
    spilled = launch.registers - register_limit(launch.threads, 1, device)
    if spilled > 0:
        traffic = _SPILL_BYTES * spilled * launch.blocks * launch.threads * launch.steps
        launch = launch._replace(
            registers=launch.registers - spilled, cached_bytes=launch.cached_bytes + traffic
        )
    device = device._replace(multiprocessors=usable_multiprocessors(launch.cluster, device))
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


def usable_multiprocessors(cluster: int, device: Device) -> int:
    """A cluster lies within one group of multiprocessors, and larger ones leave some idle."""
    share = 1 if cluster <= 2 else _CLUSTER_SHARE
    return max(int(device.multiprocessors * share) // cluster, 1) * cluster


def register_limit(threads: int, blocks: int, device: Device) -> int:
    """Returns the registers that a thread may have, if a multiprocessor is to hold these blocks.

    Each of its four partitions has a quarter of the registers, and takes whole warps.
    """
    warps = ceil_div(ceil_div(threads, WARP) * blocks, _PARTITIONS) * _PARTITIONS
    return min(device.registers // (warps * WARP) // 8 * 8, MAX_REGISTERS)


def resident_blocks(launch: Launch, device: Device) -> int:
    """Counts the blocks that one multiprocessor runs at once."""
    warps = ceil_div(launch.threads, WARP)
    with_registers = device.registers // _PARTITIONS // (WARP * ceil_div(launch.registers, 8) * 8)
    limits = (
        _MAX_RESIDENT_BLOCKS,
        device.resident_threads // WARP // warps,
        with_registers * _PARTITIONS // warps,
        device.shared_bytes // max(launch.shared_bytes, 1),
    )
    return max(min(limits), 1)


def _wave_time(launch: Launch, blocks: int, device: Device) -> float:
    share, sharing = blocks / launch.blocks, ceil_div(blocks, device.multiprocessors)
    own = sharing / launch.blocks  # the share of the busiest multiprocessor
    cycles = (
        (launch.bytes + launch.cached_bytes) * own / _CACHE_BYTES_PER_CYCLE,
        launch.instructions * own / _INSTRUCTIONS_PER_CYCLE * (sharing > 1),  # or the block's own
        launch.flops * own / _flops_per_cycle(device),
    )
    times = (
        launch.bytes * share / _bytes_per_microsecond(device),
        max(cycles) / device.megahertz,
        _block_time(launch, device),
    )
    return _overlapped(*times)


def _block_time(launch: Launch, device: Device) -> float:
    """Returns the time of a block that runs alone, and so waits for each thing in turn."""
    moved = launch.bytes / launch.blocks
    round_trips = moved / (launch.threads * launch.in_flight)
    streaming = moved / _BLOCK_BYTES_PER_CYCLE / device.megahertz
    loading = max(round_trips * _MEMORY_LATENCY, streaming)
    issued = min(_INSTRUCTIONS_PER_CYCLE, launch.threads / _CYCLES_PER_INSTRUCTION)
    working = launch.instructions / launch.blocks / issued / device.megahertz
    working += launch.steps * launch.stall
    return _overlapped(loading, working) if launch.prefetches else loading + working


def _overlapped(*times: float) -> float:
    return sum(max(time, 0) ** _OVERLAP for time in times) ** (1 / _OVERLAP)


def _bytes_per_microsecond(device: Device) -> float:
    return _COPY_SHARE * 1e3 * device.bandwidth


def _flops_per_cycle(device: Device) -> int:
    return _FLOPS_PER_CYCLE.get(device.arch, _OTHER_FLOPS_PER_CYCLE)
