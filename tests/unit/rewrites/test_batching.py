"""A batched fusion gives what the fusion gives for each member of the batch."""

import numpy as np
import pytest

from fuser_mlir import FuserError
from tests.support.derivatives import checked, evaluated, program_of
from tests.support.differentiable import CASES

REFUSED = {"row slices"}


@pytest.mark.parametrize("name", sorted(set(CASES) - REFUSED))
def test_each_input_alone_and_all_together(name):
    program, inputs = program_of(*CASES[name])
    tensors = program.tensors
    for positions in {*((at,) for at in tensors), tuple(tensors)} - {()}:
        members = [
            [
                np.array(np.flip(x) if flips and at in positions else x) if at in tensors else x
                for at, x in enumerate(inputs)
            ]
            for flips in (False, True)
        ]
        stacked = [
            np.stack(xs) if at in positions else xs[0]
            for at, xs in enumerate(zip(*members, strict=True))
        ]
        expected = zip(*(evaluated(program, member) for member in members), strict=True)
        for found, wanted in zip(
            checked(program.batched(positions, 2), stacked), expected, strict=True
        ):
            np.testing.assert_allclose(found, np.stack(wanted), 1e-12, 1e-12, strict=True)


def test_an_op_without_a_rule_is_refused():
    with pytest.raises(FuserError, match="slices cannot be batched"):
        program_of(*CASES["row slices"])[0].batched((0,), 2)
