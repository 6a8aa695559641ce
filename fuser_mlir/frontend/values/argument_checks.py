"""Checks the arguments of builder calls, and converts them to handles, integers and axes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.recording import user_location
from fuser_mlir.frontend.values.val import PYTHON_TYPES, Val, shape_of
from fuser_mlir.runtime.arrays.kinds import kind_of


def as_val(operand: Any) -> Val:
    if isinstance(operand, Val):
        return operand
    number = operand.item() if isinstance(operand, np.generic) else operand
    for kind, data_type in PYTHON_TYPES.items():
        if isinstance(number, kind):
            return Val(data_type, constant=kind(number))
    raise wrong_type("a tensor or a scalar", operand)


def as_scalar(operand: Any, name: str) -> Val:
    value = as_val(operand)
    if shape_of(value):
        raise FuserError(f"{name} must be a scalar, not a tensor")
    return value


def as_int(value: Any) -> int:
    number = int(operator.index(value))
    if not -(1 << 63) <= number < 1 << 63:
        raise TypeError(f"an integer of {number.bit_length()} bits does not fit an Int")
    return number


def wrong_type(expected: str, operand: Any) -> TypeError:
    if kind := kind_of(operand):
        return TypeError(
            f"{user_location()}: expected {expected}, not a {kind.value} array: pass the array as "
            "an argument of the jit function, or as an input of the definition"
        )
    return TypeError(f"expected {expected}, not {operand!r}")


def axis_of(dim: Any, rank: int) -> int:
    """Normalizes an axis argument, where negative numbers count from the end."""
    if not -rank <= as_int(dim) < rank:
        raise FuserError(f"axis {dim} is out of range for rank {rank}")
    return as_int(dim) % rank


def axes_of(dims: Sequence[Any], rank: int) -> tuple[int, ...]:
    if not isinstance(dims, Iterable):
        raise TypeError(f"expected a list of axes, not {dims!r}")
    axes = tuple(axis_of(dim, rank) for dim in dims)
    if len(set(axes)) != len(axes):
        raise FuserError(f"{list(dims)} names an axis twice")
    return axes
