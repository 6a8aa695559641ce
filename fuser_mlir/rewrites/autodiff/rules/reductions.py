"""Has the derivative of each combiner that reduces.

A formula takes the elements `x`, and the results and their gradients with the reduced axes put
back as broadcasts.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf
from operator import add
from typing import NamedTuple

from fuser_mlir.dialects.fuser import ReduceOp
from fuser_mlir.domain.symbolic.expr import Expr, product
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Term


class Reduction(NamedTuple):
    operands: Sequence[Term]
    results: Sequence[Term]
    axes: Sequence[int]
    shape: Sequence[Expr]

    @property
    def x(self) -> Term:
        return self.operands[0]


def _sum(g: Term, r: Reduction) -> Term:
    return g


def _product(g: Term, r: Reduction) -> Term:
    """Gives each element the product of the others, also where some are 0."""
    is_zero = r.x.equals(0)
    own_zero, factor = is_zero.cast(g.dtype), r.x.where(r.x.differs(0), 1)
    rest = factor.reduce("mul", r.axes).broadcast(r.axes) / factor
    zeros = r.x.where(is_zero).sum(r.axes) - r.x.where(
        is_zero
    )  # this 0 has the slope of a lone one
    others = own_zero.sum(r.axes) - own_zero
    return (g * rest).where(others.equals(0), (g * rest * zeros).where(others.equals(1)))


def _extremum(g: Term, r: Reduction) -> Term:
    """The elements that tie share the gradient."""
    wins = r.x.equals(r.results[0]) | r.x.differs(r.x)
    return (g / wins.cast(g.dtype).sum(r.axes)).where(wins)


def _at_position(g: Term, r: Reduction) -> Term:
    return g.where(r.operands[1].equals(r.results[1]))


def _weighted(g: Term, r: Reduction) -> Term:
    return (g * (r.x - r.results[0]).apply("exp")).where(r.x.differs(-inf))


def _mean(g: Term, r: Reduction) -> Term:
    return g / g.builder.size(product(r.shape[axis] for axis in r.axes), g.dtype)


def _squared_deviations(g: Term, r: Reduction) -> Term:
    return g * 2 * (r.x - r.results[0])


def _sum_of_exp(g: Term, r: Reduction) -> Term:
    return _weighted(g, r) - _extremum(g * r.results[1], r)


DERIVATIVES: dict[str, tuple[Callable[[Term, Reduction], Term], ...]] = {
    "add": (_sum,),
    "mul": (_product,),
    "max": (_extremum,),
    "min": (_extremum,),
    "log_sum_exp": (_weighted,),
    "welford": (_mean, _squared_deviations),
    "max_sum_exp": (_extremum, _sum_of_exp),
    "arg_max": (_at_position,),
    "arg_min": (_at_position,),
}
"""Each combiner has a formula for each of its results but counts and positions."""


def reduction(step: Step[ReduceOp], position: int) -> Term | None:
    op = step.op
    if len(step.operands) > 1 and not op.row.has_position:
        raise step.refusal("once it is split into partial states")
    axes = [axis.position for axis in op.type.logical if axis.is_reduction]
    shape = [axis.size for axis in op.type.logical]
    r = Reduction(step.operands, [y.broadcast(axes) for y in step.results], axes, shape)
    pairs = zip(DERIVATIVES[op.combiner.data], step.gradients, strict=False)
    parts = [formula(g.widened().broadcast(axes), r) for formula, g in pairs if g]
    return reduce(add, parts).sum_to(step.x, shape) if parts else None
