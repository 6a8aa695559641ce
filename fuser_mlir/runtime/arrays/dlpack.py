"""Uses DLPack to borrow any library's arrays, and to lend our memory to any library.

On a GPU, all that is borrowed or lent is ordered with CUDA's legacy default stream.
"""

import ctypes
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, raw_view, row_major_strides
from fuser_mlir.runtime.arrays.copies import DeviceCopy, download
from fuser_mlir.runtime.arrays.cuda_interface import read_cuda_interface
from fuser_mlir.runtime.cuda.driver import gpu

_CPU, _CUDA, _CUDA_PINNED, _CUDA_MANAGED = 1, 2, 3, 13
_LEGACY_STREAM, _NO_STREAM = 1, -1
_READ_ONLY, _IS_COPY = 1, 2

# A DLTensor: data, device type and number, rank, type code, bits, lanes, shape, strides, offset.
_TENSOR = struct.Struct("=QiiiBBHQQQ")
# What precedes it in a DLManagedTensorVersioned: the version, a context, a deleter and flags.
_HEADER = struct.Struct("=II16xQ")

_TYPE_CODES = {
    DType.BOOL: 6,
    DType.I8: 0,
    DType.U8: 1,
    DType.I16: 0,
    DType.U16: 1,
    DType.I32: 0,
    DType.I64: 0,
    DType.U64: 1,
    DType.F8E4M3: 10,
    DType.F8E5M2: 12,
    DType.F8E8M0: 14,
    DType.F16: 2,
    DType.BF16: 4,
    DType.F32: 2,
    DType.F64: 2,
    DType.C64: 5,
    DType.C128: 5,
}
_ELEMENTS = {dtype: (code, 8 * dtype.itemsize, 1) for dtype, code in _TYPE_CODES.items()}
_ELEMENTS[DType.F4E2M1X2] = 17, 4, 2
_DTYPES = {element: dtype for dtype, element in _ELEMENTS.items()}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Loan(NamedTuple):
    """Describes memory that stays valid for as long as `owner` lives."""

    info: ArrayInfo
    owner: object
    is_writable: bool = True


def borrow(array: Any) -> Loan:
    """Returns a loan whose owner is the capsule.

    The capsule is never marked as used, so it frees what it holds.
    """
    if not hasattr(array, "__dlpack__"):
        info, is_writable = read_cuda_interface(array)
        return Loan(info, array, is_writable)
    try:
        device_type, index = array.__dlpack_device__()
        is_cuda = device_type in (_CUDA, _CUDA_MANAGED)
        if not is_cuda and device_type not in (_CPU, _CUDA_PINNED):
            raise BufferError(f"its device type is {int(device_type)}, neither the host nor CUDA")
        stream = _LEGACY_STREAM if is_cuda else None
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:  # a producer from before DLPack 1.0
            capsule = array.__dlpack__(stream=stream)
        tensor, flags = _open(capsule)
    except Exception as error:
        raise FuserError(
            f"this {type(array).__name__} cannot be read through DLPack: {error}"
        ) from error
    data, _, _, rank, *element, sizes, steps, offset = _TENSOR.unpack(
        ctypes.string_at(tensor, _TENSOR.size)
    )
    if (dtype := _DTYPES.get(tuple(element))) is None:
        name = getattr(array, "dtype", f"with the DLPack code, bits and lanes {element}")
        raise FuserError(f"the element type {name} is not supported")
    shape = _integers(sizes, rank)
    strides = _integers(steps, rank) if steps else row_major_strides(shape)
    if (data + offset) % dtype.real.itemsize:
        raise FuserError("its elements are not aligned to their size")
    info = ArrayInfo(shape, strides, dtype, data + offset, index if is_cuda else None)
    return Loan(info, capsule, not flags & (_READ_ONLY | _IS_COPY))


class DLPackArray:
    """Holds an output for an unknown library. Pass it to any `from_dlpack`, or to a fusion."""

    def __init__(self, loan: Loan) -> None:
        self._loan = loan

    @property
    def shape(self) -> tuple[int, ...]:
        return self._loan.info.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._loan.info.dtype.numpy

    def __repr__(self) -> str:
        index = self._loan.info.cuda_device
        device = "cpu" if index is None else f"cuda:{index}"
        return f"DLPackArray(shape={self.shape}, dtype={self.dtype}, device={device})"

    def __dlpack_device__(self) -> tuple[int, int]:
        index = self._loan.info.cuda_device
        return (_CPU, 0) if index is None else (_CUDA, index)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """NumPy makes the capsule, as its deleter is safe on any thread and while Python exits."""
        device, info = self.__dlpack_device__(), self._loan.info
        moves = dl_device is not None and tuple(dl_device) != device
        if moves and (copy is False or tuple(dl_device or ()) != (_CPU, 0)):
            raise BufferError("a DLPackArray leaves its device only as a copy for the host")
        if copy or moves:
            return self._copy(moves).__dlpack__(stream=stream, max_version=max_version)
        if info.cuda_device is not None and stream not in (None, _LEGACY_STREAM, _NO_STREAM):
            gpu(info.cuda_device).follow_default_stream(stream or 0)
        version = {"max_version": max_version} if max_version else {}
        capsule = raw_view(*self._loan).__dlpack__(**version)  # pyright: ignore[reportArgumentType]
        tensor = (ctypes.c_char * _TENSOR.size).from_address(_open(capsule)[0])
        _, _, _, rank, _, _, _, *rest = _TENSOR.unpack(tensor)
        element = _ELEMENTS[info.dtype.allocated_as]
        _TENSOR.pack_into(tensor, 0, info.address, *device, rank, *element, *rest)
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._loan.info.cuda_device is not None:
            raise TypeError('it is on a GPU: use numpy.from_dlpack(x, device="cpu") for a copy')
        return np.array(raw_view(*self._loan).view(self.dtype), dtype, copy=copy)

    def _copy(self, to_host: bool) -> "DLPackArray":
        info = self._loan.info
        if info.cuda_device is not None and not to_host:
            owner = DeviceCopy(info)
            return DLPackArray(Loan(owner.info, owner))
        array = raw_view(info).copy("K") if info.cuda_device is None else download(info)
        strides = tuple(step // array.itemsize for step in array.strides)
        return DLPackArray(
            Loan(ArrayInfo(info.shape, strides, info.dtype, array.ctypes.data, None), array)
        )


def lend(loan: Loan, like: Any) -> Any:
    """Returns an array of `like`'s library, or a `DLPackArray` if that lacks the array API."""
    array = DLPackArray(loan)
    namespace = like.__array_namespace__() if hasattr(like, "__array_namespace__") else None
    if (from_dlpack := getattr(namespace, "from_dlpack", None)) is None:
        return array
    try:
        return from_dlpack(array)
    except Exception as error:
        raise FuserError(
            f"the library of {type(like).__name__} cannot take the output {array}: {error}"
        ) from error


def _open(capsule: object) -> tuple[int, int]:
    """Returns the address of a capsule's DLTensor, and its flags."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return address, 0
    if name != b"dltensor_versioned":
        raise BufferError(f"its capsule is named {name!r}")
    major, minor, flags = _HEADER.unpack(ctypes.string_at(address, _HEADER.size))
    if major != 1:
        raise BufferError(f"its capsule has the version {major}.{minor}")
    return address + _HEADER.size, flags


def _integers(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"={count}q", ctypes.string_at(address, 8 * count)) if count else ()
