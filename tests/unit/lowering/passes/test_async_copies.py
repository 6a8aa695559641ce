"""`cp.async` fills shared memory, alone and in circular buffers."""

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
from fuser_mlir.lowering.gpu.gpu_kernel import gpu_kernels
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.simulator import GlobalBuffer, SimulationError, simulate
from fuser_mlir.target.device import DEFAULT_DEVICE
from tests.support.plans import kernels

TYPES = {"f4": DataType.Float, "f2": DataType.Half}


def integers(dtype, *shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


def difference(depths, dtype="f4", lanes=4, shape=(-1, -1)):
    """Blocks walk along their rows. Threads copy vectors, and then read every 32nd element."""
    with FusionDefinition() as fd:
        x, y = (fd.define_tensor(shape, True, TYPES[dtype]) for _ in range(2))
        fd.add_output(out := fd.ops.sub(x, y))
        out.split(1, 32 * lanes).split(2, 32)
        out.axis(0).parallelize(ParallelType.grid_x)
        out.axis(3).parallelize(ParallelType.block_x)
        for source, depth in zip((x, y), depths, strict=True):
            cache = source.cache_after().split(1, 32 * lanes).split(2, lanes)
            cache.set_memory_type(MemoryType.shared)
            cache.axis(2).parallelize(ParallelType.block_x)
            cache.axis(3).parallelize(ParallelType.cp_async)
            cache.inline_at(2)
            cache.circular_buffer(depth)
    return fd


@pytest.mark.parametrize(
    ("depths", "pending"), [((1, 1), {0}), ((3, 3), {2}), ((4, 3), {2}), ((1, 2), {0, 1})]
)
@pytest.mark.parametrize("columns", [700, 100])
def test_the_buffers_of_a_loop_share_their_groups(depths, pending, columns):
    fd, inputs = difference(depths), list(integers("f4", 2, 3, columns))
    np.testing.assert_array_equal(fd.execute(inputs)[0], inputs[0] - inputs[1])
    (kernel,) = kernels(fd, inputs)
    assert {op.pending.data for op in ops_within(kernel.ir.function, nv.AsyncWaitOp)} == pending


def test_a_loop_of_one_iteration_waits_at_once():
    fd, inputs = difference((3, 3), shape=(3, 128)), list(integers("f4", 2, 3, 128))
    np.testing.assert_array_equal(fd.execute(inputs)[0], inputs[0] - inputs[1])


@pytest.mark.parametrize(
    ("lanes", "columns", "sizes"),
    [(8, 800, {16}), (16, 800, {16}), (2, 200, {4}), (8, 804, {8}), (8, 801, set())],
)
def test_copies_are_as_wide_as_the_rows_alignment(lanes, columns, sizes):
    fd, inputs = difference((2, 2), "f2", lanes), [integers("f2", 4, columns) + n for n in (3, 0)]
    np.testing.assert_array_equal(fd.execute(inputs, device="simulator:a100")[0], 3)
    copies = ops_within(kernels(fd, inputs)[0].ir.function, nv.AsyncCopyOp)
    assert {2 * op.count.data for op in copies} == sizes


@pytest.mark.parametrize("lanes", [None, 4])
def test_nvfusers_spelling(lanes):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], True)
        fd.add_output(out := fd.ops.neg(x))
        cache = x.cache_after(LoadStoreOpType.cp_async)
        cache.set_memory_type(MemoryType.shared)
        out.split(0, 32 * (lanes or 1)).split(0, 4)
        if lanes:
            out.split(2, lanes).axis(3).parallelize(ParallelType.vectorize)
        out.axis(0).parallelize(ParallelType.grid_x)
        out.axis(2).parallelize(ParallelType.block_x)
        fd.sched.transform_like(out)
        fd.sched.parallelize_like(out)
        fd.sched.inline_most()
        cache.circular_buffer(2)
    x = integers("f4", 999)
    np.testing.assert_array_equal(fd.execute([x])[0], -x)
    assert f"async_copy<{4 * (lanes or 1)}>" in kernels(fd, [x])[0].source


@pytest.mark.parametrize(
    ("memory", "lanes", "rule"),
    [
        (MemoryType.local, 2, "a cache of an input in shared memory"),
        (MemoryType.shared, 3, "a multiple of 4 bytes, not 6"),
    ],
)
def test_refusals(memory, lanes, rule):
    with FusionDefinition() as fd:
        x = fd.define_tensor([12], True, DataType.Half)
        fd.add_output(fd.ops.neg(x))
        cache = x.cache_after().split(0, lanes)
        cache.set_memory_type(memory)
        cache.axis(1).parallelize(ParallelType.cp_async)
    with pytest.raises(ScheduleError, match=rf"%t0_cache: axis 1 of .*Async:i{lanes}\]: .*{rule}"):
        fd.manual_execute([integers("f2", 12)])


def test_the_simulator_finds_a_wait_that_leaves_too_much_pending():
    fd = difference((3, 3), shape=(1, 640))
    module = Executor(fd._recording.module).lower(DEFAULT_DEVICE, {})
    for wait in ops_within(module, nv.AsyncWaitOp):
        wait.update(pending=wait.pending.data + 1)
    buffers = [GlobalBuffer(integers("f4", 640), 0, True) for _ in range(3)]
    with pytest.raises(SimulationError, match="a write by an asynchronous copy and a read"):
        simulate(gpu_kernels(module)[0], (1, 1, 1), buffers)
