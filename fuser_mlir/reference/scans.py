"""Evaluates scans, sorts and reductions that keep a position."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.reference.elementwise import with_ordered_zeros

Array = NDArray[Any]

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scan(combiner: str, operands: Sequence[Array], axis: int) -> list[Array]:
    x, *others = operands
    match combiner:
        case "max" | "min":
            return [with_ordered_zeros(partial(UFUNCS[combiner].accumulate, axis=axis), x)]
        case "add" | "mul":
            return [UFUNCS[combiner].accumulate(x, axis, x.dtype)]
        case "log_sum_exp":
            return [np.logaddexp.accumulate(x, axis)]
    lines = [np.moveaxis(np.array(operand), axis, 0) for operand in (x, *others)]
    for position in range(1, x.shape[axis]):
        (a0, a1), (b0, b1) = ([line[at] for line in lines] for at in (position - 1, position))
        if combiner == "affine":
            merged = [a0 * b0, a1 * b0 + b1]
        elif combiner.startswith("segmented_"):
            merged = [np.where(b1, b0, UFUNCS[combiner[-3:]](a0, b0)), np.maximum(a1, b1)]
        else:
            merged = extreme_with_position(combiner, np.stack([a0, b0]), np.stack([a1, b1]), (0,))
        lines[0][position], lines[1][position] = merged
    return [np.moveaxis(line, 0, axis) for line in lines]


def by_period(
    evaluate: Callable[[list[Array]], list[Array]],
    operands: Sequence[Array],
    axis: int,
    period: int,
) -> list[Array]:
    cuts = range(period, operands[0].shape[axis], period)
    pieces = zip(*(np.split(operand, cuts, axis) for operand in operands), strict=True)
    results = zip(*(evaluate(list(piece)) for piece in pieces), strict=True)
    return [np.concatenate(parts, axis) for parts in results]


def scan_error_scales(combiner: str, operands: Sequence[Array], axis: int) -> list[Array] | None:
    """Returns the magnitudes that rounding errors are relative to, unless the scan is exact."""
    if operands[0].dtype.kind in "biu" or combiner in ("max", "min", "arg_max", "arg_min"):
        return None
    if combiner == "add":
        return [np.sqrt(np.cumsum(np.abs(operands[0]) ** 2, axis))]
    if combiner == "log_sum_exp":
        return [np.ones_like(operands[0])]
    return scan(combiner, [np.abs(operand) for operand in operands], axis)


def extreme_with_position(
    combiner: str, x: Array, positions: Array, axes: tuple[int, ...]
) -> list[Array]:
    extreme = (np.max if combiner == "arg_max" else np.min)(x, axes, keepdims=True)
    is_extreme = (x == extreme) | (x != x)
    beyond = np.iinfo(positions.dtype).max
    first = np.min(np.where(is_extreme, positions, beyond), axes, keepdims=True)
    if x.dtype.kind == "f":  # a zero has the sign of the element that is chosen
        is_negative = np.any(is_extreme & (positions == first) & np.signbit(x), axes, keepdims=True)
        extreme = np.copysign(extreme, 0.5 - is_negative)
    return [np.squeeze(extreme, axes), np.squeeze(first, axes)]


def sort(operands: Sequence[Array], axis: int) -> list[Array]:
    order = np.lexsort(operands[::-1], axis)
    return [np.take_along_axis(operand, order, axis) for operand in operands]
