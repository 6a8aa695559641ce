"""Math on short runs of a product's columns, such as block quantization, joins its kernel."""

import pytest

from fuser_mlir import DataType, ops
from fuser_mlir.scheduling.schedulers.block_product import BlockProductScheduler
from fuser_mlir.scheduling.schedulers.warpgroup_product import WarpgroupProductScheduler
from tests.support.plans import schedulers
from tests.support.products import defined, forced, gated, narrow, operand

M, N, K = 72, 256, 72
TILE = {"rows": 64, "columns": 128, "warps": 4, "stages": 2, "blocks": 2, "ping_pong": True}


def runs(y, length):
    return ops.reshape(ops.cast(y, DataType.Float), [M, -1, length])


def head_norm(x, w):
    heads = runs(ops.linear(x, w), 128)
    return narrow(heads * ops.rsqrt(ops.sum(heads * heads, [2], keepdim=True) + 1e-6))


def interleaved_gate(x, w):
    pairs = runs(ops.linear(x, w), 2)
    return narrow(ops.sigmoid(pairs[:, :, 0]) * pairs[:, :, 1])


def in_8_bits(y):
    return ops.nv_block_quantize(y, block_size=32, dtype=DataType.Float8_e4m3fn)


CASES = {
    "8 bits": lambda x, w: in_8_bits(ops.linear(x, w)),
    "4 bits of a gated pair": lambda x, w: ops.nv_block_quantize(gated(x, w[:128], w[128:])),
    "a norm of each head": head_norm,
    "an interleaved gate": interleaved_gate,
    "an arg-max": lambda x, w: ops.argmax(runs(ops.linear(x, w), 8), 2),
}


def run(function, scheduler, **settings):
    fd = defined(function, inputs := [operand(M, K), operand(N, K)])
    with forced(scheduler, **settings):
        fd.validate(inputs)
        return schedulers(fd, inputs)


@pytest.mark.parametrize("name", CASES)
def test_it_takes_one_kernel(name):
    assert run(CASES[name], WarpgroupProductScheduler, **TILE) == ["warpgroup_product"]


def test_the_scheduler_for_any_gpu_quantizes_too():
    assert run(CASES["8 bits"], BlockProductScheduler) == ["block_product"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: interleaved_gate(x, w) + ops.linear(x, w[:128]),
        lambda x, w: tuple(ops.sum(runs(ops.linear(x, w), n), [2]) for n in (8, 16)),
        lambda x, w: (y := runs(ops.linear(x, w), 8)) - ops.flip(ops.max(y, [2], True), [1]),
    ],
    ids=["a narrower product", "two lengths", "another run's result"],
)
def test_what_does_not_line_up_with_the_runs_takes_another(function):
    assert len(run(function, WarpgroupProductScheduler)) > 1
