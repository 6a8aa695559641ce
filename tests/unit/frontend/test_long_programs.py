"""Loops that Python unrolls: the results are right, and the code grows in step with the program."""

from functools import reduce

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, jit, ops
from tests.support.defining import steps

STEPS = {
    "drop_last": (lambda x: x[:-1] * -1, 100),
    "pair_sum": (lambda x: (x[1:] + x[:-1]) * 0.5, 100),
    "laplacian": (lambda x: x[1:-1] + (x[2:] + x[:-2] - 2 * x[1:-1]) * 0.25, 30),
    "halves": (lambda x: x[: x.shape[0] // 2] + x[x.shape[0] // 2 :], 7),
    "even_and_odd": (lambda x: x[::2] - x[1::2], 7),
    "two_thirds": (lambda x: x[x.shape[0] // 3 :] + 1, 12),
}
SIGNAL = np.random.default_rng(0).normal(size=256)


def repeated(step, count):
    return lambda x: reduce(lambda x, _: step(x), range(count), x)


@pytest.mark.parametrize("name", STEPS)
def test_steps_that_each_derive_a_size_from_the_last(name):
    function = repeated(*STEPS[name])
    fast = jit(function)
    for x in SIGNAL, SIGNAL[:128]:
        np.testing.assert_allclose(fast(x), function(x), atol=1e-12)


def rolled(x, by):
    return (np.concatenate if isinstance(x, np.ndarray) else ops.cat)([x[by:], x[:by]])


def picked(x, index):
    return x[index] if isinstance(x, np.ndarray) else ops.index_select(x, index, 0)


@pytest.mark.parametrize(
    "step, count, end",
    [
        (lambda x, _: rolled(x, 1) - rolled(x, -1), 6, slice(None)),
        (lambda x, _: rolled(x, 1) - rolled(x, -1), 6, 3),
        (lambda x, index: (padded := picked(x, index))[2:] - padded[:-2], 8, slice(None)),
        (lambda x, _: rolled(x, 1), 16, slice(None)),
    ],
    ids=["periodic", "one_element_of_periodic", "reflected", "only_rolled"],
)
def test_steps_that_read_the_last_in_two_ways_do_not_double_the_kernel(step, count, end):
    """These have few ops, but one kernel would evaluate them thousands of times."""

    def function(x, index):
        return repeated(lambda x: step(x, index), count)(x)[end]

    arguments = SIGNAL[:8], np.array([1, *range(8), 6])
    fd, inputs = jit(function).definition_for(*arguments)
    np.testing.assert_allclose(fd.execute(inputs)[0], function(*arguments))
    assert len(steps(fd, inputs)) > 1


def test_a_stencil_that_runs_out_of_elements_gives_none():
    assert jit(repeated(STEPS["pair_sum"][0], 20))(SIGNAL[:12]).shape == (0,)


def test_python_can_branch_on_a_size_from_many_steps():
    def function(x):
        x = repeated(STEPS["pair_sum"][0], 12)(x)
        return x if x.shape[0] % 2 else -x

    fast = jit(function)
    for length in (20, 21, 20):
        np.testing.assert_allclose(fast(SIGNAL[:length]), function(SIGNAL[:length]))


def test_long_sizes_survive_the_text_of_a_definition():
    function = repeated(STEPS["laplacian"][0], 8)
    with FusionDefinition() as fd:
        fd.add_output(function(fd.define_tensor([-1], dtype=DataType.Double)))
    (result,) = FusionDefinition.from_mlir(fd.to_mlir()).validate([SIGNAL])
    np.testing.assert_allclose(result, function(SIGNAL))


@pytest.mark.parametrize("start", [27, -27])
def test_an_integer_that_is_iterated(start):
    def iterated(n, where):
        for _ in range(25):
            n = where(n % 2 == 0, n // 2, 3 * n + 1)
        return n

    with FusionDefinition() as fd:
        n = iterated(fd.define_scalar(dtype=DataType.Int), ops.where)
        fd.add_output(ops.full([abs(n)], n, DataType.Int))
    expected = iterated(start, lambda test, a, b: a if test else b)
    assert fd.execute([start])[0].tolist() == [expected] * abs(expected)


def test_reshapes_in_a_row_whose_sizes_are_all_inputs():
    shapes = [(2, 3, 4, 5), (6, -1, 2, 2), (-1, 1, 3, 8), (4, 5, -1, 1), (1, 120, 1, 1)]
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1] * 3)
        for shape in shapes:
            x = ops.reshape(x, fd.define_vector(len(shape))) + 1
        fd.add_output(x)
    values = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    np.testing.assert_array_equal(fd.execute([values, *shapes])[0], values.reshape(shapes[-1]) + 5)


def moving_sum(count):
    return lambda x: sum(x[i : i - count] for i in range(count)), [np.arange(count + 9.0)]


def sgd_step(count):
    arrays = [np.arange(2.0 + extra) for extra in range(count)]
    return lambda ps, gs: [p - 0.5 * g for p, g in zip(ps, gs, strict=True)], [arrays, arrays]


def pieces(count):
    return [np.full((1 + number % 3, 2), float(number)) for number in range(count)]


@pytest.mark.parametrize("program", [moving_sum, sgd_step])
def test_many_terms_and_many_outputs(program):
    function, arguments = program(110)
    for actual, expected in zip(jit(function)(*arguments), function(*arguments), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("count", [64, 65])
def test_many_pieces_joined_at_once_or_one_by_one(count):
    expected = np.concatenate(pieces(count))
    np.testing.assert_array_equal(jit(lambda xs: ops.cat(xs) * 1)(pieces(count)), expected)
    one_by_one = jit(lambda xs: reduce(lambda a, b: ops.cat([a, b]), xs))
    np.testing.assert_array_equal(one_by_one(pieces(count)), expected)


@pytest.mark.parametrize(
    "program, few",
    [
        (lambda count: (repeated(STEPS["pair_sum"][0], count), [SIGNAL]), 30),
        (moving_sum, 30),
        (lambda count: (ops.cat, [pieces(count)]), 70),
    ],
    ids=["stencil", "filter", "cat"],
)
def test_twice_the_program_gives_about_twice_the_text(program, few):
    def lengths(count):
        function, arguments = program(count)
        fd, inputs = jit(lambda *xs: function(*xs)).definition_for(*arguments)
        fd.execute(inputs)
        return np.array([len(fd.to_mlir()), len(fd.fec.get_scheduled_ir(inputs))])

    assert (lengths(2 * few) < 2.5 * lengths(few)).all()


def test_a_named_size_that_outgrows_64_bits_is_refused():
    def squared_often(x):
        return x * (repeated(lambda n: n * n // 2 + n % 7, 12)(x.shape[0]) % 1000)

    with pytest.raises(FuserError, match="does not fit 64 bits"):
        jit(squared_often)(np.ones(3))
