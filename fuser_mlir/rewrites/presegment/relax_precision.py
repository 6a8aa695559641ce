"""Marks the f32 ops that may use the hardware's approximations.

Their errors are a few ulps of f32, far below the rounding of a 16-bit result. A value that decides
something, in a comparison, an index or a rounding to an integer or to 8 bits, stays accurate.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from fuser_mlir.analysis.matching import constant_of, elementwise
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    CastOp,
    ContractOp,
    ElementwiseOp,
    LibraryProductOp,
    ReduceOp,
    TensorOp,
    type_of,
)
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import Trait
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, apply_rules
from fuser_mlir.rewrites.presegment.merge_duplicates import MergeDuplicatesPass

APPROXIMATED = {"exp", "sigmoid", "tanh", "erf", "rsqrt", "reciprocal", "div"}
"""`tanh` and `erf` have no fast code of their own: their marks are for the rules below."""
_LOGIT_OF_ERF = (
    -3.76455115e-6,
    1.00773323e-4,
    -9.00021005e-4,
    -1.11727329e-3,
    0.206212936,
    2.25657433,
)
"""This polynomial in z^2 is a minimax fit to logit((1 + erf(z)) / 2) / z, highest power first."""
_SATURATED = 16.0
"""From this z^2 on, f32 cannot tell erf(z) from -1 or 1."""


def mark_approximate(fusion: Subgraph) -> None:
    exact = {value for value in fusion.outputs if type_of(value).dtype.itemsize != 2}
    for op in reversed(fusion.ops):
        row = op.ROW.name if isinstance(op, ElementwiseOp) else None
        needed = not exact.isdisjoint(op.results)
        jumps = isinstance(op, ElementwiseOp) and Trait.JUMPS in op.ROW.traits
        if needed or jumps or not all(d.is_float and d.itemsize > 1 for d in op.dtypes):
            exact.update(op.operands)
        rounds_sums = isinstance(op, CastOp) and isinstance(op.operands[0].owner, ContractOp)
        if (
            (rounds_sums or isinstance(op, LibraryProductOp))
            and op.type.dtype.is_half_width_float
            and not needed
        ):
            op.update(approx=True)
        if op.type.dtype is not DType.F32:
            continue
        combiner = op.combiner.data if isinstance(op, ReduceOp) else None
        # The terms of a max-shifted sum are at most 1 and their sum at least 1.
        if combiner == "max_sum_exp" or (
            not needed and (row in APPROXIMATED or combiner == "welford")
        ):
            op.update(approx=True)


def one_plus_tanh(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Uses 1 + tanh(z) = 2 sigmoid(2z), which takes two fast instructions and does not cancel."""
    tanh = elementwise(other, "tanh") if (other := _beside_one(op)) else None
    return rewrite.apply("mul", _sigmoid_for(tanh, rewrite), 2.0) if tanh and tanh.approx else None


def one_plus_erf(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Uses 1 + erf(z) = 2 sigmoid(z p(z^2)), which halves the instructions of an exact GELU."""
    erf = elementwise(other, "erf") if (other := _beside_one(op)) else None
    if not erf or not erf.approx:
        return None
    z = erf.operands[0]
    square = rewrite.apply("minimum", rewrite.apply("mul", z, z), _SATURATED)
    slope = rewrite.constant(_LOGIT_OF_ERF[0], DType.F32)
    for coefficient in _LOGIT_OF_ERF[1:]:
        slope = rewrite.apply("fma", slope, square, coefficient)
    sigmoid = rewrite.apply("sigmoid", rewrite.apply("mul", z, slope), approx=True)
    return rewrite.apply("mul", sigmoid, 2.0)


def one_minus_tanh_squared(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Uses 1 - tanh(z)^2 = 4 s (1 - s) with s = sigmoid(2z), if `one_plus_tanh` needs s anyway."""
    if elementwise(op.result, "sub") and constant_of(op.operands[0]) == 1:
        square = elementwise(op.operands[1], "mul")
    else:
        negated = elementwise(other, "neg") if (other := _beside_one(op)) else None
        square = negated and elementwise(negated.operands[0], "mul")
    if not square or square.operands[0] is not square.operands[1]:
        return None
    tanh = elementwise(square.operands[0], "tanh")
    if not (tanh and tanh.approx and any(_beside_one(use.operation) for use in tanh.result.uses)):
        return None
    sigmoid = _sigmoid_for(tanh, rewrite)
    return rewrite.apply(
        "mul", rewrite.apply("mul", sigmoid, 4.0), rewrite.apply("sub", 1.0, sigmoid)
    )


def _beside_one(op: Operation) -> SSAValue | None:
    """Returns `x` if the op is `1 + x`."""
    is_sum = isinstance(op, TensorOp) and elementwise(op.result, "add")
    pairs = (op.operands, op.operands[::-1]) if is_sum else ()
    return next((other for one, other in pairs if constant_of(one) == 1), None)


def _sigmoid_for(tanh: TensorOp, rewrite: Rewrite) -> SSAValue:
    return rewrite.apply("sigmoid", rewrite.apply("mul", tanh.operands[0], 2.0), approx=True)


@dataclass(frozen=True)
class RelaxPrecisionPass(RulesPass):
    """Allow fast exp, reciprocal and rsqrt in values that reach only 16-bit outputs."""

    name = "relax-precision"
    RULES = (one_plus_tanh, one_plus_erf)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        shares_sigmoids = False
        for function in unscheduled_functions(op):
            mark_approximate(Subgraph.of(function))
            shares_sigmoids |= apply_rules(function, [one_minus_tanh_squared])
        super().apply(ctx, op)
        if shares_sigmoids:
            MergeDuplicatesPass().apply(ctx, op)
