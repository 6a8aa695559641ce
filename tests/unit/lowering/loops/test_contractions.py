"""Products that are scheduled by hand: multiply-adds, `mma.sync` and `wgmma`."""

import runpy

import numpy as np
import pytest

from fuser_mlir import DataType, MemoryType, ParallelType, ScheduleError, ops
from fuser_mlir.frontend.scheduling import schedule as sched
from tests.support.paths import ROOT
from tests.support.products import BF16, defined, operand


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/scheduled_product.py"))
    assert "is right" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", [BF16, np.float32, np.float64, np.complex64])
def test_without_an_instruction_a_product_is_multiply_adds(dtype):
    inputs = [
        operand(5, 7, dtype=dtype),
        operand(14, 3, dtype=dtype)[::2].T,
        operand(3, dtype=dtype),
    ]

    def by_threads(x, w, bias):
        out = ops.linear(x, w, bias)
        out.split(2, 4).axis(3).parallelize(ParallelType.block_x)
        out.axis(0).parallelize(ParallelType.grid_x)
        return out

    defined(by_threads, inputs, static=False).manual_validate(inputs)
    defined(ops.linear, inputs).manual_validate(inputs)


def test_the_sums_can_be_rfactored():
    def in_two_steps(x, w):
        sums = (out := ops.matmul(x, w)).cache_before()
        sums.split(2, 4).rfactor([2])
        return out

    inputs = [operand(3, 10, dtype=np.float32), operand(10, 5, dtype=np.float32)]
    defined(in_two_steps, inputs).manual_validate(inputs)


def tiled(instruction, rows, columns, change=lambda x: x, shared=(), swap=False, edit=lambda t: t):
    """`change(x) @ w.T`, with a block for each tile and the operands in `shared` cached whole."""

    def function(x, w):
        operands = [change(x), w]
        sums = (out := ops.linear(*operands)).cache_before()
        sums.reorder({0: 1} if swap else {})
        sums.split(0, rows).split(2, columns).split(4, 16).reorder({2: 1, 4: 2})
        sums.axis(0).parallelize(ParallelType.grid_y)
        sums.axis(1).parallelize(ParallelType.grid_x)
        sums.use_instruction(instruction)
        sched.transform_like(sums, [out])
        sched.parallelize_like(sums, -1, [out])
        edit(sums).inline_at(2)
        for position in shared:
            tile = operands[position].cache_after()
            tile.set_memory_type(MemoryType.shared)
            tile.split(0, (rows, columns)[position]).split(1, 8).split(3, 16).split(4, 8)
            tile.reorder({3: 1, 4: 2})  # [tiles, steps, 2, rows / 8, 8 rows, 8 terms]
            tile.axis(4).parallelize(ParallelType.block_y)
            tile.set_allocation_domain(tile.get_loop_domain(), True)
        return out

    return function


def doubled(x):
    return ops.cast(x * 2.0 + 1.0, DataType.BFloat16)


@pytest.mark.parametrize(
    "function",
    [
        tiled(ParallelType.mma, 16, 8),
        tiled(ParallelType.mma, 32, 8, doubled),
        tiled(ParallelType.mma, 16, 8, swap=True),
        tiled(ParallelType.mma, 16, 8, doubled, shared=[0, 1]),
        tiled(ParallelType.wgmma, 64, 16, shared=[0, 1]),
        tiled(ParallelType.wgmma, 64, 24, doubled, shared=[1]),
    ],
)
def test_fragments_come_from_any_memory_through_any_math_with_zeros_beyond_the_edges(function):
    inputs = [operand(70, 21), operand(19, 21)]
    defined(function, inputs).manual_validate(inputs)


def bind(position, kind):
    return lambda tensor: (tensor.axis(position).parallelize(kind), tensor)[1]


@pytest.mark.parametrize(
    ("function", "device", "problem"),
    [
        (tiled(ParallelType.wgmma, 64, 8), "h100", "%t1 must be in shared memory"),
        (tiled(ParallelType.wgmma, 64, 8, shared=[1]), "a100", "sm_80 does not have"),
        (tiled(ParallelType.mma, 16, 8, edit=bind(4, ParallelType.serial)), "h100", "4 on TIDx"),
        (tiled(ParallelType.mma, 16, 8, edit=bind(6, ParallelType.serial)), "h100", "no loop may"),
        (tiled(ParallelType.mma, 16, 8, edit=bind(2, ParallelType.mma)), "h100", "sums 16 terms"),
        (tiled(ParallelType.mma, 16, 8, edit=lambda t: t.reorder({5: 6})), "h100", "a row axis"),
    ],
)
def test_what_the_hardware_cannot_run_is_refused(function, device, problem):
    inputs = [operand(64, 32), operand(8, 32)]
    with pytest.raises(ScheduleError, match=f"_sums: .*{problem}"):
        defined(function, inputs).manual_execute(inputs, device=f"simulator:{device}")


def test_use_instruction_names_the_tile_that_it_needs():
    with pytest.raises(ScheduleError, match="multiple of 64 rows, .* up to 256, and 16 terms"):
        defined(tiled(ParallelType.wgmma, 32, 8), [operand(64, 32), operand(8, 32)])
