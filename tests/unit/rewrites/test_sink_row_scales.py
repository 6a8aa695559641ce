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


def length(x, axis):
    return ops.sqrt(ops.sum(wide(x) * wide(x), [axis], keepdim=True))


def of_length_1(w):
    return narrow(w / ops.maximum(length(w, 0), 1e-12))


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
    "a norm before a bias": (
        lambda x, w, b: linear(normalized(x), w, b),
        lambda x, w, b: exactly_normalized(x) @ w.T + b,
        [(M, K), (N, K), (N,)],
    ),
    "a norm of the columns": (
        lambda x, w: ops.matmul(x, of_length_1(w), library=False),
        lambda x, w: x @ (w / np.linalg.norm(w, axis=0)),
        [(M, K), (K, N)],
    ),
    "a norm beside a scale that stays": (
        lambda x, s, w: linear(normalized(x) * s, w),
        lambda x, s, w: exactly_normalized(x) * s @ w.T,
        [(8, K), (8, 1), (N, K)],
    ),
    "a constant": (lambda x, w: linear(1.3 * x, w), lambda x, w: 1.3 * x @ w.T, [(M, K), (N, K)]),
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
    inputs = [operand(M, K), operand(N, K)]
    assert len(run(CASES["a constant"][0], inputs, static=static)[1]) == 1


UNSAFE = {
    "an infinite scale": (lambda x, s: x * s, 1.0, np.inf, np.nan),
    "a divisor of zero": (lambda x, s: x / s, 1.0, 0.0, np.nan),
    "an infinite constant": (lambda x, s: x * np.inf, 1.0, 0.0, np.nan),
    "a norm whose squares underflow": (lambda x, s: x / length(x, 1), 2.0**-100, 0.0, np.nan),
    "a shift below the maximum": (
        lambda x, s: ops.exp(x - (m := ops.max(x, [1], True))) * ops.exp(m - s),
        200.0,
        0.0,
        np.nan,
    ),
    "a tiny scale": (lambda x, s: x * s, 2.0**126, 2.0**-126, K - 1),
    "a tiny constant": (lambda x, s: x * 2.0**-8, 2.0**126, 0.0, (K - 1) * 2.0**118),
    "the norm of another tensor": (
        lambda x, s: x / (length(ops.expand(s, x.shape()), 1) + 1.0),
        2.0**126,
        2.0**30,
        (K - 1) * 2.0**96 / K**0.5,
    ),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_a_scale_that_may_be_infinite_or_tiny_acts_on_the_operand(name):
    scaled, element, scale, expected = UNSAFE[name]
    x = np.full((8, K), element, BF16)
    x[:, 0] = 0
    inputs = [x, np.full((8, 1), scale, np.float32), np.ones((N, K), BF16)]
    result, _ = run(lambda x, s, w: linear(scaled(x, s), w), inputs)
    np.testing.assert_allclose(result, expected, rtol=2**-7)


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
