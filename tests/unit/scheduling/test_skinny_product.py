"""Products of a few tokens by a matrix that may be quantized."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops
from fuser_mlir.scheduling.schedulers.skinny_product import SkinnyProductScheduler
from fuser_mlir.scheduling.schedulers.warpgroup_product import WarpgroupProductScheduler
from fuser_mlir.target.device import DEVICES
from tests.campaigns.architectures import planning_for
from tests.support.plans import kernels
from tests.support.products import defined, forced, gated, narrow, operand, with_column_sum

N, K = 72, 384


def check(function, inputs, static=True, device=None, **settings):
    fd = defined(function, inputs, static)
    with forced(SkinnyProductScheduler, **settings):
        fd.validate(inputs, device=device)
        launched = kernels(fd, inputs, device)
    assert {kernel.scheduler for kernel in launched} == {"skinny_product"}
    return launched[0].source


@pytest.mark.parametrize("tokens", [2, 8, 11, 64])
@pytest.mark.parametrize("static", [True, False])
def test_any_number_of_tokens(tokens, static):
    check(ops.linear, [operand(tokens, 200), operand(N, 200), operand(N)], static)


def test_the_tokens_may_be_the_second_operand_on_an_older_gpu():
    check(ops.linear, [operand(N, K), operand(3, K)], device="simulator:a100", warps=2, batch=2)


def test_epilogues():
    check(gated, [operand(5, K), operand(N, K), operand(N, K, seed=1)])
    check(with_column_sum, [operand(5, K), operand(N, K), operand(5, N)])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.float8_e4m3fn])
def test_weights_of_8_bits(dtype):
    inputs = [operand(8, K), operand(N, K, dtype=dtype), operand(N)]
    check(lambda x, w, scale: narrow(ops.linear(x, narrow(w)) * scale), inputs)


def test_weights_of_4_bits_are_read_16_bytes_at_a_time():
    def int4_linear(x, packed, scale):
        halves = ops.bitwise_right_shift(packed, 4), ops.bitwise_and(packed, 15)
        q = ops.reshape(ops.cat([half[:, :, None] for half in halves], 2), [N, K // 128, 128])
        return ops.linear(x, ops.reshape(narrow((narrow(q) - 8) * scale), [N, K]))

    inputs = [operand(8, K), operand(N, K // 2, dtype=np.uint8), operand(N, K // 128, 1)]
    assert ", 16>*)&in" in check(int4_linear, inputs)


def test_every_small_integer_becomes_its_float():
    words = (np.arange(N * 256, dtype=np.int32) % 256 - (1 << 30)).reshape(N, 256)
    picks = np.eye(256, dtype=ml_dtypes.bfloat16)[::5]
    fd = defined(lambda x, w: ops.linear(x, narrow(ops.bitwise_and(w, 255))), [picks, words])
    with forced(SkinnyProductScheduler):
        (got,) = fd.execute([picks, words])
    np.testing.assert_array_equal(got.astype(int), (words & 255).T[::5])


def _nibbles(w):
    halves = ops.bitwise_right_shift(w[:, :128], 4), ops.bitwise_and(w[:, :128], 15)
    return ops.reshape(ops.cat([half[:, :, None] for half in halves], 2), [N, 256])


def _shifted_by_position(w, mask):
    shifts = ops.bitwise_and(ops.iota(256, dtype=DataType.Int32), 31)
    return ops.bitwise_and(ops.bitwise_right_shift(w, shifts), mask)


@pytest.mark.parametrize(
    ("dtype", "unpack", "zero", "is_field"),
    [
        (np.uint8, _nibbles, 8, True),
        (np.uint8, _nibbles, 7.5, True),
        (np.int8, _nibbles, -3, False),
        (np.int8, lambda w: ops.bitwise_and(ops.bitwise_right_shift(w, 5), 127), 64, True),
        (np.uint8, lambda w: ops.cast(ops.bitwise_and(w, 240), DataType.Int8), 1, False),
        (np.int32, lambda w: _shifted_by_position(w, 15), 8, True),
        (np.int32, lambda w: _shifted_by_position(w, 255), 128, True),
    ],
)
def test_a_field_of_bits_less_its_zero_point_is_exact(dtype, unpack, zero, is_field):
    words = np.random.default_rng(0).integers(1 << 32, size=(N, 256)).astype(dtype)
    picks = np.eye(256, dtype=ml_dtypes.bfloat16)[::5]
    fd = defined(lambda x, w: ops.linear(x, narrow(narrow(unpack(w)) - zero)), [picks, words])
    with forced(SkinnyProductScheduler):
        (got,) = fd.execute([picks, words])
        assert ("field_minus" in kernels(fd, [picks, words])[0].source) == is_field
    (fields,) = defined(unpack, [words]).execute([words])
    np.testing.assert_array_equal(got.astype(float), fields.T[::5].astype(float) - zero)


def test_selects_that_share_their_fields_give_code_in_proportion():
    def shuffled(x, w):
        a, b = ops.bitwise_and(w, 15), ops.bitwise_right_shift(w, 4)
        for level in range(12):
            a, b = ops.where(w > level, a, b), ops.where(w > level, b, a)
        return ops.linear(x, narrow(a))

    assert len(check(shuffled, [operand(8, K), operand(N, K, dtype=np.uint8)])) < 30_000


@pytest.mark.parametrize(("columns", "terms"), [(3072, 768), (768, 3072)])
def test_any_row_count_runs_one_of_eight_plans(columns, terms):
    """The second shape's sums are split among blocks while it has few rows."""
    shapes = [65536, terms], [columns, terms], [columns]
    x, *others = (np.empty(shape, ml_dtypes.bfloat16) for shape in shapes)
    with FusionDefinition() as fd:
        shapes[0][0] = -1
        h = ops.linear(*(fd.define_tensor(s, True, DataType.BFloat16) for s in shapes))
        fd.add_output(narrow(h * (1 + ops.erf(h * 0.5**0.5)) / 2))
    counts = np.random.default_rng(0).permutation(np.geomspace(1, 65536, 1000).astype(int))
    executor = fd._compiled()._executor
    with planning_for(DEVICES["h100"]):
        plans = {id(executor.resolve([x[:rows], *others], "simulator").plan) for rows in counts}
    assert 1 < len(plans) <= 8


def test_one_plan_with_split_sums_serves_its_whole_class_of_row_counts():
    x, weight = operand(64, 512), operand(N, 512, seed=1)
    with FusionDefinition() as fd:
        shapes = [-1, 512], [N, 512]
        fd.add_output(ops.linear(*(fd.define_tensor(s, True, DataType.BFloat16) for s in shapes)))
    with forced(WarpgroupProductScheduler, splits=2):
        for rows in 33, 64, 50:
            fd.validate([x[:rows], weight])
        assert len(kernels(fd, [x, weight])) == 2 and len(fd._compiled()._executor.plans) == 1


def test_operands_whose_equal_lengths_are_spelled_differently():
    inputs = [operand(8, 64), operand(N, 40), operand(N, 88)]

    def function(a, b, c):
        return ops.linear(ops.cat([a, a], 1), ops.cat([b, c], 1), library=False)

    defined(function, inputs, static=False).validate(inputs)
