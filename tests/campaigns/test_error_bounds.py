"""The bounds that the random campaigns fall back on admit right results, and no others."""

import pytest

from fuser_mlir import ops
from tests.support.error_bounds import check_bounds
from tests.support.products import defined, operand


def test_a_sum_that_lacks_a_term_lies_outside():
    x, w = inputs = [operand(16, 64), operand(24, 64)]
    fd = defined(lambda x, w: (y := ops.linear(x, w)) * ops.sigmoid(y), inputs)
    check_bounds(fd, inputs, fd.execute(inputs))
    fewer = x.copy()
    fewer[3, 5] = 0
    with pytest.raises(AssertionError, match="lies outside"):
        check_bounds(fd, inputs, fd.execute([fewer, w]))
