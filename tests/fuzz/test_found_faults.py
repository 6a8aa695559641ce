"""The smallest forms of faults that random fusions have exposed."""

import numpy as np

from fuser_mlir import FusionDefinition, ops


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def test_reducing_a_broadcast_axis_together_with_a_real_one():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], [True, False])
        fd.add_output(ops.sum(ops.broadcast(x, [True, False, True, False]), [2, 3]))
    fd.validate([normal(24, 9)[:, ::3]])
