"""Marks the f32 ops that may use the hardware's approximations.

Their errors are a few ulps of f32, far below the rounding of a 16-bit result. A value that decides
something, in a comparison, a rounding to an integer or an index, stays accurate.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ElementwiseOp, ReduceOp, TensorOp, type_of
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import Trait
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, constant_of, elementwise

_APPROXIMATED = {"exp", "sigmoid", "tanh", "rsqrt", "reciprocal", "div"}
"""`tanh` has no fast code of its own: its mark is for `one_plus_tanh`."""


def mark_approximate(fusion: Subgraph) -> None:
    exact = {value for value in fusion.outputs if type_of(value).dtype.itemsize != 2}
    for op in reversed(fusion.ops):
        row = op.ROW.name if isinstance(op, ElementwiseOp) else None
        needed = not exact.isdisjoint(op.results)
        jumps = isinstance(op, ElementwiseOp) and Trait.JUMPS in op.ROW.traits
        if needed or jumps or not all(dtype.is_float for dtype in op.dtypes):
            exact.update(op.operands)
        if op.type.dtype is not DType.F32:
            continue
        combiner = op.combiner.data if isinstance(op, ReduceOp) else None
        # The terms of a max-shifted sum are at most 1 and their sum at least 1.
        if combiner == "max_sum_exp" or (
            not needed and (row in _APPROXIMATED or combiner == "welford")
        ):
            op.update(approx=True)


def one_plus_tanh(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Uses 1 + tanh(z) = 2 sigmoid(2z), which takes two fast instructions and does not cancel."""
    if not elementwise(op.result, "add"):
        return None
    for one, other in (op.operands, op.operands[::-1]):
        if constant_of(one) == 1 and (tanh := elementwise(other, "tanh")) and tanh.approx:
            doubled = rewrite.apply("mul", tanh.operands[0], 2.0)
            return rewrite.apply("mul", rewrite.apply("sigmoid", doubled, approx=True), 2.0)
    return None


@dataclass(frozen=True)
class RelaxPrecisionPass(RulesPass):
    """Allow fast exp, reciprocal and rsqrt in values that reach only 16-bit outputs."""

    name = "relax-precision"
    RULES = (one_plus_tanh,)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in unscheduled_functions(op):
            mark_approximate(Subgraph.of(function))
        super().apply(ctx, op)
