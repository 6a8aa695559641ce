"""Indexes by substitution: the indices of some axes give those of the axes related to them."""

from collections.abc import Iterable, Mapping

from fuser_mlir.domain.axes.iter_domain import (
    Base,
    Flip,
    Fold,
    IterDomain,
    Merge,
    Resize,
    RowTransform,
    Skew,
    Split,
    history,
)
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, equal, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr, maximum, minimum, xor
from fuser_mlir.domain.symbolic.facts import Facts


class Indexer:
    """Walks transforms in either direction, for one point of an iteration space.

    It remembers each `whole = outer * extent + inner` that it has formed or taken apart. Walking
    a matching transform the other way then gives back the very same expressions, also where the
    simplifier could not prove them equal because an indivisible split lies between.
    """

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._parts: dict[tuple[Expr, Expr], tuple[Expr, Expr]] = {}
        self._wholes: dict[tuple[Expr | None, Expr | None, Expr], Expr] = {}
        self._overflowing: dict[Expr, tuple[Expr, Expr, int]] = {}
        """These wholes have a digit that may overflow into the next."""
        self._folded: dict[tuple[Expr, Expr], Expr] = {}

    def fork(self) -> "Indexer":
        """Returns a copy for use under a condition, outside of which what it learns is false."""
        copy = Indexer(self.facts)
        copy._parts, copy._wholes = dict(self._parts), dict(self._wholes)
        copy._overflowing, copy._folded = dict(self._overflowing), self._folded
        return copy

    def backward(self, known: Mapping[IterDomain, Expr]) -> "Point":
        """Returns the indices of all the axes that the `known` axes derive from."""
        return Point(self, known)

    def forward(self, axis: IterDomain, index: dict[IterDomain, Expr]) -> Expr:
        """Returns the index of `axis` from those of its ancestors, and adds it to `index`."""
        if axis.is_broadcast:
            return ZERO
        if axis not in index:
            index[axis] = self.facts.simplify(self._derive(axis, index))
        return index[axis]

    def _derive(self, axis: IterDomain, index: dict[IterDomain, Expr]) -> Expr:
        sources = [self.forward(source, index) for source in axis.inputs]
        match axis:
            case Split():
                return self.divide(sources[0], axis.inner_extent)[axis.is_inner]
            case Merge():
                # Along a broadcast any index finds the value, so take the one that is at hand.
                extent = self.facts.simplify(axis.inner.extent)
                outer = None if axis.outer.is_broadcast else sources[0]
                inner = None if axis.inner.is_broadcast else sources[1]
                repeats = axis.inner if inner is None else axis.outer
                if repeats.extent != 1 and (outer, inner, extent) in self._wholes:
                    return self._wholes[outer, inner, extent]
                return self.combine(sources[0], sources[1], extent)
            case Resize():
                return sources[0] + axis.left
            case Flip():
                return axis.extent - 1 - sources[0]
            case Fold() if self.facts.nonnegative(2 - axis.extent):
                return sources[0]
            case Fold():
                turn = minimum(2 * sources[0] + 1, 2 * (axis.extent - 1 - sources[0]))
                return self._folded.get((sources[0], self.facts.simplify(axis.extent)), turn)
            case RowTransform():
                return self.move(axis, sources[0], self.forward(axis.row, index), 1)
        assert isinstance(axis, Base)
        return ZERO

    def divide(self, whole: Expr, extent: Expr) -> tuple[Expr, Expr]:
        extent = self.facts.simplify(extent)
        if (whole, extent) not in self._parts:
            self._remember(whole, *self._divide_anew(whole, extent), extent)
        return self._parts[whole, extent]

    def _divide_anew(self, whole: Expr, extent: Expr) -> tuple[Expr, Expr]:
        """An inner part overflows only in a hole, so it need not carry into its outer part."""
        if (wanted := extent.constant) and whole in self._overflowing:
            outer, inner, size = self._overflowing[whole]
            if size % wanted == 0:
                high, low = self.divide(inner, extent)
                return self.combine(outer, high, expr(size // wanted)), low
            if wanted % size == 0:
                high, low = self.divide(outer, expr(wanted // size))
                return high, self.combine(low, inner, expr(size))
        return self.facts.simplify(whole // extent), self.facts.simplify(whole % extent)

    def combine(self, outer: Expr, inner: Expr, extent: Expr) -> Expr:
        extent = self.facts.simplify(extent)
        if (outer, inner, extent) not in self._wholes:
            whole = self.facts.simplify(outer * extent + inner)
            self._remember(whole, outer, inner, extent)
            if (size := extent.constant) and whole not in (outer, inner):
                if self.facts.bounds(inner)[1] >= size or self._overflowing.keys() & {outer, inner}:
                    self._overflowing.setdefault(whole, (outer, inner, size))
        return self._wholes[outer, inner, extent]

    def unfold(self, turn: Expr, extent: Expr) -> Expr:
        if self.facts.nonnegative(2 - extent):  # any order pairs the two ends
            return turn
        distance = self.facts.simplify((1 - turn % 2) * (extent - 1) - turn // 2)
        index = self.facts.simplify(minimum(maximum(distance, -distance, 0), extent - 1))
        self._folded[index, self.facts.simplify(extent)] = turn
        return index

    def move(self, axis: RowTransform, index: Expr, row: Expr, direction: int) -> Expr:
        if isinstance(axis, Skew):
            return index + self.facts.simplify(row * axis.stride % axis.width) * direction
        return xor(index, self.facts.simplify(row % axis.extent))

    def _remember(self, whole: Expr, outer: Expr, inner: Expr, extent: Expr) -> None:
        self._parts.setdefault((whole, extent), (outer, inner))
        for key in ((outer, inner, extent), (outer, None, extent), (None, inner, extent)):
            self._wholes.setdefault(key, whole)


class Point:
    """A point holds the indices of the ancestors of some axes, and their bounds checks."""

    def __init__(self, indexer: Indexer, known: Mapping[IterDomain, Expr]) -> None:
        self._indexer = indexer
        self._index = {axis: index for axis, index in known.items() if not axis.is_broadcast}
        ancestry = history(self._index)
        self._user = {source: axis for axis in ancestry for source in axis.inputs}
        self.bounds: list[Condition] = []
        """These conditions fail in the holes that indivisible splits, skews and pads leave."""
        self.checked: dict[Condition, IterDomain] = {}
        """This maps each of those conditions to the axis whose index it checks."""
        self.first_repeat: list[Condition] = []
        """These conditions hold for just one of the points that differ only along a broadcast."""
        for axis in reversed(ancestry):
            self[axis]

    def __getitem__(self, axis: IterDomain) -> Expr:
        if axis.is_broadcast:
            return ZERO
        if axis not in self._index:
            if axis in self._user:
                self._undo(self._user[axis])
            else:  # the row of a skew need not be on the way to the known axes
                known = {base: self[base] for base in history([axis]) if base in self._user}
                return self._indexer.forward(axis, {**self._index, **known})
        return self._index[axis]

    def of(self, axes: Iterable[IterDomain]) -> tuple[Expr, ...]:
        return tuple(self[axis] for axis in axes)

    def _undo(self, axis: IterDomain) -> None:
        indexer = self._indexer
        if isinstance(axis, Merge):
            whole = self[axis]  # within bounds, an outer axis of extent 1 has only the index 0
            is_unit = axis.outer.extent == 1
            parts = (ZERO, whole) if is_unit else indexer.divide(whole, axis.inner.extent)
            for source, index in zip(axis.inputs, parts, strict=True):
                self._index[source] = index
                if source.is_broadcast:
                    self.first_repeat.append(equal(index, 0))
            return
        (source,) = axis.inputs
        if isinstance(axis, Split):
            index = indexer.combine(self[axis.parts[0]], self[axis.parts[1]], axis.inner_extent)
            may_underflow, may_overflow = (
                False,
                not axis.divides and not _checked_further_up(source),
            )
        elif isinstance(axis, Resize):
            index = self[axis] - axis.left
            may_underflow, may_overflow = (
                not indexer.facts.nonnegative(-w) for w in (axis.left, axis.right)
            )
        elif isinstance(axis, Flip):
            index = axis.extent - 1 - self[axis]
            may_underflow = may_overflow = False
        elif isinstance(axis, Fold):
            index = indexer.unfold(self[axis], axis.extent)
            may_underflow = may_overflow = False
        else:
            assert isinstance(axis, RowTransform)
            index = indexer.move(axis, self[axis], self[axis.row], -1)
            may_underflow = may_overflow = isinstance(axis, Skew)
        self._index[source] = index = indexer.facts.simplify(index)
        bounds = [at_most(0, index)] if may_underflow else []
        bounds += [less(index, source.extent)] if may_overflow else []
        self.bounds += bounds
        self.checked |= dict.fromkeys(bounds, source)


def _checked_further_up(axis: IterDomain) -> bool:
    """Returns whether an index past the end of `axis` fails an ancestor's bounds check."""
    if isinstance(axis, Split) and not axis.is_inner:
        return not axis.divides or _checked_further_up(axis.source)
    return isinstance(axis, Skew)
