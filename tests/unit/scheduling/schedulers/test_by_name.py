"""A scheduler that the user names takes the whole fusion, and shows its parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fuser_mlir import FusionDefinition, SchedulerType
from tests.support.expected_values import seeded_normal


@pytest.mark.parametrize(
    "shape", [(4, 64), (1, 64), (3, 1001), (2, 40_000)], ids=["rows", "row", "skewed", "cluster"]
)
def test_a_scheduler_that_holds_its_rows_in_registers_may_overwrite_them(shape):
    x = seeded_normal(0, shape)
    expected = x / np.linalg.norm(x, axis=1, keepdims=True)
    with FusionDefinition() as fd:
        t = fd.define_tensor(shape, contiguity=True)
        fd.add_output(t * fd.ops.rsqrt(fd.ops.sum(t * t, [1], keepdim=True)), t)
        assert fd.sched.can_schedule(fd.fusion, SchedulerType.inner_persistent, [x]) == (True, "")
        fd.sched.schedule(fd.fusion, SchedulerType.inner_persistent, [x])
    fd.manual_execute([x])
    assert_allclose(x, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "shape, overwritten", [((4, 64), 1), ((1024, 1 << 20), 0)], ids=["shared", "read_twice"]
)
def test_it_refuses_to_overwrite_what_a_thread_does_not_hold_alone(shape, overwritten):
    inputs = [np.empty(shape, np.float32), np.empty((shape[0], 1), np.float32)]
    with FusionDefinition() as fd:
        t, centre = tensors = [fd.from_pytorch(x) for x in inputs]
        peak = fd.ops.max(t, [1], keepdim=True)
        results = [t - peak + centre, centre + peak]
        fd.add_output(results[1 - overwritten])
        fd.add_output(results[overwritten], tensors[overwritten])
        accepts, reason = fd.sched.can_schedule(fd.fusion, SchedulerType.inner_persistent, inputs)
    assert not accepts and "overwritten while other elements or outputs still need it" in reason


def test_a_schedulers_parameters_print_their_values():
    x = np.ones((4, 64), np.float32)
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
        parameters = fd.sched.compute_heuristics(fd.fusion, SchedulerType.pointwise, [x])
    parameters.vectorization_factor = 2
    assert "vectorization_factor=2" in str(parameters)
