"""Outputs may repeat a value, be an input, or overwrite an input that others read."""

import numpy as np

from fuser_mlir import DataType, FusionDefinition
from tests.support.expected_values import (
    BF16,
    assert_array,
    assert_outputs,
    dense_input,
    f64,
    seeded_normal,
    small_integers,
)


def test_inplace_update_of_value_read_by_every_element():
    """In-place update: no element may see the new value of an input that is also broadcast."""
    n = 60_000
    with FusionDefinition() as fd:
        t = dense_input(fd, 1)
        counter = fd.define_tensor(shape=[], contiguity=[], dtype=DataType.Float)
        advanced = fd.ops.add(counter, 2.0)
        fd.add_output(advanced, counter)  # written to the input, not returned
        fd.add_output(fd.ops.sub(t, fd.ops.broadcast_in_dim(advanced, [n], [])))

    x = (np.arange(n) % 251).astype(np.float32)
    state = np.array(5.0, dtype=np.float32)
    for value in [7.0, 9.0, 11.0]:
        (got,) = fd.execute([x, state])
        assert_array(got, f64(x) - value, np.float32)
        assert_array(state, value, np.float32)


def test_same_value_returned_several_times():
    """Duplicate outputs: every listed output comes back, in order, even when values repeat."""
    with FusionDefinition() as fd:
        t = fd.ops.neg(dense_input(fd, 2))
        const = fd.ops.full(shape=[3, 5], fill_value=2.5, dtype=DataType.BFloat16)
        total = fd.ops.sum(t, dims=[0])
        for out in [const, t, total, const, t, total]:
            fd.add_output(out)

    x = seeded_normal(8, (9, 14))
    outs = fd.execute([x])
    assert len(outs) == 6
    for got_const, got_neg, got_total in [outs[:3], outs[3:]]:
        assert_array(got_const, np.full((3, 5), 2.5), BF16)
        assert_array(got_neg, -f64(x), np.float32)
        assert_array(got_total, -f64(x).sum(axis=0), np.float32, rtol=1e-5, atol=1e-5)


def test_outputs_without_computation_and_an_unused_input():
    with FusionDefinition() as fd:
        x, _ = fd.define_tensor([-1]), fd.define_tensor([-1])
        fd.add_output(x)
        fd.add_output(x)
    assert_outputs(fd, [small_integers(3), small_integers(5)], [small_integers(3)] * 2)
