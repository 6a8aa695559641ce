"""The scalar code of each elementwise op and cast."""

from collections.abc import Callable
from math import e, log2
from typing import NamedTuple

from xdsl.dialects import arith, builtin, math
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects.fuser.types import BUILTIN_TYPES
from fuser_mlir.domain.dtypes import Category, DType, Number
from fuser_mlir.lowering.builder import Builder, dtype_of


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
            result = self(name, *(self.cast(value, DType.F32) for value in values))
            return self.cast(result, dtype) if dtype_of(result) is DType.F32 else result
        if self.approx and dtype is DType.F32 and name in APPROXIMATIONS:
            return APPROXIMATIONS[name](self, *values)
        row = CODE[name]
        code = row.floats if dtype.is_float else row.integers
        if dtype is DType.BOOL:
            code = row.bools or code
        assert code is not None, f"{name} is not defined for {dtype}"
        return self.builder.op(code, *values) if isinstance(code, type) else code(self, *values)

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        source, build = dtype_of(value), self.builder
        if source is dtype:
            return value
        if source.is_reduced_float and dtype is not DType.F32:
            return self.cast(self.cast(value, DType.F32), dtype)
        if dtype is DType.BOOL:
            return self("ne", value, 0)
        if dtype.is_reduced_float and source is not DType.F32:
            if source is DType.BOOL:
                return self.cast(self.cast(value, DType.F32), dtype)
            return self.cast(build.intrinsic("round_to_odd", value, dtype=DType.F32), dtype)
        widens = source is DType.BOOL or dtype.itemsize > source.itemsize
        return build.op(
            _CASTS[source.category, dtype.category][widens], value, result=BUILTIN_TYPES[dtype]
        )


Code = type[Operation] | Callable[..., SSAValue]


class Row(NamedTuple):
    floats: Code | None
    integers: Code | None = None
    bools: Code | None = None
    """By default, as for integers."""


def _intrinsic(function: str) -> Code:
    return lambda m, *values: m.builder.intrinsic(function, *values)


def _comparison(ordered: str, signed: str, unsigned: str) -> Row:
    def compare(op: type[Operation], names: list[str], name: str) -> Code:
        predicate = IntegerAttr(names.index(name), 64)
        return lambda m, a, b: m.builder.op(op, a, b, result=builtin.i1, predicate=predicate)

    return Row(
        compare(arith.CmpfOp, arith.CMPF_COMPARISON_OPERATIONS, ordered),
        compare(arith.CmpiOp, arith.CMPI_COMPARISON_OPERATIONS, signed),
        compare(arith.CmpiOp, arith.CMPI_COMPARISON_OPERATIONS, unsigned),
    )


def _integer_division(op: type[Operation]) -> Code:
    """Defined for all operands, as in NumPy: a zero divisor gives 0, and overflow wraps."""

    def divide(m: Math, a: SSAValue, b: SSAValue) -> SSAValue:
        special = m("bitwise_or", m("eq", b, 0), m("eq", b, -1))
        usual = m.builder.op(op, a, m("where", special, 1, b))
        return m("where", special, m("mul", a, b) if op is arith.DivSIOp else 0, usual)

    return divide


CODE: dict[str, Row] = {
    "exp": Row(math.ExpOp),
    "log": Row(math.LogOp),
    "sqrt": Row(math.SqrtOp),
    "rsqrt": Row(math.RsqrtOp),
    "reciprocal": Row(lambda m, x: m("div", 1.0, x)),
    "tanh": Row(math.TanhOp),
    "sin": Row(math.SinOp),
    "cos": Row(math.CosOp),
    "erf": Row(math.ErfOp),
    "sigmoid": Row(lambda m, x: m("div", 1.0, m("add", m("exp", m("neg", x)), 1.0))),
    "neg": Row(arith.NegfOp, lambda m, x: m("sub", 0, x)),
    "abs": Row(math.AbsFOp, math.AbsIOp),
    "bitwise_not": Row(None, lambda m, x: m("bitwise_xor", x, -1)),
    "add": Row(arith.AddfOp, arith.AddiOp, arith.OrIOp),
    "sub": Row(arith.SubfOp, arith.SubiOp),
    "mul": Row(arith.MulfOp, arith.MuliOp, arith.AndIOp),
    "div": Row(arith.DivfOp, _integer_division(arith.DivSIOp)),
    "fmod": Row(_intrinsic("fmod"), _integer_division(arith.RemSIOp)),
    "minimum": Row(arith.MinimumfOp, arith.MinSIOp, arith.AndIOp),
    "maximum": Row(arith.MaximumfOp, arith.MaxSIOp, arith.OrIOp),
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
    "fma": Row(math.FmaOp),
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

# For each pair of categories: the op that narrows, and the one that widens.
_CASTS: dict[tuple[Category, Category], tuple[type[Operation], type[Operation]]] = {
    (Category.BOOL, Category.INTEGER): (arith.ExtUIOp, arith.ExtUIOp),
    (Category.BOOL, Category.FLOAT): (arith.UIToFPOp, arith.UIToFPOp),
    (Category.INTEGER, Category.INTEGER): (arith.TruncIOp, arith.ExtSIOp),
    (Category.INTEGER, Category.FLOAT): (arith.SIToFPOp, arith.SIToFPOp),
    (Category.FLOAT, Category.INTEGER): (arith.FPToSIOp, arith.FPToSIOp),
    (Category.FLOAT, Category.FLOAT): (arith.TruncFOp, arith.ExtFOp),
}
