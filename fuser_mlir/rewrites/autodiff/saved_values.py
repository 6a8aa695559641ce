"""Chooses what the forward pass saves for the backward pass, which recomputes the rest.

The choice is a minimum cut in bytes. A tensor that is in memory anyway only has to be read, and any
other has to be written too. Elementwise ops and views are free to repeat. Reductions, scans and
products are not, except for the scores of a chain, which are cheaper to compute than to load. Nor
is a search for the element that a maximum has chosen, if its operand might round differently.
"""

from collections.abc import Collection, Sequence
from math import inf, prod

from xdsl.ir import SSAValue

from fuser_mlir.analysis.views import view_chain
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, definition, type_of
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.autodiff.minimum_cut import minimum_cut
from fuser_mlir.rewrites.autodiff.scores import chained_scores
from fuser_mlir.rewrites.autodiff.sweep import ancestors
from fuser_mlir.rewrites.autodiff.winners import finds_winners, is_reproducible

_READ, _WRITE = 16, 17
"""These are the costs of a byte. Writing costs a little more, as it also takes memory."""
_NOT_REPEATED = (
    fuser.AccumulatingOp,
    fuser.StandaloneOp,
    fuser.SegmentSetOp,
    fuser.CustomGradientOp,
)
_IN_REGISTERS = (fuser.ReduceOp, fuser.CustomGradientOp)


def choose_saved(
    ops: Sequence[TensorOp],
    outputs: Sequence[SSAValue],
    seeds: Collection[SSAValue],
    gradients: Sequence[SSAValue],
    sizes: Sizes,
) -> list[SSAValue]:
    """`ops` compute the outputs and, from the seeds, the gradients."""
    forward, late = ancestors(outputs), set(seeds)
    for op in ops:
        if not late.isdisjoint(op.operands):
            late.update(op.results)
    needed = ancestors(
        gradients, (op.result for op in ops if isinstance(op, fuser.CustomGradientOp))
    )
    ordered = dict.fromkeys([*(v for op in ops for v in (*op.operands, *op.results)), *gradients])
    early = [value for value in ordered if value in needed and value not in late]
    sinks = [v for op in ops if not late.isdisjoint(op.results) for v in op.operands] + [*gradients]

    forward |= {v for v in early if isinstance(v.owner, fuser.AttentionOp)}  # parts of one call
    products = [op for op in ops if isinstance(op, fuser.ProductOp) and op.result in forward]
    scores = chained_scores([op for op in ops if op.result in forward], sizes)
    operands = {view_chain(v)[0] for op in products for v in op.operands} - scores
    fixed = {v for v in early if not (op := definition(v)) or isinstance(op, _NOT_REPEATED)}
    fixed = {v for v in fixed if v in forward or not definition(v)} - scores
    fixed |= operands & _operands_of_late_products(ops, late)
    winners = {v for v in early if finds_winners(v) and not is_reproducible(v, fixed)}
    stored = {*operands, *outputs, *(v for v in fixed if not isinstance(v.owner, _IN_REGISTERS))}
    fixed, scores = fixed | winners, scores - winners
    overwritten = {op.target for op in ops if isinstance(op, fuser.UpdateOp)}

    def cost(value: SSAValue) -> float:
        if value in scores:
            return inf
        is_free = value in stored and value not in overwritten
        nbytes = prod(max(n.evaluate(sizes.typical()), 1) for n in type_of(value).shape)
        nbytes *= type_of(value).dtype.itemsize
        return nbytes * (_READ if is_free else _READ + _WRITE) + _is_view(value)

    costs = {value: cost(value) for value in early}
    repeated = ((op, v) for v in early if v not in fixed and (op := definition(v)))
    edges = [(operand, value) for op, value in repeated for operand in op.operands]
    return minimum_cut(
        costs, edges, [v for v in early if v in fixed], [v for v in sinks if v in costs]
    )


def _is_view(value: SSAValue) -> bool:
    return isinstance(value.owner, fuser.ViewOp | fuser.GradientMarkOp)


def _operands_of_late_products(ops: Sequence[TensorOp], late: set[SSAValue]) -> set[SSAValue]:
    """Returns what the backward pass would have to write to memory again, if it repeated it."""
    products = (op for op in ops if isinstance(op, fuser.ProductOp) and op.result in late)
    return {view_chain(operand)[0] for op in products for operand in op.operands}
