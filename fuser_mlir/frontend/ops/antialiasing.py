"""Resizes with a filter that widens as the image shrinks, as torch's `antialias=True` does.

The taps that lie outside the image are left out, and the weights of the others sum to 1. An earlier
kernel writes the weights into a table with a row for each position.
"""

from collections.abc import Mapping
from fractions import Fraction
from math import ceil, gcd
from typing import NamedTuple

from fuser_mlir.domain.axes.window import Window
from fuser_mlir.domain.symbolic.expr import ONE, expr
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.composites import logical_and
from fuser_mlir.frontend.ops.interpolation import as_float
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.shapes import broadcast
from fuser_mlir.frontend.ops.windows import affine, first_tap, positions, slide, transpose
from fuser_mlir.frontend.values import TensorView

_CUBIC = -0.5
"""With antialiasing, torch uses this parameter of Keys's cubic convolution."""


class Resize(NamedTuple):
    """Takes an axis from `extent` elements to `length`, which lie `step` elements apart."""

    extent: int
    length: int
    step: Fraction
    is_cubic: bool

    @property
    def window(self) -> Window:
        radius = max(self.step, Fraction(1)) * (2 if self.is_cubic else 1)
        divisor = 2 * self.step.denominator
        start = (self.step + 1) / 2 - radius
        stride, offset = int(self.step * divisor), int(start * divisor)
        common = gcd(stride, offset, divisor)
        stride, offset, divisor = (expr(part // common) for part in (stride, offset, divisor))
        return Window(expr(self.length), expr(ceil(2 * radius)), stride, offset, ONE, divisor)

    def weights(self, position: TensorView, element: TensorView, dtype: DataType) -> TensorView:
        """Returns the filter's value for each pair, before it is normalized."""
        old, new = self.step.numerator, self.step.denominator
        gap = math.abs_(math.sub(affine(element, 2 * new, new), affine(position, 2 * old, old)))
        x = math.div(math.cast(gap, dtype), 2.0 * max(old, new))
        weight = math.maximum(math.sub(1.0, x), 0.0)
        if self.is_cubic:
            slope = math.sub(math.mul(x, _CUBIC + 2), _CUBIC + 3)
            near, rest = math.add(math.mul(math.mul(slope, x), x), 1.0), math.sub(2.0, x)
            far = math.mul(math.mul(math.mul(math.sub(x, 1.0), _CUBIC), rest), rest)
            weight = math.where(math.lt(x, 1.0), near, math.where(math.lt(x, 2.0), far, 0.0))
        is_inside = logical_and(math.ge(element, 0), math.lt(element, self.extent))
        return math.where(is_inside, weight, 0.0)

    def table(self, dtype: DataType) -> TensorView:
        """Returns those values with an axis for the positions and one for the taps."""
        window = self.window
        position = positions(window.length, 0, 2)
        element = math.add(first_tap(window, position), positions(window.taps, 1, 2))
        return self.weights(position, element, dtype)


def antialiased(arg: TensorView, resizes: Mapping[int, Resize]) -> TensorView:
    result = as_float(arg)
    for dim, resize in resizes.items():
        table = resize.table(result.dtype)
        table = math.div(table, sum_(table, [1], True))
        result = _weighted_sum(slide(result, {dim: resize.window}, 0), table, dim)
    return result


def antialiased_backward(grad: TensorView, resizes: Mapping[int, Resize]) -> TensorView:
    result = as_float(grad)
    for dim, resize in reversed(list(resizes.items())):
        transposed, (cover,) = transpose({0: resize.window}, {0: expr(resize.extent)}, 1)
        totals = slide(math.segment_set(sum_(resize.table(result.dtype), [1])), transposed, 1)
        table = math.div(resize.weights(cover.position, cover.element, result.dtype), totals)
        result = _weighted_sum(slide(result, {dim: transposed[0]}, 0), table, dim)
    return result


def _weighted_sum(taps: TensorView, table: TensorView, dim: int) -> TensorView:
    """A tap without weight is left out, since a product would not cancel an infinity."""
    weights = broadcast(math.segment_set(table), [*(a != dim for a in range(taps.ndim - 1)), False])
    return sum_(math.mul(math.where(math.eq(weights, 0.0), 0.0, taps), weights), -1)
