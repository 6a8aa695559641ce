"""Maps torch's element types to the builder's."""

import torch

from fuser_mlir.frontend.data_type import DataType, storage

DATA_TYPES = {
    torch.float64: DataType.Double,
    torch.float32: DataType.Float,
    torch.float16: DataType.Half,
    torch.bfloat16: DataType.BFloat16,
    torch.int64: DataType.Int,
    torch.int32: DataType.Int32,
    torch.int16: DataType.Int16,
    torch.int8: DataType.Int8,
    torch.uint16: DataType.UInt16,
    torch.uint8: DataType.UInt8,
    torch.bool: DataType.Bool,
    torch.float8_e4m3fn: DataType.Float8_e4m3fn,
    torch.float8_e5m2: DataType.Float8_e5m2,
    torch.complex64: DataType.ComplexFloat,
    torch.complex128: DataType.ComplexDouble,
}
_TORCH_TYPES = {storage(data_type): dtype for dtype, data_type in DATA_TYPES.items()}

_FIRST_FP8_CAPABILITY = (8, 9)


def is_supported(dtype: torch.dtype, device: torch.device) -> bool:
    """Returns whether fusions on this device take the type."""
    if dtype in DATA_TYPES and dtype.is_floating_point and dtype.itemsize == 1:
        return device.type != "cuda" or (
            torch.cuda.get_device_capability(device) >= _FIRST_FP8_CAPABILITY
        )
    return dtype in DATA_TYPES


def math_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns the type that a fusion computes in. A type that fusions lack is returned as it is."""
    return _TORCH_TYPES[storage(DATA_TYPES[dtype]).for_math] if dtype in DATA_TYPES else dtype
