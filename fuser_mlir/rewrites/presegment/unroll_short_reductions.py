"""A reduction over a very short last axis, such as a pixel's channels, becomes elementwise math.

    %y = fuser.reduce max %x : [N, red 3]    ->    %y = maximum(maximum(x[:, 0], x[:, 1]), x[:, 2])

A reduction's vectors lie within one row, so rows of three would be read by element. An elementwise
kernel reads the rows of several results as one run of memory.
"""

from dataclasses import dataclass
from functools import partial, reduce

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.analysis.scaled_blocks import adds_blocks
from fuser_mlir.dialects.fuser import ReduceOp, SliceOp, SqueezeOp, TensorOp
from fuser_mlir.dialects.program import consult_sizes, unscheduled_functions
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ZERO, expr, product
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.patterns import Rewrite, apply_rules

_ROWS = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
_LENGTHS = (2, 3, 4)
_MIN_RESULTS = 1 << 16
"""With fewer results the launch takes longer than the reads, so the reduction stays as it is."""


def short_reduction(sizes: Sizes, op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if (
        not isinstance(op, ReduceOp)
        or op.domain
        or op.combiner.data not in _ROWS
        or adds_blocks(op)
    ):
        return None
    *kept, last = op.type.logical
    length, results = last.size.constant or 0, product(op.type.shape)
    if len(op.operands) > 1 or tuple(kept) != op.type.visible or length not in _LENGTHS:
        return None
    if not sizes.holds(at_most(_MIN_RESULTS, results), if_unknown=False):
        return None

    def element(position: int) -> SSAValue:
        start = (*[ZERO] * len(kept), expr(position))
        stop = (*op.type.shape, expr(position + 1))
        column = rewrite.insert(SliceOp.make(op.operands, start=start, stop=stop))
        return rewrite.insert(SqueezeOp.make([column], axes=(len(kept),)))

    row = _ROWS[op.combiner.data]
    result = reduce(partial(rewrite.apply, row), map(element, range(length)))
    # A sum starts from +0, so that of negative zeros is positive.
    return rewrite.apply(row, result, 0.0) if row == "add" and op.type.dtype.is_float else result


@dataclass(frozen=True)
class UnrollShortReductionsPass(ModulePass):
    """Turn a reduction over a last axis of 2 to 4 elements, in many rows, into elementwise math.

    That takes 65,536 rows or more.
    """

    name = "unroll-short-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                apply_rules(function, [partial(short_reduction, sizes)])
