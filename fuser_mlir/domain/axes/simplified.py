"""Writes an axis as a row of digits, which is the same for any way of splitting and merging to it.

With `i = merge(a, b)`, where `a` has 16 elements and `b` has 8:

    split(i, 32).inner                ->  a % 4, b
    merge(split(a, 4).inner, b)       ->  a % 4, b

Unlike `canonical`, this may take apart the two halves of a split. So its results are only for
comparing, and do not make up a loop domain.
"""

from typing import NamedTuple

from fuser_mlir.domain.axes.canonical import canonical, factors_of, merged
from fuser_mlir.domain.axes.iter_domain import IterDomain, Merge, RowTransform, Split, phantom
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.expr import ONE, Expr


class _Digit(NamedTuple):
    """Stands for `source // below % extent`. The three numbers multiply to the source's extent."""

    source: IterDomain
    above: Expr
    extent: Expr
    below: Expr

    def as_axis(self) -> IterDomain:
        axis = self.source
        if axis.is_broadcast:
            return phantom(self.extent)
        if self.below != 1:
            axis = Split(axis, self.below, False, False, self.above * self.extent)
        return axis if self.above == 1 else Split(axis, self.extent, False, True, self.above)


_Digits = tuple[_Digit, ...]
"""The most significant comes first."""


@by_identity
def simplified(axis: IterDomain) -> IterDomain:
    """Returns an axis with the same index, and without unit factors."""
    return _as_axis(_digits(canonical(axis)))


@by_identity
def _digits(axis: IterDomain) -> _Digits:
    match axis:
        case Merge():
            return _joined((*_digits(axis.outer), *_digits(axis.inner)))
        case Split() if axis.divides and axis.parts[not axis.is_inner].extent == 1:
            return _digits(axis.source)
        case Split() if axis.divides:
            return _part(axis.source, axis.outer_extent, axis.inner_extent, axis.is_inner)
        case RowTransform():
            return (_whole(axis.on(simplified(axis.source), simplified(axis.row))),)
    return (_whole(axis.with_inputs(*map(simplified, axis.inputs)) if axis.inputs else axis),)


def _part(source: IterDomain, outer: Expr, inner: Expr, is_inner: bool) -> _Digits:
    """Joins nested splits first, since two that cut across digits may add up to one that fits."""
    if isinstance(source, Split) and source.divides and source.is_inner == is_inner:
        if is_inner:  # i % (a * b) % b is i % b
            return _part(source.source, outer * source.outer_extent, inner, True)
        return _part(source.source, outer, inner * source.inner_extent, False)
    return _joined(_cut(_digits(source), outer, inner)[is_inner])


def _whole(axis: IterDomain) -> _Digit:
    return _Digit(axis, ONE, axis.extent, ONE)


def _as_axis(digits: _Digits) -> IterDomain:
    return merged([factor for digit in digits for factor in factors_of(digit.as_axis())])


def _joined(digits: _Digits) -> _Digits:
    """Drops the digits that are always 0, and joins those that are neighbours in their source."""
    kept: list[_Digit] = []
    for low in (digit for digit in digits if digit.extent != 1):
        if kept and kept[-1].source == low.source and kept[-1].below == low.extent * low.below:
            high = kept.pop()
            low = _Digit(low.source, high.above, high.extent * low.extent, low.below)
        kept.append(low)
    return tuple(kept) or digits[:1]


def _cut(digits: _Digits, outer: Expr, inner: Expr) -> tuple[_Digits, _Digits]:
    """Returns the digits of the two parts of a divisible split."""
    rest, last = digits[:-1], digits[-1]
    if rest and inner % last.extent == 0:
        high, low = _cut(rest, outer, inner // last.extent)
        return high, (*low, last)
    if rest and last.extent % inner != 0:  # the split cuts across the digits
        rest, last = (), _whole(_as_axis(digits))
    upper = last.extent // inner if rest else outer
    high = last._replace(extent=upper, below=inner * last.below)
    return (*rest, high), (last._replace(above=last.above * upper, extent=inner),)
