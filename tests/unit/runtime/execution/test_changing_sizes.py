"""One definition serves calls with different sizes and scalars."""

import numpy as np

from fuser_mlir import FusionDefinition, ops
from tests.support.expected_values import (
    assert_array,
    assert_outputs,
    dense_input,
    f64,
    seeded_normal,
    small_integers,
)
from tests.support.scheduler_fusions import define


def test_one_definition_many_shapes():
    """Cache reuse: launch sizes must follow each call's shape, also on return to an earlier one."""
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.sum(dense_input(fd, 2), dims=[0]))

    shapes = [(48, 128), (48, 136), (48, 520), (48, 127), (700, 4), (1, 33), (33, 1)]
    results = []
    for seed, shape in enumerate(shapes + shapes[::-1]):
        x = seeded_normal(seed, shape)
        (got,) = fd.execute([x])
        results.append((got, f64(x).sum(axis=0)))
    # Checked last, so that a later call overwriting an earlier result is noticed too.
    for got, want in results:
        assert_array(got, want, np.float32, rtol=1e-5, atol=5e-4)


def test_new_scalars_and_extents_then_the_first_again():
    with FusionDefinition() as fd:
        x, scale, stop = fd.define_tensor([-1], True), fd.define_scalar(), fd.define_vector(1)
        fd.add_output(ops.mul(ops.slice(x, [0], stop), scale))
    for size, scale, stop in [(8, 2.0, 4), (8, 3.0, 4), (8, 2.0, 1), (9, 2.0, 0), (8, 2.0, 4)]:
        assert_outputs(
            fd, [small_integers(size), scale, stop], [small_integers(size)[:stop] * scale]
        )


def test_a_segment_without_tensor_inputs_takes_its_extent_from_another():
    def build(x):
        return [ops.sum(ops.iota(ops.mul(x.size(0), 3))), ops.sum(x, [0]), ops.sum(x, [1])]

    x = small_integers(7, 5)
    assert_outputs(define(build), [x], [sum(range(21)), x.sum(0), x.sum(1)])
