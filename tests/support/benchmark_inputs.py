"""Inputs that let a benchmark case compile at its real shape without allocating it."""

import ml_dtypes
import numpy as np
import torch

DTYPES = {
    torch.bool: np.bool_,
    torch.bfloat16: ml_dtypes.bfloat16,
    torch.float16: np.float16,
    torch.float32: np.float32,
    torch.int64: np.int64,
}


def stand_ins(workload, shape):
    """Arrays with the shapes and strides of the inputs, and no memory to read."""
    with torch.device("meta"):
        tensors = workload.inputs(*shape)
    return [
        np.lib.stride_tricks.as_strided(
            np.empty(1, f"u{t.itemsize}"), t.shape, [s * t.itemsize for s in t.stride()]
        ).view(DTYPES[t.dtype])
        for t in tensors
    ]
