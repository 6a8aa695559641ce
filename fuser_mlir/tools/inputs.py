"""Makes random inputs for `fuser-run`, or reads them from `.npy` files."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    CastOp,
    CopyOp,
    GatherOp,
    ScalarType,
    ScatterIntoOp,
    ScatterOp,
    ViewOp,
    describe,
    domain_of,
    type_of,
)
from fuser_mlir.domain.axes.layout import strides
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.copies import empty_strided
from fuser_mlir.runtime.arrays.kinds import flat_view

_INTEGER_RANGE = 100
_SAVED_AS_BYTES = (DType.BF16, DType.F8E4M3, DType.F8E5M2, DType.F8E8M0, DType.F4E2M1)
"""These are the types that the .npy format has no name for."""


def random_inputs(function: FuncOp, sizes: Mapping[str, int], seed: int) -> list[Any]:
    """Returns normal floats and small integers in the declared layouts. Indices are in range."""
    rng, fusion = np.random.default_rng(seed), Subgraph.of(function)
    inputs: list[Any] = []
    for argument in function.args:
        value_type = type_of(argument)
        shape = [size.evaluate(sizes) for size in value_type.shape]
        if min(shape, default=0) < 0 or math.prod(shape) >= 1 << 48:
            raise FuserError(f"input {argument.index} cannot have the shape {shape}")
        array = _empty(argument, shape, sizes)
        memory = flat_view(array)
        if value_type.dtype.is_float:
            memory[:] = convert(rng.standard_normal(len(memory), np.float32), value_type.dtype)
        elif value_type.dtype.is_complex:
            memory[:] = rng.standard_normal(2 * len(memory)).view(np.complex128)
        else:
            limit = (
                2
                if value_type.dtype.category is Category.BOOL
                else _index_limit(argument, fusion, sizes)
            )
            memory[:] = rng.integers(0, max(limit, 1), len(memory))
        if isinstance(value_type, ScalarType):
            inputs.append(sizes[value_type.data.symbol] if value_type.data.symbol else array.item())
        else:
            inputs.append(array)
    return inputs


def load_inputs(function: FuncOp, files: Sequence[str]) -> list[Any]:
    """Reads one file for each input.

    A file has no strides, so the data gets the declared layout.
    """
    if len(files) != len(function.args):
        raise FuserError(
            f"the fusion takes {len(function.args)} input(s), but got {len(files)} file(s)"
        )
    arrays = load_arrays(files, function.args)
    sizes: dict[str, int] = {}
    for argument, array in zip(function.args, arrays, strict=True):
        value_type = type_of(argument)
        if array.dtype != value_type.dtype.numpy or array.ndim != len(value_type.shape):
            held = f"{array.dtype} of shape {list(array.shape)}"
            raise FuserError(
                f"{files[argument.index]} holds {held}, but {describe(argument)} is a {value_type}"
            )
        if value_type.data.symbol:
            sizes[value_type.data.symbol] = array.item()
        sizes = {
            e.name: n for e, n in zip(value_type.shape, array.shape, strict=True) if e.name
        } | sizes
    return [_laid_out(*given, sizes) for given in zip(function.args, arrays, files, strict=True)]


def _laid_out(argument: SSAValue, array: Any, file: str, sizes: Mapping[str, int]) -> Any:
    shape = [size.evaluate(sizes) for size in type_of(argument).shape]
    if shape != list(array.shape):
        raise FuserError(
            f"{file} has the shape {list(array.shape)}, but {describe(argument)} needs {shape}"
        )
    result = _empty(argument, shape, sizes)
    result[...] = array
    if result.tobytes() != array.tobytes():
        raise FuserError(f"{file}: the data differs along an expanded axis of {describe(argument)}")
    return result


def load_arrays(files: Sequence[str], values: Sequence[SSAValue]) -> list[Any]:
    return [_load(file, type_of(value).dtype) for file, value in zip(files, values, strict=True)]


def _load(file: str, declared: DType) -> Any:
    with open(file, "rb") as stream:
        try:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        except Exception as error:  # the header's parser raises what it likes
            raise FuserError(f"{file} is not a readable .npy file: {error}") from None
    if declared in _SAVED_AS_BYTES and array.dtype == np.dtype(f"V{declared.itemsize}"):
        return array.view(declared.numpy)
    if array.dtype.kind not in "biufc":
        raise FuserError(f"{file} holds {array.dtype}, not {declared.numpy}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _empty(argument: SSAValue, shape: Sequence[int], sizes: Mapping[str, int]) -> Any:
    steps = tuple(stride.evaluate(sizes) for stride in strides(domain_of(argument)))
    return empty_strided(tuple(shape), steps, type_of(argument).dtype)


def _index_limit(value: SSAValue, fusion: Subgraph, sizes: Mapping[str, int]) -> int:
    limits, pending = [], [value]
    while pending:
        for op, position in fusion.uses(pending.pop()):
            if isinstance(op, GatherOp | ScatterOp | ScatterIntoOp) and position == 1:
                limits.append(op.operand_type().shape[op.axis.data].evaluate(sizes))
            elif isinstance(op, ViewOp | CastOp | CopyOp):
                pending.append(op.result)
    return min(limits, default=_INTEGER_RANGE)
