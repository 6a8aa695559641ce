"""Lays out tiles in shared memory for tile copies and the tensor cores.

A tile is a stack of *panels*. A panel has lines of up to 128 bytes, whose chunks are swizzled.
"""

from math import gcd

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import domain_of, type_of
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.target.device import BULK_COPY_GRANULE

LINE_BYTES = 128


def panel_width(extent: int, itemsize: int) -> int:
    """Returns the elements in a line of a tile whose contiguous axis has this extent."""
    return gcd(extent, LINE_BYTES // itemsize)


def cut_panels(tiler: Tiler, line: str, inner: str, extent: int) -> dict[str, ParallelType]:
    """Allocates a tile whose `inner` axis has this extent. Returns the loops that copy it."""
    tiler.split(inner, element=panel_width(extent, type_of(tiler.tensor).dtype.itemsize))
    tiler.rename(inner, "panel")
    allocate_panels(tiler, line, "element")
    return {"panel": ParallelType.UNROLL, line: ParallelType.BULK, "element": ParallelType.BULK}


def allocate_panels(tiler: Tiler, line: str, element: str) -> None:
    """Makes the loop axes so far the allocation domain, with the two named ones last."""
    tensor: SSAValue = tiler.tensor
    loop, last = domain_of(tensor).loop, tiler.positions([line, element])
    axes = [axis for position, axis in enumerate(loop) if position not in last]
    schedule.set_memory(tensor, MemoryType.SHARED)
    schedule.set_allocation(tensor, [*axes, *(loop[position] for position in last)])
    itemsize = type_of(tensor).dtype.itemsize
    width = loop[last[1]].extent.offset * itemsize
    if width > BULK_COPY_GRANULE:
        schedule.split(tensor, -1, BULK_COPY_GRANULE // itemsize, allocation=True)
        if width < LINE_BYTES:  # the hardware counts the lines of 128 bytes
            schedule.split(tensor, -3, LINE_BYTES // width, allocation=True)
        schedule.swizzle(tensor, len(axes), -2, allocation=True)
