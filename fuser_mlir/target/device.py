"""Holds what the schedulers and the lowering know about a GPU."""

from typing import NamedTuple

from fuser_mlir.errors import FuserError

WARP = 32
VECTOR_BYTES = 16


class Device(NamedTuple):
    arch: int
    """This is the compute capability, as in sm_90."""
    multiprocessors: int
    shared_bytes: int
    """A block may use this much shared memory."""
    max_cluster: int
    registers: int = 65536
    """A multiprocessor has this many 32-bit registers."""
    resident_threads: int = 2048
    max_threads: int = 1024
    bandwidth: int = 3352
    """This is the peak speed of device memory, in gigabytes a second."""
    megahertz: int = 1980
    cache_bytes: int = 50 << 20
    """This is the size of the L2 cache."""
    has_library: bool = True
    """The arrays come with a library that multiplies matrices."""
    max_multiplications: int = 0
    """If this is set, as it is for the simulator, larger 16-bit products go to the library."""


DEVICES = {
    "h100": Device(90, 132, 227 << 10, 8),
    "a100": Device(80, 108, 163 << 10, 1, bandwidth=2039, megahertz=1410, cache_bytes=40 << 20),
    "a10": Device(86, 72, 99 << 10, 1, 65536, 1536, 1024, 600, 1695, 6 << 20),
    "l40s": Device(89, 142, 99 << 10, 1, 65536, 1536, 1024, 864, 2520, 96 << 20),
    "b200": Device(100, 148, 227 << 10, 8, bandwidth=7700, megahertz=1965, cache_bytes=126 << 20),
    "rtx5090": Device(120, 170, 99 << 10, 8, 65536, 1536, 1024, 1792, 2407, 96 << 20),
    # So small that small inputs reach the cluster, grid and streaming schedules. For tests.
    "tiny": Device(
        90,
        4,
        48 << 10,
        2,
        registers=4096,
        resident_threads=256,
        max_threads=128,
        bandwidth=100,
        cache_bytes=1 << 20,
    ),
}
DEFAULT_DEVICE = DEVICES["h100"]


def device_named(name: str) -> Device:
    if name not in DEVICES:
        raise FuserError(f"unknown device description {name!r}: choose from {', '.join(DEVICES)}")
    return DEVICES[name]


BULK_COPY_GRANULE = 16
"""Sizes and addresses of bulk copies are multiples of this many bytes."""
FIRST_BULK_COPY_ARCH = 90
ASYNC_COPY_BYTES = (4, 8, 16)
"""One `cp.async` moves so many bytes."""
MAX_TILE_RANK, MAX_BOX = 5, 256
"""A tile copy has at most this many axes, of this many elements each."""


SORT_BYTES_PER_THREAD = 128
"""A thread of a sort holds this much, and briefly as much again."""


def sort_capacity(device: Device, element_bytes: int) -> int:
    """Returns the longest line, a power of two, that one block can sort."""
    threads = min(device.max_threads, device.registers // SORT_BYTES_PER_THREAD)
    count = threads * SORT_BYTES_PER_THREAD // element_bytes
    return 1 << (min(count, device.shared_bytes // element_bytes).bit_length() - 1)
