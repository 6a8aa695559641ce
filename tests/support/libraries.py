"""Array libraries for tests: each turns a NumPy array into one of its own, with its strides."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from fuser_mlir.runtime.arrays.dlpack import DLPackArray, Loan
from fuser_mlir.runtime.arrays.kinds import describe_array, flat_view

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # tests share the GPU


class Foreign:
    """An array that offers DLPack and nothing else."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class Standard(Foreign):
    """One whose library follows the array API standard."""

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Standard)


def on_host(array):
    """NumPy itself does not export bfloat16."""
    is_native = array.dtype.kind in "biufc"
    return array if is_native else DLPackArray(Loan(describe_array(array), array))


def to_cupy(array):
    cupy = pytest.importorskip("cupy")
    if not array.size:
        return cupy.empty(array.shape, array.dtype)
    skipped = array.ctypes.data % 16
    memory = np.concatenate([np.zeros(skipped, np.uint8), flat_view(array).view(np.uint8)])
    return cupy.ndarray(
        array.shape, array.dtype, cupy.asarray(memory).data + skipped, array.strides
    )


def to_jax(array, platform):
    jax = pytest.importorskip("jax")
    return jax.device_put(array, jax.devices(platform)[0])


MAKERS = {
    "foreign": lambda array: Foreign(on_host(array)),
    "standard": lambda array: Standard(on_host(array)),
    "jax-cpu": lambda array: to_jax(array, "cpu"),
    "cupy": to_cupy,
    "jax-cuda": lambda array: to_jax(array, "cuda"),
    "foreign-cuda": lambda array: Foreign(to_cupy(array)),
    "standard-cuda": lambda array: Standard(to_cupy(array)),
}


def each_library(*names):
    """Runs a test with each library's maker as `make`, by default with all."""
    makers = [
        pytest.param(MAKERS[name], id=name, marks=[pytest.mark.gpu] * ("cu" in name))
        for name in names or MAKERS
    ]
    return pytest.mark.parametrize("make", makers)
