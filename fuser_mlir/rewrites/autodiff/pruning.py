"""Drops the part of a backward pass that belongs to outputs which no one has used.

Zeros for their gradients would not do, since zero times an infinite slope is NaN. The pass is
linear in the gradients that it takes, so whatever is computed from the unused ones alone is zero.
"""

from collections.abc import Mapping

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import row_of
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import CustomGradientOp, GradientOp, TensorOp
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.autodiff.sweep import ops_of_formula
from fuser_mlir.rewrites.autodiff.terms import Builder, Term
from fuser_mlir.rewrites.signatures import outputs_of, remove_unused_ops, set_outputs


def can_prune(forward: FuncOp) -> bool:
    """A custom gradient need not be linear, so one that takes several must be given their zeros."""
    ops = Subgraph.of(forward).ops
    formulas = (g for op in ops if isinstance(op, CustomGradientOp) for _, g in op.pairs)
    return all(
        sum(isinstance(op, GradientOp) for op in ops_of_formula(g, ops)) < 2 for g in formulas
    )


def prune(backward: FuncOp, is_used: Mapping[int, bool]) -> list[int]:
    """Takes a flag for each input that is a gradient. Returns the outputs that remain."""
    live: set[SSAValue] = {backward.args[at] for at, flag in is_used.items() if flag}
    dead: set[SSAValue] = {backward.args[at] for at, flag in is_used.items() if not flag}
    for op in Subgraph.of(backward).ops:
        if not live.isdisjoint(op.operands):
            live.add(_without(dead, op, backward) if dead.intersection(op.operands) else op.result)
            live.update(op.results)
        elif not dead.isdisjoint(op.operands):
            dead.update(op.results)
    outputs = outputs_of(backward)
    remaining = [position for position, output in enumerate(outputs) if output not in dead]
    set_outputs(backward, [outputs[position] for position in remaining])
    remove_unused_ops(backward)
    return remaining


def _without(dead: set[SSAValue], op: TensorOp, backward: FuncOp) -> SSAValue:
    """Makes an op take its dead operands for zero, and returns what now stands for its result."""
    others = [operand for operand in op.operands if operand not in dead]
    builder = Builder(backward, Sizes(), before=op)
    if row_of(op) == "add" and others[0].type == op.result.type:
        op.result.replace_all_uses_with(rest := Term(builder, others[0]).copy().value)
        return rest
    never = builder.constant(False, DType.BOOL)
    for position, operand in enumerate(op.operands):
        if operand in dead:  # unlike a new tensor of zeros, a choice keeps the operand's type
            op.operands[position] = Term(builder, operand).where(never).value
    return op.result
