"""Narrow integers, 8-bit floats and complex numbers run in fusions, and give eager's results."""

import math

import pytest
import torch

from tests.support.compiling import DEVICE, compiled, fusion_calls, left_to_torch, randn
from tests.support.conformance import compare

INTEGERS = [torch.uint8, torch.int8, torch.int16]
BYTE_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2]


def fused(function, *arguments, **settings):
    report = compare(function, arguments, **settings)
    assert left_to_torch(report) == {}
    return report


def edges(dtype):
    limits = torch.iinfo(dtype)
    values = [limits.min, limits.min + 1, -7, -1, 1, 2, 7, 8, 100, limits.max]
    return torch.tensor([n for n in values if n and n >= limits.min], dtype=dtype, device=DEVICE)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic_wraps_and_promotes(dtype):
    def arithmetic(a, b, other):
        wrapped = a + b, a - b, a * b, -a, ~a, a.abs(), a + 300, a * -3, a << b, a >> b, a.lcm(b)
        divided = a // b, a % b, a / b
        return *wrapped, *divided, a < b, a == -1, a + other, a < other, (a & b).any(1), a.sum(0)

    fused(arithmetic, edges(dtype)[:, None], edges(dtype), edges(torch.int8), exact=True)


def test_casts_to_narrow_integers_wrap():
    x = torch.tensor([-200.7, -128.9, -1.5, -0.5, 0.9, 127.5, 255.9, 300, 1e5], device=DEVICE)
    fused(lambda x: [y.to(t) for t in INTEGERS for y in (x, x.long())], x, exact=True)
    fused(lambda x: x.long().to(torch.uint16), x, exact=True)  # from floats, torch's devices differ


def test_integers_reach_bfloat16_by_way_of_float32():
    x = torch.tensor([2**24 + 2**16 + 1, 2**30 + 2**22 + 1, -3], dtype=torch.int32, device=DEVICE)
    fused(lambda x: (x.bfloat16(), x.long().bfloat16(), x.half()), x, exact=True)


@pytest.mark.parametrize("dtype", BYTE_FLOATS, ids=str)
def test_every_bfloat16_rounds_to_an_8_bit_float_as_in_eager_mode(dtype):
    def there_and_back(x):
        return x.to(dtype).float()

    x = torch.arange(-(2**15), 2**15, device=DEVICE).short().view(torch.bfloat16)
    fused(there_and_back, x, exact=True, zeros=True)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.int8], ids=str)
def test_quantizing_blocks_is_one_fusion_with_eagers_bits(dtype):
    def quantize(x):
        blocks = x.float().unflatten(-1, (-1, 32))
        scale = blocks.abs().amax(-1, keepdim=True) * 2**-6
        codes = (blocks / scale).nan_to_num() if dtype is torch.int8 else blocks / scale
        return codes.to(dtype).flatten(-2), scale

    x = (randn(40, 128) * torch.logspace(-38, 37, 40, device=DEVICE)[:, None]).bfloat16()
    x[0, :32], x[1, 0], x[2, 0] = 0, math.inf if dtype.is_floating_point else 1, -0.0
    function, report = compiled(quantize)
    for ours, theirs in zip(function(x), quantize(x), strict=True):
        torch.testing.assert_close(ours.float(), theirs.float(), rtol=0, atol=0, equal_nan=True)
    assert (left_to_torch(report), fusion_calls(report.graphs[0])) == ({}, 1)
    if dtype.is_floating_point:
        assert "div_invariant" in report.graphs[0].fusions[0].definition.fec.get_cuda_kernel([x])


@pytest.mark.parametrize(
    "shape", [(2, 8, 8, 3), (3, 5, 7, 3), (1, 6, 6, 4), (2, 1, 1, 3), (0, 8, 8, 3)], ids=str
)
def test_images_move_their_channels_both_ways(shape):
    def to_planes(x, mean):
        return (x.permute(0, 3, 1, 2) * 2.0 - mean).contiguous()

    def to_pixels(x):
        return x.clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()

    x = torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)
    fused(to_planes, x, mean := randn(shape[-1], 1, 1))
    fused(lambda x, mean: (x - mean).bfloat16(), x, mean.flatten(), exact=True)
    fused(to_pixels, to_planes(x, mean), exact=True)


def test_unpacking_nibbles_with_changing_sizes_and_strides():
    def unpack(packed, scale):
        return (torch.stack((packed >> 4, packed & 15), -1).flatten(1) - 8.0) * scale

    packed = torch.randint(256, (6, 50), dtype=torch.uint8, device=DEVICE)
    calls = [packed[:, :48], randn(6, 1)], [packed[:5, 1:38], randn(5, 1)]
    assert left_to_torch(compare(unpack, *calls, dynamic=True, exact=True)) == {}


def complex_numbers(*shape):
    return randn(*shape, dtype=torch.complex64, requires_grad=True)


def test_pairs_as_complex_numbers_forward_and_backward():
    def rotate(x, angles):
        turns = torch.polar(torch.ones_like(angles), angles)
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)

    fused(rotate, randn(3, 5, 16, dtype=torch.bfloat16, requires_grad=True), randn(5, 8))


def test_complex_math_forward_and_backward():
    def mix(z, w):
        y = z * w.conj() + 2j
        return y / w, y.abs(), y.angle(), y.real * y.imag, y.sum(0), y.var(1), z**-1

    compare(mix, [complex_numbers(4, 6), complex_numbers(6)])
    fused(mix, complex_numbers(4, 6).detach(), complex_numbers(6).detach())


def test_inputs_that_are_lazily_conjugated_are_read_and_written():
    def update(z, w):
        return z.add_(w) * 2

    z, w = complex_numbers(2, 5).detach().conj()
    ours, theirs = z.conj().clone().conj(), z.conj().clone().conj()
    torch.testing.assert_close(compiled(update)[0](ours, w), update(theirs, w))
    torch.testing.assert_close(ours, theirs)
