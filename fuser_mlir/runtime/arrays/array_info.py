"""Describes where an array's elements lie, whichever library it is from."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.domain.tables.dtypes import DType


class ArrayInfo(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The strides count elements, not bytes."""
    dtype: DType
    address: int
    cuda_device: int | None

    @property
    def nbytes(self) -> int:
        """Returns the bytes from the start of the first element to the end of the last."""
        return span_of(self.shape, self.strides) * self.dtype.itemsize


def span_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Returns how many elements lie between the first and the last, inclusive."""
    return 0 if 0 in shape else 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


def row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def dense_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """Returns the axes, outermost in memory first, or `None` if elements repeat or leave gaps."""
    axes = range(len(shape))
    for order in (axes, sorted(axes, key=lambda axis: -strides[axis])):
        dense = row_major_strides(tuple(shape[axis] for axis in order))
        pairs = zip(order, dense, strict=True)
        if 0 in shape or all(shape[axis] == 1 or strides[axis] == step for axis, step in pairs):
            return tuple(order)
    return None


def is_row_major(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return dense_order(shape, strides) == tuple(range(len(shape)))


def raw_view(info: ArrayInfo, owner: object = None, is_writable: bool = False) -> NDArray[Any]:
    """Returns a NumPy array of raw bits at the same addresses. It keeps `owner` alive.

    If the addresses are a GPU's, it must never be read.
    """
    size = info.dtype.itemsize
    interface = {
        "version": 3,
        "data": (info.address or size, not is_writable),  # an empty array may have no address
        "typestr": "<c16" if size == 16 else f"<u{size}",
        "shape": info.shape,
        "strides": tuple(stride * size for stride in info.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
