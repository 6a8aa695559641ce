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
    torch.bool: DataType.Bool,
}
_TORCH_TYPES = {storage(data_type): dtype for dtype, data_type in DATA_TYPES.items()}


def math_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns the type that a fusion computes in. A type that fusions lack is returned as it is."""
    return _TORCH_TYPES[storage(DATA_TYPES[dtype]).for_math] if dtype in DATA_TYPES else dtype
