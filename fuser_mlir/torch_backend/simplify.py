"""Removes the views and copies that change nothing, which also lets equal values be merged."""

from collections.abc import Container

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fuser_mlir.torch_backend.nodes import aten, example, is_mutation, operand, storage_of
from fuser_mlir.torch_backend.symbols import is_size

_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_VIEWS = (*_RESHAPES, aten.alias.default, aten.expand.default, aten.permute.default)
_COPIES = (aten.clone.default, aten._to_copy.default)


def simplify(graph: Graph) -> None:
    returned = graph.output_node().all_input_nodes
    mutated = (each for node in graph.nodes if is_mutation(node) for each in node.all_input_nodes)
    observed = set(map(storage_of, [*returned, *mutated]))
    sizes: dict[str, Node] = {}
    for node in list(graph.nodes):
        if is_size(node):  # asking a tensor for its size would force it into memory
            if (same := sizes.setdefault(str(example(node)), node)) is not node:
                node.replace_all_uses_with(same)
            continue
        _skip_inner_view(node)
        if _changes_nothing(node, observed):
            node.replace_all_uses_with(operand(node), lambda user: user.op != "output")
    graph.eliminate_dead_code()


def _skip_inner_view(node: Node) -> None:
    if node.target in _RESHAPES and operand(node).target in _RESHAPES:
        node.update_arg(0, operand(operand(node)))
    elif node.target is aten.permute.default and operand(node).target is node.target:
        (source, inner), (_, outer) = operand(node).args, node.args
        node.args = source, [inner[axis] for axis in outer]  # pyright: ignore


def _changes_nothing(node: Node, observed: Container[Node]) -> bool:
    """A copy matters if the caller sees its storage, or if its source is overwritten."""
    if node.target not in (*_VIEWS, *_COPIES) or "recompute" in node.meta:
        return False
    if node.target in _COPIES and (node in observed or storage_of(operand(node)) in observed):
        return False
    new, old = example(node), example(operand(node))
    return (
        isinstance(old, torch.Tensor)
        and (new.dtype, new.device, new.ndim) == (old.dtype, old.device, old.ndim)
        and new.layout is old.layout is torch.strided
        and (new.is_neg(), new.is_conj()) == (old.is_neg(), old.is_conj())
        and statically_known_true(sym_eq((*new.shape, *new.stride()), (*old.shape, *old.stride())))
    )
