"""Self replay: the core, and the policy of its wrappers."""

from dataclasses import replace

import pytest

from fuser_mlir.domain.axes.iter_domain import Base, IterType, Merge, split
from fuser_mlir.domain.axes.layout import strides
from fuser_mlir.domain.axes.replay import replay_domains, replay_loop, self_replay
from fuser_mlir.domain.axes.tensor_domain import ParallelType, TensorDomain
from fuser_mlir.domain.axes.verify import verify_domain
from fuser_mlir.errors import ScheduleError


def domain(text):
    """From axes as messages show them, such as `i4 r8`."""
    axes = (Base(at, int(word[1:]), IterType(word[0])) for at, word in enumerate(text.split()))
    return TensorDomain.of(tuple(axes))


def test_the_core_follows_the_callers_map():
    (a, b), (c, d) = domain("i6 i8").logical, domain("i10 i12").logical
    wanted = split(Merge(a, b), 4)
    replayed = self_replay({a: d, b: c}, wanted)
    assert tuple(replayed[axis] for axis in wanted) == split(Merge(d, c), 4)


def test_the_core_refuses_an_axis_that_it_cannot_reach():
    a, b = domain("i6 i8").logical
    with pytest.raises(ScheduleError, match="i48: it derives from an unmapped axis"):
        self_replay({a: a}, [Merge(a, b)])


def test_flags_cross_without_an_allocation_domain():
    source = replace(domain("i4 r8 i6"), contiguity=(False, None, True))
    target = replay_domains(source, domain("i4 i6"))
    assert (target.allocation, target.contiguity) == (None, (False, True))


def test_allocation_crosses_without_its_reductions():
    source = domain("i4 r8 i6")
    target = replay_domains(source.with_allocation(source.logical[::-1]), domain("i4 i6"))
    assert (target.show(target.allocation), strides(target)) == ("[i6, i4]", (1, 4))


def test_loop_and_allocation_share_a_split():
    source = domain("i5 i6").split(1, 2, by_outer=True).parallelize(1, ParallelType.DIDX)
    rows, device, local = source.loop
    source = source.with_loop([device, rows, local]).with_allocation([device, local, rows])
    target = replay_domains(source, domain("i5 i6"))
    assert target.show(target.loop) == "[DIDx:i2, i5, i3]"
    assert target.allocation == (target.loop[0], target.loop[2], target.loop[1])
    verify_domain(target)


def test_allocation_off_the_way_to_the_loop_domain_crosses():
    source = domain("i12 i2")
    source = source.with_allocation(source.split(0, 4).loop).split(0, 3)
    target = replay_domains(source, domain("i24 i2"))
    assert target.show(target.loop) == "[i8, i3, i2]"
    assert target.show(target.allocation) == "[i6, i4, i2]"


def test_reductions_of_the_target_go_first():
    source = domain("i4 i6").split(1, 2)
    target = replay_domains(source.with_allocation(source.logical[::-1]), domain("i4 r8 i6"))
    assert target.show(target.loop) == "[r8, i4, i3, i2]"
    assert target.show(target.allocation) == "[r8, i6, i4]"
    assert target.contiguity == (None, True, True)


def test_the_loop_wrapper_passes_on_no_layout():
    source = domain("i4 i6").split(1, 2)
    target = replay_loop(source.with_allocation(source.logical[::-1]), domain("i4 i6"))
    assert (target.show(target.loop), target.allocation) == ("[i4, i3, i2]", None)


def test_only_a_symbolic_axis_pairs_with_another_type():
    assert replay_domains(domain("?4 i6"), domain("b1 i6")).contiguity == (None, True)
    with pytest.raises(ScheduleError, match="cannot pair axis r6 with axis i6"):
        replay_domains(domain("i4 r6"), domain("i4 i6"))
    with pytest.raises(ScheduleError, match="cannot pair the axes"):
        replay_domains(domain("i4 i6"), domain("i4"))
