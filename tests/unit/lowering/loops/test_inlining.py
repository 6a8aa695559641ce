"""Inlining keeps values right in each kind of memory, and stops where it would not."""

import itertools

import numpy as np
import pytest

from fuser_mlir import FusionDefinition, MemoryType, ParallelType, ScheduleError

GLOBAL = getattr(MemoryType, "global")
X = np.arange(32, dtype=np.float32).reshape(4, 8)


def test_inlined_reduction_in_shared_memory():
    with FusionDefinition() as fd:
        value = fd.ops.neg(fd.from_pytorch(X, True))
        largest = fd.ops.max(value, [1])
        fd.add_output(fd.ops.sub(value, fd.ops.broadcast(largest, [False, True])))
        largest.set_memory_type(MemoryType.shared)
        fd.sched.inline_most()
    np.testing.assert_array_equal(fd.manual_execute([X])[0], X[:, :1] - X)


def test_extents_that_are_equal_only_at_launch_share_a_loop():
    with FusionDefinition() as fd:
        value = fd.ops.neg(fd.from_pytorch(X))
        fd.add_output(fd.ops.reshape(value, [32]))
        value.merge(0).inline_at(1)
    np.testing.assert_array_equal(fd.manual_execute([X])[0], -X.ravel())


def row_added(fd):
    row = fd.ops.neg(fd.define_tensor([1, 8], True))
    fd.add_output(out := fd.ops.add(row, fd.from_pytorch(X, True)))
    return row, out


def test_global_tensor_that_each_iteration_rewrites():
    with FusionDefinition() as fd:
        row, out = row_added(fd)
        out.axis(1).parallelize(ParallelType.block_x)
        row.set_memory_type(GLOBAL)
        row.inline_at(1)
    np.testing.assert_array_equal(fd.manual_execute([X[:1], X])[0], X - X[:1])


def test_global_tensor_in_a_loop_that_repeats_it():
    with FusionDefinition() as fd:
        row, out = row_added(fd)
        fd.sched.transform_like(out.merge(0))
        out.axis(0).parallelize(ParallelType.block_x)
        row.set_memory_type(GLOBAL)
        row.inline_at(1)
    with pytest.raises(ScheduleError, match=r"%t1: .* repeats its elements"):
        fd.manual_execute([X[:1], X])


def test_inlining_stops_at_a_swizzle_by_a_broadcast_row():
    with FusionDefinition() as fd:
        row, out = row_added(fd)
        fd.sched.transform_like(out.swizzle(0, 1))
        fd.sched.inline_most()
    assert row.get_inline_position() == 1
    np.testing.assert_array_equal(fd.manual_execute([X[:1], X])[0], X - X[:1])


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (3, 2, 3, 2)])
@pytest.mark.parametrize("kept", [k for n in (1, 2) for k in itertools.combinations(range(4), n)])
def test_a_producer_that_lacks_several_merged_axes_shares_their_loop(shape, kept):
    whole = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    part = whole.max(tuple(axis for axis in range(4) if axis not in kept), keepdims=True)
    with FusionDefinition() as fd:
        value = fd.ops.neg(fd.from_pytorch(part.squeeze(), True))
        spread = fd.ops.broadcast(value, [axis not in kept for axis in range(4)])
        fd.add_output(out := fd.ops.add(spread, fd.from_pytorch(whole, True)))
        out.merge(0).merge(0).merge(0).split(0, 7)
        (value.merge(0) if len(kept) == 2 else value).split(0, 7).inline_at(1)
    np.testing.assert_array_equal(fd.manual_execute([part.squeeze(), whole])[0], whole - part)
