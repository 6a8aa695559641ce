"""Recognizes the arrays and numbers that callers pass, using only libraries that they imported."""

import sys
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY, DType, Number
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, raw_view, row_major_strides, span_of
from fuser_mlir.runtime.arrays.copies import download
from fuser_mlir.runtime.arrays.dlpack import borrow
from fuser_mlir.runtime.arrays.jax_arrays import describe_jax

_TORCH_DTYPES = {f"torch.{dtype.library_name}": dtype for dtype in DType}
_ARITHMETIC_HOOKS = ("__array_ufunc__", "__array_function__", "__add__", "__mul__")


class ArrayKind(Enum):
    """Names the library that an array belongs to."""

    NUMPY = "NumPy"
    TORCH = "torch"
    CUPY = "CuPy"
    JAX = "JAX"
    DLPACK = "DLPack"


class Argument(NamedTuple):
    """Describes an input for a signature. A host array of rank 0 is both an array and a number."""

    array: ArrayInfo | None
    number: Number | None


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def kind_of(value: object) -> ArrayKind | None:
    if isinstance(value, np.ndarray):
        return ArrayKind.NUMPY
    if is_torch(value):
        return ArrayKind.TORCH
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return ArrayKind.CUPY
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return ArrayKind.JAX
    is_exported = hasattr(type(value), "__dlpack__")  # as newer versions of NumPy's numbers are
    is_exported = is_exported or hasattr(type(value), "__cuda_array_interface__")
    return ArrayKind.DLPACK if is_exported and not isinstance(value, np.generic) else None


def torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.allocated_as.library_name)


def dtype_of_torch(dtype: Any) -> DType:
    return _known(_TORCH_DTYPES.get(str(dtype)), dtype)


def describe_input(value: Any) -> Argument:
    if isinstance(value, np.generic):
        return Argument(None, value.item())
    if isinstance(value, Number):
        plain = next(kind for kind in (bool, int, float, complex) if isinstance(value, kind))
        return Argument(None, plain(value))  # pyright: ignore[reportArgumentType]
    array = describe_array(value)
    on_host = not array.shape and array.cuda_device is None
    return Argument(array, to_numpy(value).item() if on_host else None)


def describe_array(value: Any) -> ArrayInfo:
    match kind_of(value):
        case ArrayKind.NUMPY:
            if type(value) is not np.ndarray:
                _check_subclass(type(value))
            return _in_elements(value, value.flags.aligned, value.ctypes.data, None)
        case ArrayKind.TORCH:
            return _describe_torch(value)
        case ArrayKind.CUPY:
            address = value.data.ptr
            return _in_elements(value, address % value.itemsize == 0, address, value.data.device_id)
        case ArrayKind.JAX:
            return describe_jax(value)
        case ArrayKind.DLPACK:
            return borrow(value).info
        case None:
            raise FuserError(f"expected an array or a number, not a {type(value).__name__}")


def _check_subclass(kind: type) -> None:
    """Refuses a subclass of NumPy's array that computes in its own way, as a masked array does."""
    if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC_HOOKS):
        is_masked = issubclass(kind, np.ma.MaskedArray)
        advice = "x.filled(value), or x.data and x.mask" if is_masked else "numpy.asarray(x)"
        raise FuserError(
            f"a {kind.__name__} means more than its elements, and the rest would be lost: "
            f"pass {advice}"
        )


def _in_elements(array: Any, is_aligned: bool, address: int, device: int | None) -> ArrayInfo:
    dtype = _known(DTYPE_BY_NUMPY.get(array.dtype), array.dtype)
    if not is_aligned or any(stride % array.itemsize for stride in array.strides):
        raise FuserError("its elements are not aligned to their size")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    if not array.size:  # its strides may be 0, as if it were broadcast
        strides = row_major_strides(tuple(max(size, 1) for size in array.shape))
    return ArrayInfo(array.shape, strides, dtype, address, device)


def _describe_torch(value: Any) -> ArrayInfo:
    if value.device.type not in ("cpu", "cuda") or value.layout is not sys.modules["torch"].strided:
        raise FuserError(
            f"only strided CPU and CUDA tensors are supported, not {value.layout} on {value.device}"
        )
    if value.is_neg() or value.is_conj():
        raise FuserError(
            "it is lazily negated or conjugated: call resolve_neg() and resolve_conj()"
        )
    if value.numel() and not _has_memory(value):
        raise FuserError(f"this {type(value).__name__} has no memory behind it")
    dtype = dtype_of_torch(value.dtype)
    return ArrayInfo(
        tuple(value.shape), value.stride(), dtype, value.data_ptr(), value.device.index
    )


def to_numpy(value: Any) -> NDArray[Any]:
    """Returns a view if the value is in host memory, else a copy."""
    match kind_of(value):
        case ArrayKind.TORCH:
            return _torch_to_numpy(value)
        case ArrayKind.CUPY:
            with value.device:
                return value.get()
        case ArrayKind.JAX | ArrayKind.DLPACK:
            loan = borrow(value)
            if loan.info.cuda_device is None:
                return raw_view(*loan).view(loan.info.dtype.numpy)
            return download(loan.info)
        case _:
            return np.asarray(value)


def _torch_to_numpy(value: Any) -> NDArray[Any]:
    """Shares a CPU tensor's memory. `numpy()` would forbid resizing it for good, as FSDP must."""
    dtype = describe_array(value).dtype
    tensor = value.detach().cpu()
    if not tensor.numel():
        return np.empty(tensor.shape, dtype.numpy)
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "shape": tuple(tensor.shape),
        "strides": tuple(step * dtype.itemsize for step in tensor.stride()),
        "typestr": f"|V{dtype.itemsize}",
    }
    owner = SimpleNamespace(tensor=tensor, __array_interface__=interface)
    return np.asarray(owner).view(dtype.numpy)


def to_torch(array: NDArray[Any], dtype: DType | None = None) -> Any:
    """Returns a CPU tensor that shares the array's memory. `dtype` says what its bytes hold."""
    dtype = dtype or DTYPE_BY_NUMPY[array.dtype]
    plain = array.view(f"i{dtype.itemsize}") if dtype.is_reduced_float else array
    return sys.modules["torch"].from_numpy(plain).view(torch_dtype(dtype))


def flat_view(array: NDArray[Any]) -> NDArray[Any]:
    """Returns the memory from an array's first element to its last."""
    span = span_of(array.shape, tuple(stride // array.itemsize for stride in array.strides))
    raw = array.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, (span,), (array.itemsize,)).view(array.dtype)


def strided_view(
    array: NDArray[Any], shape: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> NDArray[Any]:
    """Returns another array in the same memory. `offset` counts from the first element."""
    raw = flat_view(array)[offset:].view(f"u{array.itemsize}" if array.itemsize < 16 else "c16")
    steps = [stride * array.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(raw, shape, steps).view(array.dtype)


def _has_memory(tensor: Any) -> bool:
    """Returns False for fake tensors, wrappers and tensors whose storage was freed."""
    try:
        return tensor.data_ptr() != 0
    except RuntimeError:
        return False


def _known(dtype: DType | None, given: object) -> DType:
    if dtype is None:
        raise FuserError(f"the element type {given} is not supported")
    return dtype
