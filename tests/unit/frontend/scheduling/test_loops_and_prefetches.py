"""`set_loop_domain`, `inline_most` at differing thread axes, and circular buffers of any cache."""

import numpy as np
import pytest
from xdsl.dialects import arith

from fuser_mlir import FusionDefinition, MemoryType, ParallelType, ScheduleError
from fuser_mlir.dialects.inspection import ops_within
from tests.support.plans import kernels

X = np.random.default_rng(0).normal(size=(4, 300)).astype(np.float32)


def test_the_loops_may_follow_the_allocation():
    with FusionDefinition() as fd:
        x = fd.define_tensor([4, 300], True)
        fd.add_output(out := fd.ops.neg(x))
        cache = x.cache_after().merge(0).split(1, 32, allocation=True)
        _, steps, lanes = cache.get_allocation_domain()
        cache.set_loop_domain([lanes, steps])
        assert str(cache.get_loop_domain()) == "[i32, i10, i4]"
        with pytest.raises(ScheduleError, match="covers axis i300 twice"):
            cache.set_loop_domain([lanes, cache.get_logical_domain()[1]])
        with pytest.raises(ScheduleError, match="does not derive from its logical axes"):
            cache.set_loop_domain(out.get_loop_domain())
    np.testing.assert_array_equal(fd.manual_execute([X])[0], -X)


@pytest.mark.parametrize("axes", [(0, 1, 0), (1, None, 0), (0, None, 1)])
def test_inline_most_binds_no_thread_axis_twice(axes):
    with FusionDefinition() as fd:
        loaded = fd.ops.set(fd.define_tensor([4, 300], True))
        fd.add_output(out := fd.ops.set(negated := fd.ops.neg(loaded)))
        for tensor, axis in zip((loaded, negated, out), axes, strict=True):
            if axis is not None:
                tensor.axis(axis).parallelize(ParallelType.block_x)
        for tensor in (loaded, negated):
            tensor.set_memory_type(MemoryType.shared)
        fd.sched.inline_most()
    np.testing.assert_array_equal(fd.manual_execute([X])[0], -X)


def chain(memories, positions, depths):
    """A cache, its double and the result have the loops [rows, 3, 4, 32 threads]."""
    with FusionDefinition() as fd:
        cache = fd.ops.set(fd.define_tensor([-1, -1], True))
        fd.add_output(out := fd.ops.neg(doubled := fd.ops.add(cache, cache)))
        out.split(1, 32).split(1, 4).axis(3).parallelize(ParallelType.block_x)
        fd.sched.transform_like(out)
        fd.sched.parallelize_like(out)
        for tensor, *choices in zip((doubled, cache), memories, positions, depths, strict=True):
            tensor.set_memory_type(getattr(MemoryType, choices[0]))
            tensor.inline_at(choices[1])
            tensor.circular_buffer(choices[2])
    return fd


def additions(fd):
    return len(ops_within(kernels(fd, [X])[0].ir.function, arith.AddfOp))


@pytest.mark.parametrize(
    ("memories", "positions", "depths"),
    [
        (("local", "shared"), (3, 2), (2, 1)),
        (("local", "shared"), (3, 2), (3, 2)),
        (("shared", "local"), (3, 1), (3, 2)),
        (("shared", "local"), (2, 2), (2, 1)),
        (("local", "local"), (2, 3), (3, 1)),
    ],
)
def test_a_computed_value_is_fetched_ahead(memories, positions, depths):
    fd = chain(memories, positions, depths)
    for x in (X, X[:1, :5].copy()):
        np.testing.assert_array_equal(fd.execute([x])[0], -2 * x)
    unbuffered = chain(memories, positions, (1, depths[1]))
    unbuffered.execute([X])
    assert additions(fd) == depths[0] * additions(unbuffered)


def test_a_producer_in_the_same_loop_must_be_free_to_move():
    with pytest.raises(ScheduleError, match="cannot take along %t1, which is computed in the loop"):
        chain(("local", "shared"), (2, 2), (2, 1)).execute([X])
