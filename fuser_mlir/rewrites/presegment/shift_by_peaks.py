"""Shifts a chain's exponentials by the scores' own maximum, which alone can run online.

    c = maximum(max(x), sink)        m = max(x)
    exp(x - c)                   ->  exp(x - m) * exp(m - c)

The second factor is a row's scale, and so sinks past the product. The shift may also be a
log-sum-exp. A softmax over a concatenation, which is how models write sinks, is first taken apart.
"""

from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.analysis.chains import feeding_products, sources_of
from fuser_mlir.analysis.matching import row_of
from fuser_mlir.analysis.online import is_guard, weights_of
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    CatOp,
    CopyOp,
    ElementwiseOp,
    ExpandOp,
    ProductOp,
    ReduceOp,
    SliceOp,
    TensorOp,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.dialects.program import consult_sizes, device_of, unscheduled_functions
from fuser_mlir.domain.symbolic.expr import ZERO
from fuser_mlir.rewrites.expansion.tensors import Tensors, shape_of
from fuser_mlir.rewrites.patterns import apply_rules, has_domain, replace_results
from fuser_mlir.rewrites.presegment.chain_products import runs_chains, shifted_by
from fuser_mlir.rewrites.sized_rules import bound

_PIECEWISE = {"add": "add", "max": "maximum"}
"""These combiners map to the rows of the op table that join their results."""


def reshift(online: set[ReduceOp], op: TensorOp, t: Tensors) -> SSAValue | None:
    """A maximum that runs `online` in one chain is complete by the time another one reads it."""
    shifted = op.operands[0].owner
    if not isinstance(shifted, TensorOp) or row_of(shifted) != "sub" or weights_of(op):
        return None
    scores, shift = shifted.operands
    if not feeding_products(scores) or (peak := _peak_below(shift, scores)) is None:
        return None
    axes = peak.type.reduced_positions
    if peak in online or shape_of(shift) != [
        1 if a.is_reduction else a.size for a in peak.type.logical
    ]:
        return None
    weights = t("exp", shifted_by(peak.result, scores, axes, True, t))
    factor = t("exp", t("sub", t.broadcast(peak.result, *axes), shift))
    for user in users_of(op.result):
        if isinstance(user, ReduceOp) and user.combiner.data == "add" and user.type == peak.type:
            per_row = reduce(t.squeeze, reversed(axes), factor)
            replace_results(
                user, [t("mul", *t.reduce("add", [weights], *axes), per_row)], t.rewrite
            )
    return t("mul", weights, factor)


def _peak_below(shift: SSAValue, scores: SSAValue) -> ReduceOp | None:
    """Finds the scores' maximum behind a shift that only raises it, so that no factor overflows."""
    op = shift.owner
    if isinstance(op, ReduceOp):
        return op if op.combiner.data == "max" and list(op.operands) == [scores] else None
    if not isinstance(op, TensorOp):
        return None
    adds_logarithm = row_of(op) == "add" and any(row_of(v.owner) == "log" for v in op.operands)
    is_view = isinstance(op, BroadcastOp | ExpandOp | CopyOp)
    if not (is_view or adds_logarithm or is_guard(op) or row_of(op) == "maximum"):
        return None
    return next(filter(None, (_peak_below(operand, scores) for operand in op.operands)), None)


def by_pieces(cats: set[object], op: TensorOp, t: Tensors) -> SSAValue | None:
    """Applies an op to each piece of one of these concatenations. A new one joins the set."""
    cat = next((value.owner for value in op.operands if value.owner in cats), None)
    if not isinstance(cat, CatOp) or op.domain or len(op.results) > 1:
        return None
    axis, pieces = cat.axis.data, list(cat.operands)
    if isinstance(op, SliceOp):
        starts = accumulate((shape_of(piece)[axis] for piece in pieces), initial=ZERO)
        places = zip(pieces, starts, strict=False)
        wanted = shape_of(op.result), op.start.data[axis]
        return next((x for x, start in places if (shape_of(x), start) == wanted), None)
    if isinstance(op, ReduceOp) and op.combiner.data in _PIECEWISE:
        if op.type.reduced_positions != (axis,):
            return None
        results = (_reduced(op.combiner.data, piece, axis, t) for piece in pieces)
        return t.like(reduce(partial(t, _PIECEWISE[op.combiner.data]), results), op.result)
    others = [shape_of(value) for value in op.operands if value is not cat.result]
    if not isinstance(op, ElementwiseOp | CastOp) or any(s and s[axis] != 1 for s in others):
        return None
    if shape_of(op.result) != shape_of(cat.result):
        return None
    lined_up = ([piece if v is cat.result else v for v in op.operands] for piece in pieces)
    results = [t.add(type(op).make(each, op.type.dtype)) for each in lined_up]
    cats.add(joined := CatOp.make(results, axis=axis))
    return t.add(joined)


def _reduced(combiner: str, x: SSAValue, axis: int, t: Tensors) -> SSAValue:
    return t.squeeze(x, axis) if shape_of(x)[axis] == 1 else t.reduce(combiner, [x], axis)[0]


def _extends_scores(op: object) -> bool:
    """Matches a concatenation in which only the first piece comes from a product."""
    if not isinstance(op, CatOp) or has_domain(op.result):
        return False
    return [bool(feeding_products(piece)) for piece in op.operands][:2] == [True, False]


def _operand_sources(products: list[ProductOp]) -> set[object]:
    narrow = (op for op in products if op.operand_type().dtype.is_half_width_float)
    return set[object]().union(*(sources_of(*op.operands) for op in narrow))


@dataclass(frozen=True)
class ShiftByPeaksPass(ModulePass):
    """Rewrite a softmax with sinks, or by a log-sum-exp, into one whose maximum can run online."""

    name = "shift-by-peaks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not runs_chains(device := device_of(op)):
            return
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                products = Subgraph.of(function).products
                cats = set(filter(_extends_scores, _operand_sources(products)))
                if cats:
                    apply_rules(function, [bound(partial(by_pieces, cats), sizes, device)])
                sources = _operand_sources(products)
                if exps := {
                    op for op in sources if isinstance(op, TensorOp) and row_of(op) == "exp"
                }:
                    online = {weights.peak for op in exps if (weights := weights_of(op))}
                    apply_rules(
                        function, [bound(partial(reshift, online), sizes, device, only=exps)]
                    )
