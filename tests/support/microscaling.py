"""Quantized matrices with block scales, made and taken apart with NumPy alone."""

import ml_dtypes
import numpy as np

from fuser_mlir import DataType, FusionDefinition

FP4, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def packed(values):
    """Pairs neighbours along the axis that is innermost in memory."""
    axis = int(np.argmin(values.strides))
    codes = np.moveaxis(values.view(np.uint8), axis, -1)
    return np.moveaxis(codes[..., ::2] | codes[..., 1::2] << 4, -1, axis)


def unpacked(pairs):
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1).view(FP4)


def _places(rows, columns):
    r, c = np.indices((rows, columns))
    tile = r // 128 * -(-columns // 4) + c // 4
    return 512 * tile + 16 * (r % 32) + 4 * (r % 128 // 32) + c % 4


def swizzled(scales):
    rows, columns = scales.shape
    stored = np.zeros((-rows % 128 + rows, -columns % 4 + columns), np.uint8)
    stored.reshape(-1)[_places(rows, columns)] = scales.view(np.uint8)
    return stored.view(scales.dtype)


def repeated(scales, shape):
    for axis, (count, size) in enumerate(zip(scales.shape, shape, strict=True)):
        scales = np.repeat(scales, size // count, axis)
    return scales.astype(np.float64)


def defined_with_pairs(function, arrays, static=True):
    """Returns a definition and its inputs, among which 4-bit floats are packed."""
    inputs = [packed(x) if x.dtype == FP4 else x for x in arrays]
    with FusionDefinition() as fd:
        handles = [
            fd.define_tensor(
                sizes=given.shape,
                strides=given.strides,
                dtype=DataType.Float4_e2m1fn_x2,
                static_sizes=static,
            )
            if x.dtype == FP4
            else fd.from_pytorch(x, static)
            for x, given in zip(arrays, inputs, strict=True)
        ]
        results = function(*handles)
        for result in results if isinstance(results, tuple) else (results,):
            if result is not None:
                fd.add_output(result)
    return fd, inputs
