"""A `jit` function works under JAX's transforms, and on a GPU is a part of XLA's program."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fuser_mlir import FuserError, jit, ops
from tests.support.libraries import each_library

jax = pytest.importorskip("jax")
jnp = jax.numpy
on_each_device = each_library("jax-cpu", "jax-cuda")


def normal(make, *shapes):
    rng = np.random.default_rng(0)
    return [make(rng.normal(size=shape).astype(np.float32)) for shape in shapes]


def gated(x, w, scale=1.0):
    xp = x.__array_namespace__()
    return xp.tanh(x * scale) * w / (x * x + 1).sum(-1, keepdims=True)


def sorted_product(x, w):
    """It has a library call between kernels, and saves indices of 64 bits."""
    xp = x.__array_namespace__()
    return xp.sort(xp.sin(x[1:] @ w.T), axis=-1).T * 2


def assert_same(transform, function, *args):
    with jax.default_matmul_precision("highest"):
        found, expected = (jax.tree.leaves(transform(f)(*args)) for f in (jit(function), function))
    for pair in zip(found, expected, strict=True):
        assert_allclose(*pair, 1e-4, 1e-5, strict=True)


def of_squares(function):
    return jax.grad(lambda *args: (function(*args) ** 2).sum(), (0, 1))


TRANSFORMS = {
    "jit": jax.jit,
    "grad": of_squares,
    "jit of grad": lambda f: jax.jit(of_squares(jax.checkpoint(f))),
    "vmap": lambda f: jax.vmap(f, (1, None)),
    "vmap of grad": lambda f: jax.vmap(of_squares(f), (0, None)),
    "second derivative": lambda f: of_squares(lambda *args: of_squares(f)(*args)[0]),
}


@on_each_device
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform(make, name):
    assert_same(TRANSFORMS[name], lambda x, w: gated(x, w, 0.5), *normal(make, (3, 4, 8), (8,)))


@on_each_device
def test_library_calls_views_and_saved_indices(make, library_products):
    assert_same(lambda f: jax.jit(of_squares(f)), sorted_product, *normal(make, (5, 8), (6, 8)))


@on_each_device
def test_floats_and_unused_results(make):
    (x,), pair = normal(make, (4,)), jit(lambda x, p: (x * p, x * x))
    assert_allclose(jax.grad(lambda x: pair(x, 3.0)[0].sum())(x), np.full(4, 3))
    assert_allclose(jax.jit(jax.grad(lambda p: pair(x, p)[0].sum()))(3.0), x.sum(), 1e-6)
    for p in (1.0, 2.0, 1.0, 2.0):
        assert_allclose(pair(x, p)[0], x * p)


@on_each_device
def test_what_is_refused_while_jax_traces(make):
    x, y = normal(make, (4,), (5,))
    with pytest.raises(FuserError, match="its rng_seed"):
        jax.jit(jit(lambda x: ops.rand_like(x)))(x)
    with pytest.raises(FuserError, match="sizes along axis 0 differ"):
        jax.jit(jit(lambda x, y: x + y))(x, y)


@pytest.mark.gpu
def test_on_a_gpu_there_is_one_custom_call_and_no_copy():
    x, w = normal(jnp.asarray, (8, 256), (256,))
    text = jax.jit(jit(gated)).lower(x, w).compile().as_text()
    assert text.count("custom-call(") == 1 and "copy(" not in text and "callback" not in text


@pytest.mark.gpu
def test_calls_are_in_order_with_those_of_jax():
    step, x = jit(lambda x: x + 1), jnp.zeros(1 << 24)
    for _ in range(20):
        x = step(x) + 1
    looped = jax.lax.fori_loop(0, 20, lambda _, x: step(x) + 1, x)
    assert (x == 40).all() and (looped == 80).all()


def test_an_unused_output_adds_nothing_to_a_gradient():
    pair = jit(lambda x: (x * 2, np.sqrt(x)))
    assert jax.grad(lambda x: pair(x)[0].sum())(jnp.zeros(2)).tolist() == [2, 2]


def test_an_error_has_the_users_line_and_not_one_of_jax():
    with pytest.raises(FuserError, match="returns no tensor") as caught:
        jax.jit(jit(lambda x: None))(jnp.zeros(2))
    assert caught.value.location.file == __file__
