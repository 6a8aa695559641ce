"""The microscaling types against torch and ml_dtypes, and quantization in blocks."""

import numpy as np
import pytest

import fuser_mlir
from fuser_mlir import DataType, FuserError, FusionDefinition, ops
from fuser_mlir.runtime.cuda import nvrtc
from tests.support.microscaling import (
    E4M3,
    E5M2,
    E8M0,
    FP4,
    defined_with_pairs,
    packed,
    repeated,
    swizzled,
    unpacked,
)
from tests.support.plans import kernels
from tests.support.products import BF16, operand

CODES = np.arange(256, dtype=np.uint8)


def run(function, *arrays, static=True):
    fd, inputs = defined_with_pairs(function, arrays, static)
    return fd.execute(inputs)


def deciding_floats():
    """Both types round by the upper half of an f32, and by whether its lower half is zero."""
    upper = np.arange(1 << 16, dtype=np.uint32) << 16
    return np.concatenate([upper, upper + 1, upper + 0xFFFF]).view(np.float32)


def test_each_exponent_widens_as_in_torch():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(CODES).view(torch.float8_e8m0fnu)
    (wide,) = run(lambda x: ops.cast(x, DataType.Float), x)
    torch.testing.assert_close(wide, x.float(), rtol=0, atol=0, equal_nan=True)


def test_each_float_rounds_to_an_exponent_as_in_torch():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(deciding_floats())
    (narrow,) = run(lambda x: ops.cast(x, DataType.Float8_e8m0fnu), x)
    assert narrow.dtype is torch.float8_e8m0fnu
    assert torch.equal(narrow.view(torch.uint8), x.to(narrow.dtype).view(torch.uint8))


def test_each_pair_widens_as_in_ml_dtypes():
    (wide,) = run(lambda x: ops.cast(x, DataType.Float), unpacked(CODES))
    assert wide.tobytes() == unpacked(CODES).astype(np.float32).tobytes()


def test_each_float_rounds_to_4_bits_as_in_ml_dtypes():
    x = deciding_floats()
    (pairs,) = run(lambda x: ops.cast(x, DataType.Float4_e2m1fn), x)
    np.testing.assert_array_equal(pairs, packed(np.where(np.isnan(x), 6, x).astype(FP4)))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_conversions_compile_without_their_instructions(arch):
    def convert(x, scale):
        return ops.cast(x * scale, x.dtype), ops.cast(x * scale, scale.dtype)

    fd, inputs = defined_with_pairs(convert, [unpacked(CODES), np.ones(512, E8M0)])
    fd.validate(inputs)
    for kernel in kernels(fd, inputs):
        assert nvrtc._compile(kernel.source, [f"-arch={arch}"], "CUBIN")[0]


def test_vectors_of_exponents_may_end_early():
    x = np.resize(CODES[:255], (3, 1040)).view(E8M0)
    fd, inputs = defined_with_pairs(lambda x: ops.pad(x, [16, 16]), [x], static=False)
    (padded,) = fd.execute(inputs)
    np.testing.assert_array_equal(padded.view(np.uint8), np.pad(x.view(np.uint8), [[0], [16]]))


def test_torch_passes_and_gets_pairs():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(CODES.reshape(8, 32)).view(torch.float4_e2m1fn_x2)

    @fuser_mlir.jit
    def negated(x):
        assert (x.dtype, int(x.shape[1])) == (DataType.Float4_e2m1fn, 64)
        return ops.cast(-x, x.dtype)

    assert negated(x).dtype is x.dtype
    assert torch.equal(negated(x).view(torch.uint8), x.view(torch.uint8) ^ 0x88)


def test_a_declared_shape_counts_4_bit_floats():
    with FusionDefinition() as fd:
        x = fd.define_tensor([16, -1], True, DataType.Float4_e2m1fn, stride_order=[0, 1])
        fd.add_output(ops.cast(x, DataType.Float))
    values = unpacked(CODES.reshape(32, 8)).T
    np.testing.assert_array_equal(fd.execute([packed(values)])[0], values.astype(np.float32))


@pytest.mark.parametrize("static", [True, False])
def test_an_output_needs_whole_pairs(static):
    with pytest.raises(FuserError, match="stored in pairs"):
        run(lambda x: ops.cast(x, DataType.Float4_e2m1fn), operand(2, 5), static=static)


def blocks_of(x, size):
    return abs(x.astype(np.float32)).reshape(*x.shape[:-1], -1, size).max(-1)


@pytest.mark.parametrize("static", [True, False])
def test_nvfp4(static):
    x, gain = operand(3, 50, 80), np.array([64.0], np.float32)
    x[0, 0] = 0
    pairs, scales = run(ops.nv_block_quantize, x, gain, static=static)
    expected = np.clip(blocks_of(x, 16) / 6 * 64, 2**-9, 448).astype(E4M3)
    np.testing.assert_array_equal(scales, expected)
    values = (x.astype(np.float64) * 64 / repeated(expected, x.shape)).astype(np.float32)
    np.testing.assert_array_equal(pairs, packed(values.astype(FP4)))
    _, stored = run(lambda x, g: ops.nv_block_quantize(x, g, True), x, gain, static=static)
    np.testing.assert_array_equal(stored, swizzled(expected.reshape(150, 5)))


@pytest.mark.parametrize(
    ("name", "dtype", "largest"), [("Float8_e4m3fn", E4M3, 448), ("Float8_e5m2", E5M2, 57344)]
)
def test_mxfp8_rounds_its_scales_up(name, dtype, largest):
    x = operand(40, 96)
    x[0, :32], x[1, :32] = 0, largest
    values, scales = run(lambda x: ops.nv_block_quantize(x, None, False, 32, DataType[name]), x)
    expected = 2 ** np.ceil(np.log2(np.maximum(blocks_of(x, 32) / largest, 2.0**-127)))
    assert scales.dtype == E8M0
    np.testing.assert_array_equal(scales.astype(np.float32), expected)
    np.testing.assert_array_equal(
        values, (x.astype(np.float64) / repeated(expected, x.shape)).astype(dtype)
    )


@pytest.mark.parametrize("dtype", [DataType.Float4_e2m1fn, DataType.Float8_e4m3fn])
def test_a_nan_reaches_the_scale_of_its_block(dtype):
    x = np.ones((2, 64), BF16)
    x[1, 40] = np.nan
    _, scales = run(lambda x: ops.nv_block_quantize(x, block_size=32, dtype=dtype), x)
    assert np.isnan(scales.astype(np.float32)).tolist() == [[False, False], [False, True]]
