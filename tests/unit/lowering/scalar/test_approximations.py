"""The error bounds and the subnormal behaviour that `docs/numerics.md` states."""

import math

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition

TINY = float(np.finfo(np.float32).tiny)
EXPONENTS = np.linspace(-87, 87, 20001, dtype=np.float32)
POSITIVE = np.geomspace(1e-37, 1e37, 20001).astype(np.float32)


def approximate(op, *operands):
    names = [f"%x{position}" for position in range(len(operands))]
    fd = FusionDefinition.from_mlir(f"""
        !v = !fuser.tv<[N], f32>
        func.func @f({", ".join(f"{name}: !v" for name in names)}) -> !v {{
          %y = fuser.{op} {", ".join(names)} approx : !v
          func.return %y : !v
        }}""")
    (result,) = fd.execute(operands)
    assert "_approx" in (source := fd.fec.get_cuda_kernel(operands)) or "div_full" in source
    return result


@pytest.mark.parametrize(
    ("op", "formula", "operands", "ulps"),
    [
        ("exp", np.exp, [EXPONENTS], 3 + 1.2 * abs(EXPONENTS)),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), [EXPONENTS], 5 + 1.2 * abs(EXPONENTS)),
        ("reciprocal", np.reciprocal, [POSITIVE], 2),
        ("rsqrt", lambda x: x**-0.5, [POSITIVE], 3),
        ("div", np.divide, [np.sqrt(POSITIVE), POSITIVE], 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_bound(op, formula, operands, ulps):
    exact = formula(*(x.astype(np.float64) for x in operands))
    error = abs(approximate(op, *operands) - exact) / exact
    assert (error / (ulps * 2.0**-23)).max() <= 1


@pytest.mark.parametrize("op", ["exp", "sigmoid"])
def test_subnormal_results_become_zero(op):
    below, above = approximate(op, np.float32([-88, -87]))
    assert below == 0 and above > TINY


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("reciprocal", [2.0**127], 2.0**-127),
        ("rsqrt", [2.0**-140], 2.0**70),
        ("div", [2.0**-130, 4.0], 2.0**-132),
    ],
)
def test_subnormals_survive(op, operands, expected):
    result = approximate(op, *(np.float32([x]) for x in operands))[0]
    assert float(result) / expected == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("negated", [False, True])
def test_the_gradient_of_gelu_takes_its_tanh_from_one_sigmoid(negated):
    x = np.linspace(-12, 12, 4001, dtype=np.float32)
    with FusionDefinition() as fd:
        t = fd.ops.tanh(z := fd.from_pytorch(x))
        slope = -(t * t) + 1.0 if negated else 1.0 - t * t
        fd.add_output(fd.ops.cast(1.0 + t + z * slope, DataType.Half))
    exact = 1 + np.tanh(x.astype(float)) + x / np.cosh(x.astype(float)) ** 2
    np.testing.assert_allclose(fd.execute([x])[0], exact, rtol=1e-3, atol=3e-7)
    assert "tanh" not in fd.fec.get_scheduled_ir([x]).partition("func.func private")[2]


def test_one_plus_erf_is_a_sigmoid_only_for_16_bits():
    z = np.float32([*np.linspace(-9, 9, 20001), -np.inf, np.inf, 1e30, np.nan])
    exact = np.array([math.erfc(-float(x)) for x in z])
    for dtype, relative in ((DataType.Half, 2**-15), (DataType.Float, 2**-22)):
        with FusionDefinition() as fd:  # only the difference is rounded
            total = 1.0 + fd.ops.erf(fd.from_pytorch(z))
            fd.add_output(fd.ops.cast(total - fd.from_pytorch(z), dtype))
        (error,) = fd.execute([z, np.nan_to_num(exact).astype(np.float32)])
        assert (abs(error) <= relative * exact + 2**-23)[:-1].all() and np.isnan(error[-1])
        assert ("ex2" in fd.fec.get_cuda_kernel([z, z])) == (dtype is DataType.Half)
