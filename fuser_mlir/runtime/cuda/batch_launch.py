"""Does many launches of one kernel as a few, with their arguments in a table.

`lowering/cuda/batches.py` declares the table that is packed here.
"""

import ctypes
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

from fuser_mlir.lowering.cuda.batches import CELL, batch_source
from fuser_mlir.runtime.cuda.driver import Gpu, bindings, checked, library
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.runtime.cuda.launch import CONFIG, STREAM_OFFSET, Submit, scalar_encoder

_TABLE_BYTES = (4096, 32760)
"""A table has one of these sizes. The second is all that a kernel's arguments may take."""
_PLACE = "=3I4x"
"""This packs the first block of a launch, and its grid along x and y."""
_MAX_BLOCKS = 1 << 20
"""With no more blocks than this in each launch, those of a full table fit one grid."""


class Member(NamedTuple):
    """Describes one of the launches in a batch."""

    grid: tuple[int, ...]
    sizes: list[int]
    slots: Sequence[int]


def can_batch(kernel: KernelImage, sizes: Mapping[str, int]) -> bool:
    """Returns whether a launch needs no grid to itself, and its arguments fit a table's cells."""
    count = len(kernel.scalars) + len(kernel.size_names)
    return (
        not (kernel.is_cooperative or kernel.index_sites or kernel.tensor_maps)
        and all(dtype is None or dtype.itemsize <= CELL for dtype in kernel.scalars)
        and count * CELL <= _TABLE_BYTES[0] // 4
        and 0 < prod(kernel.grid_for(sizes)) <= _MAX_BLOCKS
    )


def batch_kernel(kernel: KernelImage, count: int) -> tuple[KernelImage, int]:
    """Returns the kernel for a batch of `count` launches, and how many it takes at a time."""
    values, sizes = len(kernel.scalars), len(kernel.size_names)
    row = struct.calcsize(_PLACE) + CELL * (values + sizes)
    small, large = ((size - CELL) // row for size in _TABLE_BYTES)
    capacity = small if count <= small else large
    is_flat = all(extent == 1 for extent in kernel.grid[1:])
    source = batch_source(kernel.source, values, sizes, capacity, is_flat)
    return replace(kernel, source=source, binary=None), capacity


def batch_launchers(
    gpu: Gpu,
    kernel: KernelImage,
    members: Sequence[Member],
    stream: Callable[[], int],
    address_of: Callable[[Any], int] | None,
    submit: Submit | None,
) -> list[Callable[[list[Any]], None]]:
    """Returns the functions that between them do the members' launches on a list of slots."""
    batched, capacity = batch_kernel(kernel, len(members))
    return [
        _launcher(
            gpu, batched, capacity, members[first : first + capacity], stream, address_of, submit
        )
        for first in range(0, len(members), capacity)
    ]


def _launcher(
    gpu: Gpu,
    kernel: KernelImage,
    capacity: int,
    members: Sequence[Member],
    stream: Callable[[], int],
    address_of: Callable[[Any], int] | None,
    submit: Submit | None,
) -> Callable[[list[Any]], None]:
    *starts, blocks = accumulate((prod(member.grid) for member in members), initial=0)
    row = struct.Struct(f"{_PLACE}{len(kernel.size_names)}q")
    rows = b"".join(
        row.pack(start, *member.grid[:2], *member.sizes)
        for start, member in zip(starts, members, strict=True)
    )
    table = ctypes.create_string_buffer(
        bytes(CELL * len(kernel.scalars) * capacity)
        + rows.ljust(row.size * capacity, b"\0")
        + struct.pack("=i4x", len(members))
    )
    config = ctypes.create_string_buffer(
        CONFIG.pack(blocks, 1, 1, *kernel.block, kernel.shared_bytes, 0, 0, 0)
    )
    formats = "".join(f"{CELL}s" if dtype else "Q" for dtype in kernel.scalars)
    fill, fill_stream = struct.Struct("=" + formats * len(members)), struct.Struct("=Q")
    encoders = [scalar_encoder(dtype) if dtype else address_of for dtype in kernel.scalars]
    parameters = [pair for member in members for pair in zip(member.slots, encoders, strict=True)]
    function = ctypes.c_void_p(int(gpu.function(kernel)))
    pointers = (ctypes.c_void_p * 2)(ctypes.addressof(table))
    call, lock = submit or library().cuLaunchKernelEx, threading.Lock()

    def launch(values: list[Any]) -> None:
        arguments = [
            encode(values[slot]) if encode else values[slot].data_ptr()
            for slot, encode in parameters
        ]
        with lock:
            fill.pack_into(table, 0, *arguments)
            fill_stream.pack_into(config, STREAM_OFFSET, stream())
            if call(config, function, pointers, None):
                with gpu.current():  # as in `launch.py`
                    checked((bindings().CUresult(call(config, function, pointers, None)),))

    return launch
