"""The smallest forms of faults that random fusions have exposed."""

import numpy as np
from numpy.testing import assert_array_equal

from fuser_mlir import FusionDefinition, ops


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def test_reducing_a_broadcast_axis_together_with_a_real_one():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], [True, False])
        fd.add_output(ops.sum(ops.broadcast(x, [True, False, True, False]), [2, 3]))
    fd.validate([normal(24, 9)[:, ::3]])


def test_slices_of_slices_keep_their_sizes_small():
    with FusionDefinition() as fd:
        t = fd.define_tensor([-1], True)
        for _ in range(20):
            t = ops.slice(t, [1], t.shape())
        fd.add_output(ops.neg(t))
    x = normal(70)
    assert_array_equal(fd.execute([x])[0], -x[20:])


def test_a_long_chain_of_regrouping_reshapes():
    x = expected = normal(6, 70)
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x, static_sizes=True)
        for rows in [4, 15, 6, 35] * 5:
            t, expected = (
                ops.permute(ops.reshape(t, [rows, -1]), [1, 0]),
                expected.reshape(rows, -1).T,
            )
        fd.add_output(t)
    assert_array_equal(fd.execute([x])[0], expected)


def test_a_squeeze_of_a_broadcast_of_a_reduction_counts_only_visible_axes():
    with FusionDefinition() as fd:
        total = ops.sum(fd.define_tensor([3, 2, 1, 5]), [0], True)
        fd.add_output(ops.neg(ops.squeeze(total, [0, 2])))
    x = normal(3, 2, 1, 5).round()
    assert_array_equal(fd.execute([x])[0], -x.sum((0, 2)))


def test_the_size_of_an_axis_that_is_expanded_to_one():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, 4], [None, True])
        fd.add_output(ops.cat([ops.mul(x, x.size(0)), x], 0))
    for rows in (1, 3):
        x = np.broadcast_to(normal(4), (rows, 4))
        assert_array_equal(fd.execute([x])[0], np.concatenate([x * rows, x]))


def test_scattering_more_results_of_a_reduction_than_the_target_has_places():
    x, index = normal(2, 6, 4).round(), np.int64([[0] * 4] * 5 + [[2] * 4])
    x[:, :5] = x[:, :1]  # the duplicates agree
    inputs = [np.zeros((3, 4), np.float32), index, x]
    with FusionDefinition() as fd:
        target, places, terms = (fd.from_pytorch(each, static_sizes=True) for each in inputs)
        fd.add_output(ops.scatter(target, places, ops.sum(terms, [0]), 0))
    assert_array_equal(fd.execute(inputs)[0], [x[:, 0].sum(0), [0] * 4, x[:, 5].sum(0)])
