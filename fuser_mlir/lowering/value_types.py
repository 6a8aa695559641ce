"""Builds and queries the types of a kernel's scalars, vectors and buffers."""

from __future__ import annotations

from functools import lru_cache

from xdsl.dialects import builtin
from xdsl.dialects.builtin import MemRefType, StringAttr, VectorType
from xdsl.ir import Attribute, SSAValue

from fuser_mlir.dialects.fuser.types import BUILTIN_TYPES, DTYPE_BY_BUILTIN
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.tables.dtypes import DType


def dtype_of(value: SSAValue) -> DType:
    """Returns the element type of a scalar, a vector or a buffer."""
    value_type = value.type
    return DTYPE_BY_BUILTIN[
        value_type.element_type if isinstance(value_type, VectorType | MemRefType) else value_type
    ]


def lanes_of(value: SSAValue) -> int:
    """Returns the number of elements in a scalar, a vector or a buffer of known size."""
    return value.type.get_shape()[0] if isinstance(value.type, VectorType | MemRefType) else 1


def memory_of(buffer: SSAValue) -> MemoryType:
    assert isinstance(buffer.type, MemRefType)
    space = buffer.type.memory_space
    return MemoryType(space.data) if isinstance(space, StringAttr) else MemoryType.GLOBAL


@lru_cache(maxsize=256)
def buffer_type(dtype: DType, memory: MemoryType, size: int | None = None) -> MemRefType:
    """Buffers are flat. Global memory is the default space."""
    on_chip = memory in (MemoryType.LOCAL, MemoryType.SHARED)
    space = StringAttr(memory.value) if on_chip else builtin.NoneAttr()
    shape = [builtin.DYNAMIC_INDEX if size is None else size]
    return MemRefType(BUILTIN_TYPES[dtype], shape, memory_space=space)


@lru_cache(maxsize=64)
def value_type(dtype: DType, lanes: int = 1) -> Attribute:
    return BUILTIN_TYPES[dtype] if lanes == 1 else VectorType(BUILTIN_TYPES[dtype], [lanes])
