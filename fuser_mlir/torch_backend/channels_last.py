"""Runs dense convolutions channels-last, as the tensor cores want them, and what lies between too.

A value whose layout changes gets a *twin*. Fusions read the twin, and whatever can tell layouts
apart, such as the caller, reads a copy with the traced strides. Unread copies are dropped.
"""

import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.graph_edits import add_call, faking, same_sizes
from fuser_mlir.torch_backend.nodes import (
    READ_STORAGE,
    aten,
    axes_by_stride,
    example,
    hint,
    is_mutation,
    is_product,
    is_view,
    op_name,
    operand,
    tensors,
)
from fuser_mlir.torch_backend.patch_convolutions import Patches, is_patchwise
from fuser_mlir.torch_backend.rules import RULES

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_CONVOLUTIONS = {aten.convolution.default: 0, aten.convolution_backward.default: 1}
"""Each of these has the position of its input, which its weight follows."""


def use_channels_last(graph: Graph) -> None:
    if dense := [node for node in graph.nodes if _is_dense(node)]:
        twins = _Twins(graph)
        with faking(dense[0]):
            for node in list(graph.nodes):
                twins.visit(node, node in dense)
        graph.eliminate_dead_code()


def _is_dense(node: Node) -> bool:
    """Matches a convolution of images or volumes that the tensor cores run."""
    if (first := _CONVOLUTIONS.get(node.target)) is None:
        return False
    x, weight = map(example, node.args[first : first + 2])
    has_tf32 = x.is_cuda and x.dtype is torch.float32 and _uses_tf32()
    is_depthwise = hint(weight.size(1)) == 1
    return x.ndim in _FORMATS and (has_tf32 or x.element_size() == 2) and not is_depthwise


def _uses_tf32() -> bool:
    return torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"


def _takes_any_layout(node: Node) -> bool:
    is_window = node.target in _CONVOLUTIONS or op_name(node).startswith("aten.max_pool")
    is_fused = node.target in RULES and not is_product(node) and not is_mutation(node)
    return (is_window or is_fused) and node.target not in READ_STORAGE


class _Twins:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._twins: dict[Node, Node] = {}
        self._converted: dict[Node, Node] = {}
        self._changed_calls: set[Node] = set()

    def visit(self, node: Node, is_dense: bool) -> None:
        if node._erased or node.op != "call_function":
            return
        if is_dense and is_patchwise(node):
            self._multiply(node)
        elif is_dense:
            count = _CONVOLUTIONS[node.target] + 2
            with self._graph.inserting_before(node):
                operands = [self._channels_last(x, node) for x in node.args[:count]]
            self._redo(node, (*operands, *node.args[count:]), node.kwargs)
        elif node.target is operator.getitem and operand(node) in self._changed_calls:
            self._redo(node, node.args, node.kwargs)
        elif not self._twins.keys().isdisjoint(node.all_input_nodes) and _takes_any_layout(node):
            args, kwargs = map_arg((node.args, node.kwargs), self._twin)
            if not is_view(node):
                self._redo(node, args, kwargs)
            elif isinstance(example(node), torch.Tensor):
                self._view_twin(node, args, kwargs)

    def _twin(self, node: Node) -> Node:
        return self._twins.get(node, node)

    def _channels_last(self, node: Any, user: Node) -> Node:
        node, layout = self._twin(node), _FORMATS[example(node).ndim]
        if example(node).is_contiguous(memory_format=layout):
            return node
        if node not in self._converted:
            copy = add_call(self._graph, user, aten.clone.default, node, memory_format=layout)
            self._converted[node] = copy
        return self._converted[node]

    def _view_twin(self, view: Node, args: Sequence[Any], kwargs: Any) -> None:
        """The other layout may have no such view. Its readers then get that of the copy."""
        op: Any = view.target
        with suppress(RuntimeError, ValueError), self._graph.inserting_before(view):
            self._twins[view] = add_call(self._graph, view, op, *args, **kwargs)

    def _redo(self, node: Node, args: Sequence[Any], kwargs: Any) -> None:
        op, traced = cast(Any, node.target), example(node)
        node.args, node.kwargs = tuple(args), kwargs
        values, options = map_arg((node.args, node.kwargs), example)
        node.meta["val"] = op(*values, **options)
        node.meta.pop("tensor_meta", None)
        if isinstance(traced, torch.Tensor):
            with self._graph.inserting_before(node.next):
                self._replace(node, node, traced)
        else:
            self._changed_calls.add(node)

    def _multiply(self, node: Node) -> None:
        patches = Patches(node, self._twin)
        with self._graph.inserting_before(node):
            if node.target is aten.convolution.default:
                self._replace(node, patches.convolve(), example(node))
            for item in list(node.users):
                if tensors(item):
                    gradient = (
                        patches.weight_gradient() if item.args[1] else patches.input_gradient()
                    )
                    self._replace(item, gradient, example(item))
                self._graph.erase_node(item)
        self._graph.erase_node(node)

    def _replace(self, old: Node, twin: Node, traced: torch.Tensor) -> None:
        users, new = list(old.users), twin
        if not same_sizes(example(twin).stride(), traced.stride()):
            new = self._restrided(twin, traced, old)
            self._twins[new] = twin
        for user in users:
            user.replace_input_with(old, new)

    def _restrided(self, twin: Node, traced: torch.Tensor, like: Node) -> Node:
        call, order = partial(add_call, self._graph, like), axes_by_stride(traced)
        copy = partial(call, aten.clone.default, memory_format=torch.contiguous_format)
        if order == sorted(order):
            return copy(twin)
        back = [order.index(axis) for axis in range(traced.ndim)]
        return call(aten.permute.default, copy(call(aten.permute.default, twin, order)), back)
