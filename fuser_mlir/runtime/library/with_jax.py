"""Implements the library functions for JAX's arrays, to be traced."""

from typing import Any

import ml_dtypes
import numpy as np

from fuser_mlir.reference import attention
from fuser_mlir.reference.library import Function, numpy_like_functions


def jax_functions(jax: Any, drawn: Any) -> dict[str, Function]:
    """`drawn` is the seed and the offset for dropout: a trace must not draw, as it is reused."""

    def uniform(seed: Any, like: Any) -> Any:
        key = jax.random.fold_in(jax.random.key(seed[0]), seed[1].astype(np.uint32))
        return jax.random.uniform(key, like.shape, np.float32)

    arrays = attention.ArrayLibrary(jax.numpy, uniform)
    return numpy_like_functions(arrays, lambda: drawn, (np.float16, ml_dtypes.bfloat16))
