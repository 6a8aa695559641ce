"""The type of each expression, and the layout that each input description means."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from fuser_mlir import DataType, FuserError, FusionDefinition, compute_tensor_descriptor, ops

TYPES = {name: getattr(DataType, name) for name in DataType.__members__}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("add(t(Half), t(Half))", "Float"),
        ("mul(t(BFloat16), 2.0)", "Float"),
        ("neg(t(Half))", "Float"),
        ("exp(t(Int))", "Float"),
        ("add(t(Float8_e4m3fn), t(Float8_e5m2))", "Float"),
        ("add(t(Int32), 1.5)", "Double"),
        ("mul(t(Bool), 2.0)", "Double"),
        ("mul(t(Float), s(Double))", "Float"),
        ("mul(t(Float), t0(Double))", "Float"),
        ("mul(t0(Float), s(Double))", "Float"),
        ("mul(t(Int), t0(Half))", "Float"),
        ("add(t(Int32), 1)", "Int32"),
        ("add(t(Bool), 1)", "Int"),
        ("add(t(Int32), t(Int))", "Int"),
        ("add(t(Int), t(UInt64))", "UInt64"),
        ("add(size(t(Float), 0), s(Int))", "Index"),
        ("add(t(Double), t(ComplexFloat))", "ComplexDouble"),
        ("add(t(Float), 1j)", "ComplexFloat"),
        ("add(t(Half), 1j)", "ComplexFloat"),
        ("add(t(Int32), 1j)", "ComplexDouble"),
        ("add(t(ComplexFloat), s(Double))", "ComplexFloat"),
        ("div(t(Int), t(Int))", "Int"),
        ("truediv(t(Int), t(Int))", "Float"),
        ("pow(t(Int32), 2)", "Int32"),
        ("lt(t(Half), 1)", "Bool"),
        ("where(t(Bool), 1.0, 0.0)", "Double"),
        ("where(t(Bool), t(Half), 0.0)", "Half"),
        ("where(t(Bool), t(Half), t(BFloat16))", "Float"),
        ("where(t(Bool), t(Half), t(Float8_e5m2))", "Half"),
        ("addcmul(t(Int32), t(Int32), 1, 2.5)", "Int32"),
        ("abs(t(Half))", "Half"),
        ("abs(t(ComplexDouble))", "Double"),
        ("clamp(t(BFloat16), 0, 1.5)", "BFloat16"),
        ("max(t(Half))", "Half"),
        ("sum(t(Half))", "Half"),
        ("sum(t(Bool))", "Int"),
        ("prod(t(Int32), 0)", "Int"),
        ("sum(t(Int32), Double)", "Double"),
        ("sum(t0(Bool), [0])", "Int"),
        ("var(t(Half), [0])", "Float"),
        ("var_mean(t(ComplexFloat), [0])[0]", "Float"),
        ("welford(t(Float), [0])[2]", "Index"),
        ("iota(3, 0.5, dtype=Half)", "Half"),
    ],
)
def test_result_type(expression, expected):
    with FusionDefinition() as fd:
        scope = {
            "t": lambda dtype: fd.define_tensor([-1], dtype=dtype),
            "t0": lambda dtype: fd.define_tensor([], dtype=dtype),
            "s": lambda dtype: fd.define_scalar(dtype=dtype),
        }
        assert eval(expression, vars(ops) | TYPES | scope).dtype() is TYPES[expected]


@pytest.mark.parametrize(
    ("sizes", "strides", "contiguity", "stride_order"),
    [
        ([2, 3, 4, 5], [60, 1, 15, 3], [True, True, True, True], [3, 0, 2, 1]),
        ([4, 6], [1, 8], [False, True], [0, 1]),
        ([4, 7, 6], [6, 0, 1], [True, None, True], [2, 1, 0]),
        ([2, 1, 3], [6, 99, 2], [None, True, False], [1, 2, 0]),
        ([], [], [], []),
    ],
)
def test_a_descriptor_fits_its_own_layout(sizes, strides, contiguity, stride_order):
    assert compute_tensor_descriptor(sizes, strides) == (contiguity, stride_order)
    x = as_strided(np.arange(200, dtype=np.float32), sizes, [4 * stride for stride in strides])
    with FusionDefinition() as fd:
        shape = [1 if size == 1 else -1 for size in sizes]
        fd.add_output(ops.neg(fd.define_tensor(shape, contiguity, stride_order=stride_order)))
    np.testing.assert_array_equal(fd.execute([x])[0], -x)


def test_only_a_declared_broadcast_stretches():
    x, row = np.ones((3, 4), np.float32), np.ones((1, 4), np.float32)
    for shape, stretches in (([1, -1], True), ([-1, -1], False)):
        with FusionDefinition() as fd:
            fd.add_output(ops.add(fd.define_tensor([-1, -1]), fd.define_tensor(shape)))
        if stretches:
            assert fd.execute([x, row])[0].shape == (3, 4)
        else:
            with pytest.raises(FuserError, match="sizes along axis 0 differ"):
                fd.execute([x, row])


def test_stride_order_places_axes_of_size_one_too():
    x = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        fd.add_output(ops.stride_order(t, [0, 1, 2, 3]))
    assert fd.validate([x], [x])[0].strides == (4, 8, 8, 24)


def test_stride_order_stores_an_expanded_axis():
    x = np.broadcast_to(np.arange(3, dtype=np.float32), (2, 3))
    with FusionDefinition() as fd:
        fd.add_output(ops.stride_order(fd.from_pytorch(x), [0, 1]))
    assert fd.validate([x], [x])[0].strides == (4, 8)
