"""What can be told about very large calls from their plans alone, with nothing run."""

from math import prod

import numpy as np
import pytest

from fuser_mlir import DataType, ops
from fuser_mlir.runtime.cuda.nvrtc import compile_cubin
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.target.device import DEVICES
from tests.support.scheduler_fusions import EXACT, define, layer_norm, many_live_values, softmax


def unbacked(shape, dtype=np.float16, strides=None):
    """An array that may be described but not read."""
    strides = strides or [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    steps = [stride * np.dtype(dtype).itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(np.zeros(8, dtype), shape, steps, writeable=False)


def planner(fd, device="h100"):
    """Gives the kernels for an input, having checked them against the device's limits."""
    executor, limits = Executor(fd._recording.module), DEVICES[device]

    def kernels(x):
        _, plan, sizes = executor.resolve([x], f"simulator:{device}")
        for kernel in plan.kernels:
            assert min(kernel.grid_for(sizes)) > 0
            assert kernel.threads <= limits.max_threads and kernel.cluster <= limits.max_cluster
            assert kernel.shared_bytes <= limits.shared_bytes
        return plan.kernels

    return kernels


def index_bits(kernels):
    return max(kernel.index_bits for kernel in kernels)


@pytest.mark.parametrize("name", EXACT)
def test_a_huge_call_after_a_small_one_has_wide_indices_and_a_legal_grid(name):
    kernels = planner(define(EXACT[name][0], DataType.Half))
    assert index_bits(kernels(unbacked((1024, 32776)))) == 32
    for shape in [(65600, 32776), (1 << 30, 8), (8, 1 << 30)]:
        assert index_bits(kernels(unbacked(shape))) == 64


def test_a_small_view_with_huge_strides_has_wide_indices():
    kernels = planner(define(ops.abs, DataType.Half, [False, True]))
    assert index_bits(kernels(unbacked((3, 8), strides=(1 << 20, 1)))) == 32
    assert index_bits(kernels(unbacked((3, 8), strides=(1 << 30, 1)))) == 64


def test_a_small_input_with_a_huge_output_has_wide_indices():
    kernels = planner(define(lambda x: ops.lt(ops.broadcast(x, [0, 1]), x), DataType.Half, rank=1))
    assert index_bits(kernels(unbacked((1024,)))) == 32
    assert index_bits(kernels(unbacked((46344,)))) == 64


@pytest.mark.parametrize(
    ("build", "dtype", "columns", "device"),
    [
        (softmax, DataType.Float, 12289, "a100"),
        (softmax, DataType.Double, 29057, "h100"),
        (layer_norm, DataType.Half, 116224, "h100"),
        (many_live_values, DataType.Float, 1024, "h100"),
    ],
)
def test_long_rows_fit_the_register_file(build, dtype, columns, device):
    kinds = {DataType.Half: np.float16, DataType.Float: np.float32, DataType.Double: np.float64}
    for kernel in planner(define(build, dtype), device)(unbacked((512, columns), kinds[dtype])):
        binary = compile_cubin(kernel.source, DEVICES[device].arch)
        assert 0 < binary.registers * kernel.threads <= DEVICES[device].registers
        assert binary.spilled_bytes <= 32
