"""Defines the meaning of library calls, scans, sorts and scatters in NumPy."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.analysis.views import view_chain
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.reference.contraction import TF32_ERROR
from fuser_mlir.reference.library import NUMPY, numpy_like_functions
from fuser_mlir.reference.scans import UFUNCS

Array = NDArray[Any]

_Scatter = fuser.ScatterOp | fuser.ScatterIntoOp
SKIPPED_ROUNDINGS = {DType.BF16: 1 << 12, DType.F16: 1 << 9}
"""A kernel may skip the rounding of a product or its operands. This is that error as a scale."""


def _refuse_dropout() -> NoReturn:
    raise FuserError("the reference evaluator cannot know what attention's dropout dropped")


_LIBRARY = numpy_like_functions(NUMPY, draw=_refuse_dropout)


def evaluate_standalone(
    op: fuser.TensorOp, operands: Sequence[Array], shape: Sequence[int]
) -> tuple[Array, Array | None]:
    """Returns the result at full precision, and the scale of its rounding errors if it has any."""
    x = operands[0]
    match op:
        case fuser.ArgsortOp():
            order = _argsort(x, op.axis.data, op.descending is not None)
            return order[tuple(map(slice, shape))], None
        case fuser.ScatterOp() | fuser.ScatterIntoOp():
            result = _scatter(op, *operands)
            if not op.combiner or op.combiner.data in ("max", "min") or x.dtype.kind != "f":
                return result, None
            index, values = operands[1:]
            squares = _scatter(op, x**2, index, values**2)
            terms = index.shape[op.axis.data]
            return result, np.maximum(np.sqrt(squares), np.abs(result)) * error_growth(terms)
        case fuser.LibraryProductOp():
            function = _LIBRARY[op.function]
            (result,), (squares,) = function(*operands), function(*(abs(v) ** 2 for v in operands))
            scale = np.maximum(np.sqrt(squares), np.abs(result)) * error_growth(x.shape[-1])
            scale = scale * (TF32_ERROR if op.tf32 else 1)
            is_cast = any(isinstance(view_chain(v)[0].owner, fuser.CastOp) for v in op.operands[:2])
            rounded = scale if is_cast else np.abs(result)
            return result, scale + rounded * SKIPPED_ROUNDINGS.get(op.type.dtype, 0)
    assert isinstance(op, fuser.AttentionPartOp)
    if operands[op.OPERANDS.index("dropout_p")]:
        _refuse_dropout()
    result = np.asarray(_LIBRARY[op.function](*operands)[op.output])
    # Fused attention rounds its weights to the operands' type.
    error_factor = (
        1 << 10 if op.operand_type().dtype.is_reduced_float else error_growth(x.shape[-1])
    )
    return result, np.full_like(result, np.abs(result).max(initial=0) * error_factor)


def error_growth(terms: int) -> float:
    return 1 + terms**0.5 / 32


def _argsort(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def checked_indices(op: fuser.GatherOp | _Scatter, x: Array, index: Array) -> Array:
    size = x.shape[op.axis.data]
    lowest = -size if isinstance(op, fuser.GatherOp) and op.wrap else 0
    if (out_of_range := index[(index < lowest) | (index >= size)]).size:
        raise index_site(op).out_of_range(out_of_range[0], size)
    return index.astype(np.int64)


def _scatter(op: _Scatter, old: Array, index: Array, values: Array) -> Array:
    axis, result, index = op.axis.data, np.array(old), checked_indices(op, old, index)
    coordinates = [coordinate.ravel() for coordinate in np.indices(index.shape)]
    updates = values[tuple(coordinates)] if values.ndim else values
    coordinates[axis] = index.ravel()
    if op.combiner is None:
        result[tuple(coordinates)] = updates
    else:
        UFUNCS[op.combiner.data].at(result, tuple(coordinates), updates)
    return result


def updated_at(op: fuser.UpdateAtOp, values: Array, old: Array, *indices: Array) -> Array:
    """Returns the whole input after the write."""
    result, coordinates = np.array(old), list[Array](np.indices(values.shape))
    for axis, index in zip(op.axes.data, indices, strict=True):
        coordinates[axis] = np.broadcast_to(index, values.shape)
    pairs = zip(coordinates, old.shape, strict=True)
    is_inside = np.all([(at >= 0) & (at < size) for at, size in pairs], axis=0)
    places = tuple(at[is_inside] for at in coordinates)
    if op.adds:
        np.add.at(result, places, values[is_inside])
    else:
        result[places] = values[is_inside]
    return result
