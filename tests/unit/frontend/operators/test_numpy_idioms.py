"""What people write from habit with NumPy or torch either works, or says what to write."""

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, jit, ops

X = np.ones((2, 3), np.float16)


@pytest.mark.parametrize(
    ("function", "error", "advice"),
    [
        (lambda x: x.summ(), AttributeError, "no attribute 'summ'"),
        (lambda x: ops.max(x, x), TypeError, "use maximum"),
        (lambda x: ops.min(x, 0.0), TypeError, "use minimum"),
        (lambda x: ops.cat(x, x), TypeError, "in a list"),
        (lambda x: ops.squeeze(x[:, None], 1), TypeError, "a list of axes, not 1"),
    ],
)
def test_the_error_says_what_to_write(function, error, advice):
    with pytest.raises(error, match=advice):
        jit(function)(X)


def test_dtype_is_an_attribute_and_a_method():
    with FusionDefinition() as fd:
        x = fd.from_pytorch(X)
        assert x.dtype is x.dtype() is DataType.Half
        assert (x == x + 1).dtype is DataType.Bool
        assert x.size(0).dtype is DataType.Index


@pytest.mark.parametrize("method", ["execute", "validate", "explain", "manual_execute"])
def test_the_rows_of_an_array_are_not_taken_for_the_inputs(method):
    with FusionDefinition() as fd:
        fd.add_output(fd.from_pytorch(X[0]) + fd.from_pytorch(X[1]))
    with pytest.raises(TypeError, match="the inputs go in a list"):
        getattr(fd, method)(X)
