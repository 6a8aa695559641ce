"""The gradient of a scan is a linear recurrence that runs backward.

With y[i] = f(y[i - 1], x[i]), all that reaches y[i] is r[i] = g[i] + carry[i + 1] * r[i + 1], where
`carry` is the slope of f in its first operand. Then x[i] gets r[i] times the slope in the second.
"""

from collections.abc import Callable
from functools import reduce
from math import inf
from operator import add

from fuser_mlir.dialects.fuser import ScanOp
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Term


class Scan:
    """Holds a scan's operands and results, in the type of the math and with all their sizes."""

    def __init__(self, step: Step[ScanOp], position: int) -> None:
        self.axis, self.position = step.op.axis.data, position
        self.operands = [x.widened().expand(step.y.shape) for x in step.operands]
        self.results = [y.widened() for y in step.results]
        self.x, self.y = self.operands[0], self.results[0]

    def previous(self, y: Term, first: float) -> Term:
        return y.shifted(self.axis, 1, first)

    def backward(self, g: Term, carry: Term | None = None) -> Term:
        """Returns `r`. Without a `carry`, that is 1."""
        state = [g] if carry is None else [carry.cast(g.dtype).shifted(self.axis, -1, 0), g]
        operands = [x.flip(self.axis).value for x in state]
        combiner = "add" if carry is None else "affine"
        op = ScanOp.make(operands, None, (), len(state), combiner=combiner, axis=self.axis)
        return Term(g.builder, g.builder.add(op).siblings[-1]).flip(self.axis)


def _sum(g: Term, s: Scan) -> Term:
    return s.backward(g)


def _product(g: Term, s: Scan) -> Term | None:
    return None if s.position else s.backward(g, s.x) * s.previous(s.y, 1)


def _extremum(g: Term, s: Scan) -> Term:
    """Of equal elements the latest gets the gradient."""
    takes_over = s.x.equals(s.y) | s.x.differs(s.x)
    return s.backward(g, takes_over.apply("bitwise_not")).where(takes_over)


def _at_position(g: Term, s: Scan) -> Term:
    own, chosen = s.operands[1], s.results[1]
    return s.backward(g, own.differs(chosen)).where(own.equals(chosen))


def _log_sum_exp(g: Term, s: Scan) -> Term:
    def share(part: Term) -> Term:
        return (part - s.y).apply("exp").where(part.differs(-inf))

    return s.backward(g, share(s.previous(s.y, -inf))) * share(s.x)


def _affine(g: Term, s: Scan) -> Term:
    reaching = s.backward(g, s.x)
    return reaching if s.position else reaching * s.previous(s.results[1], 0)


def _segmented_sum(g: Term, s: Scan) -> Term | None:
    return None if s.position else s.backward(g, s.operands[1].equals(0))


def _segmented_product(g: Term, s: Scan) -> Term | None:
    if s.position:
        return None
    goes_on = s.operands[1].equals(0)
    return s.backward(g, s.x.where(goes_on)) * s.previous(s.y, 1).where(goes_on, 1)


DERIVATIVES: dict[str, tuple[Callable[[Term, Scan], Term | None], ...]] = {
    "add": (_sum,),
    "mul": (_product,),
    "max": (_extremum,),
    "min": (_extremum,),
    "log_sum_exp": (_log_sum_exp,),
    "arg_max": (_at_position,),
    "arg_min": (_at_position,),
    "affine": (_product, _affine),
    "segmented_add": (_segmented_sum,),
    "segmented_mul": (_segmented_product,),
}
"""Each combiner has a formula for each of its results but flags and positions."""


def scan(step: Step[ScanOp], position: int) -> Term | None:
    if step.op.period:
        raise step.refusal("once it has been cut into periods")
    shape, s = step.y.shape, Scan(step, position)
    pairs = zip(DERIVATIVES[step.op.combiner.data], step.gradients, strict=False)
    parts = [part for formula, g in pairs if g and (part := formula(g.widened().expand(shape), s))]
    return reduce(add, parts).sum_to(step.operands[position], shape) if parts else None
