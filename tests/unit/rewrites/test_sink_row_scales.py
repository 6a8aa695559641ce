"""A factor that all terms of a sum share moves to the sums, and the result stays as accurate."""

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.plans import schedulers
from tests.support.products import BF16, narrow, operand

M, N, K = 72, 80, 128


def wide(x):
    return ops.cast(x, DataType.Float)


def normalized(x):
    squares = ops.sum(wide(x) * wide(x), [x.ndim - 1], keepdim=True)
    return ops.cast(x * ops.rsqrt(squares / K + 1e-6), x.dtype())


def linear(x, w, bias=None):
    return ops.linear(ops.cast(x, w.dtype()), w, bias, library=False)


def attention(q, k, v):
    scores = wide(linear(q, k))
    e = ops.exp(scores - ops.max(scores, [1], keepdim=True))
    return linear(e / ops.sum(e, [1], keepdim=True), v)


def between_products(x, first, gain, second):
    return linear(normalized(linear(x, first)) * gain, second)


def gated(x, gain, gate, up):
    x = narrow(normalized(x) * gain)
    return narrow(ops.sigmoid(linear(x, gate)) * linear(x, up))


def exactly_normalized(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def exact_attention(q, k, v):
    e = np.exp(q @ k.T)
    return e / e.sum(1, keepdims=True) @ v.T


CASES = {
    "a scale in memory": (
        lambda x, s, w, b: linear(x * s, w, b),
        lambda x, s, w, b: x * s @ w.T + b,
        [(M, K), (M, 1), (N, K), (N,)],
    ),
    "a scale of the columns": (
        lambda x, s, w: ops.matmul(x, ops.cast(w / (s * s + 1), x.dtype()), library=False),
        lambda x, s, w: x @ (w / (s * s + 1)),
        [(M, K), (1, N), (K, N)],
    ),
    "a constant": (lambda x, w: linear(0.3 * x, w), lambda x, w: 0.3 * x @ w.T, [(M, K), (N, K)]),
    "a norm behind a reshape": (
        lambda x, w: linear(ops.reshape(normalized(x), [M, K]), w),
        lambda x, w: exactly_normalized(x).reshape(M, K) @ w.T,
        [(2, M // 2, K), (N, K)],
    ),
    "a softmax": (attention, exact_attention, [(M, 16), (K, 16), (N, K)]),
    "a norm between products": (
        between_products,
        lambda x, first, gain, second: exactly_normalized(x @ first.T) * gain @ second.T,
        [(M, 72), (K, 72), (K,), (N, K)],
    ),
    "a norm of few rows before two products": (
        gated,
        lambda x, gain, gate, up: (
            (h := exactly_normalized(x) * gain) @ up.T / (1 + np.exp(-h @ gate.T))
        ),
        [(8, K), (K,), (N, K), (N, K)],
    ),
}


def run(function, inputs, approximate=True, static=True):
    with FusionDefinition(approximate=approximate) as fd:
        fd.add_output(function(*(fd.from_pytorch(x, static) for x in inputs)))
    return np.asarray(fd.execute(inputs)[0], np.float64), schedulers(fd, inputs)


@pytest.mark.parametrize("name", CASES)
def test_the_error_stays_within_half_as_much_again(name):
    function, exact, shapes = CASES[name]
    inputs = [operand(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    expected = exact(*(x.astype(np.float64) for x in inputs))
    moved, kept = (run(function, inputs, approximate)[0] for approximate in (True, False))
    assert (moved != kept).any()
    assert np.linalg.norm(moved - expected) <= 1.5 * np.linalg.norm(kept - expected)


@pytest.mark.parametrize("static", [True, False])
def test_a_scaled_operand_needs_no_kernel(static):
    inputs = [operand(M, K), operand(M, 1), operand(N, K), operand(N)]
    assert len(run(CASES["a scale in memory"][0], inputs, static=static)[1]) == 1


@pytest.mark.parametrize("gain", [None, 8.0], ids=["large sums", "large terms"])
@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_what_the_scale_brings_into_range_does_not_overflow(dtype, gain):
    x, w = np.full((8, K), 40960.0, dtype), np.ones((N, K), dtype)
    if gain is None:
        result, _ = run(lambda x, w: linear(normalized(x), w), [x, w])
    else:
        gains = np.full(K, gain, dtype)
        result, _ = run(lambda x, g, w: linear(normalized(x) * g, w), [x, gains, w])
    np.testing.assert_allclose(result, K * (gain or 1), rtol=2**-8)


def test_a_later_kernel_gets_the_rounded_result():
    def shifted(x, s, w):
        y = ops.linear(narrow(x * s), w)
        return narrow(y - ops.max(y, [1], keepdim=True))

    result, _ = run(shifted, [operand(8, K), operand(8, 1), operand(N, K)])
    assert not result.max(1).any()


def test_scales_whose_product_overflows():
    x, scale = (operand(8, K).astype("f4") * 1e-30).astype(BF16), np.full((8, 1), 1e25, "f4")
    with FusionDefinition() as fd:
        a, s, w = (fd.from_pytorch(each, True) for each in (x, scale, operand(N, K)))
        fd.add_output(linear(a * s * s, w))
    got = fd.execute([x, scale, operand(N, K)])[0].astype("f8")
    expected = x.astype("f8") @ operand(N, K).astype("f8").T * 1e50
    assert np.linalg.norm(got - expected) < 1e-2 * np.linalg.norm(expected)
