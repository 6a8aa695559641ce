"""A scheduler that the user names takes the whole fusion, and shows its parameters."""

import numpy as np
from numpy.testing import assert_allclose

from fuser_mlir import (
    FusionDefinition,
    SchedulerType,
)
from tests.support.expected_values import (
    seeded_normal,
)


def test_a_scheduler_that_holds_its_rows_in_registers_may_overwrite_them():
    x = seeded_normal(0, (4, 64))
    expected = x / np.linalg.norm(x, axis=1, keepdims=True)
    with FusionDefinition() as fd:
        t = fd.define_tensor([4, 64], contiguity=True)
        fd.add_output(t * fd.ops.rsqrt(fd.ops.sum(t * t, [1], keepdim=True)), t)
        assert fd.sched.can_schedule(fd.fusion, SchedulerType.inner_persistent, [x]) == (True, "")
        fd.sched.schedule(fd.fusion, SchedulerType.inner_persistent, [x])
    fd.manual_execute([x])
    assert_allclose(x, expected, rtol=1e-5)


def test_a_schedulers_parameters_print_their_values():
    x = np.ones((4, 64), np.float32)
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
        parameters = fd.sched.compute_heuristics(fd.fusion, SchedulerType.pointwise, [x])
    parameters.vectorization_factor = 2
    assert "vectorization_factor=2" in str(parameters)
