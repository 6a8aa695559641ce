"""Python's operators and subscripts on tensors mean what they mean in NumPy."""

import operator

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, jit, ops

ARITHMETIC = "add sub mul truediv floordiv mod lt le gt ge eq ne".split()
BITWISE = "and_ or_ xor lshift rshift pow".split()


def agrees_with_numpy(function, *arrays):
    with np.errstate(all="ignore"):
        wanted = function(*arrays)
    for at, (got, want) in enumerate(zip(jit(function)(*arrays), wanted, strict=True)):
        assert got.shape == want.shape and got.dtype.kind == want.dtype.kind, at
        np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=str(at))


def each_way(names, number):
    binary = [getattr(operator, name) for name in names]
    return lambda a, b: [f(*pair) for f in binary for pair in [(a, b), (number, b)]]


def test_arithmetic_and_comparisons():
    a, b = np.array([[7, -7, 7, -7, 6, 0], [2, 2, -2, -2, 6, 5]], np.int32)
    agrees_with_numpy(each_way(ARITHMETIC, -5), a, b)
    a, b = np.array([[1, -7.5, 7.5, 3, 2, np.nan], [0.1, 2, -2, 0, 2, 1]], np.float32)
    agrees_with_numpy(each_way(ARITHMETIC, np.float32(2)), a, b)


def test_bitwise_unary_and_matrix_operators():
    a, b = np.array([[7, -7, 12], [2, 3, 0]], np.int32)
    agrees_with_numpy(each_way(BITWISE, 5), a, b)
    x = np.arange(-2, 4, dtype=np.float32).reshape(2, 3)
    agrees_with_numpy(lambda a, x, y: [-a, +a, abs(a), ~a, ~(a > 0), x @ y], a, x, x.T)


def test_subscripts():
    def parts(x):
        n = x.shape[-1]
        keys = [1, -1, (0, -2), (..., 2), np.s_[1:], np.s_[:, :-1], np.s_[-2:, None, 1::2]]
        keys += [np.s_[:, 3:1], np.s_[-9:9], np.s_[None, ..., None], np.s_[..., n // 2 :], ()]
        return [x[key] for key in [*keys, np.s_[:, n - 6 : n - 7], np.s_[:, n - 1]]]

    for shape in [(3, 5), (2, 6)]:
        agrees_with_numpy(parts, np.arange(np.prod(shape), dtype=np.float32).reshape(shape))


def test_a_negative_step_runs_backward():
    def parts(x):
        bounds = [(None, None), (3, 0), (-2, None), (None, -4), (9, -9), (1, 3)]
        keys = [np.s_[:, start:stop:step] for start, stop in bounds for step in (-1, -2)]
        return [x[key] for key in [*keys, np.s_[::-1, None, 1], np.s_[1:, x.shape[1] - 2 :: -1]]]

    agrees_with_numpy(parts, np.arange(15, dtype=np.float32).reshape(3, 5))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x[0, 0, 0], "3 indices are too many for rank 2"),
        (lambda x: x[..., 0, ...], "only one ellipsis"),
        (lambda x: x[x > 0], "a shape that depends on the data"),
        (lambda x: x[x], "an index holds integers"),
        (lambda x: x[True], "not a bool"),
        (lambda x: x[:1.5], "not a float"),
        (lambda x: x[::0], "the stride must be positive"),
        (lambda x: x[2], "the index must lie within axis 0"),
        (lambda x: x[:, -4], "the index must lie within axis 1"),
        (lambda x: x if x > 0 else -x, "Python cannot branch on it: use ops.where"),
        (lambda x: x if x == x + 1 else -x, "Python cannot branch on it"),
        (lambda x: x * float(ops.sum(x)), "this tensor has no value until the fusion runs"),
        (lambda x: list(x), "cannot be iterated over"),
        (lambda x: np.ones(3) * x, "not a NumPy array: pass the array as an argument"),
    ],
)
def test_errors_point_at_the_line(body, message):
    with pytest.raises((FuserError, TypeError), match=message) as caught:
        jit(body)(np.ones((2, 3), np.float32))
    assert str(caught.value).startswith(f"{__file__}:{body.__code__.co_firstlineno}:")


def test_in_a_definition_equality_is_an_op_as_a_value_and_identity_as_a_truth():
    with FusionDefinition() as fd:
        a, b = fd.define_tensor([-1]), fd.define_tensor([3])
        before = fd.to_mlir()
        assert a == a and a != b and fd.fusion.inputs().index(b) == 1 and a not in [b, None]
        assert b.shape[0] == 3 and b.shape() == [3] and range(b.size(0)) == range(3)
        assert fd.to_mlir() == before
        with pytest.raises(FuserError, match="this scalar has no value until the fusion runs"):
            bool(a.size(0) == 3)
        fd.add_output(a == b)
        fd.add_output(ops.cast(a * (a != b) + (a == 1), DataType.Float)[1:])
    same, mixed = fd.execute(list(np.array([[1, 2, 1], [1, 5, 4]], np.float32)))
    assert (same.tolist(), mixed.tolist()) == ([True, False, False], [2, 2])


def test_repr_spells_operators_as_ops():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, 4])
        fd.add_output(x[1:-1, None, -1] * x.shape[0] // 2)
    assert "fd.ops.select(" in repr(fd)


def test_sizes_compute_as_pythons_integers():
    def scaled(x):
        n = x.shape[0]
        powers = [n**-1, 2**-n, 2**n, n ** (n - 4)]
        counts = [(n > 2) + (n > 1), True + (n > 4), (n > 4) - (n > 1), -(n > 1)]
        asked = [round(n / 2), round(n / 7, 1), len(f"{n * 3}"), len(str(n)), int(f"{n:03d}")]
        numbers = [*powers, *counts, *asked, *divmod(n, -2), *divmod(7, n)]
        return [*(x * number for number in numbers), *divmod(x, 2)]

    fast = jit(scaled)
    for size in (3, 5):
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_allclose(fast(x), scaled(x), rtol=1e-6)
