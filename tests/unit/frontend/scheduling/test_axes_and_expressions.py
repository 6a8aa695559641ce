"""What a script sees of axes, ops and axis graphs, and how the scheduling calls refuse."""

import numpy as np
import pytest

import fuser_mlir
from fuser_mlir import (
    CacheOp,
    FuserError,
    FusionDefinition,
    IdMappingMode,
    MemoryType,
    ParallelType,
    ScheduleError,
    idm,
)
from fuser_mlir.analysis.loop_nest import NestBuilder
from fuser_mlir.analysis.stages import find_stages
from fuser_mlir.analysis.subgraph import Subgraph


@pytest.fixture
def fd():
    with FusionDefinition() as definition:
        yield definition


def loops(tensor):
    return repr(tensor.get_loop_domain())


def copy_of(fd, *shape):
    return fd.ops.neg(fd.define_tensor(shape, True))


@pytest.mark.parametrize(
    ("shape", "transform", "expected"),
    [
        ([6], lambda t: t.split(0, 4), "[i2, i4]"),
        ([6], lambda t: t.outer_split(0, 2), "[i2, i3]"),
        ([6], lambda t: t.split(0, 4).merge(0), "[i8]"),
        ([2, 5], lambda t: t.merge(0, 1).inner_split(0, 4), "[i3, i4]"),
        ([2, 5], lambda t: t.split(1, 4).merge(0, 1), "[i4, i4]"),
        ([2, 3, 5], lambda t: t.merge(2, 0), "[i10, i3]"),
        ([2, 3, 5], lambda t: t.reorder({-1: 0}), "[i5, i2, i3]"),
        ([1, 1, 5], lambda t: t.merge(0), "[b1, i5]"),
        ([1, 5], lambda t: t.merge(0), "[i5]"),
    ],
)
def test_transforms(fd, shape, transform, expected):
    assert loops(transform(copy_of(fd, *shape))) == expected


def test_holes_of_nested_splits_are_not_summed_twice(fd):
    fd.add_output(total := fd.ops.sum(fd.define_tensor([15], True), [0]))
    assert loops(total.split(0, 6).split(1, 4).split(0, 2)) == "[r2, r2, r2, r4]"
    assert fd.manual_execute([2 ** np.arange(15, dtype=np.float32)])[0] == 2**15 - 1


def test_replay_puts_the_reduction_last(fd):
    producer = fd.ops.sum(fd.define_tensor([8, 5, 12], True), [1])
    consumer = fd.ops.neg(producer).split(1, 4).reorder({1: 0})
    fd.sched.bounded_transform_backward(consumer, 1, [])
    assert loops(producer) == "[i3, i8, i4, r5]"


def test_bounded_replay_stops_at_the_boundary(fd):
    first = copy_of(fd, 8)
    second = fd.ops.abs(first)
    last = fd.ops.neg(third := fd.ops.exp(second)).split(0, 2)
    last.axis(0).parallelize(ParallelType.grid_x)
    fd.sched.bounded_transform_backward(last, -1, [second], propagate_parallel_type=True)
    assert [loops(t) for t in (first, second, third)] == ["[i8]", "[i8]", "[BIDx:i4, i2]"]


def test_persistent_buffer_is_inlined_up_to_the_row(fd):
    e = fd.ops.exp(fd.define_tensor([-1, 7], True))
    fd.add_output(fd.ops.div(e, fd.ops.broadcast(fd.ops.sum(e, [1]), [False, True])))
    fd.sched.inline_most()
    assert e.get_inline_position() == 1
    with pytest.raises(ScheduleError, match="%t1: axis 1 .* cannot be inlined"):
        e.inline_at(2)


def test_inlined_broadcast_is_promoted(fd):
    column = copy_of(fd, 4, 1)
    fd.add_output(out := fd.ops.add(column, fd.define_tensor([4, 6], True)))
    fd.sched.transform_like(out.merge(0).split(0, 8))
    column.inline_at(1)
    assert loops(column) == "[i1, i8]"
    stages = find_stages(Subgraph.of(fd._recording.function))
    (outer,) = NestBuilder(stages, lambda a, b: False).build()
    assert outer.extent == 3
    x, y = np.arange(4, dtype=np.float32)[:, None], np.ones((4, 6), np.float32)
    np.testing.assert_array_equal(fd.manual_execute([x, y])[0], y - x)


def test_definitions_of_axes(fd):
    x = fd.define_tensor([4, 6], True)
    flat = fd.ops.reshape(x, [3, 8])
    assert flat.has_root() and not x.has_root()
    assert isinstance(flat.definition(), fuser_mlir.ReshapeOp)
    assert x.definition() is None and x.uses() == [flat.definition()]
    split = flat.axis(0).definition()
    assert isinstance(split, fuser_mlir.Split)
    assert [split.outer(), split.inner()] == flat.get_logical_domain()
    merge = split.input(0).definition()
    assert isinstance(merge, fuser_mlir.Merge)
    assert [merge.outer(), merge.inner()] == flat.get_root_domain()
    assert flat.split(1, 2).axis(2).definition().input(0) is flat.get_logical_domain()[1]


def test_handles_follow_rfactor_and_cache_before(fd):
    x = fd.define_tensor([3, 40], True)
    variance, mean = fd.ops.var_mean(x, [1])
    fd.add_output(total := fd.ops.sum(x, [1]))
    partial = total.split(1, 8).rfactor([1])
    cache = total.cache_before()
    assert [loops(t) for t in (partial, cache, total)] == ["[i3, r5, i8]", "[i3, r8]", "[i3]"]
    assert total.definition().input(0) is cache and cache.definition().input(0) is partial
    mean.split(1, 4).rfactor([2])
    fd.add_output(fd.ops.add(fd.ops.add(total, mean), variance))
    data = np.random.default_rng(0).normal(size=(3, 40)).astype(np.float32)
    expected = data.sum(1) + data.mean(1) + data.var(1, ddof=1)
    np.testing.assert_allclose(fd.manual_validate([data])[1], expected, rtol=1e-5, atol=1e-5)


def test_cached_uses(fd):
    x = fd.define_tensor([4], True)
    first, second = fd.ops.neg(x), fd.ops.abs(x)
    cache = x.cache_after(cached_uses=[second.definition()])
    assert first.definition().input(0) is x and second.definition().input(0) is cache


def mapped(fd, mode, first, second):
    graph = idm.IdModel(fd.fusion).maybe_build_graph(mode)
    return graph.disjoint_val_sets().strict_are_mapped(first, second)


def modes_that_map(fd, first, second):
    return {mode.name for mode in IdMappingMode if mapped(fd, mode, first, second)}


def test_axis_graphs(fd):
    row = copy_of(fd, 4)
    column = fd.ops.broadcast(row, [False, True])
    out = fd.ops.add(column, other := copy_of(fd, 4, 4))
    assert modes_that_map(fd, column.axis(1), out.axis(1)) == {"broadcast", "permissive"}
    assert not modes_that_map(fd, other.axis(0), out.axis(1))
    fd.sched.transform_like(out.merge(0).split(0, 2))
    everywhere = {"exact", "almost_exact", "broadcast", "permissive"}
    assert modes_that_map(fd, other.axis(1), out.axis(1)) == everywhere
    assert modes_that_map(fd, row.axis(1), column.axis(1)) == {"almost_exact", "permissive"}
    assert modes_that_map(fd, row.axis(0), out.axis(0)) == {"permissive"}
    row.inline_at(1)
    assert modes_that_map(fd, row.axis(0), column.axis(0)) >= {"loop"}
    assert not mapped(fd, IdMappingMode.loop, row.axis(1), column.axis(1))


def test_mapping_spreads_over_equal_transforms(fd):
    first, second, third = (copy_of(fd, 12).split(0, factor) for factor in (4, 4, 3))
    graph = idm.IdModel(fd.fusion).maybe_build_graph(IdMappingMode.exact)
    sets = graph.disjoint_val_sets()
    assert not sets.strict_are_mapped(first.axis(0), second.axis(0))
    for other in (second, third):
        graph.map_vals(first.get_logical_domain()[0], other.get_logical_domain()[0])
    assert sets.strict_are_mapped(first.axis(0), second.axis(0))
    assert not sets.strict_are_mapped(first.axis(0), third.axis(1))


def test_self_mapping(fd):
    x = fd.define_tensor([4, 4], True)
    idm.IdModel(fd.fusion, allow_self_mapping=False)
    fd.ops.add(x, fd.ops.permute(x, [1, 0]))
    with pytest.raises(ScheduleError, match="%t0: its axes i4 and i4 map to each other"):
        idm.IdModel(fd.fusion, allow_self_mapping=False)


def test_allocation_axis_is_found_across_a_trivial_merge(fd):
    x = fd.define_tensor([6, 1, 8], True)
    fd.add_output(fd.ops.neg(x))
    cache = x.cache_after()
    cache.set_memory_type(MemoryType.shared)
    cache.merge(0, allocation=True)
    cache.axis(2).parallelize(ParallelType.tma)
    cache.inline_at(1)
    data = np.arange(48, dtype=np.float32).reshape(6, 1, 8)
    np.testing.assert_array_equal(fd.manual_execute([data])[0], -data)
    assert fd.ke._executor.resolve([data]).plan.kernels[0].shared_bytes == 16 + 32


def parallel_first(tensor):
    tensor.axis(0).parallelize(ParallelType.block_x)
    return tensor


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda t: t.axis(2), r"axis: %t1: axis 2 is outside the loop domain \[i4, r6\]"),
        (lambda t: t.split(0, 0), "split: %t1: .* factors must be positive"),
        (lambda t: t.merge(0), "a reduction axis merges only with another"),
        (lambda t: t.merge(-1), "no axis comes after the last"),
        (lambda t: t.reorder({0: 1, 1: 1}), "names an axis twice"),
        (lambda t: t.swizzle(1, 0), "axis 0 by axis 1, which alone is reduced"),
        (lambda t: parallel_first(t).split(0, 2), "it is already parallelized"),
        (lambda t: t.rfactor([0]), "rfactor: %t1: "),
        (lambda t: t.circular_buffer(0), "1 to 32 slots, not 0"),
        (lambda t: t.set_allocation_domain([t.axis(1)], True), "leaves out axis i4"),
        (lambda t: (t.axis(0), t.split(0, 2))[0].parallelize(ParallelType.unroll), "not in the"),
        (
            lambda t: t.axis(0).parallelize(ParallelType.stream),
            "ParallelType.stream is not supported",
        ),
        (lambda t: t.set_memory_type(MemoryType.tensor), "MemoryType.tensor is not supported"),
        (lambda t: t.cache_after(cache_op=CacheOp.streaming), "streaming is not supported"),
        (lambda t: t.swizzle1d(0, ParallelType.mesh_x), "swizzle1d: .* not supported"),
        (
            lambda t: fuser_mlir.schedule.warp_specialize(t, 2, 2, None),
            "prefetch distance must be from 0 to 1",
        ),
    ],
)
def test_refused_calls_name_the_line(fd, call, problem):
    tensor = fd.ops.sum(fd.define_tensor([4, 6], True), [1])
    with pytest.raises(ScheduleError, match=problem) as caught:
        call(tensor)
    assert caught.value.location.file == __file__


def test_only_the_open_definition_can_be_scheduled():
    with FusionDefinition() as closed:
        tensor = copy_of(closed, 4)
    with pytest.raises(FuserError, match="no definition is open"):
        tensor.split(0, 2)
    with FusionDefinition(), pytest.raises(FuserError, match="another definition"):
        tensor.split(0, 2)


def test_an_axis_knows_the_transforms_that_use_it():
    with FusionDefinition() as fd:
        t = fd.ops.reshape(fd.define_tensor([4, 6], contiguity=True), [24])
        t.split(0, 8)
    rows, columns = t.get_root_domain()
    (flat,) = t.get_logical_domain()
    assert rows.uses() == columns.uses() == [flat.definition()]
    (split,) = flat.uses()
    assert [split.outer(), split.inner()] == t.get_loop_domain()
    assert split.inner().uses() == []
