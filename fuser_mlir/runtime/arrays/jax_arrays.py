"""Handles JAX's arrays, which are immutable, have no views, and have 64 bits only if enabled."""

import sys
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, dense_order, span_of
from fuser_mlir.runtime.arrays.dlpack import borrow

_WIDE = (DType.I64, DType.U64, DType.F64, DType.C128)
_DESCRIBED: dict[int, tuple[ArrayInfo, object]] = {}
"""Maps the id of each live array to its description and the weak reference that watches it."""


class JaxView(NamedTuple):
    """Describes a strided view of a JAX array's memory."""

    order: tuple[int, ...]
    """These are the underlying array's axes, outermost in memory first."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def describe_jax(array: Any) -> ArrayInfo:
    """Describes an array. On a GPU it also makes the legacy default stream wait for it, once."""
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise FuserError(
            "it is a JAX tracer, and a FusionDefinition runs only on concrete arrays: under "
            "jax.jit, jax.grad and jax.vmap, use a jit function"
        )
    if array.is_deleted():
        raise FuserError("this JAX array was deleted or donated")
    if (key := id(array)) not in _DESCRIBED:
        forget = _DESCRIBED.pop
        _DESCRIBED[key] = borrow(array).info, weakref.ref(array, lambda _: forget(key, None))
    return _DESCRIBED[key][0]


def refuse_narrowing(jax: Any, outputs: Iterable[DType | None]) -> None:
    for position, dtype in enumerate(outputs):
        if dtype in _WIDE and dtype and not jax.config.jax_enable_x64:
            raise FuserError(
                f"output {position} is {dtype.numpy}, which JAX would narrow to 32 bits: cast it "
                "in the fusion, or turn on jax_enable_x64"
            )


def is_packed(jax: Any, dtype: DType) -> bool:
    """A type that JAX would narrow is held in 32-bit words, along one more axis."""
    return dtype in _WIDE and not jax.config.jax_enable_x64


def array_type(jax: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    if is_packed(jax, dtype):
        return jax.ShapeDtypeStruct((*shape, dtype.itemsize // 4), "uint32")
    return jax.ShapeDtypeStruct(shape, dtype.allocated_as.numpy)


def wide_outputs_allowed() -> AbstractContextManager[Any]:
    jax = sys.modules.get("jax")
    return jax.enable_x64(True) if jax else nullcontext()


def read_view(jax: Any, array: Any, window: JaxView | None) -> Any:
    if window is None:
        return array
    order, shape, strides, offset = window
    flat = array.transpose(order).reshape(-1)
    if (axes := dense_order(shape, strides)) is None:
        return flat.at[_positions(jax, window)].get(mode="promise_in_bounds")
    stored = flat[offset : offset + span_of(shape, strides)].reshape([shape[a] for a in axes])
    return stored.transpose([axes.index(axis) for axis in range(len(shape))])


def write_view(jax: Any, values: Any, window: JaxView | None) -> Any:
    """Returns a new array that holds the values in the view, which starts at its first element."""
    if window is None:
        return values
    if (axes := dense_order(window.shape, window.strides)) is not None:
        return values.transpose(axes).reshape(-1)
    memory = jax.numpy.zeros(span_of(window.shape, window.strides), values.dtype)
    return memory.at[_positions(jax, window)].set(values)


def _positions(jax: Any, window: JaxView) -> Any:
    steps = (
        jax.lax.broadcasted_iota(jax.dtypes.canonicalize_dtype("int64"), window.shape, axis)
        * stride
        for axis, stride in enumerate(window.strides)
    )
    return sum(steps, window.offset)
