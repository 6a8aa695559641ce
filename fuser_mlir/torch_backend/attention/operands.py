"""Undoes the copies with which torch turns a product of any rank into a `bmm`.

    bmm(view(clone(expand(a))), view(clone(expand(b))))  ->  a @ b

A chain reads strided views as they are, and writes each result in the layout that its reader wants.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from fuser_mlir.target.device import BULK_COPY_GRANULE
from fuser_mlir.torch_backend.graph_edits import add_call, same_sizes, size_arguments
from fuser_mlir.torch_backend.nodes import (
    aten,
    example,
    hint,
    is_product,
    is_view,
    operand,
    readers,
    traced_shape_and_strides,
)
from fuser_mlir.torch_backend.rules import RULES

RESHAPES = (aten.view.default, aten._unsafe_view.default)


def last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def axis_order(permute: Node) -> list[int]:
    order: Any = permute.args[1]
    return [axis % len(order) for axis in order]


def swaps_last_two(node: Node) -> bool:
    is_permute = node.target is aten.permute.default
    return is_permute and axis_order(node) == last_two_swapped(example(node).ndim)


def reshaped(node: Node, shape: Sequence[Any], like: Node) -> Node:
    if same_sizes(example(node).shape, shape):
        return node
    return add_call(like.graph, like, aten.view.default, node, size_arguments(shape, like))


def unfolded(matrices: Node, batch: Sequence[Any], like: Node) -> Node:
    """Returns an operand of a `bmm` with these batch axes, in a layout that suits tile copies."""
    graph, shape = like.graph, (*batch, *example(matrices).shape[1:])
    if matrices.target is aten.alias.default:
        return unfolded(operand(matrices), batch, like)
    if swaps_last_two(matrices):
        source = unfolded(operand(matrices), batch, like)
        return add_call(graph, like, aten.permute.default, source, last_two_swapped(len(shape)))
    if matrices.target in RESHAPES and same_sizes(example(operand(matrices)).shape, shape):
        source = operand(matrices)
    else:
        source = reshaped(matrices, shape, like)
    while _is_needless(source):
        source = operand(source)
    if suits_tiles(example(source)):
        return source
    value = example(source)
    order = list(range(value.ndim))
    if hint(value.size(-1) * value.element_size()) % BULK_COPY_GRANULE:
        order = last_two_swapped(value.ndim)
    stored = add_call(graph, like, aten.permute.default, source, order)
    return add_call(graph, like, aten.permute.default, _contiguous(stored, like), order)


def along_keys(bias: Node, like: Node) -> Node:
    """Copies a matrix whose neighbours in memory are in other heads. All layers share the copy."""
    value = example(bias)
    if not isinstance(value, Tensor) or value.ndim < 3:
        return bias
    shape, strides = traced_shape_and_strides(value)
    if min(*shape[-2:], *strides[-2:]) <= 1 or 0 in strides:
        return bias
    earlier = (user for user in bias.users if is_layout_copy(user) and user < like)
    return next(earlier, None) or _contiguous(bias, like)


def _is_needless(node: Node) -> bool:
    """Matches a copy of what suits the tiles, and an `expand` that changes no size."""
    if node.target is aten.expand.default:
        return same_sizes(example(node).shape, example(operand(node)).shape)
    return is_layout_copy(node) and suits_tiles(example(operand(node)))


def _contiguous(node: Node, like: Node) -> Node:
    layout = torch.contiguous_format
    return add_call(like.graph, like, aten.clone.default, node, memory_format=layout)


def is_layout_copy(node: Node) -> bool:
    is_copy = node.target is aten.clone.default
    return is_copy and node.kwargs.get("memory_format") is torch.contiguous_format


def suits_tiles(x: Tensor) -> bool:
    inner, outer = sorted(map(hint, x.stride()[-2:]))
    batch = (step for size, step in zip(x.shape[:-2], x.stride(), strict=False) if hint(size) > 1)
    steps = (outer, *map(hint, (*batch, x.storage_offset())))
    return inner == 1 and not any(step * x.element_size() % BULK_COPY_GRANULE for step in steps)


class Destination:
    """Chooses the layout of a result that takes a `bmm`'s place.

    If views lead from there to a copy, the result gets the strides that make the copy needless.
    """

    def __init__(self, product: Node, batch: Sequence[Any], is_transposed: bool) -> None:
        self.product, self.views = product, list[Node]()
        self.end, shape = product, (*batch, *example(product).shape[1:])
        self.example: Tensor = example(product).new_empty(shape)
        while len(self.end.users) == 1 and _is_invertible(user := next(iter(self.end.users))):
            self.views.append(user)
            self.end = user
        user, *others = self.end.users
        is_copied = user.target is aten.clone.default
        is_gradient = is_transposed and user.op == "output"
        if not others and (is_copied or is_gradient):
            wanted = example(user) if is_copied else example(self.end).contiguous()
            if (found := self._before_views(wanted, shape)) is not None:
                self.example, self.end = found, user if is_copied else self.end
                return
        self.views, self.end = [], product
        if is_transposed and all(r.target in RULES and not is_product(r) for r in readers(product)):
            self.example = self.example.mT.contiguous().mT  # its readers' fusion takes the copy

    def _before_views(self, value: Tensor, shape: Sequence[Any]) -> Tensor | None:
        shapes = [shape, *(example(view).shape for view in self.views)]
        if self.views and self.views[0].target not in RESHAPES and len(shape) != 3:
            return None
        for view, before in reversed(list(zip(self.views, shapes, strict=False))):
            if view.target in RESHAPES:
                storage, value = value.untyped_storage(), value.reshape(before)
                if value.untyped_storage() is not storage:
                    return None
            else:
                value = value.permute(sorted(range(value.ndim), key=axis_order(view).__getitem__))
        if not self.views and len(shape) != 3:
            return None
        return value.new_empty_strided(shape, value.stride())

    def replace_with(self, result: Node) -> None:
        like = self.product
        for view in self.views:
            if view.target in RESHAPES:
                result = reshaped(result, example(view).shape, like)
            else:
                result = add_call(like.graph, like, aten.permute.default, result, view.args[1])
        if self.end is like:
            result = result if self.example.is_contiguous() else _contiguous(result, like)
            result = reshaped(result, example(like).shape, like)
        if is_view(result) and any(user.op == "output" for user in self.end.users):
            # Autograd would not let the caller write to a view that it has seen being made.
            shape = size_arguments(example(result).shape, like)
            result = add_call(like.graph, like, aten._unsafe_view.default, result, shape)
        self.end.replace_all_uses_with(result)
        for node in reversed(dict.fromkeys([like, *self.views, self.end])):
            like.graph.erase_node(node)


def _is_invertible(view: Node) -> bool:
    return view.target in RESHAPES or view.target is aten.permute.default
