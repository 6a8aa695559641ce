"""The rewrites before segmentation keep values, layouts and separate storage."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition
from tests.support.plans import kernels


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def casts(fd, value, *dtypes):
    for dtype in dtypes:
        value = fd.ops.cast(value, dtype)
    return value


@pytest.mark.filterwarnings("ignore:Casting from complex")
def test_cast_chains_keep_every_rounding():
    with FusionDefinition() as fd:
        x, n = (
            fd.define_tensor([4], True, DataType.Double),
            fd.define_tensor([4], True, DataType.Int32),
        )
        fd.add_output(casts(fd, x, DataType.Float, DataType.Half, DataType.Float, DataType.Double))
        fd.add_output(casts(fd, x, DataType.Half))
        fd.add_output(casts(fd, x, DataType.Int32, DataType.Bool))
        fd.add_output(casts(fd, x, DataType.Float, DataType.Bool))
        fd.add_output(casts(fd, n, DataType.Float, DataType.BFloat16, DataType.Double))
        wide = casts(fd, n, DataType.Double, DataType.ComplexDouble, DataType.Int)
        fd.add_output(casts(fd, wide, DataType.BFloat16, DataType.Float, DataType.Double))
    x = np.array([1 + 2**-11 + 2**-30, 0.5, 1e-60, -2.0])
    n = np.array([16842753, -16842753, 3, 0], np.int32)
    assert [output.tolist() for output in fd.execute([x, n])] == [
        [1.0, 0.5, 0.0, -2.0],
        [1.0009765625, 0.5, 0.0, -2.0],
        [True, False, False, True],
        [True, True, False, True],
        [16777216, -16777216, 3, 0],
        [16908288, -16908288, 3, 0],
    ]


def test_casts_across_meta_ops():
    with FusionDefinition() as fd:
        ops = fd.ops
        x = fd.define_tensor([2, 3, 4], True)
        half = fd.define_tensor([6, 1], True, DataType.Half)

        def across(*steps, value=x):
            for step in steps:
                is_cast = isinstance(step, DataType)
                value = ops.cast(value, step) if is_cast else ops.reshape(value, step)
            return value

        fd.add_output(
            ops.stride_order(across(DataType.Double, [2, 3, 2, 2], DataType.Float), [3, 0, 2, 1])
        )
        fd.add_output(across(DataType.Double, [6, 4], DataType.Float, [24], DataType.Half))
        fd.add_output(across(DataType.Float, [2, 3], DataType.Double, value=half))
        fd.add_output(casts(fd, ops.squeeze(casts(fd, half, DataType.Float), [1]), DataType.Half))
        fd.add_output(across(DataType.Double, DataType.Half, DataType.Float, DataType.BFloat16))
    x, half = normal(2, 3, 4), normal(6, 1, dtype=np.float16)
    outputs = fd.execute([x, half])
    wanted = [
        x.reshape(2, 3, 2, 2),
        x.ravel().astype(np.float16),
        half.reshape(2, 3).astype(np.float64),
        half[:, 0],
        x.astype(np.float16).astype(np.float32).astype(ml_dtypes.bfloat16),
    ]
    for got, want in zip(outputs, wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    assert [stride // 4 for stride in outputs[0].strides] == [12, 1, 6, 3]
    assert len(kernels(fd, [x, half])) == 1


def test_outputs_that_simplify_to_the_same_keep_their_own_storage():
    with FusionDefinition() as fd:
        ops, x = fd.ops, fd.define_tensor([4, 6], True)
        y = ops.neg(x)
        for value in (x, y):
            round_trip = casts(fd, value, DataType.Double, DataType.Float)
            fd.add_output(round_trip)
            fd.add_output(ops.reshape(casts(fd, value, DataType.Double, DataType.Float), [24]))
            halves = [ops.slice(value, [at, 0], [at + 2, 6]) for at in (0, 2)]
            fd.add_output(ops.cat(halves))
        fd.add_output(y)
        fd.add_output(ops.neg(x))
    x = normal(4, 6)
    for one, other in itertools.combinations([x, *fd.validate([x])], 2):
        assert not np.shares_memory(one, other)


def test_repeats_and_cancelled_splits():
    with FusionDefinition() as fd:
        ops, x = fd.ops, fd.define_tensor([-1, -1], True)
        tiled = ops.cat([x, x, x], 1)
        fd.add_output(ops.slice(ops.mul(ops.exp(tiled), tiled), [1, 0], [3, 100]))
        fd.add_output(ops.sum(ops.abs(ops.cat([x, x], 0)), [1]))
        pieces = [ops.slice(x, [0, start], [4, stop]) for start, stop in [(0, 2), (2, 6)]]
        pieces = [ops.permute(ops.reshape(ops.neg(p), [4, -1, 2]), [1, 0, 2]) for p in pieces]
        fd.add_output(ops.cat(pieces, 0))
    fd.validate([normal(4, 6)])


def test_unified_extents_are_still_checked():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.add(fd.define_tensor([-1], True), fd.define_tensor([-1], True)))
    fd.validate([normal(4), normal(4)])
    assert len(kernels(fd, [normal(4), normal(4)])[0].size_names) == 1
    with pytest.raises(FuserError, match="sizes along axis 0 differ"):
        fd.execute([normal(4), normal(5)])


def test_guards_tell_the_simplifier_that_extents_are_positive():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], True)
        fd.add_output(fd.ops.neg(x))
    fd.validate([normal(5)])
    assert "s0_0 >= 1" in map(str, fd.fec._executor.resolve([normal(5)]).plan.guards)
    assert not fd.fec.is_compiled([normal(0)])


def test_max_propagates_nan_in_one_instruction():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.max(fd.define_tensor([2, 8], True), [1]))
    x = normal(2, 8)
    x[1, 3] = np.nan
    np.testing.assert_array_equal(fd.execute([x])[0], x.max(1))
    (kernel,) = kernels(fd, [x])
    assert "max.NaN.f32" in kernel.source and "isnan" not in kernel.source


def test_gather_computes_only_the_elements_that_it_takes():
    with FusionDefinition() as fd:
        x, index = fd.define_tensor([3, 1, 50], True), fd.define_tensor([3, 1], True, DataType.Int)
        fd.add_output(fd.ops.take_along_axis(fd.ops.squeeze(fd.ops.sin(x), [1]), index, 1))
    inputs = [normal(3, 1, 50), np.array([[7], [0], [49]])]
    fd.validate(inputs)
    plan = fd.fec._executor.resolve(inputs).plan
    assert len(plan.kernels) == 1 and plan.slot_count == len(inputs) + 1
    assert "50" not in plan.kernels[0].source.partition("sinf")[2]


@pytest.mark.parametrize("shape", [(4, 1, 8), (4, 8, 1)])
def test_softmax_over_an_axis_of_size_one_takes_one_pass(shape):
    with FusionDefinition() as fd:
        x = fd.define_tensor(shape, True)
        e = fd.ops.exp(fd.ops.sub(x, fd.ops.max(x, [1, 2], keepdim=True)))
        fd.add_output(fd.ops.div(e, fd.ops.sum(e, [1, 2], keepdim=True)))
    inputs = [normal(*shape)]
    fd.validate(inputs)
    (kernel,) = kernels(fd, inputs)
    assert "max_sum_exp" in kernel.name


def test_a_picked_element_has_the_bits_of_its_row():
    with FusionDefinition() as fd:
        x, scale = fd.define_tensor([1, -1], True), fd.define_tensor([-1, 1], True)
        label = fd.define_tensor([-1, 1], True, DataType.Int)
        product = x * scale
        rows = fd.ops.exp(product + x) * x + scale
        for output in (rows, fd.ops.take_along_axis(rows, label, 1), product):
            fd.add_output(output)
    label = np.random.default_rng(0).integers(7, size=(40, 1))
    rows, picked, _ = fd.validate([normal(1, 7), normal(40, 1), label])
    assert np.array_equal(picked, np.take_along_axis(rows, label, 1))


def test_the_sum_of_a_one_hot_row_with_labels_out_of_range():
    with FusionDefinition() as fd:
        value = fd.define_tensor([-1, 1], True)
        label, length = (
            fd.define_tensor([-1, 1], True, DataType.Int),
            fd.define_scalar(DataType.Int),
        )
        row = fd.ops.where(fd.ops.eq(fd.ops.iota(length), label), value, 0.0)
        fd.add_output(fd.ops.sum(casts(fd, row, DataType.Half, DataType.Float), [1]))
    inputs = [
        np.float32([[1], [2], [1 + 2**-20], [4], [-0.0]]),
        np.array([[-1], [0], [4], [5], [1]]),
        5,
    ]
    assert fd.execute(inputs)[0].tobytes() == np.float32([0, 2, 1, 0, 0]).tobytes()
    assert "reduce" not in fd.fec.get_scheduled_ir(inputs)
