"""`ldmatrix` and `stmatrix` replace the accesses of Matrix loops, and fill fragments."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import (
    DataType,
    FusionDefinition,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
    ScheduleError,
)
from fuser_mlir.dialects import nv
from fuser_mlir.dialects.inspection import ops_within
from tests.support.plans import kernels

TYPES = {
    "f2": DataType.Half,
    "f4": DataType.Float,
    "i1": DataType.Int8,
    ml_dtypes.float8_e4m3fn: DataType.Float8_e4m3fn,
}
P = ParallelType


def integers(dtype, *shape):
    return np.random.default_rng(0).integers(-7, 8, shape).astype("f4").astype(dtype)


def tiled(tensor, width):
    """The loops become [blocks, 32 rows, columns]."""
    tensor.split(0, 32).split(2, width).reorder({2: 1}).merge(0).axis(0).parallelize(P.grid_x)
    return tensor


def by_matrices(tensor, run, kind=P.matrix):
    """Two warps take 16 rows each, as in the sums of an `mma`."""
    tensor.split(2, 4 * run).split(3, run).split(1, 16).split(2, 8).reorder({3: 2, 5: 3, 2: 5})
    for position, each in enumerate((P.block_z, P.block_y, P.block_x, kind, kind, kind), 1):
        tensor.axis(position).parallelize(each)


def in_shared_memory(tile, run, swizzle):
    tile.set_memory_type(MemoryType.shared)
    tile.set_allocation_domain(tile.get_loop_domain(), True)
    if swizzle:
        tile.split(2, 4 * run, allocation=True).swizzle(1, 2, allocation=True)


def through_matrices(dtype, width, transposed=False, swizzle=False, run=None):
    """Negates a tensor on its way from one tile in shared memory to another."""
    run = run or 4 // np.dtype(dtype).itemsize
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], True, TYPES[dtype])
        fd.add_output(out := fd.ops.cast(fd.ops.neg(x), TYPES[dtype]))
        first, second = x.cache_after(), out.cache_before()
        for tensor in (first, second, out):
            tiled(tensor, width)
        for tile in (first, second):
            in_shared_memory(tile, run, swizzle)
            if transposed:
                blocks, rows, columns = tile.get_loop_domain()
                tile.set_allocation_domain([blocks, columns, rows], True)
                tile.split(2, 8, allocation=True).swizzle(1, 2, allocation=True)
        by_matrices(second, run)
        for tensor in (first, out):
            by_matrices(tensor, run, P.serial)
        second.inline_at(1)
        first.inline_at(1)
    return fd


def forms(fd, inputs):
    copies = ops_within(kernels(fd, inputs)[0].ir.function, nv.MatrixCopyOp)
    return {(op.name, op.count.data, op.transposed is not None) for op in copies}


@pytest.mark.parametrize(
    ("dtype", "width", "count", "options"),
    [
        ("f2", 64, 4, {"swizzle": True}),
        ("f2", 24, 2, {}),
        ("f2", 16, 4, {"transposed": True}),
        ("f4", 16, 4, {"swizzle": True}),
        ("i1", 64, 4, {"swizzle": True}),
        (ml_dtypes.float8_e4m3fn, 32, 4, {"swizzle": True}),
    ],
)
def test_loads_and_stores_with_ragged_edges(dtype, width, count, options):
    fd, x = through_matrices(dtype, width, **options), integers(dtype, 45, 75)
    np.testing.assert_array_equal(fd.execute([x])[0].astype("f4"), -x.astype("f4"))
    transposed = "transposed" in options
    assert forms(fd, [x]) == {(f"nv.{way}_matrix", count, transposed) for way in ("load", "store")}


def test_nvfusers_spelling_with_threads_along_x():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, 8], True, DataType.Half)
        fd.add_output(out := fd.ops.set(x))
        tile = x.cache_after()
        tile.set_memory_type(MemoryType.shared)
        fragment = tile.cache_after(LoadStoreOpType.load_matrix)
        out.merge(0).split(0, 2).split(0, 64).axis(1).parallelize(P.block_x)
        out.axis(2).parallelize(P.vectorize)
        fd.sched.transform_like(out)
        fd.sched.parallelize_like(out)
        fragment.inline_at(2)
        tile.inline_at(1)
    x = integers("f2", 40, 8)
    np.testing.assert_array_equal(fd.execute([x])[0], x)
    assert forms(fd, [x]) == {("nv.load_matrix", 1, False)}


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"dtype": "f2", "width": 32, "run": 4}, "four neighbouring lanes must hold 16 adjacent"),
        ({"dtype": "f4", "width": 32, "transposed": True}, "four neighbouring lanes"),
        ({"dtype": "f2", "width": 60}, "the split of i60 must divide"),
    ],
)
def test_refusals(options, rule):
    with pytest.raises(ScheduleError, match=f"_cache: ax.*Matrix:i.*{rule}"):
        through_matrices(**options).execute([integers(options["dtype"], 32, 120)])


def test_an_older_device_has_no_stmatrix_and_stores_by_element():
    fd, x = through_matrices("f2", 64, swizzle=True), integers("f2", 32, 64)
    np.testing.assert_array_equal(fd.execute([x], device="simulator:a100")[0], -x)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_in_amperes_style(is_transposed):
    """`cp.async` fills a ring of tiles with zeros past the edges, and `ldmatrix` the fragments."""
    with FusionDefinition() as fd:
        x, w = (fd.define_tensor([-1, -1], True, DataType.Half) for _ in range(2))
        fd.add_output(out := (fd.ops.matmul if is_transposed else fd.ops.linear)(x, w))
        sums = out.cache_before()
        sums.split(0, 32).split(2, 32).split(4, 32).reorder({2: 1, 4: 2})  # [M', N', K', m, n, k]
        sums.merge(0).axis(0).parallelize(P.grid_x)
        sums.split(4, 16).split(3, 8).reorder({5: 2, 3: 3})  # [blocks, K', 2, 4, m, 8, 16]
        for position in (2, 3):
            sums.axis(position).parallelize(P.unroll)
        sums.use_instruction(P.mma)
        fd.sched.transform_like(sums, [out])
        fd.sched.parallelize_like(sums, -1, [out])
        sums.inline_at(1)
        for operand in (x, w):
            tile = operand.cache_after().split(0, 32).split(2, 32).reorder({2: 1})
            if operand is w and is_transposed:
                tile.reorder({1: 0})
            tile.set_memory_type(MemoryType.shared)
            tile.set_allocation_domain(tile.get_loop_domain(), True)
            tile.split(3, 8, allocation=True).swizzle(2, 3, allocation=True)
            tile.split(3, 8).split(2, 8).split(2, 2)
            for position, kind in enumerate((P.block_z, P.block_y, P.block_x, P.cp_async), 3):
                tile.axis(position).parallelize(kind)
            tile.inline_at(2)
            tile.circular_buffer(3)
    x, w = integers("f2", 40, 136), integers("f2", 48, 136)
    inputs = [x, w.T.copy() if is_transposed else w]
    np.testing.assert_array_equal(fd.execute(inputs)[0], (x.astype("f4") @ w.T).astype("f2"))
    assert forms(fd, inputs) == {("nv.load_matrix", 4, each) for each in (False, is_transposed)}
    assert "async_copy<16>" in kernels(fd, inputs)[0].source
