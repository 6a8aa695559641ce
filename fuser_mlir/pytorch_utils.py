"""Offers nvFuser's helpers for scripts that use torch.

Importing it loads neither torch nor CUDA.
"""

import functools
import gc
import unittest
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType
from fuser_mlir.frontend.execution.profiler import peak_bandwidth_gbs
from fuser_mlir.frontend.values import PYTHON_TYPES, as_val
from fuser_mlir.runtime.cuda.driver import gpu, gpu_count

__all__ = [
    "DEVICE_PROPERTIES",
    "python_scalar_to_nvfuser_dtype",
    "retry_on_oom_or_skip_test",
    "torch_dtype_to_nvfuser_dtype",
]

P = ParamSpec("P")
R = TypeVar("R")

DEVICE_PROPERTIES: dict[str, Any] | None
"""This has facts about GPU 0, or is `None` without one. They are read on first use."""

_TORCH_TYPES = {
    f"torch.{dtype.library_name}": data_type for dtype, data_type in DATA_TYPE_OF.items()
}
_ATTRIBUTES = {
    "gpu_compute_capability_major": "COMPUTE_CAPABILITY_MAJOR",
    "gpu_compute_capability_minor": "COMPUTE_CAPABILITY_MINOR",
    "gpu_sm_count": "MULTIPROCESSOR_COUNT",
    "gpu_max_threads_per_block": "MAX_THREADS_PER_BLOCK",
    "gpu_max_threads_per_sm": "MAX_THREADS_PER_MULTIPROCESSOR",
    "gpu_smem_bytes_per_block": "MAX_SHARED_MEMORY_PER_BLOCK",
    "gpu_regs_per_block": "MAX_REGISTERS_PER_BLOCK",
    "gpu_l2_bytes": "L2_CACHE_SIZE",
    "gpu_clock_rate_khz": "CLOCK_RATE",
    "gpu_mem_clock_khz": "MEMORY_CLOCK_RATE",
    "gpu_mem_bus_width": "GLOBAL_MEMORY_BUS_WIDTH",
}


def torch_dtype_to_nvfuser_dtype(dtype: Any) -> DataType:
    """Converts one of torch's dtypes or Python's number types. Any other raises `KeyError`."""
    return PYTHON_TYPES[dtype] if isinstance(dtype, type) else _TORCH_TYPES[repr(dtype)]


def python_scalar_to_nvfuser_dtype(a: Number) -> DataType:
    """Returns the type that a Python number has as an operand."""
    return as_val(a).dtype


def retry_on_oom_or_skip_test(test: Callable[P, R]) -> Callable[P, R]:
    """If the GPU runs out of memory, retries once with torch's cache emptied, then skips."""

    @functools.wraps(test)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        import torch

        for _ in range(2):
            try:
                return test(*args, **kwargs)
            except torch.OutOfMemoryError:
                pass  # the traceback holds tensors until this block ends
            gc.collect()
            torch.cuda.empty_cache()
        raise unittest.SkipTest("the GPU ran out of memory twice")

    return wrapper


@functools.cache
def _device_properties() -> dict[str, Any] | None:
    if not gpu_count():
        return None
    first = gpu(0)
    facts = {key: first.attribute(name) for key, name in _ATTRIBUTES.items()}
    with first.current() as cuda:
        *_, total = cuda.cuMemGetInfo()
    peak = peak_bandwidth_gbs(facts["gpu_mem_clock_khz"], facts["gpu_mem_bus_width"])
    return {
        "gpu_name": first.name,
        "gpu_gmem_bytes": total,
        "gpu_peak_bandwidth_gbps": peak,
    } | facts


def __getattr__(name: str) -> Any:
    if name != "DEVICE_PROPERTIES":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _device_properties()
