"""The builder's call forms, and scalars as sizes."""

import itertools
import math

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.defining import integers, normal

X = normal(3, 1, 4)


def check(fd, cases, inputs):
    """`cases` pairs each tensor with its value."""
    with fd:
        for tensor, _ in cases:
            fd.add_output(tensor)
    for at, (got, (_, want)) in enumerate(zip(fd.execute(inputs), cases, strict=True)):
        assert got.shape == np.shape(want), at
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, err_msg=f"output {at}")


def test_forms_of_reductions():
    with FusionDefinition() as fd:
        t = fd.from_pytorch(X)
        mean, squares, count = ops.welford(t, [0, 2])
        cases = [
            (ops.sum(t), X.sum()),
            (ops.sum(t, DataType.Double), X.sum()),
            (ops.prod(t, dim=-1, keepdim=1), X.prod(-1, keepdims=True)),
            (ops.max(t, dims=[0, 1]), X.max((0, 1))),
            (ops.min(ops.sum(t), [0]), X.sum()),
            (ops.var(t, dims=(2,), correction=0), X.var(2)),
            (ops.var(t, [1]), np.full((3, 4), np.nan)),
            (ops.var_mean(ops.sum(t), [0], 0)[1], X.sum()),
            (mean, X.mean((0, 2))),
            (squares, 12 * X.var((0, 2))),
            (count, [12]),
        ]
    check(fd, cases, [X])


def test_forms_of_shape_ops():
    index = integers(4, 3, 1, 2)
    with FusionDefinition() as fd:
        t = fd.define_tensor(shape=[-1, 1, -1], contiguity=[True, True, True])
        i, n = fd.define_tensor([-1] * 3, dtype=DataType.Int), fd.define_scalar(None, DataType.Int)
        shape = [ops.shape(t)[0], 2, 4]
        flat = ops.squeeze(t, [1])
        pieces = [ops.pad(flat, [0, 4], 7.0), ops.pad(ops.neg(flat), [4, 0])]
        cases = [
            (ops.broadcast_in_dim(t, shape=shape, broadcast_dims=[0, 1, 2]), X.repeat(2, 1)),
            (ops.reshape(t, [2, 6]), X.reshape(2, 6)),
            (ops.reshape(t, new_shape=[-1]), X.ravel()),
            (ops.full(shape=[2], fill_value=fd.define_scalar(2.5), dtype=DataType.Int), [2, 2]),
            (ops.gather(arg=t, index=i, dim=2), np.take_along_axis(X, index, 2)),
            (ops.select(t, n, -1), X[..., 2]),
            (ops.select(t, ops.cast(ops.sqrt(n), DataType.Int), 0), X[1]),
            (ops.triu(flat, 1), np.triu(X[:, 0], 1)),
            (ops.triu(t, -n), np.triu(X, -2)),
            (ops.cat(pieces, 1, manual_padding=True), np.hstack([X[:, 0], -X[:, 0]])),
            (ops.iota(n, 1.5, -2.0, DataType.Float), [1.5, -0.5]),
            (1 - abs(t) / 2 * t**2 + (t > 0), 1 - abs(X) / 2 * X**2 + (X > 0)),
        ]
    check(fd, cases, [X, index, 2])


def floor_divide(a, b):
    """As Thunder spells it."""
    signs_differ = ops.bitwise_xor(ops.signbit(a), ops.signbit(b))
    return ops.div(a, b) - ops.bitwise_and(signs_differ, ops.ne(ops.fmod(a, b), 0))


def test_integer_scalar_arithmetic_serves_as_sizes():
    forms = {
        ops.div: lambda a, b: math.trunc(a / b),
        ops.mod: math.fmod,
        ops.remainder: lambda a, b: a % b,
        ops.maximum: max,
        lambda a, b: ops.where(ops.le(a, b), ops.abs(a), ops.pow(b, 2)): (
            lambda a, b: abs(a) if a <= b else b * b
        ),
        lambda a, b: ops.bitwise_right_shift(ops.cast(a, DataType.Int32), 1): lambda a, b: a >> 1,
        floor_divide: lambda a, b: a // b,
        lambda a, b: ops.cast(ops.logical_or(ops.logical_not(a), b > 0), DataType.Int): (
            lambda a, b: not a or b > 0
        ),
    }
    with FusionDefinition() as fd:
        a, b = fd.define_vector(2)
        for form in forms:
            fd.add_output(ops.full([ops.add(form(a, b), 9)], form(a, b), DataType.Int))
    for a, b in itertools.product([7, -7, 0], [2, -3]):
        for got, expected in zip(fd.execute([[a, b]]), forms.values(), strict=True):
            assert got.tolist() == [expected(a, b)] * int(expected(a, b) + 9), (a, b)


def test_arithmetic_on_extents_and_constants_stays_simple():
    with FusionDefinition() as fd:
        t = fd.define_tensor([-1])
        groups = ops.cast(ops.ceil(ops.truediv(7, fd.define_scalar(2))), DataType.Int)
        fd.add_output(ops.reshape(t, [groups, ops.div(t.size(0), groups)]))
    assert "[4, sym (s0_0 floordiv 4)]" in fd.to_mlir()
    assert fd.execute([normal(12)])[0].shape == (4, 3)


def test_a_run_time_size_may_be_minus_one():
    with FusionDefinition() as fd:
        t = ops.neg(fd.from_pytorch(X))
        fd.add_output(ops.reshape(t, fd.define_vector(2)))
        fd.add_output(ops.expand(t, fd.define_vector(3)))
    for new, wide in ([(2, 6), (3, 5, 4)], [(-1, 3), (-1, 2, -1)], [(1, -1), (3, -1, 4)]):
        reshaped, expanded = fd.execute([X, new, wide])
        np.testing.assert_array_equal(reshaped, -X.reshape(new))
        np.testing.assert_array_equal(expanded, -X.repeat(max(wide[1], 1), 1))
    for new in [(-1, -1), (-2, 6), (5, -1)]:
        with pytest.raises(RuntimeError, match="reshape"):
            fd.execute([X, new, (3, 1, 4)])


@pytest.mark.parametrize(
    "call, bad, message",
    [
        (lambda t, n: ops.slice(t, [0, 0], [2, 5], [1, n]), 0, "axis 1: the stride .* not 0"),
        (lambda t, n: ops.slice(t, [0, 0], [2, 5], [n, 1]), -2, "axis 0: the stride .* not -2"),
        (lambda t, n: ops.select(t, n, 1), 6, "select: the index .* axis 1, not 6"),
        (lambda t, n: ops.gather(t, ops.full([n, 2], 0, DataType.Int), 1), 5, "gather: .* not 5"),
    ],
)
def test_a_bad_run_time_argument_is_refused_in_the_terms_of_its_call(call, bad, message):
    with FusionDefinition() as fd:
        fd.add_output(call(fd.define_tensor([-1, -1]), fd.define_scalar(DataType.Int)))
    with pytest.raises(RuntimeError, match=f"test_call_forms.py.*{message}"):
        fd.execute([normal(4, 6), bad])
    fd.validate([normal(4, 6), 2])


def test_a_cpu_scalar_tensor_mixes_with_others_and_comes_back():
    scale = np.array(2.5, np.float32)
    with FusionDefinition() as fd:
        s, t = fd.from_pytorch(scale), fd.from_pytorch(X)
        fd.add_output(ops.mul(t, s))
        fd.add_output(s)
    assert fd.validate([scale, X], [X * scale, scale])[1] is scale


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(training):
    x, weight, mean, var = normal(4, 3, 5), normal(3), np.ones(3, "f"), np.full(3, 2, "f")
    with FusionDefinition() as fd:
        t, w, m, v = map(fd.from_pytorch, (x, weight, mean, var))
        results = ops.batch_norm(t, w, None, m, v, 0.25, 1e-3, training)
    centre, spread = (x.mean((0, 2)), x.var((0, 2))) if training else (mean, var)
    scale = 1 / np.sqrt(spread + 1e-3)
    wanted = [(x - centre[:, None]) * (scale * weight)[:, None], centre, scale]
    check(fd, list(zip(results, wanted, strict=True)), [x, weight, mean, var])
    np.testing.assert_allclose(mean, 0.75 + centre / 4 if training else 1, 1e-6)
    np.testing.assert_allclose(var, 1.5 + x.var((0, 2), ddof=1) / 4 if training else 2, 1e-6)
