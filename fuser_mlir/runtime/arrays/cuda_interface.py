"""Reads the arrays that describe themselves by `__cuda_array_interface__`, as Numba's do."""

from typing import Any

import numpy as np

from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, row_major_strides
from fuser_mlir.runtime.cuda.driver import bindings, checked, gpu

_LEGACY_STREAM = 1


def read_cuda_interface(array: Any) -> tuple[ArrayInfo, bool]:
    """Also returns whether it may be written. The legacy default stream waits for its producer."""
    fields = array.__cuda_array_interface__
    element, shape, (address, is_read_only) = (
        np.dtype(fields["typestr"]),
        tuple(fields["shape"]),
        fields["data"],
    )
    if (dtype := DTYPE_BY_NUMPY.get(element)) is None:
        raise FuserError(f"the element type {element} is not supported")
    if fields.get("mask") is not None:
        raise FuserError("it has a mask, which would be lost")
    steps = fields.get("strides") or [n * dtype.itemsize for n in row_major_strides(shape)]
    if address % dtype.real.itemsize or any(step % dtype.itemsize for step in steps):
        raise FuserError("its elements are not aligned to their size")
    index = _device_of(address) if address else 0
    if fields.get("stream") not in (None, _LEGACY_STREAM):
        gpu(index).follow_stream(fields["stream"])
    strides = tuple(step // dtype.itemsize for step in steps)
    return ArrayInfo(shape, strides, dtype, address, index), not is_read_only


def _device_of(address: int) -> int:
    ordinal = bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    with gpu(0).current() as cuda:
        return int(checked(cuda.cuPointerGetAttribute(ordinal, address)))
