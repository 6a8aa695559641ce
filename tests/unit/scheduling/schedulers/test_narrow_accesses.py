"""Narrow types move in wide accesses, and no thread's stores leave gaps for its warp."""

import re

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops


def to_float(x):
    return ops.cast(x, DataType.Float)


def planes(x):
    return ops.stride_order(to_float(x), [1, 0, 2])


def centred(x, mean):
    return ops.cast(ops.sub(to_float(x), to_float(mean)), DataType.Half)


def grey(x):
    return ops.cast(ops.mul(ops.sum(to_float(x), [1]), 0.25), DataType.UInt8)


@pytest.mark.parametrize(
    ("formula", "shapes", "load", "store"),
    [
        (to_float, [(4096,)], "Vector<unsigned char, 4>", "Vector<float, 4>"),
        (planes, [(8, 64, 3)], "Vector<unsigned char, 4>", "Vector<float, 4>"),
        (grey, [(65536, 3)], "Vector<unsigned char, 8>", "Vector<unsigned char, 8>"),
        (centred, [(512, 3), (3,)], "Vector<unsigned char, 4>", "Pairs<f16, 4>"),
    ],
)
def test_accesses(formula, shapes, load, store):
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, 256, shape, np.uint8) for shape in shapes]
    with FusionDefinition() as fd:
        fd.add_output(formula(*(fd.from_pytorch(x, static_sizes=True) for x in inputs)))
    fd.validate(inputs)
    source = fd.fec.get_cuda_kernel(inputs)
    assert set(re.findall(r"\(const (.*)\*\)&in\d", source)) == {load}
    assert set(re.findall(r"\*\((.*)\*\)&out0", source)) == {store}
