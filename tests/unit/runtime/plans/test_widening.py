"""A table that widens needs few plans for a size that varies, and they are right for all sizes."""

import numpy as np
import pytest

from fuser_mlir import FusionDefinition
from fuser_mlir.domain.symbolic.expr import symbol
from fuser_mlir.domain.symbolic.sizes import Sizes

M, N = symbol("M"), symbol("N")


def softmax(axis=1, widens=True):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.softmax(fd.define_tensor([-1, -1], True), axis))
    executor = fd._compiled()._executor
    executor.plans.widens = widens
    return fd, executor


def plan_at(executor, length, rows=3):
    return executor.resolve([np.empty((rows, length), np.float32)], "simulator").plan


@pytest.mark.parametrize(
    "value, divisor", [(N, 2), (4 * N, 8), (M * N, 8), (N + M, 2), (N + 1, 1), (M, 4)]
)
def test_a_divisor_lasts_for_every_multiple_of_the_step(value, divisor):
    sizes = Sizes({"M": 12, "N": 64}, varying={"N": 2})
    assert sizes.divisor(value, 16) == divisor
    assert all(guard.evaluate({"M": 12, "N": n}) for guard in sizes.guards for n in (2, 6, 64))


@pytest.mark.parametrize("axis", [0, 1])
def test_wide_plans_are_right_at_the_ends_of_their_ranges(axis):
    fd, executor = softmax(axis)
    for length in (2, 8, 9, 3, 63, 64, 65, 100, 128):
        x = np.random.default_rng(length).normal(size=(5, length)).astype(np.float32)
        x = x if axis else x.T.copy()
        expected = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
        np.testing.assert_allclose(fd.execute([x])[0], expected, rtol=1e-5)
    assert len(executor.plans) <= 5


def test_the_first_plans_and_later_calls_of_their_sizes_are_those_of_any_table():
    (_, wide), (_, narrow) = softmax(), softmax(widens=False)
    for length in (768, 100, 101, 768):
        is_same = plan_at(wide, length) == plan_at(narrow, length)
        assert is_same == (length != 101)


def test_sizes_that_stay_aligned_keep_their_vectors_and_are_shown_as_they_run():
    fd, executor = softmax()
    plans = [plan_at(executor, length) for length in (16, 32, 48, 112)]
    assert plans[2] is plans[3] and [step for _, step in plans[2].hints.varying] == [16]
    (segment,) = fd.explain([np.empty((3, 112), np.float32)], device="simulator").segments
    assert segment.parameters["vector"] == 4
    assert segment.kernels[0].cuda == plans[2].kernels[0].source
