"""Merges a gradient's sum over the batch into a later sum, so that no matrix is stored.

    sum(sum(ds, batch) * distance, [rows, keys])    ->    sum(ds * distance, [batch, rows, keys])

Autograd writes the first form for a learned slope of each head, as in `scores + slope * distance`.
"""

from collections.abc import Container
from functools import partial
from typing import Any

from torch.fx import Node

from fuser_mlir.torch_backend.attention.matching import SUMS, Chain, summed_axes
from fuser_mlir.torch_backend.attention.operands import RESHAPES, reshaped
from fuser_mlir.torch_backend.graph_edits import add_call, same_sizes
from fuser_mlir.torch_backend.nodes import aten, example, operand, storage_of

_LINEAR = (aten.mul.Tensor, aten.div.Tensor, aten.neg.default, aten._to_copy.default)


def merge_batch_sums(chain: Chain, backward: set[Node]) -> bool:
    """Returns whether it has changed the graph, so that the chain must be found again."""
    sums = (n for n in chain.gradients if n.target in SUMS and max(summed_axes(n)) < -2)
    paths = [path for node in sums if (path := _path_to_next_sum(node, backward))]
    for path in paths:
        _merge(path, backward)
    return bool(paths)


def _path_to_next_sum(first: Node, backward: Container[Node]) -> list[Node] | None:
    path = [first]
    while len(path[-1].users) == 1 and first.args[2:] == (True,):
        (user,) = path[-1].users
        if user.target in SUMS and not user.kwargs:
            return [*path, user] if max(summed_axes(user)) >= -2 else None
        if not _is_linear(user, path[-1], backward):
            break
        path.append(user)
    return None


def _is_linear(node: Node, source: Node, backward: Container[Node]) -> bool:
    """Its factors must come from the forward pass, and leave the summed axes at size 1."""
    old, new = example(source), example(node)
    if node.target not in (*RESHAPES, *_LINEAR) or not new.is_floating_point():
        return False
    others = [storage_of(other) for other in node.all_input_nodes if other is not source]
    return (
        node.args[0] is source
        and source not in node.args[1:]
        and not any(other in backward for other in others)
        and same_sizes((new.numel(), *new.shape), (old.numel(), *old.shape[-new.ndim :]))
    )


def _merge(path: list[Node], backward: set[Node]) -> None:
    first, *between, last = path
    call, before, value = partial(add_call, last.graph, last), last.prev, operand(first)
    with last.graph.inserting_before(last):
        for node in (node for node in between if node.target not in RESHAPES):
            op: Any = node.target
            value = call(op, value, *node.args[1:], **node.kwargs)
        axes = sorted({*summed_axes(first), *summed_axes(last)})
        value = reshaped(call(aten.sum.dim_IntList, value, axes, True), example(last).shape, last)
    while (before := before.next) is not last:
        backward.add(before)
    last.replace_all_uses_with(value)
    for node in reversed(path):
        last.graph.erase_node(node)
