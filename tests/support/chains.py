"""Runs chains of products with their scheduler forced, and computes attention with NumPy."""

import numpy as np

from fuser_mlir.scheduling.schedulers.chained_products import ChainedProductsScheduler
from tests.support.plans import schedulers
from tests.support.products import BF16, defined, forced, operand


def qkv(rows=136, keys=200, width=64, dtype=BF16):
    lengths = enumerate((rows, keys, keys))
    return [operand(2, length, width, dtype=dtype, seed=n) for n, length in lengths]


def run(function, inputs, kernels=("chained_products",), static=True, **settings):
    fd = defined(function, inputs, static)
    with forced(ChainedProductsScheduler, **settings):
        results = fd.execute(inputs)
        assert schedulers(fd, inputs) == list(kernels)
    return [np.asarray(result, np.float64) for result in results]


def expected_weights(q, k, change=lambda s, i, j: s, scale=0.75):
    scores = q.astype("f8") @ k.astype("f8").swapaxes(1, 2) * scale
    scores = change(scores, np.arange(q.shape[1])[:, None], np.arange(k.shape[1]))
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def assert_close(got, expected, limit=3e-3):
    assert np.linalg.norm(got - expected) <= limit * np.linalg.norm(expected)


def numpy_causal(scores, row, key):
    return np.where(key <= row, scores, -np.inf)
