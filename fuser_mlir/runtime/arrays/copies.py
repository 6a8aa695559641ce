"""Allocates arrays with given strides, and copies arrays that belong to no known library."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, span_of
from fuser_mlir.runtime.cuda.driver import Gpu, checked, gpu

_HOST_ALIGNMENT = 64
"""JAX copies host memory that is less aligned."""


def empty_strided(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    nbytes = max(span_of(shape, strides), 1) * dtype.itemsize
    memory = np.empty(nbytes + _HOST_ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % _HOST_ALIGNMENT
    return np.ndarray(shape, dtype.numpy, memory.data, first, [s * dtype.itemsize for s in strides])


def download(info: ArrayInfo) -> NDArray[Any]:
    """Returns a host copy with the same strides, made in the order of the legacy default stream."""
    assert info.cuda_device is not None
    if any(size > 1 and step < 0 for size, step in zip(info.shape, info.strides, strict=True)):
        raise FuserError("negative strides are not supported: copy the array")
    array = empty_strided(info.shape, info.strides, info.dtype)
    with gpu(info.cuda_device).current() as cuda:
        checked(cuda.cuMemcpyDtoH(array.ctypes.data, info.address, info.nbytes))
    return array


class DeviceCopy:
    """Owns a copy on the same GPU, made in the order of the legacy default stream."""

    def __init__(self, source: ArrayInfo) -> None:
        assert source.cuda_device is not None
        device = gpu(source.cuda_device)
        with device.current() as cuda:
            address = int(checked(cuda.cuMemAlloc(max(source.nbytes, 1))))
            weakref.finalize(self, _free, device, address).atexit = False
            checked(cuda.cuMemcpyDtoD(address, source.address, source.nbytes))
        self.info = source._replace(address=address)


def _free(device: Gpu, address: int) -> None:
    with device.current() as cuda:
        cuda.cuMemFree(address)
