"""Removes the ops that steer differentiation, which is over once a fusion is compiled."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriteWalker

from fuser_mlir.dialects.fuser import GradientMarkOp, TensorOp
from fuser_mlir.rewrites.patterns import Rewrite, RulePattern


def marked_value(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    return op.operands[0] if isinstance(op, GradientMarkOp) else None


def remove_gradient_marks(function: FuncOp) -> None:
    """Leaves the unused ops, whose requirements on sizes are yet to be checked."""
    if any(isinstance(op, GradientMarkOp) for op in function.body.block.ops):
        PatternRewriteWalker(RulePattern([marked_value])).rewrite_region(function.body)
