"""Defines iterDomains and the transforms that derive one from another.

An axis is an immutable term: a `Base` axis of a tensor, or a transform of other axes. Within a
tensor an axis is identified by its derivation, never by its extent. Replaying a schedule on another
tensor is then substitution of the base axes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property, reduce
from typing import TYPE_CHECKING

from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.expr import ONE, Expr, IntLike, ceildiv, expr


class IterType(Enum):
    ITERATION = "i"
    REDUCTION = "r"
    BROADCAST = "b"
    SYMBOLIC = "?"  # Iteration or Broadcast: concretization decides


def combined_type(kinds: Iterable[IterType]) -> IterType:
    """Returns the iter type of an axis that is made from, or lines up with, axes of these types."""
    present = set(kinds)
    order = (IterType.REDUCTION, IterType.ITERATION, IterType.SYMBOLIC)
    return next((kind for kind in order if kind in present), IterType.BROADCAST)


class _Shared(type):
    """Interns axes: the same parts give the same object, so that results about it can be cached."""

    if not TYPE_CHECKING:  # type checkers should go on to each class's `__init__`
        __call__ = by_identity(type.__call__)


class IterDomain(metaclass=_Shared):
    """An axis is the index range `[0, extent)`. `inputs` are what its transform consumes."""

    def __init__(
        self, extent: Expr, kind: IterType, inputs: tuple[IterDomain, ...], *parameters: object
    ) -> None:
        self.extent = extent
        self.kind = kind
        self.inputs = inputs
        self.is_broadcast = kind is IterType.BROADCAST
        self.is_reduction = kind is IterType.REDUCTION
        self._identity = (type(self).__name__, inputs, parameters)
        self._hash = hash(self._identity)

    @property
    def arguments(self) -> tuple[IterDomain, ...]:
        """These are the axes that the transform looks at, whether or not it consumes them."""
        return self.inputs

    @property
    def parameters(self) -> tuple[object, ...]:
        """These tell the transform from others of its kind on the same `arguments`."""
        return tuple(value for value in self._identity[2] if not isinstance(value, IterDomain))

    def with_inputs(self, *inputs: IterDomain) -> IterDomain:
        """Applies the same transform to other axes."""
        raise NotImplementedError

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, IterDomain)
            and self._hash == other._hash
            and self._identity == other._identity
        )

    def __repr__(self) -> str:
        text = self.extent.text
        return self.kind.value + (text if text.isdigit() else f"{{{text}}}")


class Base(IterDomain):
    """This is the axis at `position` of a logical or root domain."""

    def __init__(
        self,
        position: int,
        extent: IntLike,
        kind: IterType = IterType.ITERATION,
        expanded: Expr | None = None,
        /,
    ) -> None:
        super().__init__(expr(extent), kind, (), position, expr(extent), kind.value, expanded)
        self.position = position
        self.expanded = expanded
        self.size = self.extent if expanded is None else expanded
        """Shapes show this extent, which for an expanded broadcast is not 1."""
        self.stretches = self.is_broadcast and expanded is None
        """A plain broadcast fits an axis of any size. An expanded broadcast does not."""

    def at(self, position: int) -> Base:
        if position == self.position:
            return self
        return Base(position, self.extent, self.kind, self.expanded)

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self.expanded is None else f"x{self.expanded}")


def broadcast_axis(position: int, size: IntLike = 1) -> Base:
    return Base(position, ONE, IterType.BROADCAST, None if size == 1 else expr(size))


def phantom(extent: Expr) -> Base:
    """Returns a stand-in for a consumer's axis that a tensor lacks, and is constant along."""
    return Base(-1, extent, IterType.BROADCAST)


class Split(IterDomain):
    """This is one part of a split.

    `factor` is the inner extent, or the outer if `by_outer`.

    `quotient` is the other extent, given where the split is known to divide, as a reshape's does.
    """

    def __init__(
        self,
        source: IterDomain,
        factor: Expr,
        by_outer: bool,
        is_inner: bool,
        quotient: Expr | None = None,
        /,
    ) -> None:
        other = ceildiv(source.extent, factor) if quotient is None else quotient
        self.outer_extent, self.inner_extent = (factor, other) if by_outer else (other, factor)
        extent = self.inner_extent if is_inner else self.outer_extent
        super().__init__(extent, source.kind, (source,), factor, by_outer, is_inner)
        self.source, self.factor, self.by_outer, self.is_inner = source, factor, by_outer, is_inner
        excess = other * factor - source.extent
        is_implied = source.extent % factor == 0 and not excess.constant
        self.quotient = None if is_implied else quotient  # a wrong one stays, for the verifier
        self.divides = excess == 0 or quotient is not None

    @cached_property
    def parts(self) -> tuple[Split, Split]:
        sibling = Split(self.source, self.factor, self.by_outer, not self.is_inner, self.quotient)
        return (sibling, self) if self.is_inner else (self, sibling)

    def with_inputs(self, *inputs: IterDomain) -> IterDomain:
        (source,) = inputs
        quotient = self.quotient if source.extent == self.source.extent else None
        return Split(source, self.factor, self.by_outer, self.is_inner, quotient)


def split(
    source: IterDomain, factor: IntLike, by_outer: bool = False, quotient: Expr | None = None
) -> tuple[Split, Split]:
    """Returns the outer and the inner part."""
    return Split(source, expr(factor), by_outer, False, quotient).parts


class Merge(IterDomain):
    def __init__(self, outer: IterDomain, inner: IterDomain) -> None:
        kind = combined_type((outer.kind, inner.kind))
        super().__init__(outer.extent * inner.extent, kind, (outer, inner))
        self.outer, self.inner = outer, inner

    def with_inputs(self, *inputs: IterDomain) -> IterDomain:
        return Merge(*inputs)


def merge_all(axes: Sequence[IterDomain]) -> IterDomain:
    return reduce(Merge, axes)


class Resize(IterDomain):
    """Positive widths pad the axis and negative ones slice it."""

    def __init__(self, source: IterDomain, left: Expr, right: Expr) -> None:
        super().__init__(source.extent + left + right, source.kind, (source,), left, right)
        self.source, self.left, self.right = source, left, right

    def with_inputs(self, *inputs: IterDomain) -> IterDomain:
        return Resize(inputs[0], self.left, self.right)


def resize(source: IterDomain, left: IntLike, right: IntLike) -> IterDomain:
    return source if left == 0 and right == 0 else Resize(source, expr(left), expr(right))


class Flip(IterDomain):
    """A flip reverses its source."""

    def __init__(self, source: IterDomain) -> None:
        super().__init__(source.extent, source.kind, (source,))
        self.source = source

    def with_inputs(self, *inputs: IterDomain) -> IterDomain:
        return Flip(*inputs)


class Fold(IterDomain):
    """A fold walks its source from both ends in turn: n - 1, 0, n - 2, 1 and so on."""

    def __init__(self, source: IterDomain) -> None:
        super().__init__(source.extent, source.kind, (source,))
        self.source = source

    def with_inputs(self, *inputs: IterDomain) -> IterDomain:
        return Fold(*inputs)


class RowTransform(IterDomain):
    """Moves the elements of `source` by an amount that depends on `row`, which stays as it is."""

    source: IterDomain
    row: IterDomain

    @property
    def arguments(self) -> tuple[IterDomain, ...]:
        return self.source, self.row

    def on(self, source: IterDomain, row: IterDomain) -> IterDomain:
        raise NotImplementedError

    def with_inputs(self, *inputs: IterDomain) -> IterDomain:
        return self.on(inputs[0], self.row)


def can_move(source: IterDomain, row: IterDomain) -> bool:
    """An element of a result cannot lie in different places for the terms that it reduces."""
    return not row.is_broadcast and (source.is_reduction or not row.is_reduction)


class Swizzle(RowTransform):
    """Element `i` of a row moves to `i xor (row mod extent)`. The extent is a power of two."""

    def __init__(self, source: IterDomain, row: IterDomain) -> None:
        super().__init__(source.extent, source.kind, (source,), row)
        self.source, self.row = source, row

    def on(self, source: IterDomain, row: IterDomain) -> IterDomain:
        return Swizzle(source, row)


class Skew(RowTransform):
    """Element `i` of a row moves to `i + (row * stride) mod width`.

    For rows that lie `stride` elements apart, multiples of `width` then fall on aligned addresses.
    """

    def __init__(self, source: IterDomain, row: IterDomain, stride: Expr, width: int) -> None:
        super().__init__(source.extent + (width - 1), source.kind, (source,), row, stride, width)
        self.source, self.row, self.stride, self.width = source, row, stride, width

    def on(self, source: IterDomain, row: IterDomain) -> IterDomain:
        return Skew(source, row, self.stride, self.width)


AxisMap = Mapping[IterDomain, IterDomain | None]


def history(axes: Iterable[IterDomain]) -> list[IterDomain]:
    """Returns the axes and all that they derive from, each after its inputs."""
    return list(_history(*axes))


@by_identity
def _history(*axes: IterDomain) -> dict[IterDomain, None]:
    seen: dict[IterDomain, None] = {}
    for axis in axes:
        seen |= _history(*axis.inputs)
        seen[axis] = None
    return seen


def bases(axes: Iterable[IterDomain]) -> list[Base]:
    return [axis for axis in history(axes) if isinstance(axis, Base)]


def substitution(mapping: AxisMap) -> Callable[[IterDomain], IterDomain | None]:
    """Returns a function that rebuilds axes on what `mapping` puts in place of their ancestors.

    `None` stands for an axis with no counterpart. A merge with one *forwards*: it becomes its other
    input. Base axes that are not in the mapping stay.
    """
    done = dict(mapping)

    def rebuild(axis: IterDomain) -> IterDomain | None:
        if axis not in done:
            done[axis] = transform(axis) if axis.inputs else axis
        return done[axis]

    def transform(axis: IterDomain) -> IterDomain | None:
        inputs = [new for old in axis.inputs if (new := rebuild(old)) is not None]
        if any(new.is_reduction for new in inputs):
            inputs = [new for new in inputs if not new.is_broadcast]
        if len(inputs) < len(axis.inputs):
            return inputs[0] if inputs else None
        if isinstance(axis, RowTransform):
            row = rebuild(axis.row)
            return axis.on(inputs[0], row) if row and can_move(inputs[0], row) else inputs[0]
        return axis.with_inputs(*inputs)

    return rebuild


@by_identity
def substitute(mapping: AxisMap, *axes: IterDomain | None) -> tuple[IterDomain | None, ...]:
    """Applies `substitution` and caches the result. The mapping must never change."""
    rebuild = substitution(mapping)
    return tuple(axis and rebuild(axis) for axis in axes)
