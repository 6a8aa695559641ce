"""Schedules with bulk copies run as nvFuser's users write them."""

import numpy as np
import pytest

from fuser_mlir import (
    CompileParams,
    DataType,
    FusionDefinition,
    KernelExecutor,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
    ScheduleError,
)

P, TMA = ParallelType, LoadStoreOpType.tma
NARROW = CompileParams(index_type=DataType.Int32, maxrregcount=255, enable_magic_zero=False)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def run(fd, *inputs):
    executor = KernelExecutor()
    executor.compile(fd.fusion, inputs, compile_params=NARROW)
    return executor.run(inputs)[0]


def bind(tensor, *kinds):
    for position, kind in enumerate(kinds):
        tensor.axis(position).parallelize(kind)


def staged_copy(fd, rank, stores, contiguity=True):
    """Returns the tensor that is a bulk copy, and the one that threads write."""
    x = fd.define_tensor([-1] * rank, contiguity)
    fd.add_output(out := fd.ops.set(x))
    shared = out.cache_before(TMA) if stores else x.cache_after(TMA)
    shared.set_memory_type(MemoryType.shared)
    return (out, shared) if stores else (shared, out)


@pytest.mark.parametrize("stores", [False, True])
@pytest.mark.parametrize("middle", [None, P.serial, P.block_x])
def test_a_flat_split_that_does_not_divide(stores, middle):
    with FusionDefinition() as fd:
        bulk, plain = staged_copy(fd, 3, stores)
        for tensor in (bulk, plain):
            tensor.merge(0, 1).merge(0, 1).split(0, 256)
            if middle:
                tensor.split(0, 4)
            tensor.axis(0).parallelize(P.grid_x)
        if middle:
            bulk.axis(1).parallelize(middle)
        bulk.axis(-1).parallelize(P.tma)
        plain.axis(-1).parallelize(P.block_x)
    x, odd = normal(5, 3, 300), normal(5, 3, 301)
    np.testing.assert_array_equal(run(fd, x), x)
    if stores:
        with pytest.raises(ScheduleError, match="Bulk:i256: .* only by 16 bytes at a time"):
            run(fd, odd)
    else:
        np.testing.assert_array_equal(run(fd, odd), odd)


@pytest.mark.parametrize("stores", [False, True])
def test_tiles_of_a_slice_whose_outer_axes_merge(stores):
    with FusionDefinition() as fd:
        bulk, plain = staged_copy(fd, 3, stores, [True, False, True])
        for tensor in (bulk, plain):
            tensor.merge(0, 1).split(1, 32).split(0, 32).reorder({1: -2, 2: -4}).merge(0)
        bind(bulk, P.grid_x, P.tma, P.tma)
        plain.merge(1).split(1, 256)
        bind(plain, P.grid_x, P.serial, P.block_x)
        if stores:
            plain.set_allocation_domain(plain.get_loop_domain(), True)
    x = normal(15, 3, 300)[:, :, :100]
    np.testing.assert_array_equal(run(fd, x), x)


@pytest.mark.parametrize("stores", [False, True])
@pytest.mark.parametrize("rank", range(1, 6))
def test_tiles_of_each_rank(stores, rank):
    box = [2, 2, 3, 2, 8][-rank:]
    with FusionDefinition() as fd:
        tensors = staged_copy(fd, rank, stores)
        for tensor, kind in zip(tensors, (P.tma, P.serial), strict=True):
            for axis in reversed(range(rank)):
                tensor.split(axis, box[axis])
            tensor.reorder({2 * axis: axis for axis in range(rank)})
            for _ in range(rank - 1):
                tensor.merge(0)
            bind(tensor, P.grid_x, *[kind] * rank)
        tensors[1].axis(-1).parallelize(P.block_x)
    x = normal(*[3, 3, 4, 3, 12][-rank:])
    np.testing.assert_array_equal(run(fd, x), x)


@pytest.mark.parametrize("fetch", ["at once", "ahead", "by a warp"])
def test_bulk_loads_and_vector_stores(fetch):
    with FusionDefinition() as fd:
        x, y = (fd.define_tensor([-1, -1], True) for _ in range(2))
        fd.add_output(out := fd.ops.add(x, y))
        loads, registers = [x.cache_after(TMA), y.cache_after(TMA)], out.cache_before()
        out.split(-1, 256).split(-2, 4).split(0, 3)  # [rows / 3, 3, columns / 1024, 4, 256]
        fd.sched.transform_like(out)
        out.axis(1).parallelize(P.grid_x)
        fd.sched.parallelize_like(out)
        for tensor in (registers, out):
            tensor.split(-1, 2).split(-2, 128).axis(-2).parallelize(P.block_x)
        out.axis(-1).parallelize(P.vectorize)
        for load in loads:
            load.set_memory_type(MemoryType.shared)
            load.axis(-1).parallelize(P.tma)
        fd.sched.inline_most()
        for load in loads:
            if fetch == "ahead":
                load.circular_buffer(4)
            elif fetch == "by a warp":
                fd.sched.warp_specialize(load, 4, 3, P.block_y, (40, 232))
    x, y = normal(2, 7, 1300)
    np.testing.assert_array_equal(run(fd, x, y), x + y)


def test_a_broadcast_between_bulk_loads_and_a_bulk_store():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1] * 3, True)
        y = fd.define_tensor([-1] * 4, [True, False, True, True])
        repeated = fd.ops.broadcast(x, [True, False, False, False])
        fd.add_output(out := fd.ops.add(repeated, y))
        loads, staged = [x.cache_after(TMA), y.cache_after(TMA)], out.cache_before(TMA)
        out.merge(-2, -1).merge(0, 1).split(-1, 256).merge(0, 1).split(0, 4)
        fd.sched.transform_like(out)
        bind(out, P.grid_x, P.block_x)
        fd.sched.parallelize_like(out)
        for tensor in (repeated, staged):
            bind(tensor, P.grid_x, P.serial, P.block_x)
        for copy in (*loads, out):
            copy.axis(-1).parallelize(P.tma)
        for buffer in (*loads, staged):
            buffer.set_memory_type(MemoryType.shared)
        fd.sched.inline_most()
    x, y = normal(3, 5, 60), normal(2, 3, 8, 60)[:, :, :5]
    np.testing.assert_array_equal(run(fd, x, y), x + y)


def test_a_transpose_whose_loops_are_swizzled():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], True)
        fd.add_output(out := fd.ops.permute(x, [1, 0]))
        loaded, staged = x.cache_after(TMA), out.cache_before(TMA)
        registers = staged.cache_before()
        out.split(1, 32).split(0, 32).reorder({-2: 0}).merge(0).axis(0).parallelize(P.grid_x)
        fd.sched.bounded_transform_backward(out, -1, [x], propagate_parallel_type=True)
        bind(out, P.grid_x, P.tma, P.tma)
        loaded.reorder({-1: -2})
        for buffer in (loaded, staged):
            buffer.set_memory_type(MemoryType.shared)
        loaded.split(-1, 4).split(-3, 8).swizzle(2, 3)  # [blocks, 4, 8, 8 chunks, 4]
        bind(loaded, P.grid_x, *[P.tma] * 4)
        for buffer in (loaded, staged):
            buffer.set_allocation_domain(buffer.get_loop_domain(), True)
        for tensor in (registers, staged):
            tensor.split(1, 4).reorder({2: -1}).merge(1).axis(1).parallelize(P.block_x)
        registers.axis(2).parallelize(P.vectorize)
    x = normal(72, 100)
    np.testing.assert_array_equal(run(fd, x), x.T)


def test_indices_that_do_not_fit_the_index_type():
    with FusionDefinition() as fd:
        fd.add_output(out := fd.ops.add(x := fd.define_tensor([1], True), fd.ops.iota(1 << 32)))
        out.split(0, 128).axis(0).parallelize(P.grid_x)
    x = normal(1)
    with pytest.raises(ScheduleError, match="index_type is Int32, but these sizes need 64-bit"):
        KernelExecutor().compile(fd.fusion, [x], compile_params=NARROW)
    KernelExecutor().compile(fd.fusion, [x], compile_params=CompileParams(index_type=DataType.Int))
