"""Decides where a fusion rounds to 16 bits as eager mode does, instead of carrying on in f32.

It does so at explicit casts, at its outputs, and wherever the model writes in place. It also does
so in all that leads to a decision without passing through a matrix product or a library
call. A decision is a
comparison, a rounding to an integer, the place of a maximum or any other discontinuous op, whether
a fusion or torch runs it. Those then fall as they do in eager mode.
"""

import operator
from collections.abc import Container
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node

from fuser_mlir.torch_backend.dtypes import math_dtype
from fuser_mlir.torch_backend.nodes import (
    aten,
    example,
    is_chain,
    is_library_call,
    is_mutation,
    is_product,
    is_view,
    operand,
    readers,
    tensors,
)
from fuser_mlir.torch_backend.rules import RULES, RuleKind

_COMPARISONS = {op.Tensor for op in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)} | {
    aten._cdist_backward.default,
    aten._pdist_backward.default,
    aten._segment_reduce_backward.default,
}
"""The last three look for the elements that equal a maximum."""

_DISCONTINUOUS = {aten.histc, aten.histogram, aten.round, aten.unique_consecutive, aten.view}
"""These give floats and stay in torch. `view` does so where it reinterprets bits."""

_AUGMENTED = {
    getattr(operator, f"i{name}") for name in "add sub mul truediv floordiv mod pow".split()
}
_IN_PLACE = "fuser_mlir_in_place"


def mark_writes(module: GraphModule) -> None:
    """Marks the in-place ops in a graph from Dynamo. Their functional forms inherit the mark."""
    for submodule in module.modules():
        for node in submodule.graph.nodes if isinstance(submodule, GraphModule) else ():
            if _writes_in_place(node):
                node.meta["custom"] = {**node.meta.get("custom", {}), _IN_PLACE: True}


def _writes_in_place(node: Node) -> bool:
    target: Any = node.target
    name = target if node.op == "call_method" else getattr(target, "__name__", "")
    name = name.partition(".")[0]
    is_named_so = name.endswith("_") and (name.startswith("__i") or not name.endswith("__"))
    is_asked_to = node.kwargs.get("out") is not None or node.kwargs.get("inplace") is True
    return is_named_so or is_asked_to or target in _AUGMENTED


def is_written(node: Node) -> bool:
    """Returns whether eager mode stores a 16-bit value over an older one."""
    return _is_narrow(node) and _IN_PLACE in node.meta.get("custom", ())


def mark_roundings(graph: Graph, refused: Container[Node]) -> None:
    """Marks the nodes for `is_rounded` and `is_decisive`."""
    decisive, stored = set[Node](), set[Node]()
    for node in reversed(graph.nodes):
        if node.op != "call_function" or is_library_call(node) or is_chain(node):
            continue
        if not is_product(node) and (node in decisive or _decides(node, node in refused)):
            decisive.update(node.all_input_nodes)
        if is_mutation(node) or node.target in _STORES:
            stored.update(node.all_input_nodes[1:2])
        if node in stored and (is_view(node) or node.target is aten.clone.default):
            stored.add(operand(node))
        node.meta["is_decisive"] = node in decisive and _is_narrow(node)
        node.meta["is_rounded"] = is_written(node) or (
            _is_narrow(node) and (node in decisive or node in stored)
        )


_STORES = (aten.copy.default, aten.slice_scatter.default, aten.select_scatter.default)
"""These are the functional forms of an assignment.

Later readers of the source see what was stored.
"""


def _is_narrow(node: Node) -> bool:
    return any(math_dtype(tensor.dtype) is not tensor.dtype for tensor in tensors(node))


def _decides(node: Node, stays_in_torch: bool) -> bool:
    target = node.target
    if target is operator.getitem or not (results := tensors(node)):
        return target is aten._local_scalar_dense.default
    if target in RULES and RULES[target].kind in (RuleKind.DISCONTINUOUS, RuleKind.RANDOM):
        return RULES[target].kind is RuleKind.DISCONTINUOUS
    if any(not result.is_floating_point() or result.element_size() == 1 for result in results):
        return not results[0].is_complex()
    if target in RULES:
        return False
    if not isinstance(target, OpOverload) or target.namespace not in ("aten", "prims"):
        return not is_mutation(node)  # nothing is known about a custom op or a body
    return stays_in_torch and target.overloadpacket in _DISCONTINUOUS


def compares_tensors(node: Node) -> bool:
    return node.target in _COMPARISONS


def is_compared(node: Node) -> bool:
    """Returns whether a float is compared with a tensor, so that it must not be computed twice.

    The gradient of a maximum looks for the elements that equal it. Computed in another fusion, with
    other roundings and multiply-adds, none might.
    """
    value = example(node)
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_float and ("is_compared" in node.meta or any(map(compares_tensors, readers(node))))
