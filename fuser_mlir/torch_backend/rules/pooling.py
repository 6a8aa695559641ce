"""Pooling over two axes with small windows, as one read for each place in the window.

The gradients read too: an element of the input visits the windows that cover it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from fuser_mlir.dialects.fuser import definition
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.values import TensorView, ir_value
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.indexing import is_within
from fuser_mlir.torch_backend.rules.movement import along
from fuser_mlir.torch_backend.rules.table import Kind, Site, rule

_MOST_READS = 9


class _Place(NamedTuple):
    """For each position along an axis of the result, one along that axis of an operand."""

    at: TensorView
    is_valid: TensorView


class _Axis(NamedTuple):
    kernel: int
    stride: int
    padding: int
    dilation: int
    size: Any
    windows: Any
    dim: int
    rank: int

    def in_window(self) -> Iterator[_Place]:
        starts = self.start(self.positions(self.windows))
        for step in range(self.kernel):
            at = ops.add(starts, step * self.dilation)
            yield _Place(at, is_within(at, self.size))

    def covering(self) -> Iterator[_Place]:
        """The windows whose span holds an element."""
        span, own = (self.kernel - 1) * self.dilation + 1, self.positions(self.size)
        last = ops.div(ops.add(own, self.padding), self.stride)
        for step in range(math.ceil(span / self.stride)):
            at = ops.sub(last, step)
            reaches = ops.lt(own, ops.add(self.start(at), span))
            yield _Place(at, ops.bitwise_and(is_within(at, self.windows), reaches))

    def positions(self, count: Any) -> TensorView:
        return along(ops.iota(count), self.dim, self.rank)

    def start(self, window: TensorView) -> TensorView:
        return ops.sub(ops.mul(window, self.stride), self.padding)

    def length(self, window: TensorView, with_padding: bool) -> TensorView:
        start, margin = self.start(window), self.padding * with_padding
        end = ops.minimum(ops.add(start, self.kernel), ops.add(self.size, margin))
        return ops.sub(end, ops.maximum(start, -margin))


def _axes(shape: Sequence[Any], pooled: Sequence[Any], *settings: Any) -> list[_Axis]:
    """The settings are the kernel, the stride, the padding and the dilation."""
    pairs = [[each] * 2 if isinstance(each, int) else [*each, *each][:2] for each in settings]
    if not all(isinstance(number, int) for pair in pairs for number in pair):
        raise FuserError("its window is not constant")
    pairs[1] = pairs[1] or pairs[0]
    rows = zip(zip(*pairs, strict=True), (-2, -1), strict=True)
    return [
        _Axis(*row, size=shape[d], windows=pooled[d], dim=d, rank=len(shape)) for row, d in rows
    ]


def _pairs(rows: Iterator[_Place], columns: Iterator[_Place]) -> list[tuple[_Place, _Place]]:
    if len(pairs := list(product(rows, columns))) > _MOST_READS:
        raise FuserError(f"each element would need more than {_MOST_READS} reads")
    return pairs


def _flat(row: _Place, column: _Place, width: Any) -> _Place:
    is_valid = ops.bitwise_and(row.is_valid, column.is_valid)
    return _Place(ops.where(is_valid, ops.add(ops.mul(row.at, width), column.at), 0), is_valid)


def _planes(x: TensorView) -> TensorView:
    """The last two axes as one, after a new one of size 1. It is computed once, not per read."""
    *outer, height, width = x.shape()
    stored = ops.segment_set(x) if definition(ir_value(x)) else x
    flat = ops.reshape(stored, [*outer, ops.mul(height, width)])
    return ops.broadcast(flat, [False] * len(outer) + [True, False])


@rule(aten.max_pool2d_with_indices.default, kind=Kind.COSTLY)
def max_pool(
    site: Site,
    x: TensorView,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    """Of equal elements the first wins, and of NaNs the last."""
    rows, columns = _axes(x.shape(), site.shape, kernel, stride, padding, dilation)
    planes, best = _planes(x), None
    where: Any = -1
    for pair in _pairs(rows.in_window(), columns.in_window()):
        at, is_valid = _flat(*pair, columns.size)
        value = ops.take_along_axis(planes, at, -1)
        best = value if best is None else best
        wins = reduce(ops.bitwise_or, [ops.gt(value, best), ops.isnan(value), ops.lt(where, 0)])
        wins = ops.bitwise_and(wins, is_valid)
        best, where = ops.where(wins, value, best), ops.where(wins, at, where)
    return best, ops.expand(where, site.shape)


@rule(aten.max_pool2d_with_indices_backward.default, kind=Kind.COSTLY)
def max_pool_backward(site: Site, grad: TensorView, x: TensorView, *arguments: Any) -> Any:
    *settings, _ceil_mode, indices = arguments
    rows, columns = _axes(site.shape, grad.shape(), *settings)
    own = ops.add(ops.mul(rows.positions(rows.size), columns.size), columns.positions(columns.size))
    grads, winners, terms = _planes(grad), _planes(indices), []
    for pair in _pairs(rows.covering(), columns.covering()):
        at, is_valid = _flat(*pair, columns.windows)
        has_won = ops.bitwise_and(is_valid, ops.eq(ops.take_along_axis(winners, at, -1), own))
        terms.append(ops.where(has_won, ops.take_along_axis(grads, at, -1), 0))
    return reduce(ops.add, terms)


def _divisor(axes: Sequence[_Axis], windows: Sequence[Any], padded: bool, given: Any) -> Any:
    lengths = (axis.length(window, padded) for axis, window in zip(axes, windows, strict=True))
    return ops.mul(*lengths) if given is None else given


@rule(aten.avg_pool2d.default, kind=Kind.COSTLY)
def avg_pool(
    site: Site,
    x: TensorView,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    rows, columns = axes = _axes(x.shape(), site.shape, kernel, stride, padding, 1)
    planes, terms = _planes(x), []
    for pair in _pairs(rows.in_window(), columns.in_window()):
        at, is_valid = _flat(*pair, columns.size)
        terms.append(ops.where(is_valid, ops.take_along_axis(planes, at, -1), 0))
    windows = [axis.positions(axis.windows) for axis in axes]
    divisor = _divisor(axes, windows, count_include_pad, divisor_override)
    return ops.div(*site.promoted(reduce(ops.add, terms), divisor))


@rule(aten.avg_pool2d_backward.default, kind=Kind.COSTLY)
def avg_pool_backward(site: Site, grad: TensorView, x: TensorView, *arguments: Any) -> Any:
    *settings, _ceil_mode, count_include_pad, divisor_override = arguments
    rows, columns = axes = _axes(site.shape, grad.shape(), *settings, 1)
    grads, terms = _planes(grad), []
    for pair in _pairs(rows.covering(), columns.covering()):
        at, is_valid = _flat(*pair, columns.windows)
        divisor = _divisor(axes, [place.at for place in pair], count_include_pad, divisor_override)
        share = ops.div(*site.promoted(ops.take_along_axis(grads, at, -1), divisor))
        terms.append(ops.where(is_valid, share, 0))
    return reduce(ops.add, terms)
