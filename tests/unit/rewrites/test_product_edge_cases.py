"""The rewrites around a product keep its meaning and its options."""

import numpy as np
import pytest

from fuser_mlir import DataType, ops
from fuser_mlir.runtime.plans.plan import LibraryCall
from tests.support.defining import steps
from tests.support.products import BF16, defined, narrow, operand


def halves(x, w, bias, **options):
    y = ops.linear(x, w, bias, **options)
    return y[:, :16] * y[:, 16:]


@pytest.mark.parametrize("static", [True, False])
def test_the_halves_of_a_product_share_a_bias_of_one_element(static):
    inputs = [operand(*shape, dtype=np.float32) for shape in ((9, 16), (32, 16), (1,))]
    y = inputs[0] @ inputs[1].T + inputs[2]
    defined(halves, inputs, static).validate(inputs, [y[:, :16] * y[:, 16:]])


def test_the_halves_of_a_product_keep_the_library_ruled_out():
    inputs = [operand(*shape, dtype=np.float32) for shape in ((9, 16), (32, 16), (32,))]
    fd = defined(lambda *xs: halves(*xs, library=False), inputs)
    fd.validate(inputs)
    assert not any(isinstance(step, LibraryCall) for step in steps(fd, inputs))


def test_a_label_is_picked_from_a_product_of_dynamic_sizes():
    def picked(x, w, labels):
        y = ops.matmul(x, w)
        return ops.gather(y, labels, 1), ops.sum(y, [1])

    x, w = operand(9, 16, dtype=np.float32), operand(16, 32, dtype=np.float32)
    labels = 3 * np.arange(9)[:, None]
    expected = [np.take_along_axis(x @ w, labels, 1), (x @ w).sum(1)]
    defined(picked, [x, w, labels], static=False).validate([x, w, labels], expected)


def test_a_subnormal_divisor_of_the_rows_gives_finite_sums():
    def divided(x, divisor, w):
        return ops.matmul(narrow(ops.cast(x, DataType.Float) / divisor), w)

    x, divisor = np.full((8, 32), 2.0**-120, BF16), np.full((8, 1), 2.0**-130, np.float32)
    inputs = [x, divisor, np.ones((32, 16), BF16)]
    (got,) = defined(divided, inputs).execute(inputs)
    assert (got == 32 * 1024).all()
