"""Products of any type, layout and operand math, on any GPU."""

import numpy as np
import pytest

from fuser_mlir import ops
from fuser_mlir.scheduling.schedulers.block_product import BlockProductScheduler
from tests.support.plans import kernels
from tests.support.products import CASES, build_case, defined, forced, narrow, operand


def check(fd, inputs, uses_tensor_cores, device=None):
    with forced(BlockProductScheduler):
        fd.validate(inputs, device=device)
        first, *others = launched = kernels(fd, inputs, device)
    assert {kernel.scheduler for kernel in launched} == {"block_product"}
    assert ("mma.sync" in first.source) == uses_tensor_cores


@pytest.mark.parametrize("name", [name for name in CASES if name != "rotary"])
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
