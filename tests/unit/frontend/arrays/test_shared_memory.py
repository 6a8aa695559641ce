"""A traced tensor shares memory where the library's array would, or the write is refused."""

import numpy as np
import pytest
import torch

from fuser_mlir import FuserError, jit
from fuser_mlir.runtime.arrays.kinds import to_numpy
from tests.support.derivatives import on_reference


def arrays_of(library):
    arrays = [np.arange(6.0).reshape(2, 3), np.array([1, 0]), np.ones((2, 3), np.float16)]
    return arrays if library is np else list(map(torch.from_numpy, arrays))


def function_of(statements):
    def function(x, n, h):
        exec(statements, names := {"np": np, "torch": torch, "x": x, "n": n, "h": h})
        return names["y"]

    return function


def name_of(value):
    return getattr(value, "__name__", value)


@pytest.mark.parametrize(
    ("library", "statements"),
    [
        (np, "y = x[0, 1]; y += x[1, 1]; x[0, 0], x[1, 0] = x[1, 0], x[0, 0]"),
        (np, "y = total = x.sum(); total += 1"),
        (np, "y = np.take(x, 1, 0); y += 1"),
        (np, "y = x[n[0]]; y += 1"),
        (torch, "i = n[1] + 0; y = x[:, i]; i += 1; y.add_(1)"),
        (torch, "y = h * 2; y.float().add_(1); y = y.float()"),
        (torch, "y = x[0].expand(2, 3).contiguous(); y[0] += 1"),
    ],
    ids=name_of,
)
def test_a_write_reaches_what_it_would_in_the_library(library, statements):
    function, expected, found = function_of(statements), arrays_of(library), arrays_of(library)
    pairs = zip([jit(function)(*found), *found], [function(*expected), *expected], strict=True)
    for array, wanted in pairs:
        np.testing.assert_array_equal(array, wanted)


@pytest.mark.parametrize(
    ("library", "statements"),
    [
        (np, "y = np.flip(x); y += 1"),
        (np, "y = x.real; y += 1"),
        (np, "y = np.einsum('ij->ji', x); x += 1"),
        (torch, "y = x[:, ::2].contiguous(); y += 1"),
        (torch, "y = (x * 2).T; y.contiguous().add_(1)"),
        (torch, "y = h * 2; y.half().add_(1)"),
    ],
    ids=name_of,
)
def test_a_write_that_a_view_cannot_follow_is_refused(library, statements):
    with pytest.raises(FuserError, match="a view of an argument|shares memory"):
        on_reference(function_of(statements), *arrays_of(library))


@pytest.mark.parametrize(
    ("library", "statements"),
    [
        (np, "y = x.astype(x.dtype), np.tile(x[0], (2, 1)), x[0, 1], np.repeat(x[:1] * 2, 2, 0)"),
        (torch, "z = x * 2; y = z, z.to(z.dtype, copy=True), x.T.contiguous(), x.repeat(1, 1)"),
    ],
    ids=name_of,
)
def test_a_result_that_is_a_copy_has_its_own_dense_memory(library, statements):
    function, arrays = function_of(statements), arrays_of(library)
    results = list(map(np.asarray, jit(function)(*arrays)))
    np.testing.assert_equal(results, list(map(to_numpy, function(*arrays))))
    for position, y in enumerate(results):
        others = [np.asarray(arrays[0]), *results[:position]]
        assert y.flags.c_contiguous and not any(np.shares_memory(y, other) for other in others)
