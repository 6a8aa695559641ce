"""What crosses a segment boundary is read as it was written."""

import numpy as np

from fuser_mlir import FusionDefinition
from tests.support.plans import kernels


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_derived_extents_are_bound_anew_for_each_call():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1, -1], True)
        rows = fd.ops.segment_set(fd.ops.reshape(x, [x.size(0), -1]))
        fd.add_output(fd.ops.pad(rows, [1, 1]))
        fd.add_output(fd.ops.var_mean(rows, [1], 0)[0])
    for x in (numbered(2, 3, 4), numbered(3, 2, 6), numbered(2, 5, 3)):
        padded, variance = fd.execute([x])
        rows = x.reshape(len(x), -1)
        np.testing.assert_array_equal(padded, np.pad(rows, [(0, 0), (1, 1)]))
        np.testing.assert_allclose(variance, rows.var(1), rtol=1e-5)
    for kernel in kernels(fd, [x])[1:]:
        assert not {"s0_1", "s0_2"} & set(kernel.size_names)


def test_a_fresh_extent_gives_the_kernel_that_an_input_would():
    def last_kernel(prepare, x):
        with FusionDefinition() as fd:
            fd.add_output(fd.ops.neg(prepare(fd.ops, fd.define_tensor([-1] * x.ndim, True))))
        fd.validate([x])
        return kernels(fd, [x])[-1].source

    def flatten(ops, x):
        return ops.segment_set(ops.reshape(x, [x.size(0), -1]))

    behind_boundary = last_kernel(flatten, numbered(2, 4, 8))
    direct = last_kernel(lambda ops, x: x, numbered(2, 32))
    for operator in (" / ", " % ", "\n"):
        assert behind_boundary.count(operator) == direct.count(operator)


def test_layout_of_a_reduction_crosses():
    fd = FusionDefinition.from_mlir("""
        func.func @f(%x: !fuser.tv<[4, 8, 6], f32>) -> !fuser.tv<[red 4, 6], f32> {
          %s = fuser.reduce add %x : !fuser.tv<[4, red 8, 6], f32>
              domain<allocation [d2, d1, d0], contiguity [f, n, t]>
          %m = fuser.reduce max %s : !fuser.tv<[red 4, 6], f32>
          func.return %m : !fuser.tv<[red 4, 6], f32>
        }""")
    x = numbered(4, 8, 6)
    np.testing.assert_array_equal(fd.execute([x])[0], x.sum(1).max(0))
    first, *_ = fd.fec._executor.resolve([x]).plan.steps
    assert (first.shape, first.strides) == ((4, 6), (1, 4))


def test_scatter_is_read_over_its_whole_shape_in_its_own_layout():
    fd = FusionDefinition.from_mlir("""
        func.func @f(%x: !fuser.tv<[8, 4], f32>, %at: !fuser.tv<[3, 4], i64>,
                     %new: !fuser.tv<[3, 4], f32>, %y: !fuser.tv<[8, 4], i32>,
                     %one: !fuser.tv<[3, 4], i32>)
            -> (!fuser.tv<[8, 4], f32>, !fuser.tv<[8, 4], i32>) {
          %put = fuser.scatter %x, %at, %new axis 0 : !fuser.tv<[8, 4], f32>
              domain<allocation [d1, d0]>
          %added = fuser.scatter %y, %at, %one axis 0 combiner add : !fuser.tv<[8, 4], i32>
              domain<allocation [d1, d0]>
          %a = fuser.neg %put : !fuser.tv<[8, 4], f32>
          %b = fuser.neg %added : !fuser.tv<[8, 4], i32>
          func.return %a, %b : !fuser.tv<[8, 4], f32>, !fuser.tv<[8, 4], i32>
        }""")
    x, new, at = numbered(8, 4), 100 + numbered(3, 4), np.arange(12).reshape(3, 4) * 3 % 7
    y, one = x.astype(np.int32), np.ones((3, 4), np.int32)
    outputs = fd.execute([x, at, new, y, one])
    np.put_along_axis(x, at, new, 0)
    np.add.at(y, (at, np.arange(4)), 1)
    for got, want in zip(outputs, (-x, -y), strict=True):
        np.testing.assert_array_equal(got, want)
        assert got.flags.f_contiguous


def test_update_of_a_strided_input_whose_extent_is_derived():
    with FusionDefinition() as fd:
        x, target = fd.define_tensor([-1, -1, -1], True), fd.define_tensor([-1, -1])
        rows = fd.ops.segment_set(fd.ops.reshape(x, [x.size(0), -1]))
        fd.add_output(fd.ops.add(rows, target), target)
        fd.add_output(fd.ops.neg(x))
    x, storage = numbered(2, 3, 4), np.ones((12, 5), np.float32)
    fd.execute([x, storage[:, :2].T])
    np.testing.assert_array_equal(storage[:, :2].T, x.reshape(2, 12) + 1)
    np.testing.assert_array_equal(storage[:, 2:], 1)
