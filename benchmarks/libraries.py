"""Measures the host time of a repeated call with each library's arrays.

It needs a GPU, CuPy and JAX.
"""

import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fuser_mlir import TensorView, jit, ops

_ROUNDS, _SECONDS_A_ROUND = 7, 0.03


class _DLPackOnly:
    """Wraps an array so that it offers DLPack and nothing else."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __dlpack__(self, **options: Any) -> object:
        return self._inner.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._inner.__dlpack_device__()


def rms_norm(x: TensorView, weight: TensorView) -> TensorView:
    mean_square = ops.sum(x * x, -1, keepdim=True) / x.shape[-1]
    return ops.cast(x * ops.rsqrt(mean_square + 1e-5) * weight, x.dtype())


def least_times(calls: dict[Any, Callable[[], object]]) -> dict[Any, float]:
    """Microseconds a call in the best round. The calls take turns, so that all meet one noise."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            call()
            torch.cuda.synchronize()
            start, count = time.perf_counter(), 0
            while time.perf_counter() - start < _SECONDS_A_ROUND:
                for _ in range(20):
                    call()
                count += 20
            torch.cuda.synchronize()
            best[name] = min(best[name], (time.perf_counter() - start) / count * 1e6)
    return best


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import cupy
    import jax

    makers = {
        "torch": lambda shape: torch.ones(shape, dtype=torch.float16, device="cuda"),
        "CuPy": lambda shape: cupy.ones(shape, "float16"),
        "JAX": lambda shape: jax.numpy.ones(shape, "float16"),
        "Other DLPack": lambda shape: _DLPackOnly(cupy.ones(shape, "float16")),
    }
    calls: dict[Any, Callable[[], object]] = {}
    for name, make in makers.items():
        function = jit(rms_norm)
        fd, inputs = function.definition_for(make((8, 4096)), make(4096))
        calls["`fd.execute`", name] = partial(fd.execute, inputs)
        calls["`jit`", name] = partial(function, *inputs)
    times = least_times(calls)
    print(f"| µs a call | {' | '.join(makers)} |\n|---|{'--:|' * len(makers)}")
    for way in ("`fd.execute`", "`jit`"):
        print(f"| {way} | {' | '.join(f'{times[way, name]:.1f}' for name in makers)} |")


if __name__ == "__main__":
    main()
