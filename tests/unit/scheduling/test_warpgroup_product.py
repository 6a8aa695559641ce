"""Products on Hopper's warpgroups: layouts, epilogues, and when they beat the library."""

import re

import numpy as np
import pytest

from fuser_mlir import ops
from fuser_mlir.dialects.program import functions, scheduler_of
from fuser_mlir.pipeline import AutoSchedulePipeline, PresegmentPipeline, SegmentPass, run_passes
from fuser_mlir.scheduling.schedulers.warpgroup_product import WarpgroupProductScheduler
from tests.support.plans import kernels, schedulers
from tests.support.products import (
    CASES,
    build_case,
    defined,
    forced,
    narrow,
    operand,
    transposed,
)

PLAIN = {"rows": 128, "columns": 128, "warps": 8, "stages": 2, "blocks": 2, "splits": 1}
PLAIN |= {"ping_pong": False, "group": 1, "matrix_stages": 0}
TURNS = PLAIN | {"warps": 4, "ping_pong": True, "blocks": 1}


def check(name, settings, static=True):
    fd, inputs = build_case(name, static)
    with forced(WarpgroupProductScheduler, **settings):
        fd.validate(inputs)
        assert set(schedulers(fd, inputs)) == {"warpgroup_product"}


@pytest.mark.parametrize("name", CASES)
def test_everything_joins_the_products_kernel(name):
    check(name, PLAIN)


@pytest.mark.parametrize("name", ["linear", "one step", "column sum", "shared weight", "residual"])
def test_teams_take_turns_at_run_time_sizes(name):
    check(name, TURNS, static=False)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("rotary", {"columns": 256}),
        ("matmul", {"rows": 192, "warps": 12, "columns": 96}),
        ("matmul", {"columns": 80, "slabs": 1}),
        ("linear", {"columns": 192, "rows": 64, "warps": 4, "group": 2, "slabs": 2}),
        ("linear", {"group": 0, "stages": 1}),
        ("both transposed", {"splits": 2}),
        ("residual", {"splits": 3, "blocks": 5}),
    ],
    ids=str,
)
def test_other_parameters(name, settings):
    check(name, PLAIN | settings)


@pytest.mark.parametrize(
    ("settings", "static"),
    [
        (PLAIN | {"matrix_stages": 1}, True),
        (TURNS | {"matrix_stages": 1}, False),
        (TURNS | {"matrix_stages": 2, "columns": 48}, True),
    ],
)
def test_tile_copies_fetch_the_matrices_of_an_epilogue(settings, static):
    def masked(x, w, gate, mask):
        weight = ops.sigmoid(gate)  # this comes ahead of the product, and its fetch behind it
        return narrow(ops.where(mask, ops.linear(x, w) * weight, 0.0))

    inputs = [operand(264, 72), operand(144, 72), operand(144, 264).T, operand(264, 144) > 0]
    fd = defined(masked, inputs, static)
    with forced(WarpgroupProductScheduler, **settings, slabs=1):
        fd.validate(inputs)
        (kernel,) = kernels(fd, inputs)
    assert not re.search(r"\bin[23]\[", kernel.source)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ops.linear(x, w)[1:] * 2.0,
        lambda x, w: (y := ops.linear(x, w)) + ops.flip(y, [1]),
        lambda x, w: (y := ops.linear(x, w)) + transposed(y),
        lambda x, w: ops.cumsum(ops.linear(x, w), 1),
        lambda x, w: (y := ops.linear(x, w)) - ops.max(y, [1], keepdim=True),
        lambda x, w: ops.sum(ops.reshape(ops.linear(x, w), [72, 8, 9]), [2]),
        lambda x, w: ops.linear(x, w)[:, ::8] * 2.0,
        lambda x, w: ops.linear(ops.linear(x, w), w),
    ],
)
def test_what_needs_other_threads_sums_runs_later(function):
    inputs = [operand(72, 72, seed=seed) for seed in (0, 1)]
    fd = defined(function, inputs)
    with forced(WarpgroupProductScheduler):
        fd.validate(inputs)
        assert len(schedulers(fd, inputs)) >= 2


def test_unaligned_inputs_do_not_get_the_kernel_of_aligned_ones():
    x, w = operand(72 * 64 + 8), operand(72, 64)
    aligned, shifted = (x[start : start + 72 * 64].reshape(72, 64) for start in (0, 3))
    fd = defined(lambda x, w: narrow(ops.relu(ops.linear(x, w))), [aligned, w], static=False)
    with forced(WarpgroupProductScheduler):
        for rows in (aligned, shifted):
            fd.validate([rows, w], device="simulator")
        assert schedulers(fd, [aligned, w], "simulator") == ["warpgroup_product"]
        assert "warpgroup_product" not in schedulers(fd, [shifted, w], "simulator")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (ops.linear, "library"),
        (lambda x, w: narrow(ops.relu(ops.linear(x, w))), "warpgroup_product"),
    ],
)
def test_the_library_keeps_a_large_product_with_nothing_to_fuse(function, expected):
    inputs = [np.empty((4096, 4096), operand(1).dtype)] * 2
    module = defined(function, inputs)._recording.module
    run_passes(module, [PresegmentPipeline(), SegmentPass(), AutoSchedulePipeline()])
    assert [scheduler_of(segment) for segment in functions(module)[1:]] == [expected]


def test_a_batch_whose_stride_is_a_difference_of_sizes():
    inputs = [operand(2, 72, 64), operand(2, 64, 80)]
    fd = defined(lambda x, w: ops.matmul(x, w[:, :, 40:], library=False), inputs, static=False)
    with forced(WarpgroupProductScheduler):
        fd.validate(inputs)
