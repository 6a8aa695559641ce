"""Outputs and intermediates take the memory order of the inputs, unless they declare one."""

import numpy as np
import pytest

from fuser_mlir import FusionDefinition

CHANNELS_LAST = [3, 0, 2, 1]


def image(n=2, c=8, h=3, w=4):
    values = np.random.default_rng(0).standard_normal((n, h, w, c), np.float32)
    return values.transpose(0, 3, 1, 2)


def is_channels_last(array):
    return array.transpose(0, 2, 3, 1).flags.c_contiguous


def test_channels_last_survives_broadcasts_pads_and_reshapes():
    with FusionDefinition() as fd:
        ops = fd.ops
        x = fd.define_tensor([2, 8, 3, 4], True, stride_order=CHANNELS_LAST)
        bias = ops.broadcast(fd.define_tensor([8], True), [True, False, True, True])
        y = ops.add(bias, x)
        fd.add_output(y)
        fd.add_output(ops.pad(y, [1, 1, 1, 1]))
        fd.add_output(ops.cat([x, y], 1))
        fd.add_output(ops.reshape(ops.neg(ops.reshape(y, [2, 2, 4, 12])), [2, 8, 3, 4]))
        fd.add_output(ops.stride_order(y, [3, 2, 1, 0]))
    *inferred, declared = fd.validate([image(), np.arange(8, dtype=np.float32)])
    assert all(map(is_channels_last, inferred))
    assert declared.flags.c_contiguous


def test_inputs_that_disagree_give_row_major():
    with FusionDefinition() as fd:
        x = fd.define_tensor([2, 8, 3, 4], True, stride_order=CHANNELS_LAST)
        fd.add_output(fd.ops.add(x, fd.define_tensor([2, 8, 3, 4], True)))
    (total,) = fd.validate([image(), np.ascontiguousarray(image())])
    assert total.flags.c_contiguous


def test_reductions_keep_the_order_of_what_is_left():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1] * 4, True, stride_order=CHANNELS_LAST)
        over_batch = fd.ops.sum(x, [0], keepdim=True)
        fd.add_output(over_batch)
        fd.add_output(fd.ops.sub(over_batch, fd.ops.max(over_batch, [1], keepdim=True)))
    assert all(map(is_channels_last, fd.validate([image()])))


@pytest.fixture(scope="module")
def undeclared():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.neg(fd.define_tensor([-1] * 4)))
    return fd


def test_strides_decide_where_no_layout_is_declared(undeclared):
    for x in (image(), np.ascontiguousarray(image()), image(h=5), image().transpose(3, 0, 1, 2)):
        (got,) = undeclared.validate([x])
        assert got.strides == x.strides
    assert undeclared.fec.is_compiled([image(n=4, h=7)])


def test_a_stride_of_zero_orders_nothing(undeclared):
    x = np.broadcast_to(np.ascontiguousarray(image(n=1)), (3, 8, 3, 4))
    (got,) = undeclared.validate([x])
    assert got.flags.c_contiguous
