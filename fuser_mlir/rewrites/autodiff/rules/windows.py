"""The gradient of a sliding window gathers over the transposed window, and needs no atomics."""

from fuser_mlir.dialects.fuser import UnfoldOp
from fuser_mlir.domain.axes.window import Window
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, maximum
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Term


def unfold(step: Step[UnfoldOp], position: int) -> Term:
    g, windows, builder = step.expanded.widened(), step.op.windows, step.builder
    if position:
        inside, outside = (
            builder.full(step.x.shape, False, DType.BOOL),
            builder.constant(True, DType.BOOL),
        )
        is_fill = builder.add(UnfoldOp.over([inside.value, outside.value], windows))
        return g.where(is_fill).reduce("add", range(g.rank))
    fold = _fold if len(step.operands) > 1 else _fold_to_nearest
    for axis, window in reversed(windows.items()):
        g = fold(g, axis, window, step.x.shape[axis])
    return g


def _fold(g: Term, axis: int, window: Window, extent: Expr) -> Term:
    """Adds each tap, which the last axis counts, to the element that it was read from."""
    builder, back, taps = g.builder, window.transposed(extent), g.rank - 1
    terms = builder.add(UnfoldOp.over([g.value, builder.constant(0, g.dtype).value], {axis: back}))
    element = builder.positions(extent, axis, terms.rank)
    position = _start(back, element) + builder.positions(back.taps, taps + 1, terms.rank)
    distance = element - _start(window, position)
    gap = builder.size(window.dilation)
    tap = distance if window.dilation == 1 else distance / gap
    is_tap = distance >= 0
    if window.dilation != 1:
        is_tap = is_tap & (tap * gap).equals(distance)
    nearest = tap.apply("minimum", builder.size(window.taps - 1)).apply("maximum", 0)
    return terms.gather(nearest, taps).where(is_tap, -0.0).squeeze([taps]).reduce("add", [taps])


def _start(window: Window, position: Term) -> Term:
    """Returns the index of a window's first tap. The division rounds down, also below zero."""
    size = position.builder.size
    dividend = position * size(window.stride) + size(window.offset)
    if window.divisor == 1:
        return dividend
    lowered = (dividend - size(window.divisor - 1)).where(dividend < 0, dividend)
    return lowered / size(window.divisor)


def _fold_to_nearest(g: Term, axis: int, window: Window, extent: Expr) -> Term:
    """Folds onto an axis that holds every tap, and adds what overhangs to the two ends."""
    before = maximum(-window.source(ZERO, ZERO), 0)
    after = maximum(window.source(window.length - 1, window.taps - 1) - (extent - 1), 0)
    moved = window._replace(offset=window.offset + before * window.divisor)
    wide = _fold(g, axis, moved, before + extent + after)
    result, element = (
        wide.slice(axis, before, before + extent),
        g.builder.positions(extent, axis, wide.rank),
    )
    for start, length, end in ((ZERO, before, ZERO), (before + extent, after, extent - 1)):
        if length != 0:
            overhang = wide.slice(axis, start, start + length).sum([axis])
            result = result + overhang.where(element.equals(g.builder.size(end)))
    return result
