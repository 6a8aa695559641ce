"""Inputs that do not fit a fusion are refused before anything is launched."""

import re

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition
from fuser_mlir.runtime.backends.base import Backend

MATRIX, ROW = np.arange(24, dtype=np.float32).reshape(3, 8), np.ones(3, np.float32)


@pytest.fixture(scope="module")
def fd():
    """It has run once, so that its caches could let a wrong input through."""
    with FusionDefinition() as fd:
        matrix = fd.define_tensor([-1, 8], contiguity=True)
        row = fd.define_tensor([-1], contiguity=False)
        scale = fd.define_scalar(dtype=DataType.Int32)
        fd.add_output(fd.ops.mul(fd.ops.add(fd.ops.sum(matrix, [1]), row), scale))
    fd.execute([MATRIX, ROW, 2])
    return fd


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([MATRIX, ROW], "takes 3 input(s), but got 2"),
        ([MATRIX, ROW, 2, 2], "takes 3 input(s), but got 4"),
        ([MATRIX.ravel(), ROW, 2], "input 0: expected rank 2, not the shape [24]"),
        ([MATRIX, ROW.view(np.int32), 2], "input 1: expected the dtype float32, not int32"),
        ([MATRIX.astype(">f4"), ROW, 2], "input 0: the element type >f4 is not supported"),
        ([MATRIX.reshape(6, 4), ROW, 2], "input 0: axis 1 must have the size 8, not 4"),
        ([MATRIX, ROW[:2], 2], "the sizes along axis 0 differ"),
        ([np.asfortranarray(MATRIX), ROW, 2], "input 0: its declared layout needs the stride 8"),
        ([np.tile(MATRIX, 2)[:, :8], ROW, 2], "has the strides [16, 1]"),
        ([np.broadcast_to(MATRIX[0], (3, 8)), ROW, 2], "has the strides [0, 1]"),
        ([MATRIX, ROW[::-1], 2], "input 1: axis 0 has a negative stride"),
        ([MATRIX, 1.0, 2], "input 1: expected a tensor, not the scalar 1.0"),
        ([MATRIX, None, 2], "input 1: expected an array or a number, not a NoneType"),
        ([MATRIX, ROW, ROW], "input 2: expected a scalar, not a tensor"),
        ([MATRIX, ROW, 2.5], "expected a scalar of type int32, not 2.5"),
        ([MATRIX, ROW, 1 << 31], "2147483648 does not fit int32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_is_refused_and_the_definition_stays_usable(fd, inputs, message, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Backend, "prepare", lambda *_: pytest.fail("a launch was prepared"))
        with pytest.raises(FuserError, match=re.escape(message)):
            fd.execute(inputs)
    assert list(fd.execute([MATRIX, ROW, 2])[0]) == [58, 186, 314]
