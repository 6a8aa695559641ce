"""Computes attention with array operations that NumPy and torch have in common."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fuser_mlir.errors import FuserError


class ArrayLibrary(NamedTuple):
    module: Any
    uniform: Callable[[Any, Any], Any]
    """Takes a seed tensor and an array, and returns uniform random numbers of the array's shape."""


class Options(NamedTuple):
    dropout_p: float
    is_causal: bool
    scale: float

    @staticmethod
    def of(query: Any, dropout_p: Any, is_causal: Any, scale: Any) -> "Options":
        if not 0 <= float(dropout_p) < 1:
            raise FuserError(f"attention: dropout_p must be in [0, 1), not {float(dropout_p)}")
        default = max(query.shape[-1], 1) ** -0.5
        return Options(
            float(dropout_p), bool(is_causal), default if math.isnan(scale) else float(scale)
        )


def forward(
    arrays: ArrayLibrary, options: Options, query: Any, key: Any, value: Any, bias: Any, seed: Any
) -> tuple[Any, Any]:
    """Returns the output and each row's logsumexp. A row that is all masked gives zeros."""
    xp, scores = arrays.module, _scores(arrays, options, query, key, bias)
    row_max = _finite(xp, xp.amax(scores, -1)) if key.shape[-2] else scores.sum(-1)
    logsumexp = xp.log(xp.exp(scores - row_max[..., None]).sum(-1)) + row_max
    weights = xp.exp(scores - _finite(xp, logsumexp)[..., None])
    return (weights * _dropout(arrays, options, weights, seed)) @ value, logsumexp


def backward(
    arrays: ArrayLibrary,
    options: Options,
    query: Any,
    key: Any,
    value: Any,
    grad: Any,
    output: Any,
    logsumexp: Any,
    seed: Any,
) -> tuple[Any, Any, Any]:
    xp, scores = arrays.module, _scores(arrays, options, query, key, None)
    weights = xp.exp(scores - _finite(xp, logsumexp)[..., None])
    keep_mask = _dropout(arrays, options, weights, seed)
    grad_weights = (grad @ value.mT) * keep_mask - (grad * output).sum(-1)[..., None]
    grad_scores = weights * grad_weights * options.scale
    return grad_scores @ key, grad_scores.mT @ query, (weights * keep_mask).mT @ grad


def _scores(arrays: ArrayLibrary, options: Options, query: Any, key: Any, bias: Any) -> Any:
    xp, scores = arrays.module, query @ key.mT * options.scale
    if bias is not None:
        scores = scores + bias
    if options.is_causal:
        scores = xp.where(xp.tril(xp.ones_like(scores, dtype=bool)), scores, -math.inf)
    return scores


def _dropout(arrays: ArrayLibrary, options: Options, weights: Any, seed: Any) -> Any:
    if not options.dropout_p:
        return 1.0
    keep_mask = arrays.uniform(seed, weights) >= options.dropout_p
    return arrays.module.ones_like(weights) * keep_mask / (1 - options.dropout_p)


def _finite(xp: Any, shift: Any) -> Any:
    return xp.where(shift == -math.inf, 0.0, shift)
