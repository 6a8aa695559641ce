"""Lets groups of query heads share the keys and values that a model repeats for them.

    q[B, 32, M, D] @ repeat each of k[B, 8, D, N] 4 times   ->   q[B, 8, 4, M, D] @ k[B, 8, 1, D, N]

A chain then splits that axis in all its tensors, and no copy of the keys is made.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from fuser_mlir.torch_backend.attention.operands import (
    RESHAPES,
    is_layout_copy,
    last_two_swapped,
    reshaped,
    suits_tiles,
    swaps_last_two,
)
from fuser_mlir.torch_backend.graph_edits import add_call, same_sizes
from fuser_mlir.torch_backend.nodes import aten, example, operand


class Groups(NamedTuple):
    axis: int
    """This is the axis of the heads, counted from the end of the scores' shape."""
    sizes: Sequence[Any]
    """These are the number of groups, and of the heads in each."""

    def split(self, shape: Sequence[Any]) -> Sequence[Any]:
        """Splits a shape that broadcasts to that of the scores, or of a product's matrices."""
        if len(shape) < -self.axis:
            return shape
        sizes = (1, 1) if same_sizes([shape[self.axis]], [1]) else self.sizes
        return (*shape[: self.axis], *sizes, *shape[self.axis + 1 :])

    def matrices(self, node: Node, like: Node) -> Node:
        """Splits an operand of a product, and reads it from before any copy that repeats it."""
        if swaps_last_two(node):
            source = self.matrices(operand(node), like)
            order = last_two_swapped(example(source).ndim)
            return add_call(like.graph, like, aten.permute.default, source, order)
        shape, source = self.split(example(node).shape), _before_repeat(node)
        is_shared = source is not None and same_sizes(example(source).shape, shape)
        return source if source and is_shared else reshaped(node, shape, like)


def find_groups(matrices: Sequence[Node], batch: Sequence[Any]) -> Groups | None:
    """Takes the groups from the first of a chain's operands that is repeated along a batch axis."""
    upright = (operand(node) if swaps_last_two(node) else node for node in matrices)
    for source in filter(None, map(_before_repeat, upright)):
        wide = example(source).shape[:-2]
        for axis in range(len(batch)) if len(wide) == len(batch) + 1 else ():
            merged = (*wide[:axis], wide[axis] * wide[axis + 1], *wide[axis + 2 :])
            if same_sizes(merged, batch) and same_sizes([example(source).stride(axis + 1)], [0]):
                return Groups(axis - len(batch) - 2, wide[axis : axis + 2])
    return None


def _before_repeat(matrices: Node) -> Node | None:
    """Looks through the copy that `repeat_interleave`, or `expand` and `reshape`, make."""
    node = matrices
    while node.target in (*RESHAPES, aten.alias.default, aten.expand.default) and same_sizes(
        [example(node).numel()], [example(operand(node)).numel()]
    ):
        node = operand(node)
    return operand(node) if is_layout_copy(node) and suits_tiles(example(operand(node))) else None
