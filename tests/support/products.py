"""Operands of matrix products, and fusions with their schedules forced."""

import contextlib
import dataclasses
from unittest import mock

import ml_dtypes
import numpy as np

from fuser_mlir import DataType, FusionDefinition, ops

BF16 = ml_dtypes.bfloat16


def operand(*shape, dtype=BF16, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return (rng.normal(size=shape) / shape[-1] ** 0.25).astype(dtype)


def defined(function, inputs, static=True):
    with FusionDefinition() as fd:
        results = function(*(fd.from_pytorch(x, static) for x in inputs))
        for result in results if isinstance(results, tuple) else (results,):
            fd.add_output(result)
    return fd


@contextlib.contextmanager
def forced(scheduler, **settings):
    """Makes a scheduler class win wherever it accepts, with these parameters."""
    apply = scheduler.apply

    def apply_settings(self, candidate, parameters):
        apply(self, candidate, dataclasses.replace(parameters, **settings))

    with (
        mock.patch.object(scheduler, "estimate", lambda *_: 0.01),
        mock.patch.object(scheduler, "apply", apply_settings),
    ):
        yield


M, N, K = 200, 256, 136


def narrow(x):
    return ops.cast(x, DataType.BFloat16)


def transposed(x):
    return ops.permute(x, [1, 0])


def rotary(x, w, cos, sin):
    y = ops.cast(ops.reshape(ops.linear(x, w), [M, 2, 128]), DataType.Float)
    return narrow(y * cos + ops.cat([-y[:, :, 64:], y[:, :, :64]], 2) * sin)


def gated(x, gate, up):
    h = ops.linear(x, gate)
    return narrow(h * ops.sigmoid(h) * ops.linear(x, up))


def gated_halves(x, w, bias):
    both = ops.reshape(ops.linear(x, w, bias), [2, M // 2, N])
    return narrow(ops.sigmoid(both[:, :, : N // 2]) * both[:, :, N // 2 :])


def folded_heads(x, w, bias):
    heads = ops.permute(ops.reshape(ops.linear(x, w, bias), [2, M // 2, 4, N // 4]), [0, 2, 1, 3])
    return narrow(ops.reshape(heads, [8, M // 2, N // 4]) * 0.5)


def with_column_sum(x, w, h):
    gradient = ops.linear(x, w) * ops.sigmoid(h)
    return narrow(gradient), ops.sum(gradient, [0])


def log_sum_exp(x, w):
    y = ops.cast(ops.linear(x, w), DataType.Float)
    peak = ops.max(y, [1])
    return peak + ops.log(ops.sum(ops.exp(y - ops.broadcast(peak, [False, True])), [1]))


CASES = {
    "linear": (ops.linear, [(M, K), (N, K), (N,)]),
    "matmul": (ops.matmul, [(M, K), (K, N)]),
    "both transposed": (lambda x, w: ops.matmul(transposed(x), w), [(K, M), (K, N)]),
    "transposed result": (lambda x, w: narrow(-transposed(ops.linear(x, w))), [(M, K), (N, K)]),
    "batch": (ops.matmul, [(2, 72, K), (2, K, 136)]),
    "shared weight": (ops.linear, [(3, 50, K), (136, K)]),
    "sliced rows": (lambda x, w: ops.linear(x[:, :40], w), [(2, 50, K), (72, K)]),
    "odd width": (ops.linear, [(M, K), (131, K)]),
    "one step": (ops.linear, [(M, 8), (N, 8)]),
    "two outputs": (lambda x, w: (y := ops.linear(x, w), narrow(ops.relu(y))), [(M, K), (N, K)]),
    "residual": (lambda x, w, r, s: ops.linear(x, w) * s + r, [(M, K), (N, K), (M, N), (M, 1)]),
    "gated": (gated, [(M, K), (136, K), (136, K)]),
    "gated halves": (gated_halves, [(M, K), (N, K), (N,)]),
    "folded heads": (folded_heads, [(M, K), (N, K), (N,)]),
    "low rank": (
        lambda x, w, a, b: narrow(2.0 * ops.linear(a, b) + ops.linear(x, w)),
        [(M, K), (136, K), (M, 24), (136, 24)],
    ),
    "sum of a broadcast": (lambda x, w: ops.sum(x[:, None] * w[None], [2]), [(72, K), (136, K)]),
    "rotary": (rotary, [(M, K), (N, K), (M, 1, 128), (M, 1, 128)]),
    "column sum": (with_column_sum, [(M, K), (136, K), (M, 136)]),
    "log-sum-exp": (log_sum_exp, [(M, K), (203, K)]),
    "total": (lambda x, w: ops.sum(ops.abs(ops.linear(x, w))), [(M, K), (136, K)]),
}


def build_case(name, static=True, dtype=BF16):
    function, shapes = CASES[name]
    inputs = [operand(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    return defined(function, inputs, static), inputs
