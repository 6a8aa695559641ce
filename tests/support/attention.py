"""Attention and its gradient, written out with the builder's ops."""

import math

from fuser_mlir import DataType, ops


def wide(x):
    return ops.cast(x, DataType.Float)


def turned(x):
    return ops.permute(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def hide(scores, visible):
    return ops.where(visible, scores, -math.inf)


def unchanged(scores, row, key):
    return scores


def causal(scores, row, key):
    return hide(scores, key <= row)


def softmax(x, guarded=False):
    """With the guard, a row that is hidden whole gets weights of zero."""
    peak = ops.max(x, [-1], keepdim=True)
    weights = ops.exp(x - (ops.where(peak == -math.inf, 0.0, peak) if guarded else peak))
    total = ops.sum(weights, [-1], keepdim=True)
    return weights / (ops.where(total == 0, 1.0, total) if guarded else total)


def with_sinks(scores, sinks):
    shift = ops.maximum(ops.max(scores, [-1], keepdim=True), sinks)
    weights = ops.exp(scores - shift)
    return weights / (ops.sum(weights, [-1], keepdim=True) + ops.exp(sinks - shift))


def scores_of(q, k, change, scale):
    row, key = ops.iota(q.size(-2))[:, None], ops.iota(k.size(-2))
    return change(wide(ops.matmul(q, turned(k))) * scale, row, key)


def attention(q, k, v, change=unchanged, weigh=softmax, scale=0.75):
    return ops.matmul(ops.cast(weigh(scores_of(q, k, change, scale)), v.dtype), v)


def gradients(q, k, v, grad, lse, delta, change=unchanged, scale=0.75):
    """`lse` is each row's log-sum-exp, and `delta` its sum of the result times its gradient."""
    weights = ops.exp(scores_of(q, k, change, scale) - lse)
    slopes = ops.cast(weights * (wide(ops.matmul(grad, turned(v))) - delta) * scale, q.dtype)
    grad_v = ops.matmul(turned(ops.cast(weights, v.dtype)), grad)
    return ops.matmul(slopes, k), ops.matmul(turned(slopes), q), grad_v
