"""Emits the scalar code of each elementwise op and cast."""

from collections.abc import Callable
from math import e, log2
from typing import NamedTuple

from xdsl.dialects import arith, builtin, math
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects.fuser.types import BUILTIN_TYPES
from fuser_mlir.domain.tables.dtypes import Category, DType, Number
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.scalar.complex_math import ALGEBRAIC, TRANSCENDENTAL, Parts
from fuser_mlir.lowering.value_types import dtype_of


class Math:
    """Builds rows of the op table: `m("add", x, 1.0)`. Numbers take the last value's type."""

    def __init__(self, builder: Builder, approx: bool = False) -> None:
        self.builder, self.approx = builder, approx

    def __call__(self, name: str, *operands: SSAValue | Number) -> SSAValue:
        dtype = dtype_of([v for v in operands if isinstance(v, SSAValue)][-1])
        values = [
            v if isinstance(v, SSAValue) else self.builder.constant(v, dtype) for v in operands
        ]
        if dtype.is_reduced_float and name != "where":
            result = self(name, *(self.cast(value, dtype.for_math) for value in values))
            return self.cast(result, dtype) if dtype_of(result) is dtype.for_math else result
        if dtype.is_narrow_integer and name != "where":
            return self._narrow_integer(name, values, dtype)
        if dtype.is_complex and name != "where":
            return self._complex(name, values, dtype)
        if self.approx and dtype is DType.F32 and name in APPROXIMATIONS:
            return APPROXIMATIONS[name](self, *values)
        row = CODE[name]
        code = row.floats if dtype.is_float else row.integers
        code = {DType.U64: row.unsigned, DType.BOOL: row.bools}.get(dtype) or code
        assert code is not None, f"{name} is not defined for {dtype}"
        return self.builder.op(code, *values) if isinstance(code, type) else code(self, *values)

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        source, build = dtype_of(value), self.builder
        if source is dtype or dtype is DType.F4E2M1X2:  # a kernel holds pairs as bytes
            return value
        if source.is_narrow_integer and dtype is not DType.I32:
            wide = self.cast(value, DType.I32)
            return self.cast(self.cast(wide, DType.F32) if dtype.is_reduced_float else wide, dtype)
        if dtype.is_narrow_integer and source is not DType.I32:
            wide = self.cast(value, DType.I32)
            if source.category >= Category.FLOAT:  # a float saturates, where an integer wraps
                wide = self("minimum", self("maximum", wide, dtype.lowest), dtype.highest)
            return self.cast(wide, dtype)
        if source.is_reduced_float and dtype is not DType.F32:
            return self.cast(self.cast(value, DType.F32), dtype)
        if dtype is DType.BOOL:
            return self("ne", value, 0)
        if source.is_complex and not dtype.is_complex:
            return self.cast(self("real", value), dtype)
        if dtype.is_complex and not source.is_complex:
            return self("complex", self.cast(value, dtype.real), 0.0)
        if dtype.is_complex:
            return self("complex", *self._parts(value, dtype.real))
        if dtype.is_reduced_float and source is not DType.F32:
            if source is DType.BOOL:
                return self.cast(self.cast(value, DType.F32), dtype)
            return self.cast(build.intrinsic("round_to_odd", value, dtype=DType.F32), dtype)
        return build.op(_cast_op(source, dtype), value, result=BUILTIN_TYPES[dtype])

    def bitcast(self, value: SSAValue, dtype: DType) -> SSAValue:
        """MLIR's `bitcast` cannot go between 4 bits and 8."""
        if value.type == BUILTIN_TYPES[dtype]:
            return value
        if DType.F4E2M1 in (dtype, dtype_of(value)):
            name = "e2m1_of_bits" if dtype is DType.F4E2M1 else "bits_of_e2m1"
            return self.builder.intrinsic(name, value, dtype=dtype)
        return self.builder.op(arith.BitcastOp, value, result=BUILTIN_TYPES[dtype])

    def _narrow_integer(self, name: str, values: list[SSAValue], dtype: DType) -> SSAValue:
        """Computes in i32, as the hardware does, and wraps the result."""
        wide = [self.cast(value, DType.I32) for value in values]
        if name == "logical_right_shift":
            wide[0] = self("bitwise_and", wide[0], dtype.highest - dtype.lowest)
        result = self(name, *wide)
        return self.cast(result, dtype) if dtype_of(result) is DType.I32 else result

    def _complex(self, name: str, values: list[SSAValue], dtype: DType) -> SSAValue:
        formula = ALGEBRAIC.get(name) or TRANSCENDENTAL[name]
        precision = dtype.real if name in ALGEBRAIC else DType.F64
        result = formula(Math(self.builder), *(self._parts(value, precision) for value in values))
        if not isinstance(result, Parts):
            return result
        return self("complex", *(self.cast(part, dtype.real) for part in result))

    def _parts(self, value: SSAValue, dtype: DType) -> Parts:
        if isinstance(value.owner, complex_dialect.CreateOp):
            parts = list(value.owner.operands)
        else:
            part_type = BUILTIN_TYPES[dtype_of(value).real]
            getters = (complex_dialect.ReOp, complex_dialect.ImOp)
            parts = [self.builder.op(getter, value, result=part_type) for getter in getters]
        return Parts(*(self.cast(part, dtype) for part in parts))


Code = type[Operation] | Callable[..., SSAValue]


class Row(NamedTuple):
    floats: Code | None
    integers: Code | None = None
    bools: Code | None = None
    unsigned: Code | None = None
    """Bools and unsigned integers are by default like signed ones."""


def _intrinsic(function: str) -> Code:
    return lambda m, *values: m.builder.intrinsic(function, *values)


def _comparison(ordered: str, signed: str, unsigned: str) -> Row:
    def compare(op: type[Operation], names: list[str], name: str) -> Code:
        predicate = IntegerAttr(names.index(name), 64)
        return lambda m, a, b: m.builder.op(op, a, b, result=builtin.i1, predicate=predicate)

    return Row(
        compare(arith.CmpfOp, arith.CMPF_COMPARISON_OPERATIONS, ordered),
        compare(arith.CmpiOp, arith.CMPI_COMPARISON_OPERATIONS, signed),
        *[compare(arith.CmpiOp, arith.CMPI_COMPARISON_OPERATIONS, unsigned)] * 2,
    )


def _extremum(op: type[Operation], loses: str) -> Code:
    """Builds a maximum or a minimum. Against a constant other than 0 or NaN it is a selection.

    That is the same instruction, but NVRTC can share it and all that follows from it among the
    steps of a loop, which it does not for inline assembly.
    """

    def choose(m: Math, a: SSAValue, b: SSAValue) -> SSAValue:
        bound = b.owner.value if isinstance(b.owner, arith.ConstantOp) else None
        if isinstance(bound, FloatAttr) and abs(bound.value.data) > 0:
            return m("where", m(loses, a, b), b, a)
        return m.builder.op(op, a, b)

    return choose


def _integer_division(op: type[Operation]) -> Code:
    """Builds a division that is total, as in NumPy: a zero divisor gives 0, and overflow wraps."""

    def divide(m: Math, a: SSAValue, b: SSAValue) -> SSAValue:
        special = m("bitwise_or", m("eq", b, 0), m("eq", b, -1))
        usual = m.builder.op(op, a, m("where", special, 1, b))
        return m("where", special, m("mul", a, b) if op is arith.DivSIOp else 0, usual)

    return divide


def _unsigned_division(op: type[Operation]) -> Code:
    def divide(m: Math, a: SSAValue, b: SSAValue) -> SSAValue:
        return m("where", m("eq", b, 0), 0, m.builder.op(op, a, m("maximum", b, 1)))

    return divide


def _shift(op: type[Operation]) -> Code:
    """A count that is negative, or not below the width, shifts all the bits out."""

    def shift(m: Math, a: SSAValue, count: SSAValue) -> SSAValue:
        last = 8 * dtype_of(a).itemsize - 1
        fits = m("eq", m("bitwise_and", count, last), count)
        shifted = m.builder.op(op, a, m("where", fits, count, last))
        return shifted if op is arith.ShRSIOp else m("where", fits, shifted, 0)

    return shift


def _pair(m: Math, real: SSAValue, imaginary: SSAValue) -> SSAValue:
    complex_type = BUILTIN_TYPES[dtype_of(real).complex]
    return m.builder.op(complex_dialect.CreateOp, real, imaginary, result=complex_type)


_MATH_OPS = {op.name.removeprefix("math."): op for op in math.Math.operations}
_AS_IN_MATH = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf ceil floor trunc atan2 copysign fma"
)
_AS_IN_CUDA = "erfc erfinv erfcinv lgamma nextafter hypot"

# The real rows of the op table, and `copysign` and `hypot`, which other rows are made of.
CODE: dict[str, Row] = {
    **{name: Row(_MATH_OPS[name]) for name in _AS_IN_MATH.split()},
    **{name: Row(_intrinsic(name)) for name in _AS_IN_CUDA.split()},
    "round": Row(math.RoundEvenOp),
    "reciprocal": Row(lambda m, x: m("div", 1.0, x)),
    "sigmoid": Row(lambda m, x: m("div", 1.0, m("add", m("exp", m("neg", x)), 1.0))),
    "signbit": Row(lambda m, x: m("lt", m("copysign", 1.0, x), 0.0)),
    "neg": Row(arith.NegfOp, lambda m, x: m("sub", 0, x)),
    "abs": Row(math.AbsFOp, math.AbsIOp, unsigned=lambda m, x: x),
    "bitwise_not": Row(None, lambda m, x: m("bitwise_xor", x, -1)),
    "add": Row(arith.AddfOp, arith.AddiOp, arith.OrIOp),
    "sub": Row(arith.SubfOp, arith.SubiOp),
    "mul": Row(arith.MulfOp, arith.MuliOp, arith.AndIOp),
    "div": Row(
        arith.DivfOp, _integer_division(arith.DivSIOp), unsigned=_unsigned_division(arith.DivUIOp)
    ),
    "div_invariant": Row(_intrinsic("div_invariant")),
    "fmod": Row(
        _intrinsic("fmod"),
        _integer_division(arith.RemSIOp),
        unsigned=_unsigned_division(arith.RemUIOp),
    ),
    "pow": Row(math.PowFOp, _intrinsic("integer_power")),
    "gcd": Row(None, _intrinsic("gcd")),
    "complex": Row(_pair),
    "minimum": Row(_extremum(arith.MinimumfOp, "gt"), arith.MinSIOp, arith.AndIOp, arith.MinUIOp),
    "maximum": Row(_extremum(arith.MaximumfOp, "lt"), arith.MaxSIOp, arith.OrIOp, arith.MaxUIOp),
    "bitwise_left_shift": Row(None, _shift(arith.ShLIOp)),
    "bitwise_right_shift": Row(None, _shift(arith.ShRSIOp), unsigned=_shift(arith.ShRUIOp)),
    "logical_right_shift": Row(None, _shift(arith.ShRUIOp)),
    "bitwise_and": Row(None, arith.AndIOp),
    "bitwise_or": Row(None, arith.OrIOp),
    "bitwise_xor": Row(None, arith.XOrIOp),
    "eq": _comparison("oeq", "eq", "eq"),
    "ne": _comparison("une", "ne", "ne"),
    "lt": _comparison("olt", "slt", "ult"),
    "le": _comparison("ole", "sle", "ule"),
    "gt": _comparison("ogt", "sgt", "ugt"),
    "ge": _comparison("oge", "sge", "uge"),
    "where": Row(arith.SelectOp, arith.SelectOp),
}

_LOG2_E = log2(e)


def _fast_sigmoid(m: Math, x: SSAValue) -> SSAValue:
    decay = m.builder.intrinsic("ex2_approx_ftz", m("mul", x, -_LOG2_E))
    return m.builder.intrinsic("rcp_approx_ftz", m("add", decay, 1.0))


APPROXIMATIONS: dict[str, Callable[..., SSAValue]] = {
    "exp": lambda m, x: m.builder.intrinsic("ex2_approx_ftz", m("mul", x, _LOG2_E)),
    "sigmoid": _fast_sigmoid,
    "rsqrt": lambda m, x: m.builder.intrinsic("rsqrt_approx", x),
    "reciprocal": lambda m, x: m.builder.intrinsic("rcp_approx", x),
    "div": lambda m, a, b: m.builder.intrinsic("div_full", a, b),
}


def _cast_op(source: DType, target: DType) -> type[Operation]:
    is_unsigned = source is DType.BOOL or source.is_unsigned
    widens = target.itemsize > source.itemsize
    if source.is_float and target.is_float:
        return arith.ExtFOp if widens else arith.TruncFOp
    if source.is_float:
        return arith.FPToUIOp if target is DType.U64 else arith.FPToSIOp
    if target.is_float:
        return arith.UIToFPOp if is_unsigned else arith.SIToFPOp
    if widens:
        return arith.ExtUIOp if is_unsigned else arith.ExtSIOp
    return arith.BitcastOp if target.itemsize == source.itemsize else arith.TruncIOp
