"""Scripts catch errors by their type, and go on using the definition afterwards."""

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops

X = np.ones((2, 3), np.float32)

WRONG_FORMS = """
fd.define_tensor([1.5])
fd.define_tensor([1 << 63])
fd.define_tensor([2], ["yes"])
fd.define_tensor([2], dtype="float")
fd.define_tensor([2], colour=1)
fd.define_tensor(sizes=[2])
fd.define_scalar(1 << 64)
fd.define_scalar("1")
fd.define_tensor(2)
fd.define_vector([1])
fd.add_output(x, [1, 0])
ops.reshape(x, [2, 3], [6])
ops.add(x)
ops.add(a=x, b=x)
ops.add(x, None)
ops.sum(x, [0.5])
ops.sum(x, 1 << 64)
ops.sum(x, dims=[0], dim=0)
ops.sum(s, [0])
ops.var_mean(x, [0], 0.5)
ops.permute(x, [1.0, 0])
ops.reshape(x, [6.0])
ops.size(x, 0.0)
ops.cat([x, 1])
ops.cast(x, float)
"""
INVALID = """
fd.define_tensor([-2])
fd.define_tensor([-1, -1], [True])
fd.define_tensor([-1, -1], stride_order=[0, 0])
fd.define_tensor([-1, -1], stride_order=[0, 2])
fd.define_tensor([-1], is_cpu=True)
fd.define_tensor([-1], dtype=DataType.Null)
fd.define_tensor(sizes=[2, 2], strides=[1])
fd.define_tensor(sizes=[2], strides=[-1])
fd.define_vector(-1)
fd.add_output(s)
fd.add_output(x, ops.neg(x))
fd.fusion.add_input(ops.neg(x))
ops.bitwise_and(x, x)
ops.bitwise_left_shift(b, b)
ops.mod(x, 2)
ops.imag(x)
ops.complex(x, ops.cast(x, DataType.Double))
ops.nextafter(i, i)
ops.where(x, x, x)
ops.clamp(x, x, None)
ops.addcmul(x, x, x, x)
ops.add(x, ops.permute(x, [1, 0]))
ops.sum(x, [])
ops.sum(x, [2])
ops.sum(x, [0, -2])
ops.max(x, [0], dtype=DataType.Float)
ops.var_mean(x, [0], -1)
ops.var_mean(i, [0])
ops.broadcast(x, [True, False])
ops.broadcast_in_dim(x, [2, 3, 4], [0, 0])
ops.broadcast_in_dim(x, [2, 3, 4], [0])
ops.broadcast_in_dim(x, [2, 3, 4], [0, 3])
ops.broadcast_in_dim(x, [2], [0, 1])
ops.broadcast_in_dim(x, [2, 4, 4], [0, 1])
ops.expand(x, [3])
ops.reshape(x, [-1, -1])
ops.reshape(x, [4, -1])
ops.reshape(x, [-2, -3])
ops.reshape(x, [s, 2])
ops.permute(x, [0])
ops.permute(x, [1, 1])
ops.permute(x, [0, 2])
ops.squeeze(x, [0])
ops.squeeze(ops.expand(x, [4, 2, 3]), [0])
ops.slice(x, [0], [1])
ops.slice(x, [-1, 0], [1, 1])
ops.slice(x, [2, 0], [1, 1])
ops.slice(x, [0, 0], [1, 1], [1])
ops.pad(x, [1])
ops.pad(x, [1] * 6)
ops.pad(x, [1, 1], 1j)
ops.pad(x, [-2, -2])
ops.cat([])
ops.cat([x, i])
ops.cat([x, x], 2)
ops.cat([x, ops.permute(x, [1, 0])])
ops.cat([x, x], manual_padding=True)
ops.stride_order(x, [0])
ops.size(x, 2)
ops.index_select(x, i, 0)
ops.gather(x, x, 0)
ops.gather(x, i, 2)
ops.select(x, 2, 0)
ops.select(x, s, 0)
ops.triu(ops.sum(x, [0]))
ops.full([-1], 0, DataType.Float)
ops.iota(2.5)
ops.iota(3, 0.5)
ops.iota(3, 0, 0)
ops.iota(3, float("inf"), dtype=DataType.Float)
ops.iota(3, dtype=DataType.Bool)
fd.define_tensor([3], dtype=DataType.Float4_e2m1fn)
fd.define_tensor([], dtype=DataType.Float4_e2m1fn_x2)
ops.cast(x, DataType.Float4_e2m1fn_x2)
ops.nv_block_quantize(x, block_size=3, dtype=DataType.Half)
ops.nv_block_quantize(i, block_size=3)
ops.scaled_mm(x, x, x, x)
ops.nv_block_quantize(x)
"""


@pytest.mark.parametrize(
    ("call", "error"),
    [(call, TypeError) for call in WRONG_FORMS.strip().splitlines()]
    + [(call, RuntimeError) for call in INVALID.strip().splitlines()],
)
def test_an_invalid_call(call, error):
    with FusionDefinition() as fd:
        x, i, b = (fd.define_tensor([2, 3], dtype=DataType[t]) for t in ("Float", "Int", "Bool"))
        scope = {"x": x, "i": i, "b": b, "s": fd.define_scalar(), "fd": fd}
        with pytest.raises(error) as caught:
            eval(compile(call, "script.py", "eval"), globals() | scope)
    name = call.partition("(")[0].rpartition(".")[2]
    assert error is TypeError or str(caught.value).startswith(f"script.py:1:1: error: {name}: ")


def test_a_failed_call_leaves_no_trace():
    def define(stumbles):
        with FusionDefinition() as fd:
            x = fd.define_tensor([2, 3], dtype=DataType.Half)
            if stumbles:
                with pytest.raises(RuntimeError):
                    ops.clamp(x, 0, x)
            fd.add_output(ops.neg(x))
        return fd

    assert define(True).to_mlir() == define(False).to_mlir()


@pytest.fixture
def fd():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, 3], contiguity=True)
        fd.add_output(ops.mul(x, fd.define_scalar(DataType.Int)))
    return fd


@pytest.mark.parametrize(
    ("inputs", "options", "error"),
    [
        ([X], {}, RuntimeError),
        ([X[0], 2], {}, RuntimeError),
        ([X.astype(np.float64), 2], {}, RuntimeError),
        ([X.T.copy(), 2], {}, RuntimeError),
        ([np.asfortranarray(X), 2], {}, RuntimeError),
        ([X, X], {}, RuntimeError),
        ([2, 2], {}, RuntimeError),
        ([X, 2.5], {}, RuntimeError),
        ([X, 2j], {}, RuntimeError),
        ([X, 2], {"_enable_options": ["warp_drive"]}, RuntimeError),
        ([X, 2], {"_disable_options": ["fuse_matmul"]}, RuntimeError),
        ([X, 2], {"device": "cpu"}, AssertionError),
        ([X, 2], {"colour": 1}, TypeError),
    ],
)
def test_an_invalid_execution(fd, inputs, options, error):
    with pytest.raises(error):
        fd.execute(inputs, **options)
    fd.validate([X, 2], [2 * X], _enable_options=["fuse_matmul"])


def test_misuse_of_a_definition(fd):
    with pytest.raises(NotImplementedError):
        FusionDefinition().execute([])
    with pytest.raises(AssertionError, match="save_repro_inputs"):
        fd.last_repro_script()
    with pytest.raises(AssertionError, match="6 of 6 elements differ"):
        fd.validate([X, 2], [X])
    with pytest.raises(AssertionError, match="manual_execute"):
        fd.manual_execute([X, 2])
    with pytest.raises(KeyError), FusionDefinition():
        raise KeyError
    with pytest.raises(RuntimeError, match="no definition is open"):
        ops.iota(3)
