"""Outputs that are views launch nothing and share storage. No other output shares any."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition
from tests.support.plans import kernels


def numbered(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def views_of(ops, x):
    rows = ops.slice(x, [1, 0, 0], [3, 6, 8])
    return [
        ops.permute(x, [2, 0, 1]),
        ops.reshape(rows, [12, 2, 4]),
        ops.squeeze(ops.slice(ops.permute(x, [1, 0, 2]), [4, 1, 3], [5, 4, 7]), [0]),
        ops.broadcast_in_dim(rows, [2, 5, 6, 8], [0, 2, 3]),
    ]


def expected_views(x):
    return [
        x.transpose(2, 0, 1),
        x[1:3].reshape(12, 2, 4),
        x[1:4, 4, 3:7],
        np.broadcast_to(x[1:3, None], (2, 5, 6, 8)),
    ]


@pytest.fixture(scope="module")
def four_views():
    with FusionDefinition() as fd:
        for view in views_of(fd.ops, fd.define_tensor([-1, -1, -1], dtype=DataType.BFloat16)):
            fd.add_output(view)
    return fd


@pytest.mark.parametrize("row_length", [8, 11])
def test_views_of_an_input_launch_nothing(four_views, row_length):
    x = numbered(4, 6, row_length, dtype=ml_dtypes.bfloat16)[:, :, -8:]
    for got, want in zip(four_views.execute([x]), expected_views(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert got.ctypes.data == want.ctypes.data
    assert not kernels(four_views, [x])


def test_reshape_that_strides_cannot_describe_is_copied(four_views):
    x = numbered(4, 7, 8, dtype=ml_dtypes.bfloat16)[:, :6]
    outputs = four_views.execute([x])
    for got, want in zip(outputs, expected_views(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    assert [np.shares_memory(got, x) for got in outputs] == [True, False, True, True]


def test_reshape_of_a_slice_leaves_the_strided_axis_alone():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        fd.add_output(fd.ops.reshape(fd.ops.slice(x, [1, 0], x.shape()), [3, -1, 1]))
    x = numbered(4, 4)[:, :3]
    (got,) = fd.execute([x])
    np.testing.assert_array_equal(got, x[1:, :, None])
    assert np.shares_memory(got, x)


def test_view_of_another_output_follows_its_layout():
    with FusionDefinition() as fd:
        y = fd.ops.neg(fd.define_tensor([4, 6], True, stride_order=[0, 1]))
        fd.add_output(fd.ops.slice(y, [1, 2], [4, 5]))
        fd.add_output(y)
        fd.add_output(fd.ops.reshape(y, [24]))
    x = numbered(6, 4).T
    corner, whole, flat = fd.validate([x])
    assert whole.strides == corner.strides == x.strides
    assert np.shares_memory(corner, whole) and not np.shares_memory(flat, whole)


def test_views_of_a_matrix_product_launch_nothing():
    with FusionDefinition() as fd:
        product = fd.ops.matmul(fd.define_tensor([4, 3], True), fd.define_tensor([3, 6], True))
        fd.add_output(fd.ops.permute(fd.ops.reshape(product, [4, 2, 3]), [1, 0, 2]))
    a, b = numbered(4, 3), numbered(3, 6)
    np.testing.assert_array_equal(fd.execute([a, b])[0], (a @ b).reshape(4, 2, 3).swapaxes(0, 1))
    assert not kernels(fd, [a, b])


def test_copies_and_declared_layouts_have_their_own_storage():
    with FusionDefinition() as fd:
        transposed = fd.ops.permute(fd.define_tensor([4, 6], True), [1, 0])
        fd.add_output(fd.ops.stride_order(transposed, [1, 0]))
        fd.add_output(fd.ops.stride_order(transposed, []))
    x = numbered(4, 6)
    row_major, copy = fd.validate([x])
    assert row_major.flags.c_contiguous
    assert not np.shares_memory(row_major, x) and not np.shares_memory(copy, x)


@pytest.mark.gpu
def test_views_of_cuda_tensors_follow_the_storage_offset(four_views):
    import torch

    storage = torch.randn(3, 4, 6, 8, device="cuda").bfloat16()
    for x in storage:
        host = x.float().cpu().numpy()
        for got, want in zip(four_views.execute([x]), expected_views(host), strict=True):
            np.testing.assert_array_equal(got.float().cpu().numpy(), want)
            assert got.untyped_storage().data_ptr() == storage.untyped_storage().data_ptr()
