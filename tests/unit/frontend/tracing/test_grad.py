"""`grad`, `value_and_grad` and `custom_gradient` work within a trace, and so on any arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fuser_mlir import (
    FuserError,
    FusionDefinition,
    custom_gradient,
    grad,
    jit,
    ops,
    stop_gradient,
    value_and_grad,
)
from fuser_mlir.runtime.arrays.kinds import to_numpy
from tests.support.derivatives import check_gradients, gradients_of, on_reference, program_of
from tests.support.libraries import each_library

X = np.array([0.3, -1.2, 2.6])


@each_library("standard", "cupy", "jax-cpu", "jax-cuda")
def test_any_library(make):
    x = make(X.astype(np.float32))
    value, gradient = value_and_grad(lambda x: (x * x).sum())(x)
    assert type(gradient) is type(x)
    assert_allclose(to_numpy(value), X @ X, 1e-6)
    assert_allclose(to_numpy(gradient), 2 * X, 1e-6)


def test_containers_floats_and_auxiliary_results():
    def loss(parameters, scale, x):
        y = parameters["w"] * x * scale
        return y.sum(), y

    (of_parameters, of_scale), y = grad(loss, (0, 1), has_aux=True)(
        {"w": X, "unused": X}, 2.0, X + 1
    )
    assert_allclose(
        [of_parameters["w"], of_parameters["unused"], y], [2 * (X + 1), 0 * X, 2 * X * (X + 1)]
    )
    assert_allclose(of_scale, X @ (X + 1))


def test_a_training_step_is_one_function():
    @jit
    def step(w, rate):
        w -= rate * grad(lambda v: (v * v * w).sum())(w)

    step(w := X.copy(), 0.1)
    assert_allclose(w, X - 0.2 * X * X)


def test_a_change_in_what_the_function_reads_is_seen():
    powers = [2]
    slope = grad(lambda x: (x ** powers[0]).sum())
    assert_allclose(slope(X), 2 * X)
    powers[0] = 3
    assert_allclose(slope(X), 3 * X * X)


def test_a_size_that_turns_out_to_broadcast_is_guarded():
    slope = grad(lambda x: (x[2:] * x[:2]).sum())
    assert_allclose([*slope(np.arange(4.0)), *slope(np.arange(3.0))], [2, 3, 0, 1, 2, 2, 1])
    with FusionDefinition() as fd:
        fd.add_output(slope(fd.from_pytorch(X)))
    assert_allclose(fd.execute([np.arange(4.0)])[0], [2, 3, 0, 1])
    with pytest.raises(FuserError, match="grad: a size that is computed must not be 1"):
        fd.execute([X])


def test_second_derivatives():
    def loss(x, v):
        return (ops.softmax(x) @ v).prod() + ops.logsumexp(x) + x.var() + x.cumprod(1).sum()

    rng = np.random.default_rng(0)
    check_gradients(grad(loss, (0, 1)), rng.normal(size=(2, 3)), rng.normal(size=(3, 2)))
    check_gradients(grad(lambda x: x.prod()), np.array([2.0, 0.0, 0.0]))


@custom_gradient
def rounded(x):
    return x.round(), lambda g: g


@custom_gradient
def sine_and_cosine(x, scale, other):
    sine, cosine = np.sin(x) * scale, np.cos(x) * scale
    return (sine, cosine), lambda a, b: ((a * cosine - b * sine).clip(-1, 1), None)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda x: (rounded(x) * x).sum(), X + X.round()),
        (lambda x: rounded(rounded(x * 2) * 3).sum(), np.full(3, 6.0)),
        (lambda x: (stop_gradient(x) * x).sum(), X),
        (
            lambda x: sum(sine_and_cosine(x, 2, x)).sum(),
            (2 * np.cos(X) - 2 * np.sin(X)).clip(-1, 1),
        ),
        (lambda x: sine_and_cosine(x, 1, x)[1].sum(), -np.sin(X)),
    ],
)
def test_ones_own_gradient(loss, expected):
    assert_allclose(on_reference(grad(loss), X)[0], expected)
    assert_allclose(gradients_of(*program_of(loss, X), [np.ones(())])[0], expected)


def test_ones_own_gradient_is_compiled_only_where_it_is_needed():
    assert_allclose(
        [*sine_and_cosine(X, 1, X), grad(lambda x: rounded(x).sum())(X)],
        [np.sin(X), np.cos(X), [1] * 3],
    )


def _changes_its_argument(x):
    x += 1
    return x.sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (grad(lambda x: x), "must return a float of rank 0"),
        (grad(lambda x: x.argmax()), "must return a float of rank 0"),
        (grad(lambda x: x.sum(), 1), "there are 1 positional arguments"),
        (grad(lambda x: x.sum(), has_aux=True), "must return a pair"),
        (lambda x: grad(lambda n: n.sum())(x.argsort()), "only floats have gradients"),
        (grad(_changes_its_argument), "cannot be changed in place"),
        (custom_gradient(lambda x: x), "must return a pair"),
        (custom_gradient(lambda x: (x, lambda g: (g, g))), r"must return 1 gradient"),
        (
            grad(lambda x: custom_gradient(lambda y: (y, lambda g: g[:2]))(x).sum()),
            "sizes along axis 0",
        ),
        (
            grad(lambda x: custom_gradient(lambda y: (x * y, lambda g: g))(x).sum()),
            "not among its arguments",
        ),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(FuserError, match=message) as caught:
        jit(function)(X)
    assert caught.value.location.file == __file__
