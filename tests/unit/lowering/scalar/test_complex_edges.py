"""Complex functions agree with NumPy at zeros, infinities, NaN and the ends of the range."""

import numpy as np
import pytest

from fuser_mlir.lowering.scalar.complex_math import TRANSCENDENTAL
from tests.support.defining import define

FUNCTIONS = {
    **{name: getattr(np, name, None) for name in (*TRANSCENDENTAL, "abs") if name != "pow"},
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "reciprocal": lambda z: 1 / z,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "log1p": lambda z: np.where(
        abs(z) < 1e-8, np.where(z == 0, np.log1p(z), z - z * z / 2), np.log(z - -1)
    ),
}
SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 2.5, -0.5]
EXTREMES = [0.0, 1.0, -2.5, 1e-9, -1e-200, 1e-308, 1e20, -1e200, 1.7e308, 710.0, -1000.0]


def grid(parts, kind=np.complex128):
    return np.array([complex(re, im) for re in parts for im in parts], kind)


def assert_agree(got, want, inputs, signs):
    """Each part is judged on its own, and to the precision of the larger."""
    size = np.maximum(*(np.nan_to_num(abs(part(want)), posinf=0) for part in (np.real, np.imag)))
    limits = np.finfo(got.dtype)
    for a, b in ((got.real, want.real), (got.imag, want.imag)):
        agree = (
            (a == b)
            | np.isnan(a) & np.isnan(b)
            | (abs(a - b) <= 32 * limits.eps * size + limits.tiny)
        )
        is_open = np.isnan(want) | np.isnan(inputs)  # C leaves the signs beside a NaN open
        agree |= is_open & (a == -b) & np.isinf(a)
        agree &= is_open | (b != 0) | (a != 0) | (np.signbit(a) == np.signbit(b)) | (not signs)
        assert agree.all(), (inputs[~agree], got[~agree], want[~agree])


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_a_function_of_one_number(name):
    for z, signs in ((grid(SPECIALS), True), (grid(EXTREMES), False)):
        if signs:
            fd = define(lambda ops, x: getattr(ops, name)(x), z)
        assert_agree(fd.execute([z])[0], FUNCTIONS[name](z), z, signs)


@np.errstate(all="ignore")
def test_single_precision():
    z, names = grid(SPECIALS, np.complex64), ["exp", "sigmoid", "log2", "acosh", "atan"]
    fd = define(lambda ops, x: [getattr(ops, name)(x) for name in names], z)
    for name, got in zip(names, fd.execute([z]), strict=True):
        assert_agree(got, FUNCTIONS[name](z), z, True)


@pytest.mark.parametrize("name", ["mul", "div", "pow"])
@np.errstate(all="ignore")
def test_a_function_of_two_numbers(name):
    a, b = (each.ravel() for each in np.meshgrid(grid(SPECIALS), grid(SPECIALS)))
    if name == "pow":  # NumPy multiplies for these exponents, and torch does not
        a, b = (each[(b != 1) & (b != -1)] for each in (a, b))
    want = {"mul": np.multiply, "div": np.divide, "pow": np.power}[name](a, b)
    (got,) = define(lambda ops, x, y: getattr(ops, name)(x, y), a, b).execute([a, b])
    assert_agree(got, want, a + b, name != "pow")
