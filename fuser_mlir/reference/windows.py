"""Gives the window ops their meaning in NumPy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuser_mlir.dialects import fuser

Array = np.ndarray[Any, Any]


def unfold(op: fuser.UnfoldOp, operands: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    x, *fill = operands
    for axis, window in op.windows.items():
        length, taps, stride, offset, dilation, divisor = (part.evaluate(sizes) for part in window)
        starts = (np.arange(length) * stride + offset) // divisor
        index, extent = starts[:, None] + np.arange(taps) * dilation, x.shape[axis]
        if fill:  # it goes behind the last element, and every tap outside reads it there
            border = np.full([*x.shape[:axis], 1, *x.shape[axis + 1 :]], fill[0], x.dtype)
            x = np.concatenate([x, border], axis)
            index = np.where((index < 0) | (index >= extent), extent, index)
        x = np.moveaxis(x.take(index, axis, mode="clip"), axis + 1, -1)
    return x
