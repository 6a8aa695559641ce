"""Quantized products written as plain math, and a loss whose logits are never stored."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, ops
from fuser_mlir.scheduling.schedulers.block_product import BlockProductScheduler
from fuser_mlir.scheduling.schedulers.warpgroup_product import WarpgroupProductScheduler
from tests.support.plans import kernels
from tests.support.products import defined, forced, narrow, operand

M, N, K = 72, 256, 384
FP8 = ml_dtypes.float8_e4m3fn
TILE = {"rows": 128, "columns": 128, "warps": 8, "stages": 2, "blocks": 2, "ping_pong": False}


def wide(x):
    return ops.cast(x, DataType.Float)


def scales_after(x, w, a, b):
    return narrow(ops.linear(narrow(x), narrow(w)) * a * ops.permute(b, [1, 0]))


def scales_before(x, w, a, b):
    return ops.matmul(narrow(wide(x) * a), ops.permute(narrow(b * wide(w)), [1, 0]))


def scaled_blocks(x, w, a, b):
    x = ops.reshape(wide(x), [M, K // 128, 128]) * a
    w = ops.reshape(wide(w), [N // 128, 128, K // 128, 128]) * b
    return ops.linear(ops.reshape(narrow(x), [M, K]), ops.reshape(narrow(w), [N, K]))


ROWS, BLOCKS = [(M, 1), (N, 1)], [(M, K // 128, 1), (N // 128, 1, K // 128, 1)]


def quantized(dtype, shapes, terms=K):
    scales = [abs(operand(*shape, dtype=np.float32)) / 16 for shape in shapes]
    return [operand(M, terms, dtype=dtype), operand(N, terms, dtype=dtype), *scales]


@pytest.mark.parametrize(("dtype", "spelling"), [(FP8, "e4m3"), (np.int8, "s8")])
@pytest.mark.parametrize(
    ("function", "shapes"), [(scales_after, ROWS), (scales_before, ROWS), (scaled_blocks, BLOCKS)]
)
def test_8_bit_operands_reach_the_tensor_cores(function, shapes, dtype, spelling):
    inputs = quantized(dtype, shapes)
    fd = defined(function, inputs)
    with forced(WarpgroupProductScheduler, **TILE):
        fd.validate(inputs)
        (kernel,) = kernels(fd, inputs)
    assert f".{spelling}.{spelling}" in kernel.source


def test_scaled_blocks_of_an_unaligned_operand_stay_in_registers():
    x, *others = quantized(FP8, BLOCKS)
    inputs = [np.concatenate([x.ravel()[:1], x.ravel()])[1:].reshape(x.shape), *others]
    fd = defined(scaled_blocks, inputs)
    with forced(BlockProductScheduler):
        fd.validate(inputs, device="simulator")
        assert [kernel.scheduler for kernel in kernels(fd, inputs, "simulator")] == [
            "block_product"
        ]


@pytest.mark.parametrize(
    ("function", "shapes", "terms"),
    [
        (scales_after, ROWS, 136),
        (scales_before, [(1, K), (N, 1)], K),
        (lambda *inputs: wide(scales_before(*inputs)), ROWS, K),
    ],
    ids=["no whole blocks", "a scale for each term", "an f32 result"],
)
def test_other_products_keep_their_16_bit_operands(function, shapes, terms):
    inputs = quantized(FP8, shapes, terms)
    fd = defined(function, inputs)
    fd.validate(inputs)
    assert not any(".e4m3.e4m3" in kernel.source for kernel in kernels(fd, inputs))


def losses(x, w, labels):
    logits = wide(ops.linear(x, w))
    shifted = logits - ops.max(logits, [1], keepdim=True)
    logs = shifted - ops.log(ops.sum(ops.exp(shifted), [1], keepdim=True))
    return -ops.take_along_axis(logs, labels, 1)


def test_a_loss_stores_no_logits_and_checks_its_labels():
    labels = np.arange(-1, 2 * M - 1, 2).reshape(M, 1)
    inputs = [operand(M, 64), operand(203, 64), labels]
    fd = defined(losses, inputs)
    with forced(WarpgroupProductScheduler, **TILE):
        fd.validate(inputs)
        (first,) = (kernel for kernel in kernels(fd, inputs) if "wgmma" in kernel.source)
        with pytest.raises(FuserError, match="203"):
            fd.execute([*inputs[:2], labels + 62], device="simulator")
    assert "bf16* __restrict__ out" not in first.source


def test_a_quotient_that_is_quantized_on_its_way_to_16_bits_stays_accurate():
    def requantized(x, scale):
        return narrow(ops.cast(x / scale, DataType.Float8_e4m3fn))

    fd = defined(requantized, inputs := [operand(8, 64), operand(8, 64, seed=1)])
    fd.validate(inputs)
    assert "div_full" not in kernels(fd, inputs)[0].source
