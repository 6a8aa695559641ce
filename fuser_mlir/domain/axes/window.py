"""A window slides along an axis. Pools, depthwise convolutions and upsampling all derive from it.

    source = (position * stride + offset) floordiv divisor + tap * dilation

A pool has a `stride` and a negative `offset`, and upsampling by 2 has a `divisor` of 2. This is the
one transform that is not one-to-one, so it appears only in root domains and never in a schedule.
"""

from __future__ import annotations

from typing import NamedTuple

from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, ceildiv


class Window(NamedTuple):
    length: Expr
    """The window takes this many positions."""
    taps: Expr = ONE
    """It holds this many elements at each position."""
    stride: Expr = ONE
    offset: Expr = ZERO
    dilation: Expr = ONE
    divisor: Expr = ONE

    @property
    def span(self) -> Expr:
        """This counts the elements from the first tap to the last, with those between."""
        return (self.taps - 1) * self.dilation + 1

    def source(self, position: Expr, tap: Expr) -> Expr:
        """Returns the index that a tap reads, which may lie outside the axis."""
        return (position * self.stride + self.offset) // self.divisor + tap * self.dilation

    def transposed(self, extent: Expr) -> Window:
        """Returns the window over the positions that span each of `extent` source elements.

        With it a gradient is a gather, and needs no atomics. Its last taps may be positions that
        begin beyond the element.
        """
        taps = ceildiv(self.span * self.divisor, self.stride)
        offset = (1 - self.span) * self.divisor - self.offset + self.stride - 1
        return Window(extent, taps, self.divisor, offset, ONE, self.stride)


class Unfold(IterDomain):
    """This is the axis of a window's positions along `source`, or the axis of its taps."""

    def __init__(self, source: IterDomain, window: Window, is_tap: bool, /) -> None:
        extent = window.taps if is_tap else window.length
        super().__init__(extent, source.kind, (source,), *window, is_tap)
        self.source, self.window, self.is_tap = source, window, is_tap

    @property
    def parts(self) -> tuple[Unfold, Unfold]:
        """These are the positions and the taps."""
        return Unfold(self.source, self.window, False), Unfold(self.source, self.window, True)

    def with_inputs(self, *inputs: IterDomain) -> IterDomain:
        return Unfold(inputs[0], self.window, self.is_tap)
