"""Scheduled allocation domains, and the bulk copies that fill and drain shared memory."""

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
from fuser_mlir.lowering.gpu.gpu_kernel import gpu_kernels
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.simulator import GlobalBuffer, SimulationError, simulate
from fuser_mlir.target.device import DEFAULT_DEVICE
from tests.support.plans import kernels

BARRIER_BYTES = 16  # one mbarrier, and the padding up to the next buffer
SIZES = {"s0_0": 4, "s0_1": 64, "s1_0": 4, "s1_1": 64}


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def doubled(allocation_factor, inline, thread_axis=False):
    """`in + in` for [2, 12, 16] laid out as [12, 2, 16], with 12 split by 4 in the loops."""
    with FusionDefinition() as fd:
        x = fd.define_tensor([2, 12, 16], True, stride_order=[1, 2, 0])
        fd.add_output(out := fd.ops.add(x, x))
        cache = x.cache_after(LoadStoreOpType.tma)
        cache.set_memory_type(MemoryType.shared)
        for tensor in (cache, out):
            tensor.split(1, 4)
            if thread_axis:
                tensor.axis(1).parallelize(ParallelType.block_y)
        cache.axis(3).parallelize(ParallelType.tma)
        out.axis(3).parallelize(ParallelType.block_x)
        if allocation_factor:
            cache.split(0, allocation_factor, allocation=True)
        cache.inline_at(inline)
    return fd, [normal(12, 2, 16).transpose(1, 0, 2)]


@pytest.mark.parametrize(
    ("factor", "inline", "thread_axis", "size"),
    [
        pytest.param(4, 2, False, 256, id="D1"),
        pytest.param(4, 1, False, 768, id="D2"),
        pytest.param(4, 0, False, 1536, id="D3"),
        pytest.param(4, 3, False, 64, id="D4"),
        pytest.param(None, 1, False, 768, id="D5"),
        pytest.param(4, 2, True, 768, id="D8"),
    ],
)
def test_allocated_bytes(factor, inline, thread_axis, size):
    fd, inputs = doubled(factor, inline, thread_axis)
    np.testing.assert_array_equal(fd.execute(inputs)[0], 2 * inputs[0])
    (kernel,) = kernels(fd, inputs)
    assert kernel.shared_bytes == size + BARRIER_BYTES
    assert "cp.async.bulk" in kernel.source


@pytest.mark.parametrize("factor", [pytest.param(None, id="D6"), pytest.param(3, id="D7")])
def test_inlined_axis_needs_a_counterpart(factor):
    fd, inputs = doubled(factor, 2)
    with pytest.raises(ScheduleError, match=r"%t0_cache: .*axis 1 of .* has no counterpart"):
        fd.execute(inputs)


def test_bulk_axis_is_not_inlined():
    with pytest.raises(ScheduleError, match="axis 3 .* it is a Bulk axis"):
        doubled(4, 4)


def streamed_product(depth, dtype=DataType.Float, run=128):
    """Each block walks over tiles of two runs: two bulk loads, a product, and a bulk store."""
    with FusionDefinition() as fd:
        x, y = (fd.define_tensor([-1, -1], True, dtype) for _ in range(2))
        fd.add_output(out := fd.ops.cast(fd.ops.mul(x, y), dtype))
        loads = [each.cache_after(LoadStoreOpType.tma) for each in (x, y)]
        staged = out.cache_before(LoadStoreOpType.tma)
        for tensor in (*loads, staged, out):
            tensor.merge(0).split(0, run).split(0, 2).outer_split(0, 3)
            tensor.axis(0).parallelize(ParallelType.grid_x)
            tensor.axis(3).parallelize(
                ParallelType.block_x if tensor is staged else ParallelType.tma
            )
        for tensor in (staged, *loads):
            tensor.set_memory_type(MemoryType.shared)
            tensor.inline_at(2)
        for load in loads:
            load.circular_buffer(depth)
    return fd


@pytest.mark.parametrize(
    ("depth", "dtype", "numpy_dtype"),
    [
        (1, DataType.Float, np.float32),
        (2, DataType.BFloat16, ml_dtypes.bfloat16),
        (3, DataType.Float, np.float32),
    ],
)
def test_loads_and_stores(depth, dtype, numpy_dtype):
    fd = streamed_product(depth, dtype)
    for rows in (2, 47):
        x, y = normal(2, rows, 128, dtype=numpy_dtype)
        np.testing.assert_array_equal(fd.execute([x, y])[0], x * y)
    assert "cp.async.bulk.global.shared" in kernels(fd, [x, y])[0].source


def test_circular_loop_that_restarts():
    """Five trips over three slots leave the mbarriers in different phases for the next row."""
    with FusionDefinition() as fd:
        x = fd.define_tensor([4, 5, 3, 32], True)
        fd.add_output(out := fd.ops.neg(x))
        cache = x.cache_after()
        cache.set_memory_type(MemoryType.shared)
        for tensor, kind in ((cache, ParallelType.tma), (out, ParallelType.block_x)):
            tensor.axis(2).parallelize(ParallelType.block_y)
            tensor.axis(3).parallelize(kind)
        cache.inline_at(2)
        cache.circular_buffer(3)
    x = normal(4, 5, 3, 32)
    np.testing.assert_array_equal(fd.execute([x])[0], -x)


@pytest.mark.gpu
def test_many_blocks_and_trips():
    x, y = normal(2, 4099, 1024)
    np.testing.assert_array_equal(streamed_product(4, run=1024).execute([x, y])[0], x * y)


@pytest.mark.parametrize("depth", [1, 3])
def test_the_last_run_may_end_early_by_whole_granules(depth):
    fd = streamed_product(depth)
    for x in (normal(4, 64), normal(3, 64), normal(37, 68), normal(2, 2)):
        np.testing.assert_array_equal(fd.execute([x, x])[0], x * x)
    with pytest.raises(ScheduleError, match="axis Bulk:i128: .* only by 16 bytes at a time"):
        fd.execute([normal(3, 62)] * 2)


def test_older_device():
    fd, inputs = doubled(4, 2)
    with pytest.raises(ScheduleError, match="bulk copies need sm_90, and the device is sm_80"):
        fd.execute(inputs, device="simulator:a100")


def last_axis(cache):
    cache.axis(-1).parallelize(ParallelType.tma)


@pytest.mark.parametrize(
    ("schedule", "x", "problem"),
    [
        (last_axis, normal(4, 6), "multiple of 16 bytes, not 24"),
        (last_axis, normal(4, 10)[:, :8], "start at a multiple of 16 bytes in global"),
        (last_axis, normal(33)[1:].reshape(4, 8), "start at a multiple of 16 bytes in global"),
        (lambda cache: last_axis(cache.reorder([1, 0])), normal(4, 8), "contiguous in global"),
        (lambda cache: cache.axis(0).parallelize(ParallelType.tma), normal(4, 8), "no loop may"),
    ],
)
def test_refusals(schedule, x, problem):
    with FusionDefinition() as fd:
        source = fd.from_pytorch(x)
        fd.add_output(fd.ops.neg(source))
        cache = source.cache_after()
        cache.set_memory_type(MemoryType.shared)
        schedule(cache)
    with pytest.raises(ScheduleError, match=f"%t0_cache: axis .*{problem}"):
        fd.manual_execute([x], device="simulator")


@pytest.mark.parametrize(
    ("missing", "problem"),
    [
        ("nv.mbarrier_wait", "no wait lies between a write by a bulk load and a read"),
        ("nv.mbarrier_arrive", "a phase of an mbarrier that never ends"),
        ("nv.mbarrier_init", "before all threads see it initialized"),
        ("nv.proxy_fence", "no proxy fence"),
        ("nv.bulk_store_wait", "ends with a bulk copy in flight"),
    ],
)
def test_simulator_misses_each_synchronization(missing, problem):
    x = normal(4, 64)
    module = Executor(streamed_product(1)._recording.module).lower(DEFAULT_DEVICE, SIZES)
    for op in [op for op in module.walk() if op.name == missing]:
        op.detach()
        op.erase()
    (kernel,) = gpu_kernels(module)
    buffers = [GlobalBuffer(x.ravel().copy(), 0, True) for _ in range(3)]
    with pytest.raises(SimulationError, match=problem):
        simulate(kernel, (3, 1, 1), [*buffers, *(SIZES[name] for name in kernel.size_names)])
