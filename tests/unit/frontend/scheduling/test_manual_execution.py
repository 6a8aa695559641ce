"""`manual_execute`, `KernelExecutor` and the automatic schedulers by name."""

import numpy as np
import pytest

from fuser_mlir import (
    CompileParams,
    DataType,
    FusionDefinition,
    KernelExecutor,
    LaunchParams,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
    ScheduleError,
    SchedulerType,
    schedule,
)

X = np.random.default_rng(0).integers(-9, 9, (24, 40)).astype(np.float32)


def kernel_of(fd, inputs):
    (kernel,) = fd.ke._executor.resolve(inputs).plan.kernels
    return kernel


def negation(fd):
    fd.add_output(out := fd.ops.neg(fd.from_pytorch(X)))
    return out


def row_sum(fd):
    fd.add_output(out := fd.ops.sum(fd.from_pytorch(X), [1]))
    return out


def centring(fd):
    x = fd.from_pytorch(X)
    fd.add_output(fd.ops.sub(x, fd.ops.broadcast(fd.ops.max(x, [1]), [False, True])))


def test_no_schedule_is_one_thread():
    with FusionDefinition() as fd:
        row_sum(fd)
    np.testing.assert_array_equal(fd.manual_execute([X[:3]])[0], X[:3].sum(1))
    kernel = kernel_of(fd, [X[:3]])
    assert (kernel.scheduler, kernel.threads, kernel.grid) == ("user", 1, (1, 1, 1))


def test_reduction_across_blocks():
    with FusionDefinition() as fd:
        out = row_sum(fd).split(1, 16)
        kinds = ParallelType.grid_y, ParallelType.grid_x, ParallelType.block_x
        for axis, kind in zip(out.get_loop_domain(), kinds, strict=True):
            axis.parallelize(kind)
    np.testing.assert_array_equal(fd.manual_execute([X])[0], X.sum(1))
    assert kernel_of(fd, [X]).is_cooperative


def test_transpose_needs_shared_memory():
    def transposed(memory):
        with FusionDefinition() as fd:
            x = fd.define_tensor([8, 8], True)
            fd.add_output(out := fd.ops.permute(x, [1, 0]))
            tile = x.cache_after()
            tile.set_memory_type(memory)
            tile.swizzle(0, 1, allocation=True)
            for tensor in (tile, out):
                tensor.axis(1).parallelize(ParallelType.block_x)
        return fd.manual_execute([X[:8, :8].copy()])[0]

    np.testing.assert_array_equal(transposed(MemoryType.shared), X[:8, :8].T)
    with pytest.raises(ScheduleError, match="%t0_cache: %t1 reads axis 1 .* takes shared memory"):
        transposed(MemoryType.local)


def test_too_many_threads():
    with FusionDefinition() as fd:
        negation(fd).merge(0).axis(0).parallelize(ParallelType.block_x)
    with pytest.raises(RuntimeError, match="%t1: axis 0 .* 1920 threads"):
        fd.manual_execute([np.tile(X, (2, 1))])
    np.testing.assert_array_equal(fd.manual_execute([X])[0], -X)


def test_tma_copy_needs_a_bulk_axis():
    with FusionDefinition() as fd:
        negation(fd).definition().input(0).cache_after(LoadStoreOpType.tma)
    with pytest.raises(ScheduleError, match="%t0_cache: a tma copy needs an axis"):
        fd.manual_execute([X])


@pytest.mark.parametrize("order", [1, -1])
def test_executions_do_not_mix(order):
    with FusionDefinition() as fd:
        negation(fd)
    first, second = [fd.execute, fd.manual_execute][::order]
    first([X[:2]])
    with pytest.raises(AssertionError, match="cannot use"):
        second([X[:2]])


def test_kernel_executor():
    with FusionDefinition() as fd:
        negation(fd).axis(1).parallelize(ParallelType.block_x)
    executor = KernelExecutor()
    assert not executor.is_compiled()
    executor.compile(fd.fusion, [X])
    np.testing.assert_array_equal(executor.run([X], LaunchParams(bdimx=40))[0], -X)
    with pytest.raises(ScheduleError, match="bdimx is 64, but the schedule needs 40"):
        executor.run([X], LaunchParams(bdimx=64))
    with pytest.raises(ScheduleError, match=r"CompileParams\.maxrregcount is not supported"):
        executor.run([X], compile_params=CompileParams(maxrregcount=32))


@pytest.mark.parametrize(
    ("define", "kind"),
    [
        (negation, SchedulerType.pointwise),
        (row_sum, SchedulerType.reduction),
        (centring, SchedulerType.inner_persistent),
    ],
)
def test_scheduler_by_name(define, kind):
    with FusionDefinition() as fd:
        define(fd)
        assert schedule.find_compatible_schedulers(fd.fusion, [X]) == [kind]
        parameters = schedule.schedule(fd.fusion, kind, [X])
    fd.manual_execute([X], parameters)
    assert kernel_of(fd, [X]).scheduler == kind.name
    fd.manual_validate([np.tile(X, (1, 5))])  # the parameters hold, and the kernel stays right


def test_refusing_scheduler_says_why():
    with FusionDefinition() as fd:
        row_sum(fd)
    accepted, reason = schedule.can_schedule(fd.fusion, SchedulerType.pointwise, [X])
    assert not accepted and "reduction" in reason
    with pytest.raises(ScheduleError, match="the pointwise scheduler refuses the fusion"):
        schedule.compute_heuristics(fd.fusion, SchedulerType.pointwise, [X])
    assert getattr(SchedulerType, "__entries")["resize"][0] is SchedulerType.resize


def test_edited_parameters():
    with FusionDefinition() as fd:
        negation(fd)
        parameters = schedule.compute_heuristics(fd.fusion, SchedulerType.pointwise, [X])
        parameters.vectorization_factor, parameters.unroll_factor_inner = 2, 3
        with pytest.raises(ScheduleError, match=r"PointwiseParams\.break_point is not supported"):
            parameters.break_point = 1
        schedule.schedule(fd.fusion, SchedulerType.pointwise, parameters)
    np.testing.assert_array_equal(fd.manual_execute([X], parameters)[0], -X)
    assert "Vector<float, 2>" in kernel_of(fd, [X]).source


@pytest.mark.parametrize("rfactor", [False, True])
def test_a_run_time_split_factor_must_be_positive(rfactor):
    with FusionDefinition() as fd:
        fd.add_output(total := fd.ops.sum(fd.define_tensor([-1, -1], contiguity=True), [1]))
        total.split(1, fd.define_scalar(dtype=DataType.Int))
        if rfactor:
            total.rfactor([1])
    np.testing.assert_array_equal(fd.manual_execute([X, 3])[0], X.sum(1))
    for factor in (0, -3):
        with pytest.raises(ScheduleError, match="split factors must be positive"):
            fd.manual_execute([X, factor])


def test_a_write_over_an_input_takes_the_schedule_of_its_value():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], contiguity=True)
        fd.add_output(out := fd.ops.neg(x), x)
        out.split(1, 4)
        out.axis(1).parallelize(ParallelType.block_x)
        out.axis(2).parallelize(ParallelType.vectorize)
    target, fewer_rows = X.copy(), X[:5].copy()
    fd.manual_execute([target])
    np.testing.assert_array_equal(target, -X)
    assert kernel_of(fd, [target]) is kernel_of(fd, [fewer_rows])  # no buffer holds the rows


def test_a_refused_bulk_copy_points_at_the_script():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], contiguity=True)
        fd.add_output(fd.ops.neg(x))
        cache = x.cache_after(LoadStoreOpType.tma)
        cache.set_memory_type(MemoryType.shared)
        cache.split(0, 16).axis(1).parallelize(ParallelType.tma)
    with pytest.raises(ScheduleError, match=r"test_manual_execution.py:\d+.* 16 bytes at a time"):
        fd.manual_execute([X[0, :38]])


def test_an_output_is_laid_out_in_the_order_of_its_allocation_domain():
    with FusionDefinition() as fd:
        fd.add_output(y := fd.ops.neg(fd.define_tensor([4, 6], True)))
        rows, columns = y.get_logical_domain()
        y.reorder([1, 0])
        assert y.get_allocation_domain() == [rows, columns]
        y.set_allocation_domain(y.get_loop_domain(), True)
        assert y.get_allocation_domain() == [columns, rows]
    (result,) = fd.manual_validate([np.arange(24, dtype=np.float32).reshape(4, 6)])
    assert result.strides == (4, 16)
    assert fd.ke.is_programmatic_dependent_launch_enabled() is False
    assert "launch_dependents" not in fd.fusion.print_kernel()
