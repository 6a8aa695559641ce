"""`idm` shows the axis mapping that propagation and inlining act on."""

import contextlib
import itertools
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from fuser_mlir import FusionDefinition, IdMappingMode, ParallelType, ScheduleError, idm
from fuser_mlir.analysis.loop_nest import inline_obstacle
from fuser_mlir.analysis.stages import find_stages
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.domain.axes.indexing import Indexer
from fuser_mlir.domain.axes.iter_domain import Base, history, split
from fuser_mlir.domain.axes.simplified import simplified
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.symbolic.expr import expr
from fuser_mlir.domain.symbolic.facts import Facts
from tests.campaigns.random_schedules import Case

SEEDS = range(200)


def mapped_in(fd, mode):
    return idm.IdModel(fd.fusion).maybe_build_graph(mode).disjoint_val_sets().strict_are_mapped


def test_the_loop_graph_groups_an_inlined_broadcast_tensor_with_its_consumer():
    with FusionDefinition() as fd:
        column = fd.ops.broadcast(fd.define_tensor([4], contiguity=True), [False, True])
        out = fd.ops.add(column, fd.define_tensor([4, 6], contiguity=True))
        fd.add_output(out)
        fd.sched.transform_like(out.merge(0, 1))
        assert not mapped_in(fd, IdMappingMode.loop)(column.axis(0), out.axis(0))
        column.inline_at(1)
    assert mapped_in(fd, IdMappingMode.loop)(column.axis(0), out.axis(0))


@pytest.mark.parametrize(("old", "new"), [([8], [4, 2]), ([4, 2], [8]), ([4, 6], [8, 3])])
@pytest.mark.parametrize("parts", [2, 3])
def test_outer_splits_that_divide_are_grouped_across_a_reshape(old, new, parts):
    with FusionDefinition() as fd:
        source = fd.define_tensor(old, contiguity=True)
        reshaped = fd.ops.reshape(source, new)
        source.outer_split(0, parts)
        reshaped.outer_split(0, parts)
    almost_exact = mapped_in(fd, IdMappingMode.almost_exact)
    assert almost_exact(source.axis(0), reshaped.axis(0)) == (parts == 2)
    assert not almost_exact(source.axis(1), reshaped.axis(1))
    assert not mapped_in(fd, IdMappingMode.exact)(source.axis(0), reshaped.axis(0))


def test_axes_that_resolve_one_broadcast_are_not_almost_exactly_mapped():
    with FusionDefinition() as fd:
        column = fd.define_tensor([4, 1], contiguity=True)
        first, second = (fd.ops.add(column, fd.define_tensor([4, 6])).merge(0) for _ in range(2))
    assert mapped_in(fd, IdMappingMode.permissive)(first.axis(0), second.axis(0))
    assert not mapped_in(fd, IdMappingMode.almost_exact)(first.axis(0), second.axis(0))


def test_propagation_steps_over_a_resize_that_no_graph_maps():
    with FusionDefinition() as fd:
        inner = fd.ops.neg(fd.define_tensor([4, 6], contiguity=True))
        padded = fd.ops.pad(inner, [1, 1])
        fd.sched.transform_like(padded.split(1, 2))
    assert repr(inner.get_loop_domain()) == "[i4, i3, i2]"
    for mode in IdMappingMode:
        assert not mapped_in(fd, mode)(inner.axis(2), padded.axis(2))


def test_a_long_chain_of_reshapes_has_a_graph():
    with FusionDefinition() as fd:
        value = fd.define_tensor([6, 10], contiguity=True)
        for _ in range(40):
            value = value + fd.ops.reshape(fd.ops.permute(value, [1, 0]), [6, 10])
        last = fd.ops.neg(value)
    assert mapped_in(fd, IdMappingMode.almost_exact)(value.axis(0), last.axis(0))


def test_axes_with_one_simplified_form_have_one_index():
    choose, compared = random.Random(0), 0
    for _ in range(40):
        logical = tuple(Base(n, choose.choice([1, 2, 4, 6])) for n in range(3))
        by_form = defaultdict(set)
        for _ in range(8):
            domain = TensorDomain.of(logical)
            for _ in range(4):
                axis = choose.randrange(len(domain.loop))
                if axis and choose.random() < 0.4:
                    domain = domain.merge(axis - 1, axis)
                else:
                    domain = domain.split(axis, choose.randint(1, 4), choose.random() < 0.5)
            for axis in history(domain.loop):
                by_form[simplified(axis)].add(axis)
        compared += sum(len(axes) - 1 for axes in by_form.values())
        for point in itertools.product(*(range(axis.extent.offset) for axis in logical)):
            index, forward = (
                dict(zip(logical, map(expr, point), strict=True)),
                Indexer(Facts()).forward,
            )
            for axes in by_form.values():
                assert len({(axis.extent, forward(axis, index)) for axis in axes}) == 1
    assert compared > 100


def test_axes_with_one_index_have_one_simplified_form():
    """Powers of two divide each other, so any split falls between or within the digits."""
    choose, logical = random.Random(0), (Base(0, 16), Base(1, 4))
    indices = [dict(zip(logical, map(expr, p), strict=True)) for p in np.ndindex(16, 4)]
    forward, forms = Indexer(Facts()).forward, defaultdict(set)
    for _ in range(60):
        domain = TensorDomain.of(logical)
        for _ in range(5):
            axis = choose.randrange(len(domain.loop))
            if (other := choose.randrange(len(domain.loop))) != axis and choose.random() < 0.6:
                domain = domain.merge(other, axis)
            elif (bits := domain.loop[axis].extent.offset.bit_length()) > 2:
                domain = domain.split(axis, 1 << choose.randint(1, bits - 2))
        for axis in history(domain.loop):
            forms[tuple(forward(axis, index) for index in indices)].add(simplified(axis))
    assert len(forms) > 50 and all(len(found) == 1 for found in forms.values())
    at_once, by_steps = split(logical[0], 16)[0], split(split(logical[0], 4)[0], 4)[0]
    assert simplified(at_once) == simplified(by_steps)


@contextlib.contextmanager
def random_schedule(seed):
    """Yields a random fusion, whose tensors mostly follow one of them, and that reference."""
    case = Case(seed)
    with case.fd:
        case.define()
        case.add_caches()
        case.transform(reference := case.random.choice(case.tensors))
        with contextlib.suppress(ScheduleError):
            case.fd.sched.transform_like(reference)
        if case.chance(0.5):
            case.transform(case.random.choice(case.tensors))
        yield case, reference


def stage_pairs(case):
    """Yields each producer and consumer that both have loops, with the producer's stage."""
    handles = {tensor._value.owner: tensor for tensor in case.tensors}
    for stage in find_stages(Subgraph.around(case.outputs[0]._value)):
        for consumer, _ in stage.consumers:
            if stage.op in handles and consumer.op in handles:
                yield stage, handles[stage.op], handles[consumer.op]


def test_parallel_types_spread_to_permissively_mapped_axes_and_to_all_exact_ones():
    seen = Counter()
    for seed in SEEDS:
        with random_schedule(seed) as (case, reference):
            if "pad or slice" in case.features or not reference.get_loop_domain():
                continue
            model = idm.IdModel(case.fd.fusion)
            exact, permissive = (
                model.maybe_build_graph(mode).strict_are_mapped
                for mode in (IdMappingMode.exact, IdMappingMode.permissive)
            )
            chosen = case.random.choice(reference.get_loop_domain())
            if chosen.is_broadcast():
                continue
            chosen.parallelize(ParallelType.block_x)
            case.fd.sched.parallelize_like(reference)
            for tensor in case.tensors:
                for axis in tensor.get_loop_domain():
                    if axis.get_parallel_type() is ParallelType.block_x:
                        assert permissive(chosen, axis), (seed, tensor, axis)
                        seen["exact" if exact(chosen, axis) else "permissive"] += 1
                    else:
                        assert not exact(chosen, axis), (seed, tensor, axis)
                        seen["serial"] += 1
    assert min(seen[kind] for kind in ("exact", "permissive", "serial")) > 20, seen


def test_inlining_shares_the_loops_that_the_graphs_show():
    seen = Counter()
    for seed in SEEDS:
        with random_schedule(seed) as (case, _):
            case.fd.sched.inline_most()
            modes = IdMappingMode.exact, IdMappingMode.permissive, IdMappingMode.loop
            exact, permissive, loop = (mapped_in(case.fd, mode) for mode in modes)
            almost_exact = mapped_in(case.fd, IdMappingMode.almost_exact)
            for stage, producer, consumer in stage_pairs(case):
                pairs = zip(producer.get_loop_domain(), consumer.get_loop_domain(), strict=False)
                for position, pair in enumerate(pairs):
                    where, is_inlined = (seed, producer, position), position < stage.domain.inline
                    if is_inlined:
                        assert loop(*pair), where
                        assert permissive(*pair) or almost_exact(*pair) or pair[0].is_broadcast(), (
                            where
                        )
                    if len(stage.consumers) == 1 and not stage.producers:
                        assert loop(*pair) == is_inlined, where
                    if len(stage.consumers) == 1 and exact(*pair):
                        assert inline_obstacle(stage, position) is None, where
                    seen[is_inlined, exact(*pair)] += 1
    assert len(seen) == 4 and min(seen.values()) > 10, seen
