"""The library functions for arrays on the host. They compute reduced floats in f32."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuser_mlir.runtime.generators import draw_on_host
from fuser_mlir.runtime.library import attention

Function = Callable[..., Sequence[Any]]

_ARRAYS = attention.Arrays(
    np, lambda seed, like: np.random.default_rng(seed.astype(np.uint64)).random(like.shape)
)


def _linear(x: Any, weight: Any, bias: Any = None) -> Sequence[Any]:
    product = np.tensordot(x, weight, (-1, -1))
    return [product if bias is None else product + bias]


def _attention(
    query: Any, key: Any, value: Any, dropout_p: Any, is_causal: Any, scale: Any, bias: Any = None
) -> Sequence[Any]:
    options = attention.Options.of(query, dropout_p, is_causal, scale)
    seed = np.array(draw_on_host() if options.dropout_p else (0, 0), np.int64)
    return [*attention.forward(_ARRAYS, options, query, key, value, bias, seed), seed, np.int64(0)]


def _attention_grad(
    query: Any, key: Any, value: Any, dropout_p: Any, is_causal: Any, scale: Any, *saved: Any
) -> Sequence[Any]:
    options = attention.Options.of(query, dropout_p, is_causal, scale)
    return attention.backward(_ARRAYS, options, query, key, value, *saved[:-1])


def _widening(function: Function) -> Function:
    def widened(value: Any) -> Any:
        is_reduced = isinstance(value, np.ndarray) and value.itemsize == 2
        return value.astype(np.float32) if is_reduced else value

    def call(*operands: Any) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            return function(*map(widened, operands))

    return call


NUMPY_FUNCTIONS: dict[str, Function] = {
    "matmul": _widening(lambda a, b: [np.matmul(a, b)]),
    "linear": _widening(_linear),
    "attention": _widening(_attention),
    "attention_grad": _widening(_attention_grad),
}
