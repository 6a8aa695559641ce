"""Every elementwise op on every element type, on edge values, against torch or NumPy."""

import itertools
import math

import numpy as np
import pytest
import torch

from fuser_mlir import DataType, FuserError, FusionDefinition, ParallelType, ops
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.op_table import COMBINERS, ELEMENTWISE
from fuser_mlir.frontend.data_type import category, storage
from fuser_mlir.lowering.cuda.spellings import C_TYPES
from fuser_mlir.lowering.scalar import complex_math, scalar_math
from fuser_mlir.lowering.scalar.combiners import COMBINER_CODE
from fuser_mlir.pipeline import run_passes
from fuser_mlir.reference import elementwise as reference_math
from fuser_mlir.runtime.arrays.kinds import to_numpy, to_torch
from fuser_mlir.tools.pass_lists import parse_passes

TYPES = [
    DataType[name]
    for name in "Bool Int32 Int UInt64 Float8_e4m3fn Float8_e5m2 Half BFloat16 Float Double "
    "ComplexFloat ComplexDouble Int8 UInt8 Int16 UInt16".split()
]
REALS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, -3.0, 0.3, 0.999, 1e-4, -1e-7, 7.25]
SPECIALS = [-20.0, 100.0, 6e4, 1e-40, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, -2, 3, -7, 12, 31, 32, 63, 64, 46341]
COMPLEX = [1, -1 + 0j, 1j, 0.5 - 0.25j, -2 + 3j, 2 + 0j, -3 - 0.5j, 1e-5 + 2e-5j, 0.1 + 4j, 6 - 7j]


def edge_values(data_type):
    dtype = storage(data_type)
    if dtype.category is Category.INTEGER:
        ends = [dtype.lowest, dtype.lowest + 1, dtype.highest, dtype.highest // 2 + 2]
        return np.concatenate([np.array(INTEGERS).astype(dtype.numpy), np.array(ends, dtype.numpy)])
    values = (
        [False, True] if dtype is DType.BOOL else COMPLEX if dtype.is_complex else REALS + SPECIALS
    )
    return convert(values, dtype)


def wide(array):
    """As a torch tensor in the widest type of its kind."""
    array = reference_math.widened(to_numpy(array))
    return torch.from_numpy(array.astype(np.int64) if array.dtype.kind in "iu" else array)


def in_torch(function, floats=False):
    def reference(*arrays):
        tensors = [wide(array) for array in arrays]
        if floats and arrays[0].dtype.kind in "biu":
            tensors = [torch.from_numpy(array.astype(np.float32)).double() for array in arrays]
        return function(*tensors).numpy()

    return reference


def by_kind(floats, integers):
    return lambda *arrays: (integers if arrays[0].dtype.kind in "biu" else floats)(*arrays)


def in_python(function):
    """On Python's unbounded integers, wrapped to the operands' type."""

    def reference(a, b):
        bits = 8 * a.itemsize
        results = [
            function(x, y, bits) % (1 << bits) for x, y in zip(a.tolist(), b.tolist(), strict=True)
        ]
        return np.array(results, f"u{a.itemsize}").view(a.dtype)

    return reference


def quotient(x, y, bits):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else 0


def power(x, y, bits):
    return pow(x, abs(y), 1 << bits) if y >= 0 or abs(x) == 1 else 0


def erfcinv(y):
    return -torch.special.ndtri(y / 2) / math.sqrt(2)


def keeps_integers(function):
    return by_kind(in_torch(function), lambda x: x)


B, I, F, C = Category  # noqa: E741
ANALYTIC = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid sin cos tan asin acos "
)
ANALYTIC += "atan sinh cosh tanh asinh acosh atanh"
# Name: the categories that it takes, its rule for the result type, and its reference.
UNARY = {
    **{n: ((B, I, F, C), "float", in_torch(getattr(torch, n), True)) for n in ANALYTIC.split()},
    **{
        n: ((B, I, F), "float", in_torch(getattr(torch, n), True))
        for n in "erf erfc erfinv lgamma".split()
    },
    "erfcinv": ((B, I, F), "float", in_torch(erfcinv, True)),
    **{
        n: ((B, I, F), "keep", keeps_integers(getattr(torch, n)))
        for n in "ceil floor trunc round".split()
    },
    "frac": ((I, F), "keep", by_kind(in_torch(torch.frac), np.zeros_like)),
    "neg": ((I, F, C), "widen", by_kind(in_torch(torch.neg), np.negative)),
    "abs": ((B, I, F, C), "real", by_kind(in_torch(torch.abs), np.abs)),
    "real": ((B, I, F, C), "real", np.real),
    "imag": ((C,), "real", np.imag),
    "set": ((B, I, F, C), "keep", np.copy),
    "relu": ((B, I, F), "keep", by_kind(in_torch(torch.relu), lambda x: x * (x > 0))),
    "silu": ((B, I, F, C), "keep", in_torch(lambda x: x * x.sigmoid())),
    "sign": (
        (B, I, F, C),
        "keep",
        by_kind(in_torch(lambda x: x.sgn().nan_to_num(0.0)), lambda x: (x > 0) * 1 - (x < 0)),
    ),
    "bitwise_not": ((B, I), "keep", np.invert),
    "signbit": ((B, I, F), "bool", by_kind(in_torch(torch.signbit), lambda x: x < 0)),
    **{
        n: ((B, I, F, C), "bool", in_torch(getattr(torch, n)))
        for n in "isfinite isinf isnan isreal logical_not".split()
    },
    **{n: ((B, I, F), "bool", in_torch(getattr(torch, n))) for n in ("isposinf", "isneginf")},
}
BINARY = {
    "add": ((B, I, F, C), "widen", by_kind(in_torch(torch.add), np.add)),
    "sub": ((I, F, C), "widen", by_kind(in_torch(torch.sub), np.subtract)),
    "mul": ((B, I, F, C), "widen", by_kind(in_torch(torch.mul), np.multiply)),
    "div": ((I, F, C), "widen", by_kind(in_torch(torch.div), in_python(quotient))),
    "truediv": ((B, I, F, C), "float", in_torch(torch.div, True)),
    "pow": ((I, F, C), "widen", by_kind(in_torch(torch.pow), in_python(power))),
    "fmod": ((I, F), "widen", lambda a, b: np.fmod(*map(reference_math.widened, (a, b)))),
    "mod": ((I,), "widen", np.fmod),
    "remainder": ((I, F), "widen", lambda a, b: np.remainder(*map(reference_math.widened, (a, b)))),
    "atan2": ((B, I, F), "float", in_torch(torch.atan2, True)),
    "nextafter": ((F,), "widen", np.nextafter),
    "complex": ((F,), "complex", in_torch(torch.complex)),
    "gcd": ((I,), "widen", in_python(lambda x, y, bits: math.gcd(x, y))),
    **{
        n: ((B, I, F), "widen", by_kind(in_torch(getattr(torch, n)), getattr(np, n)))
        for n in ("minimum", "maximum")
    },
    **{n: ((B, I), "widen", getattr(np, n)) for n in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    "bitwise_left_shift": (
        (I,),
        "widen",
        in_python(lambda x, n, bits: x << n if 0 <= n < bits else 0),
    ),
    "bitwise_right_shift": (
        (I,),
        "widen",
        in_python(lambda x, n, bits: x >> (n if 0 <= n < bits else bits)),
    ),
    "logical_right_shift": (
        (I,),
        "widen",
        in_python(lambda x, n, bits: x % (1 << bits) >> n if 0 <= n < bits else 0),
    ),
    "eq": ((B, I, F, C), "bool", np.equal),
    "ne": ((B, I, F, C), "bool", np.not_equal),
    "lt": ((B, I, F), "bool", np.less),
    "le": ((B, I, F), "bool", np.less_equal),
    "gt": ((B, I, F), "bool", np.greater),
    "ge": ((B, I, F), "bool", np.greater_equal),
    **{
        n: ((B, I, F, C), "bool", in_torch(getattr(torch, n)))
        for n in ("logical_and", "logical_or")
    },
}


def result_type(rule, dtype):
    widened = DType.F32 if dtype.is_reduced_float else dtype
    return {
        "keep": dtype,
        "real": dtype.real,
        "bool": DType.BOOL,
        "complex": dtype.complex,
        "widen": widened,
        "float": widened if dtype.category >= F else DType.F32,
    }[rule]


def mismatch(got, want, operands):
    """Floats may be a few units off in the last place. NaN and infinities must agree."""
    with np.errstate(all="ignore"):
        want = np.asarray(want).astype(got.dtype)
        if got.dtype.kind in "biu":
            wrong = got != want
        else:
            tolerance = {"float64": 1e-12, "complex128": 1e-12, "complex64": 2e-6}
            rtol = tolerance.get(got.dtype.name, 2e-6 if got.itemsize == 4 else 0)
            atol = 1e-300 if rtol and rtol < 1e-7 else 1e-38
            got, want = map(reference_math.widened, (got, want))
            wrong = ~np.isclose(got, want, rtol, atol, equal_nan=True)
    return [(*(x[at] for x in operands), got[at], want[at]) for at in np.flatnonzero(wrong)[:3]]


def run(fd, operands, data_type):
    """Unrolled code is slow to compile, so most types get one thread for each element."""
    if data_type is DataType.BFloat16:
        return fd.execute(operands)
    with fd:
        for output in fd.fusion.outputs():
            output.axis(0).parallelize(ParallelType.block_x)
    return fd.manual_execute(operands)


def is_defined(name, data_type, categories):
    is_too_narrow = name == "nextafter" and storage(data_type).is_reduced_float
    return category(data_type) in categories and not is_too_narrow


@pytest.mark.parametrize("data_type", TYPES, ids=lambda t: t.name)
@pytest.mark.parametrize("table", [UNARY, BINARY], ids=["unary", "binary"])
def test_ops_on_edge_values(table, data_type):
    values = edge_values(data_type)
    operands = [values] if table is UNARY else [x.ravel() for x in np.meshgrid(values, values)]
    names = [name for name, row in table.items() if is_defined(name, data_type, row[0])]
    with FusionDefinition(approximate=False) as fd:
        inputs = [fd.define_tensor([len(x)], dtype=data_type) for x in operands]
        for name in table:
            if name in names:
                fd.add_output(getattr(ops, name)(*inputs))
            else:
                with pytest.raises(FuserError, match=f"{name}: is"):
                    getattr(ops, name)(*inputs)
    problems = {}
    for name, got in zip(names, run(fd, operands, data_type), strict=True):
        _, rule, reference = table[name]
        assert got.dtype == result_type(rule, storage(data_type)).numpy, name
        if name != "silu" or category(data_type) >= F:
            with np.errstate(all="ignore"):
                problems[name] = mismatch(got, reference(*operands), operands)
    assert {name: found for name, found in problems.items() if found} == {}


@pytest.mark.filterwarnings("ignore:Casting")
@pytest.mark.parametrize("source", TYPES, ids=lambda t: t.name)
def test_casts_agree_with_torch(source):
    """Only where the value fits: torch leaves the rest undefined."""
    values = np.resize(edge_values(source), 64)  # enough for whole vectors
    with FusionDefinition() as fd:
        x = fd.define_tensor([len(values)], True, source)
        for target in TYPES:
            fd.add_output(ops.set(ops.cast(x, target)))
    for target, got in zip(TYPES, fd.execute([values]), strict=True):
        dtype, number = storage(target), reference_math.widened(values).real.astype(float)
        fits = np.full(len(values), True)
        if dtype.category is I and category(source) >= F:
            fits = (number >= max(dtype.lowest, -2e9)) & (number < min(dtype.highest, 2e9))
            if dtype.is_narrow_integer:
                saturated = np.nan_to_num(number).clip(dtype.lowest, dtype.highest)
                np.testing.assert_array_equal(got, np.trunc(saturated), target.name)
        elif dtype is DType.F8E4M3:
            fits = ~(np.abs(number) > 448)
            assert (np.abs(got[~fits].astype(float)) == 448).all()
        want = to_numpy(to_torch(values).to(getattr(torch, dtype.numpy.name)))
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(
            *(reference_math.widened(x[fits]) for x in (got, want)), target.name
        )


@pytest.mark.parametrize("data_type", TYPES, ids=lambda t: t.name)
def test_reductions_views_and_scalars_in_each_type(data_type):
    dtype, rng = storage(data_type), np.random.default_rng(0)
    x = rng.choice([1, 1, 1, 2] if dtype.category < F else [1, -1, 0.5, 2], (3, 40))
    x = (x * rng.choice([1, 1j], x.shape) if dtype.is_complex else x).astype(dtype.numpy)
    number = {B: True, I: 3, F: 1.5, C: 1.5 - 2j}[dtype.category]
    with FusionDefinition() as fd:
        t, scalar = fd.from_pytorch(x, static_sizes=True), fd.define_scalar(dtype=data_type)
        fd.add_output(ops.sum(t, [1]))
        fd.add_output(ops.prod(t, [0]))
        fd.add_output(ops.pad(ops.permute(t, [1, 0]), [1, 0], scalar))
        fd.add_output(ops.where(ops.eq(t, 1), t, ops.full([3, 1], number, data_type)))
        fd.add_output(ops.real(t) if dtype.is_complex else ops.max(t, [1]))
    exact = reference_math.widened(x)
    total = np.int64 if dtype.category < F else dtype.numpy
    wanted = [
        exact.sum(1).astype(total),
        exact.prod(0).astype(total),
        np.pad(exact.T, [(0, 0), (1, 0)], constant_values=number).astype(x.dtype),
        np.where(exact == 1, exact, number).astype(x.dtype),
        x.real if dtype.is_complex else exact.max(1).astype(x.dtype),
    ]
    for got, want in zip(fd.execute([x, number]), wanted, strict=True):
        np.testing.assert_array_equal(*map(reference_math.widened, (got, want)), strict=True)
        assert got.dtype == want.dtype


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float32, torch.complex64])
def test_ops_of_three_operands(dtype):
    triples = torch.tensor(list(itertools.product([-3, 0, 0.25, 1, 7.5], repeat=3)))
    a, b, c = (triples.T * (1 + 0.5j) if dtype.is_complex else triples.T).to(dtype)
    x, y, z = (wide(t) for t in (a, b, c))
    with FusionDefinition() as fd:
        t, u, v = map(fd.from_pytorch, (a, b, c))
        cases = [
            (ops.lerp(t, u, v), x + z * (y - x)),
            (ops.addcmul(t, u, v, 2.0), x + 2 * y * z),
        ]
        if not dtype.is_complex:
            cases += [
                (ops.clamp(t, -1, 2), x.clamp(-1, 2)),
                (ops.clamp(t, None, 0), x.clamp(max=0)),
                (ops.clamp(t, 3, 2), torch.full_like(x, 2)),
                (ops.threshold(t, -2.5, 9), torch.where(x <= -2.5, 9, x)),
            ]
        for output, _ in cases:
            fd.add_output(output)
    for got, (_, want) in zip(fd.execute([a, b, c]), cases, strict=True):
        torch.testing.assert_close(wide(got), want, rtol=1e-6, atol=1e-6)


def test_constant_exponents_keep_the_special_values_of_pow():
    x, exponents = edge_values(DataType.Float), [2, 3, 4, -1, 0.5, -0.5]
    with FusionDefinition() as fd:
        base = fd.from_pytorch(x)
        for exponent in exponents:
            fd.add_output(ops.pow(base, exponent))
    for got, exponent in zip(fd.execute([x]), exponents, strict=True):
        with np.errstate(all="ignore"):
            want = np.power(x.astype(float), np.full(len(x), float(exponent)))
        assert mismatch(got, want, [x]) == [], exponent
    assert "pow(" not in fd.fec.get_cuda_kernel([x])


@pytest.mark.parametrize("step", [ops.floor, ops.round, ops.sign, ops.frac, ops.signbit])
def test_what_feeds_a_step_is_never_approximated(step):
    def is_approximated(op):
        with FusionDefinition() as fd:
            fd.add_output(ops.cast(op(ops.exp(fd.define_tensor([4]))), DataType.Half))
        module = parse_module(fd.to_mlir())
        run_passes(module, parse_passes("relax-precision"))
        return "approx" in print_module(module)

    assert is_approximated(ops.neg) and not is_approximated(step)


def test_complex_variance_is_real():
    x = torch.randn(4, 70, dtype=torch.complex64, generator=torch.manual_seed(0)) + 3j
    with FusionDefinition() as fd:
        for output in ops.var_mean(fd.from_pytorch(x), [1]):
            fd.add_output(output)
    torch.testing.assert_close(fd.validate([x]), list(torch.var_mean(x, 1)))


def test_every_row_is_in_every_table():
    formulas = complex_math.ALGEBRAIC.keys() | complex_math.TRANSCENDENTAL.keys() | {"where"}
    for name, row in ELEMENTWISE.items():
        code = scalar_math.CODE.get(name, scalar_math.Row(None))
        assert (F in row.categories) <= (code.floats is not None), name
        assert (I in row.categories) == (code.integers is not None), name
        assert (C in row.categories) == (name in formulas), name
    assert reference_math.ELEMENTWISE.keys() == ELEMENTWISE.keys()
    assert ELEMENTWISE.keys() - UNARY.keys() - BINARY.keys() == {"where", "fma", "div_invariant"}
    assert COMBINERS.keys() == COMBINER_CODE.keys()
    folding = {name for name, row in COMBINERS.items() if row.folds_elements}
    assert folding == reference_math.REDUCTIONS.keys()
    assert C_TYPES.keys() == set(DType) - {DType.F4E2M1X2}, "a kernel sees pairs as bytes"
    assert C_TYPES.keys() - set(map(storage, TYPES)) == {DType.F4E2M1, DType.F8E8M0}
