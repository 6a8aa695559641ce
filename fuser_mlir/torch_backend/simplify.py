"""Merges equal values, after removing the views and copies that change nothing.

torch has such a pass too, but it takes a second to load all of Inductor.
"""

import operator
from collections.abc import Container, Hashable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import (
    has_free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)

from fuser_mlir.torch_backend.nodes import (
    ATTENTION_CALL,
    READ_STORAGE,
    aten,
    example,
    is_mutation,
    is_view,
    operand,
    storage_of,
    tensors,
)
from fuser_mlir.torch_backend.rounding import is_written
from fuser_mlir.torch_backend.rules import RULES
from fuser_mlir.torch_backend.symbols import is_size

_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_VIEWS = (*_RESHAPES, aten.alias.default, aten.expand.default, aten.permute.default)
_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)
_COPIES = (aten.clone.default, aten._to_copy.default)


def simplify(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten._to_copy.default):
        if isinstance(node.args[0], int | float):
            _fold_cast_number(node)
    returned = graph.output_node().all_input_nodes
    mutated = (
        source for node in graph.nodes if is_mutation(node) for source in node.all_input_nodes
    )
    reinterpreted = (operand(node) for node in graph.nodes if node.target in READ_STORAGE)
    observed = set(map(storage_of, [*returned, *mutated, *reinterpreted]))
    known: dict[Hashable, Node] = {}
    for node in list(graph.nodes):
        if is_mutation(node):
            known.clear()
        _skip_inner_view(node)
        if _changes_nothing(node, observed):
            same = operand(node)
        elif key := _value_key(node, observed):
            same = known.setdefault(key, node)
        else:
            continue
        if same is not node:
            node.replace_all_uses_with(same, lambda user: user.op != "output")
    graph.eliminate_dead_code()


def _fold_cast_number(node: Node) -> None:
    """Under `vmap`, `x * 0.5` first casts its number, as if that were a tensor."""
    number, dtype = node.args[0], example(node).dtype
    node.target, node.kwargs = aten.scalar_tensor.default, {"dtype": dtype}
    for user in list(node.users) if dtype in (torch.float32, torch.float64) else ():
        if user.target in _ARITHMETIC and user.args[0] is not node:
            if getattr(example(user.args[0]), "dtype", None) is dtype:
                user.update_arg(1, number)


def _skip_inner_view(node: Node) -> None:
    if node.target in _RESHAPES and operand(node).target in _RESHAPES:
        node.update_arg(0, operand(operand(node)))
    elif node.target is aten.permute.default and operand(node).target is node.target:
        (source, inner), (_, outer) = operand(node).args, node.args
        node.args = source, [inner[axis] for axis in outer]  # pyright: ignore


def _changes_nothing(node: Node, observed: Container[Node]) -> bool:
    """Returns whether a view or a copy can be dropped.

    A copy matters if the caller or an op sees its storage, or if its source is overwritten.
    """
    if node.target not in (*_VIEWS, *_COPIES) or "recompute" in node.meta:
        return False
    if node.target in _COPIES and (node in observed or storage_of(operand(node)) in observed):
        return False
    new, old = example(node), example(operand(node))
    return (
        isinstance(old, torch.Tensor)
        and not node.kwargs.get("pin_memory")
        and (new.dtype, new.device, new.ndim) == (old.dtype, old.device, old.ndim)
        and new.layout is old.layout is torch.strided
        and (new.is_neg(), new.is_conj()) == (old.is_neg(), old.is_conj())
        and statically_known_true(sym_eq(_placement(new), _placement(old)))
    )


def _placement(tensor: torch.Tensor) -> tuple[Any, ...]:
    return *tensor.shape, *tensor.stride(), tensor.storage_offset()


def _value_key(node: Node, observed: Container[Node]) -> Hashable:
    """Returns a key that equal nodes share, or `None` if the node must not be merged."""
    if is_size(node):  # asking a tensor for its size would force the tensor into memory
        return None if has_free_unbacked_symbols(example(node)) else str(example(node))
    target = node.target
    is_pure = target is operator.getitem or (
        isinstance(target, OpOverload)
        and (target in RULES or is_view(node))
        and not is_mutation(node)
        and torch.Tag.nondeterministic_seeded not in target.tags
    )
    is_seen = node in observed or any(
        u.target is operator.getitem and u in observed for u in node.users
    )
    # Scores that two calls of attention shared would have to be stored.
    call = node.meta.get("custom", {}).get(ATTENTION_CALL) if target is aten.bmm.default else None
    return (
        (target, repr((node.args, node.kwargs)), is_written(node), call)
        if is_pure and tensors(node) and not is_seen
        else None
    )
