"""Implements the library functions for CuPy's arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fuser_mlir.reference import attention
from fuser_mlir.reference.library import Function, numpy_like_functions
from fuser_mlir.runtime.library.generators import State


def cupy_functions(cupy: Any, draw: Callable[[], State]) -> dict[str, Function]:
    def uniform(seed: Any, like: Any) -> Any:
        return cupy.random.default_rng(hash(tuple(seed.tolist())) % (1 << 63)).random(like.shape)

    return numpy_like_functions(
        attention.ArrayLibrary(cupy, uniform), draw, native_types=(np.float16,)
    )
