"""Measures how compile time grows with the size of a fusion. It needs no GPU."""

import os
import time
from collections.abc import Callable

import numpy as np

from fuser_mlir import FusionDefinition, TensorView, ops
from fuser_mlir.runtime.cuda.nvrtc import compile_cubins
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.target.device import DEVICES

_SHAPE = (4096, 1024)


def chain(x: TensorView, count: int) -> TensorView:
    """Builds a chain in which each pointwise op reads the one before."""
    y = x
    for step in range(count // 3):
        y = ops.maximum(ops.add(ops.mul(y, 1 + 1 / (step + 2)), x), -1.0 - step)
    return y


def norms(x: TensorView, count: int) -> TensorView:
    """Builds a stack of residual RMS norms, no two alike."""
    for layer in range(count // 8):
        square = ops.mul(ops.sum(ops.mul(x, x), [1], True), 1 / _SHAPE[1])
        x = ops.add(x, ops.mul(x, ops.rsqrt(ops.add(square, 1e-5 * (layer + 1)))))
    return x


def wide(x: TensorView, count: int) -> TensorView:
    """Builds independent branches, summed in a tree."""
    level = [ops.relu(ops.add(x, branch / count)) for branch in range(count // 3)]
    while len(level) > 1:
        pairs = len(level) // 2
        level = [*map(ops.add, level[:pairs], level[pairs:]), *level[2 * pairs :]]
    return level[0]


GRAPHS: dict[str, Callable[[TensorView, int], TensorView]] = {
    graph.__name__: graph for graph in (chain, norms, wide)
}


def compile_seconds(graph: str, count: int) -> float:
    """Returns the CPU time to define about `count` ops and compile them for an H100."""
    x = np.empty(_SHAPE, np.float32)
    os.environ["FUSER_CACHE_DIR"] = ""
    start = time.process_time()
    with FusionDefinition() as fd:
        fd.add_output(GRAPHS[graph](fd.from_pytorch(x, static_sizes=True), count))
    kernels = Executor(fd._recording.module).resolve([x], "simulator:h100").plan.kernels
    compile_cubins([kernel.source for kernel in kernels], DEVICES["h100"].arch)
    return time.process_time() - start
