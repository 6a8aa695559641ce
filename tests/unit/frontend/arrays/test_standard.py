"""A traced tensor follows the array API standard, as its strict implementation does."""

import array_api_strict as strict
import numpy as np
import pytest

from fuser_mlir import FuserError, jit
from tests.support.derivatives import on_reference

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.uniform(-0.9, 0.9, (3, 4)),
    "y": RNG.uniform(1.1, 3, (3, 4)),
    "v": np.array([-1.0, -0.0, 0.5, np.inf]),
    "i": RNG.integers(-3, 3, (3, 4)),
    "n": np.array([2, 0, 3, 3]),
}
UNARY = """abs acos asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan log1p
negative positive real reciprocal round sign signbit sin sinh square tan tanh trunc conj"""
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
logaddexp maximum minimum multiply nextafter not_equal remainder subtract"""
REDUCTIONS = "max mean min prod std sum var argmax argmin count_nonzero"
EXPRESSIONS = [
    ", ".join(f"xp.{name}(x)" for name in UNARY.split()),
    ", ".join(f"xp.{name}(x, y)" for name in BINARY.split()),
    *(
        f"xp.{n}(x), xp.{n}(x, axis=1), xp.{n}(x, axis=-2, keepdims=True)"
        for n in REDUCTIONS.split()
    ),
    *"""
xp.acosh(y), xp.log(y), xp.log2(y), xp.log10(y), xp.sqrt(y), xp.pow(y, x), xp.pow(2.0, x)
xp.hypot(v, v), xp.logaddexp(v, v), xp.logaddexp(-v, -v), xp.copysign(y, v), xp.sign(v / v)
xp.bitwise_and(i, n), xp.bitwise_or(i, n), xp.bitwise_xor(i, n), xp.bitwise_invert(i)
xp.bitwise_left_shift(i, n), xp.bitwise_right_shift(i, n), xp.floor_divide(i, 2), xp.remainder(i, 2)
xp.logical_and(x > 0, i > 0), xp.logical_or(x > 0, i > 0), xp.logical_xor(x > 0, i > 0)
xp.logical_not(x > 0), xp.imag(xp.conj(xp.astype(x, xp.complex128) * 1j))
xp.clip(x, -0.5, 0.5), xp.clip(x, max=y - 2), xp.where(x > 0, x, 1.0)
xp.all(x > -0.8, axis=0), xp.any(i, axis=1), xp.sum(x, axis=()), xp.var(x, correction=1)
xp.sum(i, dtype=xp.int32), xp.cumulative_sum(x, axis=1), xp.cumulative_prod(n, include_initial=True)
xp.diff(x), xp.diff(x, axis=0, n=2, prepend=y)
xp.arange(5), xp.arange(7, 1, -2), xp.arange(0.5, 2, 0.4), xp.arange(3, 1), xp.arange(x.shape[1])
xp.zeros((2, 3)), xp.ones(3, dtype=xp.int32), xp.full((2,), True), xp.empty((0, 2), device=x.device)
xp.zeros_like(i), xp.ones_like(x), xp.full_like(x, 2.5), xp.empty_like(x[:0, :])
xp.eye(3), xp.eye(2, 4, k=1, dtype=xp.int64), xp.linspace(0, 1, 5)
xp.linspace(1, 2, 4, endpoint=False)
xp.asarray([[1.5, 2], [3, 4]]), xp.asarray(3), xp.asarray(x, dtype=xp.float32), xp.tril(x)
xp.triu(x, k=1)
*xp.meshgrid(n, n[:2], n[:3]), *xp.meshgrid(n, n[:2], indexing="ij"), *xp.meshgrid(n)
*xp.broadcast_arrays(x[:, :1], v), xp.broadcast_to(v, (2, 4)), *xp.unstack(x)
xp.concat([x, y], axis=1), xp.concat([x, xp.astype(v, xp.float32)], axis=None)
xp.stack([x, y], axis=-1)
xp.expand_dims(x, axis=-1), xp.squeeze(x[:1, :], axis=0), xp.flip(x), xp.flip(x, axis=1)
xp.moveaxis(x[None, ...], 0, -1), xp.permute_dims(x, (1, 0)), xp.reshape(x, (2, -1)), x.T, x.mT
xp.repeat(x, 2), xp.repeat(x, 3, axis=0), xp.tile(x, (2, 1, 2)), xp.tile(x, (2,))
xp.roll(x, 5), xp.roll(x, -1, axis=1), xp.roll(x, (1, 4), axis=(0, 1))
xp.sort(x), xp.sort(i, axis=0, descending=True), xp.argsort(i), xp.argsort(i, descending=True)
xp.searchsorted(v, x), xp.searchsorted(xp.sort(n), n, side="right")
xp.take(x, n, axis=1), xp.take_along_axis(x, i), x[i, n]
x @ y.T, i @ n, xp.matmul(i, i.T), xp.matrix_transpose(x), xp.vecdot(x, y), xp.vecdot(x, y, axis=-2)
xp.tensordot(x, y), xp.tensordot(x, y, axes=0), xp.tensordot(x, y, axes=([0], [0]))
x * x.size + x.ndim + xp.pi, x.to_device(x.device) * xp.finfo(x.dtype).eps
i + xp.iinfo(xp.int8).max
xp.asarray([xp.isdtype(x.dtype, "numeric"), xp.isdtype(i.dtype, ("bool", "unsigned integer"))])
xp.asarray([xp.can_cast(xp.int8, xp.int16), xp.result_type(xp.float32, x) == xp.float64])
""".strip().splitlines(),
]


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda text: text[:40])
def test_it_agrees_with_the_strict_implementation(expression):
    def function(*arrays):
        names = dict(zip(ARRAYS, arrays, strict=True))
        return eval(f"[{expression}]", {"xp": arrays[0].__array_namespace__(), **names})

    with np.errstate(all="ignore"):
        expected = function(*map(strict.asarray, ARRAYS.values()))
    for found, wanted in zip(on_reference(function, *ARRAYS.values()), expected, strict=True):
        np.testing.assert_allclose(found, np.from_dlpack(wanted), 1e-12, 1e-12, strict=True)


def test_the_namespace_has_every_name():
    found = []
    jit(lambda x: found.append(x.__array_namespace__()) or x).definition_for(ARRAYS["x"])
    with strict.ArrayAPIStrictFlags(api_version=found[0].__array_api_version__):
        own = {name for name in strict.__all__ if "strict" in name.lower() or "__" in name}
        missing = set(strict.__all__) - own - set(vars(found[0]))
    assert missing <= {"uint32", "Device", "fft", "linalg", "broadcast_shapes", "isin"}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.__array_namespace__().nonzero(x),
        lambda x: x.__array_namespace__().unique_values(x),
        lambda x: np.where(x > 0),
        lambda x: np.repeat(x, x.argmax()),
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
    ],
)
def test_what_depends_on_the_data_is_refused_at_its_line(function):
    with pytest.raises(FuserError, match="depends on the data") as caught:
        jit(function)(ARRAYS["x"])
    assert caught.value.location[:2] == (__file__, function.__code__.co_firstlineno)
