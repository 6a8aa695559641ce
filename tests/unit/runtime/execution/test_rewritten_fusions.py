"""The text of a fusion runs after passes have replaced some of its inputs' sizes."""

import numpy as np
import pytest

from fuser_mlir import FuserError, FusionDefinition, ops
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.target.device import DEFAULT_DEVICE


def in_groups(x):
    groups = ops.reshape(x, [x.size(0), 4, -1])
    return ops.reshape(groups - ops.max(groups, [2], keepdim=True), x.shape())


CASES = {
    "equal sizes": (ops.add, [[-1, -1]] * 2, [(4, 5)] * 2, [(3, 7)] * 2),
    "a constant": (ops.add, [[4, -1], [-1, -1]], [(4, 5)] * 2, [(4, 7)] * 2),
    "a product": (
        lambda a, b: ops.reshape(a, [-1]) + b,
        [[-1, -1], [-1]],
        [(4, 5), 20],
        [(3, 7), 21],
    ),
    "an empty axis": (ops.neg, [[-1, -1]], [(0, 5)], [(0, 7)]),
    "groups": (in_groups, [[-1] * 3], [(2, 8, 3)], [(3, 12, 5)]),
}


def arrays(shapes):
    return [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]


def rewritten(name):
    """Returns the definition, and its text after the last pass that replaces sizes."""
    function, declared, example, _ = CASES[name]
    with FusionDefinition() as fd:
        fd.add_output(function(*(fd.define_tensor(shape, True) for shape in declared)))
    fd.execute(inputs := arrays(example))
    executor = fd.fec._executor
    return fd, print_module(
        executor.lower(DEFAULT_DEVICE, executor.bind(inputs)[1], "unify-extents")
    )


@pytest.mark.parametrize("name", CASES)
def test_it_runs_at_the_example_and_at_other_sizes(name):
    fd, text = rewritten(name)
    executor = Executor(parse_module(text))
    for inputs in map(arrays, CASES[name][2:]):
        np.testing.assert_array_equal(executor.run(inputs)[0], fd.execute(inputs)[0])


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("equal sizes", [(4, 5), (4, 6)], "input 1: axis 1 must have the size 5"),
        ("groups", [(2, 9, 3)], "input 0: axis 1 must have the size 8"),
        ("groups", [(2, 4, 3)], "do not pass the guards"),
    ],
)
def test_sizes_that_the_passes_ruled_out_are_refused(name, shapes, message):
    with pytest.raises(FuserError, match=message):
        Executor(parse_module(rewritten(name)[1])).run(arrays(shapes))
