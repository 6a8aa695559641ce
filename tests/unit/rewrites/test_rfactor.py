"""A reduction that is split in two, or in three, gives the same values in the same layout."""

import numpy as np
import pytest

from fuser_mlir import FusionDefinition, ScheduleError


def reduction(shape, axes, schedule, domain="", combiner="add", results=1):
    logical = ", ".join(f"red {n}" if at in axes else str(n) for at, n in enumerate(shape))
    names = ", ".join(["%s", "%second", "%third"][:results])
    types = ", ".join([f"!fuser.tv<[{logical}], f32>"] * results)
    return FusionDefinition.from_mlir(f"""
        func.func @f(%x: !fuser.tv<{list(shape)}, f32>) -> ({types}) {{
          {names} = fuser.reduce {combiner} %x : {types} {domain}
          {schedule.replace(";", chr(10))}
          func.return {names} : {types}
        }}""")


def small_integers(shape):
    return np.random.default_rng(0).integers(1, 9, shape).astype(np.float32)


TWICE = (
    "sched.split %s axis 1 by 8; sched.split %s axis 2 by 3;"
    "%p = sched.rfactor %s axes [1]; %q = sched.rfactor %s axes [1]"
)
COLUMN_MAJOR = "domain<allocation [d2, d1, d0]>"


@pytest.mark.parametrize(
    "shape, axes, schedule, domain",
    [
        ((8, 128), (1,), "sched.split %s axis 1 by 4; %p = sched.rfactor %s axes [1]", ""),
        ((6, 5), (1,), "sched.split %s axis 1 by 4; %p = sched.rfactor %s axes [1]", ""),
        ((6, 10), (0, 1), "%p = sched.rfactor %s axes [0]", ""),
        (
            (4, 6, 10),
            (1, 2),
            "sched.merge %s outer 1 inner 2; sched.split %s axis 1 by 5;"
            "%p = sched.rfactor %s axes [1]",
            "domain<allocation [d2, d0, d1]>",
        ),
        (
            (3, 29),
            (1,),
            "sched.split %s axis 1 by 4; %p = sched.rfactor %s axes [1];"
            "sched.split %p axis 1 by 3; %q = sched.rfactor %p axes [1]",
            "domain<allocation [d1, d0]>",
        ),
    ],
    ids=["divisible", "holes", "whole_axis", "merged", "producer_again"],
)
def test_sums(shape, axes, schedule, domain):
    x = small_integers(shape)
    (got,) = reduction(shape, axes, schedule, domain).manual_execute([x])
    np.testing.assert_array_equal(got, x.sum(axes))


def test_partial_results_in_global_memory_follow_the_allocation_domain():
    schedule = (
        "sched.split %s axis 1 by 4; %p = sched.rfactor %s axes [1];"
        "sched.set_memory %p to workspace"
    )
    fd, x = (
        reduction((8, 128), (1,), schedule, "domain<allocation [d1, d0]>"),
        small_integers((8, 128)),
    )
    np.testing.assert_array_equal(fd.manual_execute([x])[0], x.sum(1))
    first, *_ = fd.ke._executor.resolve([x]).plan.steps
    assert (first.shape, first.strides) == ((8, 4), (1, 8))


def test_twice_with_holes_keeps_the_output_layout():
    x = small_integers((3, 21, 2))
    (got,) = reduction(x.shape, (1,), TWICE, COLUMN_MAJOR).manual_execute([x])
    np.testing.assert_array_equal(got, x.sum(1))
    assert got.flags.f_contiguous


def test_welford_twice_counts_no_hole():
    x = small_integers((3, 21, 2))
    mean, m2, count = reduction(x.shape, (1,), TWICE, COLUMN_MAJOR, "welford", 3).manual_execute(
        [x]
    )
    np.testing.assert_allclose(mean, x.mean(1), rtol=1e-6)
    np.testing.assert_allclose(m2, 21 * x.var(1), rtol=1e-5)
    np.testing.assert_array_equal(count, 21)
    assert mean.flags.f_contiguous and m2.flags.f_contiguous


def test_max_and_sum_of_exp_twice():
    x = -small_integers((3, 21, 2))
    top, total = reduction(x.shape, (1,), TWICE, "", "max_sum_exp", 2).manual_execute([x])
    np.testing.assert_array_equal(top, x.max(1))
    np.testing.assert_allclose(total, np.exp(x - x.max(1, keepdims=True)).sum(1), rtol=1e-5)


@pytest.mark.parametrize(
    "axes, problem",
    [
        ("[1, 2]", "must leave one of the reduction axes"),
        ("[0]", "axis 0 .* is no reduction"),
        ("[]", "at least one axis"),
        ("[3]", "axis 3 is outside"),
    ],
)
def test_bad_choices_are_refused(axes, problem):
    fd = reduction((8, 128), (1,), f"sched.split %s axis 1 by 4; %p = sched.rfactor %s axes {axes}")
    with pytest.raises(ScheduleError, match=f"%s: .*{problem}"):
        fd.manual_execute([small_integers((8, 128))])
