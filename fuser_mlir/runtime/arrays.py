"""The arrays and numbers that callers pass. torch is used only if the caller has imported it."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.domain.dtypes import DTYPE_BY_NUMPY, DType, Number
from fuser_mlir.errors import FuserError


class ArrayInfo(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: DType
    address: int
    cuda_device: int | None


class Argument(NamedTuple):
    """An input as a signature sees it. A host array of rank 0 is both an array and a number."""

    array: ArrayInfo | None
    number: Number | None


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.numpy.name)


def describe_input(value: Any) -> Argument:
    if isinstance(value, np.generic):
        return Argument(None, value.item())
    if isinstance(value, Number):
        plain = next(kind for kind in (bool, int, float, complex) if isinstance(value, kind))
        return Argument(None, plain(value))  # pyright: ignore[reportArgumentType]
    array = describe_array(value)
    on_host = not array.shape and array.cuda_device is None
    return Argument(array, value.item() if on_host else None)


def describe_array(value: Any) -> ArrayInfo:
    if isinstance(value, np.ndarray):
        dtype = _known(DTYPE_BY_NUMPY.get(value.dtype), value.dtype)
        if not value.flags.aligned or any(s % value.itemsize for s in value.strides):
            raise FuserError("its elements are not aligned to their size")
        strides = tuple(stride // value.itemsize for stride in value.strides)
        return ArrayInfo(value.shape, strides, dtype, value.ctypes.data, None)
    if not is_torch(value):
        raise FuserError(f"expected an array or a number, not a {type(value).__name__}")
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
    name = str(value.dtype).removeprefix("torch.")
    dtype = _known(next((d for d in DType if d.numpy.name == name), None), value.dtype)
    return ArrayInfo(
        tuple(value.shape), value.stride(), dtype, value.data_ptr(), value.device.index
    )


def to_numpy(value: Any) -> NDArray[Any]:
    """A view if the value is in host memory, else a copy."""
    if not is_torch(value):
        return np.asarray(value)
    dtype = describe_array(value).dtype
    tensor = value.detach().cpu()
    if not dtype.is_reduced_float:
        return tensor.numpy()
    same_size = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")  # NumPy lacks this type
    return tensor.view(same_size).numpy().view(dtype.numpy)


def to_torch(array: NDArray[Any]) -> Any:
    """A CPU tensor that shares the array's memory."""
    dtype = DTYPE_BY_NUMPY[array.dtype]
    plain = array.view(f"i{dtype.itemsize}") if dtype.is_reduced_float else array
    return sys.modules["torch"].from_numpy(plain).view(torch_dtype(dtype))


def span_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many elements lie between the first and the last, inclusive."""
    return 0 if 0 in shape else 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


def flat_view(array: NDArray[Any]) -> NDArray[Any]:
    """The memory from an array's first element to its last."""
    span = span_of(array.shape, tuple(stride // array.itemsize for stride in array.strides))
    raw = array.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, (span,), (array.itemsize,)).view(array.dtype)


def strided_view(
    array: NDArray[Any], shape: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> NDArray[Any]:
    """Another array in the same memory. `offset` counts from the first element."""
    raw = flat_view(array)[offset:].view(f"u{array.itemsize}" if array.itemsize < 16 else "c16")
    steps = [stride * array.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(raw, shape, steps).view(array.dtype)


def empty_strided(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    memory = np.empty(max(span_of(shape, strides), 1), dtype.numpy)
    return np.ndarray(
        shape, dtype.numpy, memory.view(np.uint8).data, 0, [s * dtype.itemsize for s in strides]
    )


def _has_memory(tensor: Any) -> bool:
    """Fake tensors, wrappers and tensors whose storage was freed have none."""
    try:
        return tensor.data_ptr() != 0
    except RuntimeError:
        return False


def _known(dtype: DType | None, given: object) -> DType:
    if dtype is None:
        raise FuserError(f"the element type {given} is not supported")
    return dtype
