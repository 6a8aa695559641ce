"""Defines matrix products and attention for NumPy, and for libraries with NumPy's API."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuser_mlir.reference import attention

Function = Callable[..., Sequence[Any]]


def numpy_like_functions(
    arrays: attention.ArrayLibrary, draw: Callable[[], Any], native_types: Sequence[type] = ()
) -> dict[str, Function]:
    """Returns the functions behind `host.library`, by name, for one array library.

    They compute 16-bit floats in f32, except for products of the types in `native_types`, which
    the library multiplies itself. `draw` gives the seed and the offset for dropout.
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

    narrow_linear, wide_linear = _widening(linear, native_types), _widening(linear)
    return {
        "matmul": _widening(lambda a, b: [xp.matmul(a, b)], native_types),
        # A product is not rounded before its bias is added.
        "linear": lambda *operands: (wide_linear if operands[2:] else narrow_linear)(*operands),
        "attention": _widening(forward),
        "attention_grad": _widening(backward),
    }


def _widening(function: Function, native_types: Sequence[type] = ()) -> Function:
    def widened(value: Any) -> Any:
        is_reduced = getattr(value, "itemsize", None) == 2 and value.dtype not in native_types
        return value.astype(np.float32) if is_reduced else value

    def call(*operands: Any) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            return function(*map(widened, operands))

    return call


def _uniform(seed: Any, like: Any) -> Any:
    return np.random.default_rng(seed.astype(np.uint64)).random(like.shape)


NUMPY = attention.ArrayLibrary(np, _uniform)
