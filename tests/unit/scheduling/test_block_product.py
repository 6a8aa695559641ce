"""Products of any type, layout and operand math, on any GPU."""

import re

import numpy as np
import pytest

from fuser_mlir import ops
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.scheduling.schedulers.block_product import BlockProductScheduler
from tests.support.plans import kernels
from tests.support.products import BF16, CASES, build_case, defined, forced, narrow, operand


def check(fd, inputs, uses_tensor_cores, device=None):
    with forced(BlockProductScheduler):
        fd.validate(inputs, device=device)
        first, *others = launched = kernels(fd, inputs, device)
    assert {kernel.scheduler for kernel in launched} == {"block_product"}
    assert ("mma.sync" in first.source) == uses_tensor_cores


@pytest.mark.parametrize("name", CASES)
def test_epilogues_and_layouts(name):
    check(*build_case(name), uses_tensor_cores=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_wide_types_use_multiply_adds(dtype):
    inputs = [operand(70, 19, dtype=dtype), operand(19, 33, dtype=dtype)]
    check(defined(lambda x, w: -ops.matmul(x, w), inputs, static=False), inputs, False)


def test_odd_strides_and_math_on_the_operands_on_an_older_gpu():
    inputs = [operand(70, 43)[:, 1::2], operand(33, 21, dtype=np.int8), operand(33, 1)]
    fd = defined(lambda x, w, s: ops.linear(narrow(ops.exp(x)), narrow(w * s + 1.0)), inputs)
    check(fd, inputs, True, "simulator:a100")


def test_a_tensor_times_itself():
    inputs = [operand(40, 21)]
    check(defined(lambda x: ops.linear(x, x), inputs), inputs, True)


def source_with(stages, function, inputs, static=True):
    forget_plans()
    fd = defined(function, inputs, static)
    with forced(BlockProductScheduler, stages=stages):
        fd.validate(inputs)
        (kernel,) = kernels(fd, inputs)
    return kernel.source


@pytest.mark.parametrize("terms", [8, 40, 200])
@pytest.mark.parametrize("stages", [1, 2, 4])
def test_operands_in_memory_are_copied_ahead(stages, terms):
    inputs = [operand(136, terms), operand(terms, 72)]
    source = source_with(stages, lambda x, w: narrow(-ops.matmul(x, w)), inputs, static=False)
    assert (f"cp.async.wait_group {stages - 1}" in source) == (stages > 1 and terms > 32)
    assert "ldmatrix" in source


@pytest.mark.parametrize("static", [True, False])
def test_what_an_operand_is_computed_from_is_loaded_ahead(static):
    def dequantized(x, codes, scale):
        return narrow(-ops.linear(x, narrow(codes * scale + 1.0)))

    inputs = [operand(136, 208), operand(72, 208, dtype=np.int8), operand(72, 1)]
    ahead, in_turn = (source_with(stages, dequantized, inputs, static) for stages in (3, 1))
    loads = [re.findall(r"signed char, 8>\*\)&in\d", source) for source in (ahead, in_turn)]
    assert len(loads[0]) > len(loads[1]) > 0  # before the loop too


@pytest.mark.parametrize(("rows", "tile"), [(256, (64, 64)), (4096, (128, 128))])
def test_the_tile_grows_with_the_number_of_blocks(rows, tile):
    x = np.zeros((rows, 1028), BF16)  # too poorly aligned for the warpgroups
    fd = defined(lambda x, w: ops.linear(x, w, library=False), [x, x])
    text = str(fd.explain([x, x.copy()], device="simulator:h100"))
    assert "block_product (rows={}, columns={},".format(*tile) in text


@pytest.mark.parametrize("device", [None, "simulator:a100"])
@pytest.mark.parametrize("rows", [8, 70])
@pytest.mark.parametrize("is_computed", [True, False])
def test_sizes_that_are_equal_only_at_run_time(is_computed, rows, device):
    def product(x, w):
        if is_computed:
            return -ops.linear(ops.cat([x, x], 1), ops.cat([w, w, w], 1), library=False)
        return -ops.linear(x[:, : x.size(1) // 3], w[:, : w.size(1) // 2], library=False)

    inputs = [operand(rows, 96), operand(72, 64)]
    defined(product, inputs, static=False).validate(inputs, device=device)


@pytest.mark.parametrize("static", [True, False])
def test_each_operand_may_lack_a_part_of_the_batch(static):
    inputs = [operand(3, 1, 2, 20, 41), operand(1, 2, 2, 41, 24)]
    defined(lambda a, b: ops.matmul(a, b, library=False), inputs, static).validate(inputs)
