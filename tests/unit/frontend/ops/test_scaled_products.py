"""Products of quantized matrices, against their dequantized values in float64."""

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, ops
from tests.support.microscaling import (
    E4M3,
    E5M2,
    E8M0,
    FP4,
    defined_with_pairs,
    repeated,
    swizzled,
    unpacked,
)
from tests.support.plans import kernels
from tests.support.products import BF16, operand

M, N, K = 40, 24, 256
F32 = np.float32


def values(*shape, dtype, seed=0):
    return (2 * np.random.default_rng([seed, *shape]).normal(size=shape)).astype(dtype)


def scales(*shape, dtype=F32, seed=1):
    return (2.0 ** np.random.default_rng([seed, *shape]).uniform(-3, 1, shape)).astype(dtype)


def dequantized(x, scale):
    return x.astype(np.float64) * repeated(scale, x.shape)


def run(function, arrays, static=True):
    fd, inputs = defined_with_pairs(function, arrays, static)
    outputs = fd.execute(inputs)
    return outputs, "".join(kernel.source for kernel in kernels(fd, inputs))


def assert_close(result, expected, error=2**-8):
    assert result.shape == expected.shape
    bound = error * (abs(expected) + expected.std() / 2)
    assert (abs(result.astype(np.float64) - expected) <= bound).all()


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize(
    ("first", "second"),
    [((1, 1), (1, 1)), ((M, 1), (1, N)), ((M, 2), (2, N)), ((M, 2), (2, N // 8))],
    ids=["tensors", "rows", "blocks of terms", "blocks of both axes"],
)
def test_8_bit_floats_reach_their_instruction(first, second, static):
    a, b = values(M, K, dtype=E4M3), values(N, K, dtype=E5M2).T
    s, t = scales(*first), scales(*second, seed=2)
    (result,), source = run(ops.scaled_mm, [a, b, s, t], static)
    assert result.dtype == BF16
    assert_close(result, dequantized(a, s) @ dequantized(b, t))
    assert ".e4m3.e5m2" in source or ".e5m2.e4m3" in source


@pytest.mark.parametrize(("rows", "static"), [(M, True), (136, False), (1, True)])
@pytest.mark.parametrize(
    ("dtype", "scale_type", "block"), [(FP4, E4M3, 16), (FP4, E8M0, 32), (E4M3, E8M0, 32)]
)
def test_swizzled_block_scales(dtype, scale_type, block, rows, static):
    a, b = values(rows, 96, dtype=dtype), values(N, 96, dtype=dtype)
    s, t = (scales(len(x), 96 // block, dtype=scale_type) for x in (a, b))
    (result,), source = run(
        lambda *given: ops.scaled_mm(*given, dtype=DataType.Float),
        [a, b.T, swizzled(s), swizzled(t).ravel()],
        static,
    )
    assert_close(result, dequantized(a, s) @ dequantized(b, t).T, 2**-18)
    assert rows == 1 or ".bf16.bf16" in source


def test_alpha_bias_and_beta():
    a, b, bias = values(M, 72, dtype=np.int8), values(72, N, dtype=E4M3), operand(N)
    s, alpha = scales(M, 1), np.array([0.5], F32)
    (result,), _ = run(
        lambda a, b, s, alpha, bias: ops.scaled_mm(a, b, s, 3.0, alpha, bias, 20, DataType.Half),
        [a, b, s, alpha, bias],
    )
    assert result.dtype == np.float16
    expected = 1.5 * dequantized(a, s) @ b.astype(np.float64) + 20 * bias.astype(np.float64)
    assert_close(result, expected, 2**-11)


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("swizzle", [True, False])
def test_it_takes_the_results_of_nv_block_quantize(swizzle, static):
    def product(x, w):
        (a, s), (b, t) = (ops.nv_block_quantize(each, None, swizzle) for each in (x, w))
        return ops.scaled_mm(a, ops.permute(b, [1, 0]), s, t, dtype=DataType.Float)[0]

    x, w = (values(128, 64, dtype=F32, seed=seed) for seed in (0, 1))
    (result,), _ = run(product, [x, w], static)
    assert np.linalg.norm(result - x @ w.T) < 0.2 * np.linalg.norm(x @ w.T)


@pytest.mark.parametrize(
    ("dtype", "block", "scale_type", "has_gamma", "error"),
    [
        ("Float4_e2m1fn", 16, "Float8_e4m3fn", True, 0.12),
        ("Float8_e4m3fn", 32, "Float8_e8m0fnu", False, 0.03),
        ("Float8_e5m2", 8, "BFloat16", False, 0.06),
        ("Float8_e4m3fn", 0, "BFloat16", True, 0.03),
    ],
)
def test_a_quantized_result(dtype, block, scale_type, has_gamma, error):
    a, b = values(M, 64, dtype=E4M3), values(64, 64, dtype=E4M3)
    options = None, None, None, DataType[dtype], block, DataType[scale_type], has_gamma
    (result, *factors), _ = run(lambda a, b: ops.scaled_mm(a, b, 1e3, 1e3, *options), [a, b])
    assert len(factors) == bool(block) + has_gamma
    result = (unpacked(result) if result.dtype == np.uint8 else result).astype(np.float64)
    for factor in factors:
        result *= repeated(factor, result.shape) if factor.ndim else factor
    expected = 1e6 * a.astype(np.float64) @ b.astype(np.float64)
    assert np.linalg.norm(result - expected) < error * np.linalg.norm(expected)


ENDS = np.array([30, 30, 170], np.int32)
GROUPS = [slice(0, 30), slice(30, 30), slice(30, 170)]


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("blocks", [1, 2])
def test_groups_of_rows(blocks, static):
    a, b = values(170, K, dtype=E4M3), values(3, N, K, dtype=E4M3).swapaxes(1, 2)
    s, t, alpha, bias = (
        scales(170, blocks),
        scales(3, blocks, N),
        scales(3),
        values(3, N, dtype=F32),
    )
    (result,), source = run(ops.grouped_mm, [a, b, ENDS, s, t, alpha, bias], static)
    x, w = dequantized(a, s), dequantized(b, t)
    parts = [alpha[g] * x[rows] @ w[g] + bias[g] for g, rows in enumerate(GROUPS)]
    assert_close(result, np.concatenate(parts))
    assert ".e4m3.e4m3" in source


def test_groups_of_columns():
    a, b = values(3, N, 32, dtype=E4M3), values(32, 170, dtype=E4M3)
    s, t = scales(3, N, 1), scales(1, 170)
    (result,), _ = run(ops.grouped_mm, [a, b, ENDS, s, t])
    x, w = dequantized(a, s), dequantized(b, t)
    assert_close(result, np.hstack([x[g] @ w[:, own] for g, own in enumerate(GROUPS)]))


def test_groups_of_terms():
    a, b = values(M, 170, dtype=E4M3), values(170, N, dtype=E4M3)
    s, t = scales(3, M, 1), scales(3, 1, N)
    (result,), _ = run(ops.grouped_mm, [a, b, ENDS, s, t])
    x, w = a.astype(np.float64), b.astype(np.float64)
    parts = [x[:, own] @ w[own] * s[g] * t[g] for g, own in enumerate(GROUPS)]
    assert_close(result, np.stack(parts))


STARTS, TILE_STARTS = np.array([0, 30, 30], np.int32), np.array([0, 128, 128], np.int32)


def grouped_layout(plain):
    stored = np.zeros((512, plain.shape[1]), np.uint8).view(plain.dtype)
    stored[:30], stored[128:268] = plain[:30], plain[30:]
    return swizzled(stored)


@pytest.mark.parametrize("static", [True, False])
def test_the_scales_of_each_group_start_a_tile(static):
    plain = scales(170, 6, dtype=E4M3)
    (result,), _ = run(ops.preprocess_grouped_matmul_input_sf, [plain, STARTS, TILE_STARTS], static)
    np.testing.assert_array_equal(result.view(np.uint8), grouped_layout(plain).view(np.uint8))


def test_grouped_quantization_moves_only_the_scales():
    x = values(170, 32, dtype=BF16)
    (pairs, plain), _ = run(ops.nv_block_quantize, [x])
    (same, moved), _ = run(ops.nv_grouped_block_quantize, [x, STARTS, TILE_STARTS])
    np.testing.assert_array_equal(same, pairs)
    np.testing.assert_array_equal(moved.view(np.uint8), grouped_layout(plain).view(np.uint8))


@pytest.mark.parametrize("static", [True, False])
def test_groups_of_4_bit_rows(static):
    a, b = values(170, 32, dtype=FP4), values(3, N, 32, dtype=FP4)
    s, t, alpha = scales(170, 2, dtype=E4M3), scales(3, N, 2, dtype=E4M3), scales(3)
    sizes = np.array([[rows.stop - rows.start, N, 32] for rows in GROUPS], np.int32)
    stored = [a, b.swapaxes(1, 2), grouped_layout(s), np.stack([swizzled(each) for each in t])]
    (result,), _ = run(
        ops.cutlass_nvfp4_grouped_mm, [*stored, alpha, sizes, STARTS, TILE_STARTS], static
    )
    x, w = dequantized(a, s), dequantized(b, t)
    assert_close(result, np.concatenate([alpha[g] * x[r] @ w[g].T for g, r in enumerate(GROUPS)]))


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (scales(M, 3), "axis 1 of scale1 must have one scale"),
        (scales(2, 1), "axis 0 of scale1 must have one scale"),
        (scales(M), "scale1 must have one element"),
        (scales(M, K // 16, dtype=E4M3), "scale1 must hold a scale for each block"),
    ],
    ids=["uneven blocks", "blocks of 20", "a vector", "not padded"],
)
def test_scales_of_a_wrong_shape_are_refused(scale, message, static):
    arrays = [values(M, K, dtype=E4M3), values(K, N, dtype=E4M3), scale]
    with pytest.raises(FuserError, match=message):
        run(lambda a, b, s: ops.scaled_mm(a, b, s, 1.0), arrays, static)
