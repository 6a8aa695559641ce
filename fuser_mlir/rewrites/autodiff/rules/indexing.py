"""The gradient of a gather is a scatter that adds, and that of a scatter's values is a gather."""

from collections.abc import Callable
from typing import Any

from fuser_mlir.dialects.fuser import ArgsortOp, GatherOp, ScatterOp, SlicesOp
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.domain.symbolic.expr import ZERO, expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Term, with_size


def gather(step: Step[GatherOp], position: int) -> Term:
    (source, index), axis, builder = step.operands, step.op.axis.data, step.builder
    length, shape = source.shape[axis], step.y.shape
    if isinstance(index.op, ArgsortOp) and index.op.axis.data == axis and index.shape == shape:
        zeros = builder.full(with_size(shape, axis, length), 0, step.g.dtype)
        return zeros.scatter(index, step.expanded, axis).sum_to(source, zeros.shape)
    index = index.cast(DType.I64)
    if step.op.wrap:
        index = (index + builder.size(length)).where(index < 0, index)
    others = (dim for dim in range(source.rank) if dim != axis)
    shared = [dim for dim in others if builder.stretches(source.axes[dim], shape[dim])]
    if shape[axis] == 1 and not shared:  # one pick from each line needs no scatter
        return step.g.widened().where(builder.positions(length, axis, source.rank).equals(index))
    return _added_at(step, index, step.expanded.widened(), axis, shared)


def _added_at(step: Step[Any], index: Term, g: Term, axis: int, shared: list[int]) -> Term:
    """Adds up the picks. Along the `shared` axes they all come from the same line of the source."""
    source, joined = step.x, sorted([*shared, axis])
    order = [*joined, *(dim for dim in range(g.rank) if dim not in joined)]
    rest = [g.shape[dim] for dim in order[len(joined) :]]
    if shared:
        count = product(g.shape[dim] for dim in joined)
        sizes = [g.shape[dim] if dim in joined else size for dim, size in enumerate(index.shape)]
        index = index.expand(sizes).permute(order)
        index = index.reshape([count, *index.shape[len(joined) :]])
        g = g.permute(order).reshape([count, *rest])
    line = 0 if shared else axis
    zeros = step.builder.full(with_size(g.shape, line, source.shape[axis]), 0, g.dtype)
    options = {"combiner": "add", "atomic": step.atomic, "site": index_site(step.op)}
    sums = zeros.scatter(index.expand(g.shape), g, line, **options)
    if not shared:
        return sums
    return sums.broadcast(joined.index(dim) for dim in shared).unpermute(order)


def slices(step: Step[SlicesOp], position: int) -> Term:
    source, starts = step.operands
    builder, rank = step.builder, step.y.rank
    last = builder.size(source.shape[0] - 1)
    first = starts.cast(DType.I64).apply("minimum", last).apply("maximum", 0)
    rows = first.broadcast(range(1, rank)) + builder.positions(expr(step.op.length.data), 1, rank)
    g = step.expanded.widened().where(rows <= last)
    return _added_at(step, rows.apply("minimum", last), g, 0, [1]).squeeze([1])


class _Scatter:
    """Holds a scatter's tensors, with the values cut down to the index's shape."""

    def __init__(self, step: Step[ScatterOp]) -> None:
        self.old, self.index, values = step.operands
        self.values = values.crop(self.index.shape) if values.rank else values
        self.g, self.y, self.axis = step.expanded, step.y, step.op.axis.data
        self._site, self._atomic = index_site(step.op), step.atomic

    def picked(self, x: Term) -> Term:
        """Returns the elements at the places that the values go to."""
        part = x.crop(with_size(self.index.shape, self.axis, x.shape[self.axis]))
        return part.gather(self.index, self.axis, site=self._site)

    def put(self, old: Term, values: Term, combiner: str | None = None) -> Term:
        options = {"combiner": combiner, "atomic": bool(combiner) and self._atomic}
        return old.scatter(self.index, values, self.axis, site=self._site, **options)


def _overwritten(s: _Scatter, of_values: bool) -> Term:
    """Of several values for one place, only the last has an effect."""
    builder = s.g.builder
    if not of_values:
        return s.put(s.g, builder.constant(0, s.g.dtype))
    turns = builder.positions(s.index.shape[s.axis], s.axis, s.g.rank).expand(s.index.shape)
    winners = s.put(builder.full(s.y.shape, 0, DType.I64), turns, "max")
    return s.picked(s.g).widened().where(s.picked(winners).equals(turns))


def _added(s: _Scatter, of_values: bool) -> Term:
    return s.picked(s.g) if of_values else s.g


def _multiplied(s: _Scatter, of_values: bool) -> Term:
    """Gives each factor the product of the others, also where some are 0."""

    def parts(x: Term) -> tuple[Term, Term, Term]:
        return x.where(x.differs(0), 1), x.equals(0).cast(x.dtype), x.where(x.equals(0))

    combined = list(map(s.put, parts(s.old), parts(s.values), ("mul", "add", "add")))
    g, factors, count, zeros = map(s.picked, (s.g, *combined)) if of_values else (s.g, *combined)
    factor, is_zero, zero = parts(s.values if of_values else s.old)
    rest, others = g.widened() * (factors / factor), count - is_zero
    return rest.where(others.equals(0), (rest * (zeros - zero)).where(others.equals(1)))


def _extreme(s: _Scatter, of_values: bool) -> Term:
    """The old value and the new ones share the gradient if they tie."""
    stays, wins = s.old.equals(s.y), s.values.equals(s.picked(s.y))
    share = s.g.widened() / s.put(stays.cast(s.y.dtype), wins.cast(s.y.dtype), "add")
    return s.picked(share).where(wins) if of_values else share.where(stays)


DERIVATIVES: dict[str | None, Callable[[_Scatter, bool], Term]] = {
    None: _overwritten,
    "add": _added,
    "mul": _multiplied,
    "max": _extreme,
    "min": _extreme,
}


def scatter(step: Step[ScatterOp], position: int) -> Term:
    combiner, operand = step.op.combiner, step.operands[position]
    g = DERIVATIVES[combiner and combiner.data](_Scatter(step), position > 0)
    if not position:
        return g
    shape = step.operands[1].shape
    if not operand.rank:
        return g.sum_to(operand, shape)
    unused = [size - used for size, used in zip(operand.shape, shape, strict=True)]
    return g.expand(shape).pad([ZERO] * g.rank, unused)
