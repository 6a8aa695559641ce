"""Python's numbers and sizes beside tensors: the result is right, or the call is refused."""

import operator

import ml_dtypes
import numpy as np
import pytest
import torch

from fuser_mlir import DataType, FuserError, FusionDefinition, jit, ops
from fuser_mlir.frontend.recording import example_call
from fuser_mlir.runtime.arrays.kinds import to_numpy
from tests.support.defining import define
from tests.support.libraries import each_library

COMPARISONS = [getattr(operator, name) for name in "eq ne lt le gt ge".split()]
SMALL = np.array([1, 7], np.int32)


def same(got, want):
    assert [x.tolist() for x in got] == [np.asarray(x).tolist() for x in want]


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_an_integer_of_any_size_compares_exactly(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)

    def compare(x):
        pairs = [(x, high), (x, high + 1), (low - 1, x), (x, 2**64 + 1)]
        return [ops.cast(f(*pair), DataType.Bool) for f in COMPARISONS for pair in pairs]

    x = np.array([low, 1, high], dtype)
    pairs = [(x, high), (x, high + 1), (low - 1, x), (x, 2**64 + 1)]
    same(jit(compare)(x), [f(*pair) for f in COMPARISONS for pair in pairs])


def test_run_time_integers_compare_exactly():
    def compare(x, u, n, signed):
        wide = x.shape[0] * 2**31 + 1
        return [x == n, x < n, x == wide, x < wide, u > signed, signed == u, u >= x.shape[0] - 3]

    arrays = SMALL, np.array([0, 2**64 - 1], np.uint64), np.array(2**32 + 1), np.array([-1, -1])
    same(jit(compare)(*arrays), compare(*arrays))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x + n,
        lambda x, n: x % n,
        lambda x, n: x // n,
        lambda x, n: x << n,
        lambda x, n: ops.maximum(x, n),
        lambda x, n: ops.clamp(x, n),
        lambda x, n: ops.where(x > 1, x, n),
        lambda x, n: ops.threshold(x, 1, n),
        lambda x, n: ops.full([2], n, x.dtype),
        lambda x, n: ops.pad(x, [1, 0], n),
        lambda x, n: ops.iota(2, n, dtype=x.dtype),
        lambda x, n: ops.cumsum(x, 0, n),
        lambda x, n: ops.addcmul(x, x, x, n),
    ],
)
def test_an_integer_beyond_the_tensors_type_is_refused(function):
    sized = jit(lambda x: function(x, x.shape[0] * 2**31))
    for call in (
        lambda: jit(function)(SMALL, 2**32),
        lambda: jit(function)(SMALL, np.array(2**32)),
        lambda: sized(SMALL),
    ):
        with pytest.raises(FuserError, match=r"4294967296 does not fit DataType\.Int32") as caught:
            call()
        assert caught.value.location.file == __file__


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_scalar_input_is_checked_at_each_call(device):
    x = torch.tensor(SMALL, device=device)
    with FusionDefinition() as fd:
        fd.add_output(ops.maximum(fd.from_pytorch(x), fd.define_scalar(DataType.Int)))
    for _ in range(2):
        assert fd.execute([x, 3])[0].tolist() == [3, 7]
        with pytest.raises(FuserError, match="maximum: the integer 2147483648 does not fit"):
            fd.execute([x, 2**31])


def test_bounds_that_never_bind_and_values_in_memory_need_not_fit():
    def limited(x, wide):
        n = ops.sum(wide)
        bounded = ops.clamp(x, -(2**40), 2**31), ops.minimum(x, 2**70), ops.minimum(x, n)
        return *bounded, x % n, x // n + x, ops.clamp(x, None, n)

    results = jit(limited)(SMALL, np.array([2**32]))
    same(results, [SMALL] * 6)
    assert {x.dtype for x in results} == {SMALL.dtype}


def test_integers_beyond_63_bits_serve_floats_and_unsigned_tensors():
    def scaled(x, u):
        return x * 2**70, u & 2**64 - 2, x + 10**30

    arrays = np.ones(1), np.array([2**64 - 1], np.uint64)
    same(jit(scaled)(*arrays), scaled(*arrays))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_number_is_rounded_to_the_type_that_it_is_compared_with(dtype):
    x = np.array([0.1, 0.5, 2049], dtype)
    compare = jit(lambda x, p: [f(x, n) for f in COMPARISONS for n in (0.1, p, 2049)])
    same(compare(x, 0.1), [f(x, dtype(n)) for f in COMPARISONS for n in (0.1, 0.1, 2049)])
    same(define(lambda ops, t: ops.eq(0.1, t), x).execute([x]), [[True, False, False]])


def test_a_number_beyond_a_reduced_floats_range_is_not_rounded_into_it():
    x = np.array([448], ml_dtypes.float8_e4m3fn)
    tests = jit(lambda x, p: [ops.isinf(x), x < 1000, x < p, x == 450])
    same(tests(x, 1000.0), [[False], [True], [True], [True]])


def test_sizes_compute_without_limit():
    def scaled(x):
        n = x.shape[0]
        numbers = [n**50, n**8, n**8 % 7, 2 ** (n * 30), 1 << n * 30, n * 2**70, 2**70 // n]
        numbers += [-(n**50), n**50 // n**49, n * n * 2**60 + 1, 1 / n, n**50 > 2**70, n * 2**31]
        return [x[:1] * number for number in numbers]

    fast = jit(scaled)
    for size in (2, 3):
        np.testing.assert_allclose(fast(np.ones(size)), scaled(np.ones(size)), rtol=1e-15)
    eighth = jit(lambda x: x[:1] * x.shape[0] ** 8)
    assert [eighth(np.ones(n))[0] for n in (2, 300, 3)] == [2.0**8, 300.0**8, 3.0**8]
    assert eighth.definition_for(np.ones(2))[0] is eighth.definition_for(np.ones(5))[0]


@pytest.mark.parametrize(
    "divide",
    [lambda n: 5 // n, lambda n: 5 % n, lambda n: 5 / n, lambda n: n**-1, lambda n: n**-0.5],
)
def test_a_size_that_divides_by_zero(divide):
    def shifted(x):
        return x + divide(x.shape[0] - 3)

    fast, fd = jit(shifted), define(lambda ops, x: shifted(x), np.ones(4))
    same([fast(np.ones(4)), *fd.execute([np.ones(4)])], [shifted(np.ones(4))] * 2)
    with pytest.raises(ZeroDivisionError, match=__file__):
        fast(np.ones(3))
    with pytest.raises(FuserError, match="divided by zero"):
        fd.execute([np.ones(3)])


@pytest.mark.parametrize("grow", [lambda n: n**8, lambda n: n**10, lambda n: 1 << n])
def test_a_definition_refuses_sizes_that_overflow(grow):
    fd = define(lambda ops, x: x * grow(x.shape[0]), np.ones(2))
    assert fd.execute([np.ones(2)])[0][0] == grow(2)
    with pytest.raises(FuserError, match="overflow"):
        fd.execute([np.ones(300)])


def test_an_integer_tensor_has_no_negative_powers():
    with pytest.raises(FuserError, match="no negative powers"):
        jit(lambda x: x**-1)(SMALL)


def test_a_float_bound_promotes_an_integer_tensor_in_jit():
    mixed = jit(lambda x: [ops.clamp(x, 1.5), ops.threshold(x, 1, 0.5), ops.addcmul(x, x, x, 0.5)])
    same(mixed(SMALL), [[1.5, 7], [0.5, 7], [1.5, 31.5]])
    np.testing.assert_allclose(jit(ops.silu)(SMALL), SMALL / (1 + np.exp(-SMALL)), rtol=1e-6)


def test_a_number_of_another_kind_is_taken_if_nothing_is_lost():
    def filled(x, i):
        padded = [ops.pad(x, [1, 0], 0), ops.pad(i, [1, 0], 2.0), ops.pad(i > 1, [1, 0], 1)]
        return *padded, ops.iota(2, 1, 2, x.dtype), ops.complex(x, 1)

    wanted = [[0, 1], [2, 1, 7], [True, False, True], [1, 3], [1 + 1j]]
    same(jit(filled)(np.ones(1, np.float32), SMALL), wanted)
    with pytest.raises(FuserError, match="cannot pad"):
        jit(lambda i: ops.pad(i, [1, 0], 0.5))(SMALL)


@pytest.mark.parametrize("float32", [torch.float32, np.float32, np.dtype("f4"), "float32"])
def test_a_type_equals_that_of_a_library(float32):
    assert DataType.Float == float32 and float32 == DataType.Float
    assert DataType.Double != float32 and float32 != DataType.Null
    assert DataType.BFloat16 == torch.bfloat16 and DataType.Bool == torch.bool
    assert DataType.Double not in (None, "other", object, np.floating, 0)
    doubled = jit(lambda x: x * (2 if x.dtype in (float32, torch.half) else 1))
    assert [doubled(np.ones(1, dtype))[0] for dtype in "fd"] == [2, 1]


def test_a_type_equals_that_of_jax():
    jnp = pytest.importorskip("jax.numpy")
    assert DataType.BFloat16 == jnp.bfloat16 and jnp.float32 == DataType.Float != jnp.float16


_TOLERANCES = {torch.float64: 2}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (x.dtype in {torch.float16, torch.float64}),
        lambda x: x * _TOLERANCES.get(x.dtype, 1),
        lambda x: x * (x.dtype is torch.float64),
        lambda x: x * (x.dtype is not np.float64),
    ],
)
def test_a_test_of_a_type_that_could_never_match_is_refused(function):
    with pytest.raises(FuserError, match="matches a library's type with ==") as caught:
        jit(function)(np.ones(1))
    assert caught.value.location.line == function.__code__.co_firstlineno


def test_own_types_can_be_keys():
    table = {DataType.Double: np.float32}
    assert jit(lambda x: x * table.get(x.dtype)(2 if x.dtype is x.dtype else 0))(np.ones(1)) == 2


def _biased(x):
    bias = ops.where(x > 0, 0.0, -1e9)
    ramp = ops.cos(ops.iota(x.shape[0]) * 0.1)
    return x + bias, x * ramp, x + (1 - (x > 0)) * -1e9, x + ops.exp(bias)[::1], x * (x > 0) * 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pythons_floats_take_the_precision_of_the_tensors_beside_them(dtype):
    x = np.array([0.3, -0.7], dtype)
    results = jit(_biased)(x)
    assert {result.dtype for result in results} == {x.dtype}
    np.testing.assert_array_equal(results[1], x * np.cos([0, 0.1]).astype(dtype))
    assert define(lambda ops, t: _biased(t)[0], x).execute([x])[0].dtype == np.float64


def test_an_op_that_does_not_promote_takes_pythons_floats_too():
    def joined(x):
        signs = ops.where(x > 0, 1.0, -1.0)
        return signs @ x, ops.cat([signs, x])

    results = jit(joined)(np.array([2, -3], np.float32))
    same(results, [5, [1, -1, 2, -3]])
    assert [result.dtype for result in results] == [np.float32] * 2


def test_a_double_that_is_asked_for_stays_one():
    asked = jit(lambda x: x + ops.cast(ops.where(x > 0, 0.1, 0.2), DataType.Double))
    assert asked(torch.ones(1)).dtype == torch.float64


def test_pythons_floats_alone_are_returned_as_the_library_would():
    mask = jit(lambda x: ops.where(x > 0, 0.1, 0.2))
    assert mask(torch.ones(1)).dtype == torch.float32
    assert mask(np.ones(1, np.float32))[0] == mask(torch.ones(1).double()).item() == 0.1
    assert jit(lambda i: i + 0.5)(torch.tensor([2**40])).item() == 2**40 + 0.5


@each_library("jax-cpu", "jax-cuda")
def test_a_mask_with_jax(make):
    weak = jit(lambda x: (ops.where(x > 0, 0.0, -1e9), x.shape[0] / 2))
    assert [to_numpy(y).dtype for y in weak(make(np.ones(1, np.float32)))] == [np.float32] * 2


def test_a_branch_on_an_iterated_float_computes_each_op_once(monkeypatch):
    folds, fold = [], example_call.fold
    monkeypatch.setattr(example_call, "fold", lambda *row: folds.append(0) or fold(*row))

    @jit
    def scale(x, p):
        for _ in range(100):
            p = p * (2 - p * 0.5)
        return x * p if p > 0 else x

    scale.definition_for(np.ones(2), 0.5)
    assert len(folds) == 3 * 100 + 1
