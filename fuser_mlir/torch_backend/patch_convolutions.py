"""Writes a convolution whose windows tile its input, such as a 1×1 one, as matrix products.

Each patch is a row, so what follows the convolution can join its kernel.

This applies to 16-bit convolutions in which the number of filters, and that of a filter's elements,
are multiples of 8.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch.fx import Node

from fuser_mlir.torch_backend.graph_edits import add_call, same_sizes
from fuser_mlir.torch_backend.nodes import aten, example

_ALIGNMENT = 8
"""Tile copies need rows of a multiple of this many elements."""


def _arguments(node: Node) -> Sequence[Any]:
    """Returns the input, the weight, the bias and the geometry, also of a gradient's call."""
    return node.args[node.target is aten.convolution_backward.default :]


def is_patchwise(node: Node) -> bool:
    x, weight, bias, stride, padding, dilation, transposed, _, groups, *wanted = _arguments(node)
    (*_, height, width), shape = example(x).shape, tuple(example(weight).shape)
    has_bias = wanted[0][2] if wanted else bias is not None
    if len(shape) != 4 or not all(isinstance(size, int) for size in shape):
        return False
    if transposed or groups != 1 or has_bias or any(padding) or example(x).element_size() != 2:
        return False
    kernel = list(shape[2:])
    tiles = all(
        k == 1 or (isinstance(n, int) and n % k == 0)
        for n, k in zip((height, width), kernel, strict=True)
    )
    is_aligned = shape[0] % _ALIGNMENT == prod(shape[1:]) % _ALIGNMENT == 0
    return tiles and is_aligned and (list(stride) * 2)[:2] == kernel and set(dilation) == {1}


class Patches:
    """A row lists its elements in the order in which the input has them in memory."""

    def __init__(self, node: Node, twin: Callable[[Node], Node]) -> None:
        self._node, self._call = node, partial(add_call, node.graph, node)
        self._x, self._weight = map(twin, _arguments(node)[:2])
        self._gradient: Any = twin(node.all_input_nodes[0])
        self._outputs, self._channels, *self._kernel = example(self._weight).shape
        is_inner = self._kernel == [1, 1] or example(self._x).stride(1) == 1
        self._filter_order = [0, 2, 3, 1] if is_inner else [0, 1, 2, 3]
        self._patch_order = [0, 2, 4, 3, 5, 1] if is_inner else [0, 2, 4, 1, 3, 5]

    def convolve(self) -> Node:
        sums = self._call(aten.mm.default, self._patches(), self._turned(self._filters()))
        batch, _, height, _, width, _ = self._cut()
        return self._unrolled(sums, [batch, self._outputs, height, width], [0, 2, 3, 1])

    def input_gradient(self) -> Node:
        rows = self._call(aten.mm.default, self._pixels(), self._filters())
        if self._kernel == [1, 1]:
            return self._unrolled(rows, example(self._x).shape, [0, 2, 3, 1])
        cut = self._unrolled(rows, self._cut(), self._patch_order)
        order = [0, 2, 3, 4, 5, 1] if self._filter_order[1] != 1 else [0, 1, 2, 3, 4, 5]
        pixels = self._contiguous(self._call(aten.permute.default, cut, order))
        return self._unrolled(pixels, example(self._x).shape, self._filter_order)

    def weight_gradient(self) -> Node:
        rows = self._call(aten.mm.default, self._turned(self._pixels()), self._patches())
        order = [0, 1, 2, 3] if self._kernel == [1, 1] else self._filter_order
        return self._unrolled(rows, example(self._weight).shape, order)

    def _cut(self) -> list[Any]:
        batch, channels, height, width = example(self._x).shape
        tall, wide = self._kernel
        return [batch, channels, height // tall, tall, width // wide, wide]

    def _patches(self) -> Node:
        if self._kernel == [1, 1]:
            return self._rows(self._x, [0, 2, 3, 1], self._channels)
        length = self._channels * prod(self._kernel)
        return self._rows(self._reshaped(self._x, self._cut()), self._patch_order, length)

    def _filters(self) -> Node:
        return self._rows(self._weight, self._filter_order, self._channels * prod(self._kernel))

    def _pixels(self) -> Node:
        return self._rows(self._gradient, [0, 2, 3, 1], self._outputs)

    def _turned(self, matrix: Node) -> Node:
        return self._call(aten.permute.default, matrix, [1, 0])

    def _rows(self, tensor: Node, order: list[int], length: int) -> Node:
        ordered = self._call(aten.permute.default, tensor, order)
        return self._call(aten.view.default, self._contiguous(ordered), [-1, length])

    def _unrolled(self, rows: Node, shape: Sequence[Any], order: list[int]) -> Node:
        """Undoes `_rows`."""
        ordered = self._reshaped(rows, [shape[axis] for axis in order])
        return self._call(aten.permute.default, ordered, [order.index(n) for n in sorted(order)])

    def _reshaped(self, tensor: Node, shape: Sequence[Any]) -> Node:
        return self._call(aten.view.default, tensor, list(map(self._size, shape)))

    def _size(self, size: Any) -> int | Node:
        """Any size that varies is one of the input's."""
        if isinstance(size, int):
            return size
        axis = [same_sizes([own], [size]) for own in example(self._x).shape].index(True)
        return self._call(aten.sym_size.int, self._x, axis)

    def _contiguous(self, tensor: Node) -> Node:
        if example(tensor).is_contiguous():
            return tensor
        return self._call(aten.clone.default, tensor, memory_format=torch.contiguous_format)
