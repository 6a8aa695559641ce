"""Costly math under a broadcast gets one earlier kernel, if the tensors are large enough."""

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.plans import kernels


@pytest.mark.parametrize(("rows", "launches"), [(3, 1), (1200, 2)])
def test_two_tables_of_one_angle_share_a_kernel(rows, launches):
    x = np.random.default_rng(0).standard_normal((rows, 256), np.float32)
    with FusionDefinition() as fd:
        t = fd.define_tensor([-1, 256], contiguity=True)
        angle = ops.mul(ops.cast(ops.iota(256), DataType.Float), 0.01)
        fd.add_output(ops.add(ops.mul(t, ops.cos(angle)), ops.sin(angle)))
    fd.validate([x], device="simulator:tiny")
    *earlier, last = kernels(fd, [x], "simulator:tiny")
    assert len(earlier) + 1 == launches
    assert ("cos" in last.source, "sin" in last.source) == (not earlier, not earlier)
