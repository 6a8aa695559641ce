"""The library functions for NumPy, and for libraries that spell their operations as it does."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuser_mlir.reference import attention
from fuser_mlir.runtime.generators import draw_on_host

Function = Callable[..., Sequence[Any]]


def numpy_like_functions(
    arrays: attention.Arrays, draw: Callable[[], Any], multiplies: Sequence[type] = ()
) -> dict[str, Function]:
    """They compute reduced floats in f32, but for products of those that the library `multiplies`.

    `draw` gives the seed and the offset for dropout.
    """
    xp = arrays.module

    def linear(x: Any, weight: Any, bias: Any = None) -> Sequence[Any]:
        product = xp.tensordot(x, weight, ([x.ndim - 1], [weight.ndim - 1]))
        return [product if bias is None else product + bias]

    def forward(
        query: Any,
        key: Any,
        value: Any,
        dropout_p: Any,
        is_causal: Any,
        scale: Any,
        bias: Any = None,
    ) -> Sequence[Any]:
        options = attention.Options.of(query, dropout_p, is_causal, scale)
        seed = xp.asarray(draw(), np.int64) if options.dropout_p else xp.zeros(2, np.int64)
        outputs = attention.forward(arrays, options, query, key, value, bias, seed)
        return [*outputs, seed, xp.zeros((), np.int64)]

    def backward(
        query: Any, key: Any, value: Any, dropout_p: Any, is_causal: Any, scale: Any, *saved: Any
    ) -> Sequence[Any]:
        options = attention.Options.of(query, dropout_p, is_causal, scale)
        return attention.backward(arrays, options, query, key, value, *saved[:-1])

    narrow_linear, wide_linear = _widening(linear, multiplies), _widening(linear)
    return {
        "matmul": _widening(lambda a, b: [xp.matmul(a, b)], multiplies),
        # A product is not rounded before its bias is added.
        "linear": lambda *operands: (wide_linear if operands[2:] else narrow_linear)(*operands),
        "attention": _widening(forward),
        "attention_grad": _widening(backward),
    }


def _widening(function: Function, spared: Sequence[type] = ()) -> Function:
    def widened(value: Any) -> Any:
        is_reduced = getattr(value, "itemsize", None) == 2 and value.dtype not in spared
        return value.astype(np.float32) if is_reduced else value

    def call(*operands: Any) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            return function(*map(widened, operands))

    return call


def _uniform(seed: Any, like: Any) -> Any:
    return np.random.default_rng(seed.astype(np.uint64)).random(like.shape)


NUMPY_FUNCTIONS = numpy_like_functions(attention.Arrays(np, _uniform), draw_on_host)
