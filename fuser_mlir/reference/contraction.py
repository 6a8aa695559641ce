"""Defines the meaning of a contraction in NumPy."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.reference.elementwise import widened

Array = NDArray[Any]

TF32_ERROR = 1 << 10
"""Rounding the operands to TF32 magnifies the errors of a sum in f32 by this much."""


def contract(
    operands: Sequence[Array], places: Sequence[Sequence[int]], summed: Collection[int]
) -> tuple[Array, Array]:
    """Returns the sums of the products, and of their squares. Summed axes stay, with size 1."""
    wide = [np.asarray(widened(np.asarray(x))) for x in operands]
    wide = [x.astype(np.int64) if x.dtype.kind in "iu" else x for x in wide]
    kept = sorted({*places[0], *places[1]}.difference(summed))

    def sums(left: Array, right: Array) -> Array:
        result = np.einsum(left, list(places[0]), right, list(places[1]), kept, optimize=True)
        return np.expand_dims(result, tuple(summed))

    return sums(*wide), sums(*(np.abs(x) ** 2.0 for x in wide))
