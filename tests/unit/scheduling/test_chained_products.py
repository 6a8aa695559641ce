"""Attention and other chains of products, derived from their plain math."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import jit, ops
from fuser_mlir.scheduling.schedulers.chained_products import ChainedProductsScheduler
from tests.support.attention import (
    attention,
    causal,
    gradients,
    hide,
    scores_of,
    softmax,
    turned,
    wide,
    with_sinks,
)
from tests.support.chains import assert_close, expected_weights, numpy_causal, qkv, run
from tests.support.plans import schedulers
from tests.support.products import BF16, defined, forced, narrow, operand


@pytest.mark.parametrize(("dtype", "limit"), [(BF16, 3e-3), (np.float16, 4e-4)])
def test_causal_attention_is_one_kernel_that_never_rounds_its_scores(dtype, limit):
    q, k, v = qkv(300, 300, dtype=dtype)
    function = partial(attention, change=causal, scale=4.0)
    (got,) = run(function, [q, k, v], warps=8, keys=64, folds=True, blocks=2)
    assert_close(got, expected_weights(q, k, numpy_causal, 4.0) @ v.astype("f8"), limit)


@pytest.mark.parametrize("size", [1e2, 3e3, 1e5, 1e15])
@pytest.mark.parametrize("sign", [1, -1])
def test_huge_scores_pick_the_largest(size, sign):
    q, k, v = qkv(rows=8, width=8)
    q[...], k[...] = 0, 0
    q[..., 0], k[..., 0] = sign * size, size * (1 + np.arange(200) % 100 / 64)
    (got,) = run(attention, [q, k, v], keys=32)
    assert_close(got, expected_weights(q, k) @ v.astype("f8"), 5e-3)


def test_a_row_with_only_the_lowest_float_as_its_bias_has_equal_weights():
    q, k, v = qkv()
    bias = np.full(200, ml_dtypes.finfo(BF16).min, BF16)
    (got,) = run(lambda q, k, v, b: attention(q, k, v, lambda s, i, j: s + b), [q, k, v, bias])
    assert_close(got, np.broadcast_to(v.astype("f8").mean(1, keepdims=True), got.shape))


@pytest.mark.parametrize("guarded", [False, True])
def test_a_hidden_row_gives_what_the_formula_gives(guarded):
    function = partial(
        attention,
        change=lambda s, i, j: hide(s, j < i - 70),
        weigh=partial(softmax, guarded=guarded),
    )
    (got,) = run(function, qkv(), warps=4)
    np.testing.assert_array_equal(got[:, :71], 0 if guarded else np.nan)
    assert np.isfinite(got[:, 71:]).all() and got[:, 71:].any()


def test_keys_beyond_a_sequences_length_are_not_read():
    q, k, v = qkv(rows=4, keys=256)
    lengths = np.array([64, 130]).reshape(2, 1, 1)
    expected = expected_weights(q, k, lambda s, i, j: np.where(j < lengths, s, -np.inf)) @ v
    v[0, 64:] = v[1, 192:] = np.nan

    def function(q, k, v, lengths):
        return attention(q, k, v, lambda s, i, j: hide(s, j < lengths))

    assert_close(run(function, [q, k, v, lengths], keys=64)[0], expected)


@pytest.mark.parametrize("static", [True, False])
def test_keys_between_the_first_ones_and_a_window_are_not_read(static):
    def visible(i, j):
        return (j <= i + 400) & ((j < 4) | (i + 400 - j < 70))

    q, k, v = qkv(rows=136, keys=536)
    expected = expected_weights(q, k, lambda s, i, j: np.where(visible(i, j), s, -np.inf)) @ v
    v[:, 64:320] = np.nan

    def function(q, k, v):
        return attention(q, k, v, lambda s, i, j: hide(s, visible(i, j)))

    assert_close(run(function, [q, k, v], static=static, keys=64)[0], expected)


def test_the_log_sum_exp_is_a_second_result():
    def function(q, k, v):
        scores = wide(ops.matmul(q, turned(k))) * 0.75
        peak = ops.max(scores, [-1], keepdim=True)
        total = ops.sum(ops.exp(scores - peak), [-1], keepdim=True)
        return ops.matmul(narrow(ops.exp(scores - peak) / total), v), peak + ops.log(total)

    q, k, v = qkv()
    out, lse = run(function, [q, k, v])
    scores = q.astype("f8") @ k.astype("f8").swapaxes(1, 2) * 0.75
    assert_close(lse, np.log(np.exp(scores).sum(-1, keepdims=True)), 1e-6)
    assert_close(out, expected_weights(q, k) @ v.astype("f8"))


def test_the_gradient_takes_one_kernel_for_the_queries_and_one_for_the_keys():
    (q, k, v), grad = qkv(), operand(2, 136, 64, seed=3)
    q8, k8, v8, grad8 = (each.astype("f8") for each in (q, k, v, grad))
    scores = numpy_causal(q8 @ k8.swapaxes(1, 2) * 0.75, np.arange(136)[:, None], np.arange(200))
    lse = np.log(np.exp(scores).sum(-1, keepdims=True))
    weights = np.exp(scores - lse)
    delta = (weights @ v8 * grad8).sum(-1, keepdims=True)
    slopes = weights * (grad8 @ v8.swapaxes(1, 2) - delta) * 0.75
    inputs = [q, k, v, grad, lse.astype("f4"), delta.astype("f4")]
    got = run(partial(gradients, change=causal), inputs, kernels=["chained_products"] * 2)
    expected = slopes @ k8, slopes.swapaxes(1, 2) @ q8, weights.swapaxes(1, 2) @ grad8
    for each, wanted in zip(got, expected, strict=True):
        assert_close(each, wanted)


def test_both_passes_in_one_fusion_store_no_scores():
    def function(q, k, v, grad):
        scores = scores_of(q, k, causal, 0.75)
        peak = ops.max(scores, [-1], keepdim=True)
        total = ops.sum(ops.exp(scores - peak), [-1], keepdim=True)
        out = ops.matmul(narrow(ops.exp(scores - peak) / total), v)
        delta = ops.sum(wide(out) * grad, [-1], keepdim=True)
        return out, *gradients(q, k, v, grad, peak + ops.log(total), delta, causal)

    inputs = [*qkv(40, 48, 16), operand(2, 40, 16, seed=3)]
    fd = defined(function, inputs)
    with forced(ChainedProductsScheduler):
        fd.validate(inputs)
        used = schedulers(fd, inputs)
    assert [name for name in used if "product" in name] == ["chained_products"] * 3


@pytest.mark.parametrize("widths", [(16, 32), (32, 16), (64, 16), (16, 64)])
def test_the_gradients_of_keys_and_values_may_differ_in_width(widths):
    inputs = [operand(2, 48, widths[n // 2], seed=n) for n in range(4)]
    inputs += [operand(2, 48, 1, dtype="f4", seed=n) for n in range(2)]
    fd = defined(lambda *inputs: gradients(*inputs)[1:], inputs)
    with forced(ChainedProductsScheduler):
        fd.validate(inputs)
        assert schedulers(fd, inputs) == ["chained_products"]


def test_a_narrow_perceptron_is_a_chain_too():
    def perceptron(x, up, bias, down):
        return ops.linear(narrow(ops.relu(ops.linear(x, up, bias))), down)

    inputs = [operand(200, 64), operand(264, 64), operand(264), operand(40, 264)]
    x, up, bias, down = (each.astype("f8") for each in inputs)
    assert_close(run(perceptron, inputs)[0], np.maximum(x @ up.T + bias, 0) @ down.T)


def test_exact_math_keeps_a_nan_that_a_mask_multiplies_by_zero():
    q, k, v = qkv()
    v[:, -1] = np.nan
    exact = jit(lambda q, k, v: attention(q, k, v, causal), approximate=False)
    assert np.isnan(np.asarray(exact(q, k, v), "f4")).all()


@pytest.mark.parametrize("dtype", [BF16, np.float16])
@pytest.mark.parametrize("rows", [1, 3, 72])
def test_heads_share_their_keys_without_a_copy(rows, dtype):
    def repeated(x):
        return ops.reshape(ops.expand(x[:, None], [2, 4, 200, 64]), [8, 200, 64])

    (_, k, v), q = qkv(dtype=dtype), operand(8, rows, 64, dtype=dtype)
    (got,) = run(lambda q, k, v: attention(q, repeated(k), repeated(v)), [q, k, v])
    assert_close(got, expected_weights(q, k.repeat(4, 0)) @ v.repeat(4, 0).astype("f8"))


def test_a_mask_of_32_bit_integers_wraps():
    def function(q, k, v, n):
        return attention(q, k, v, lambda s, i, j: hide(s, ops.cast(j, n.dtype) + n > 0))

    q, k, v = qkv(rows=8)
    (got,) = run(function, [q, k, v, np.array([2**31 - 100], np.int32)])
    assert_close(got, expected_weights(q, k[:, :100]) @ v[:, :100].astype("f8"))


@pytest.mark.parametrize("sharpness", [1.0, 2.0])
def test_weights_that_are_not_divided_by_their_sum(sharpness):
    def function(q, k, v):
        scores = scores_of(q, k, lambda s, i, j: hide(s, j < i), 0.75)
        shifted = scores - ops.max(scores, [-1], keepdim=True)
        weights = ops.exp(shifted if sharpness == 1 else shifted * sharpness)
        return ops.matmul(narrow(weights), v), ops.sum(ops.exp(shifted), [-1])

    inputs = qkv(rows=8)
    fd = defined(function, inputs)
    with forced(ChainedProductsScheduler):
        out, total = (np.asarray(each, "f8") for each in fd.execute(inputs))
    weights = expected_weights(*inputs[:2], lambda s, i, j: np.where(j < i, s, -np.inf))[:, 1:]
    weights /= weights.max(-1, keepdims=True)
    assert np.isnan(out[:, 0]).all() and np.isnan(total[:, 0]).all()
    assert_close(out[:, 1:], weights**sharpness @ inputs[2].astype("f8"), 1e-2)
    assert_close(total[:, 1:], weights.sum(-1), 1e-2)


def test_weights_that_underflow_in_f16_pass_validation():
    inputs = qkv(dtype=np.float16)
    sinks = np.full((2, 1, 1), 15, np.float32)

    def function(q, k, v, sinks):
        return attention(q, k, v, weigh=partial(with_sinks, sinks=sinks))

    with forced(ChainedProductsScheduler):
        defined(function, [*inputs, sinks]).validate([*inputs, sinks])
