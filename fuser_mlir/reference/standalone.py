"""Defines the meaning of library calls, scans, sorts and scatters in NumPy."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.errors import FuserError
from fuser_mlir.reference.elementwise import with_ordered_zeros
from fuser_mlir.reference.library import NUMPY, numpy_like_functions

Array = NDArray[Any]

_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _refuse_dropout() -> NoReturn:
    raise FuserError("the reference evaluator cannot know what attention's dropout dropped")


_LIBRARY = numpy_like_functions(NUMPY, draw=_refuse_dropout)


def evaluate_standalone(
    op: fuser.StandaloneOp, operands: Sequence[Array], shape: Sequence[int]
) -> tuple[Array, Array | None]:
    """Returns the result at full precision, and the scale of its rounding errors if it has any."""
    x = operands[0]
    match op:
        case fuser.ArgsortOp():
            order = _argsort(x, op.axis.data, op.descending is not None)
            return order[tuple(map(slice, shape))], None
        case fuser.ScatterOp():
            return _scatter(op, *operands), None
        case fuser.ScanOp():
            axis, combiner = op.axis.data, op.combiner.data
            scan = partial(_UFUNCS[combiner].accumulate, axis=axis, dtype=x.dtype)
            if combiner in ("max", "min"):
                return with_ordered_zeros(scan, x), None
            result = scan(x)
            if x.dtype.kind in "biu":
                return result, None
            size = np.abs(result) if combiner == "mul" else np.sqrt(np.cumsum(np.abs(x) ** 2, axis))
            return result, np.maximum(size, np.abs(result)) * _error_growth(shape[axis])
        case fuser.ContractionOp():
            function = _LIBRARY[op.function]
            (result,), (squares,) = function(*operands), function(*(abs(v) ** 2 for v in operands))
            return result, np.maximum(np.sqrt(squares), np.abs(result)) * _error_growth(x.shape[-1])
    assert isinstance(op, fuser.AttentionPartOp)
    if operands[op.OPERANDS.index("dropout_p")]:
        _refuse_dropout()
    result = np.asarray(_LIBRARY[op.function](*operands)[op.output])
    # Fused attention rounds its weights to the operands' type.
    error_factor = (
        1 << 10 if op.operand_type().dtype.is_reduced_float else _error_growth(x.shape[-1])
    )
    return result, np.full_like(result, np.abs(result).max(initial=0) * error_factor)


def _error_growth(terms: int) -> float:
    return 1 + terms**0.5 / 32


def _argsort(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def checked_indices(op: fuser.GatherOp | fuser.ScatterOp, x: Array, index: Array) -> Array:
    size = x.shape[op.axis.data]
    lowest = -size if isinstance(op, fuser.GatherOp) and op.wrap else 0
    if (out_of_range := index[(index < lowest) | (index >= size)]).size:
        raise index_site(op).out_of_range(out_of_range[0], size)
    return index.astype(np.int64)


def _scatter(op: fuser.ScatterOp, old: Array, index: Array, values: Array) -> Array:
    axis, result, index = op.axis.data, np.array(old), checked_indices(op, old, index)
    coordinates = [coordinate.ravel() for coordinate in np.indices(index.shape)]
    updates = values[tuple(coordinates)] if values.ndim else values
    coordinates[axis] = index.ravel()
    if op.combiner is None:
        result[tuple(coordinates)] = updates
    else:
        _UFUNCS[op.combiner.data].at(result, tuple(coordinates), updates)
    return result
