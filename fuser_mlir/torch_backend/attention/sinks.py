"""Finds a softmax with a sink: a further score for each row, whose weight is then dropped.

    logits = cat([scores, sink], -1)
    softmax(logits - max(logits))[..., :-1]    ->    Softmax(scores, sink)

The subtraction is optional. Without the `cat` and the slice, the scores can stay in a chain.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional

from fuser_mlir.torch_backend.attention.plain_math import Softmax, is_plain, traced
from fuser_mlir.torch_backend.dtypes import math_dtype
from fuser_mlir.torch_backend.graph_edits import same_sizes

_CATS = (torch.cat, torch.concat, torch.concatenate)
_SOFTMAXES = ("softmax", torch.softmax, functional.softmax)
_MAXIMA = ("max", "amax", torch.max, torch.amax)
_CASTS = ("float", "to", "type_as")


def replace_sinks(graph: Graph) -> None:
    """Rewrites a graph from Dynamo."""
    for cat in [node for node in graph.nodes if node.target in _CATS]:
        if (path := _path_to_weights(cat)) and not _is_returned(weights := path[-1]):
            with graph.inserting_before(cat):
                arguments = traced(weights).dtype, *cat.args[0]  # pyright: ignore
                new = graph.call_function(_softmax_with_sink, arguments)
            new.meta = weights.meta
            weights.replace_all_uses_with(new)
            for node in reversed(path):
                graph.erase_node(node)


def _softmax_with_sink(dtype: torch.dtype, scores: Tensor, sink: Tensor) -> Tensor:
    wide = math_dtype(torch.promote_types(scores.dtype, dtype))
    results: Any = Softmax.apply(scores.to(wide), sink.to(wide))
    return results[0].to(dtype)


def _path_to_weights(cat: Node) -> list[Node] | None:
    """Returns the nodes from the `cat` to the slice, if they match and nothing else reads them."""
    pieces: Any = cat.args[0] if cat.args else None
    if not isinstance(pieces, list | tuple) or len(pieces) != 2 or not _is_along_keys(cat):
        return None
    scores, sink = map(traced, pieces)
    if not (is_plain(scores) and is_plain(sink) and scores.is_floating_point()):
        return None
    if scores.ndim < 3 or not same_sizes(sink.shape, (*scores.shape[:-1], 1)):
        return None
    path = [cat]
    while step := _cast(path[-1]) or _shift(path[-1]):
        path += step
    if not (softmax := _only_reader(path[-1], _SOFTMAXES)) or not _is_along_keys(softmax):
        return None
    path.append(softmax)
    while step := _cast(path[-1]):
        path += step
    weights = _only_reader(path[-1], (operator.getitem,))
    if not weights or not _drops_last_key(weights, scores):
        return None
    is_dense = traced(softmax).is_contiguous() and scores.size(-1) != 0
    return [*path, weights] if is_dense else None


def _only_reader(node: Node, targets: tuple[Any, ...]) -> Node | None:
    user, *others = node.users or [None]
    is_match = user and not others and user.target in targets and user.args[:1] == (node,)
    return user if is_match else None


def _is_along_keys(node: Node) -> bool:
    dim = node.kwargs.get("dim", node.args[1] if len(node.args) > 1 else None)
    result = traced(node)
    rank = (result[0] if isinstance(result, tuple) else result).ndim
    return isinstance(dim, int) and dim in (-1, rank - 1) and "out" not in node.kwargs


def _cast(node: Node) -> list[Node]:
    cast = _only_reader(node, _CASTS)
    if not cast or traced(cast).device != traced(node).device:
        return []
    return [cast] if traced(cast).is_floating_point() and traced(cast).element_size() > 1 else []


def _shift(node: Node) -> list[Node]:
    """Matches `x - x.max(-1, keepdim=True).values`, which changes no softmax."""
    if len(node.users) != 2:
        return []
    peak, difference = sorted(node.users)
    if peak.target not in _MAXIMA or peak.args[:1] != (node,) or not _is_along_keys(peak):
        return []
    items = [n for n in peak.users if n.target in (operator.getitem, getattr)]
    values = next((n for n in items if n.args[1] in (0, "values")), peak)
    readers = {user for n in (peak, *items) for user in n.users}.difference(items)
    is_match = (
        readers == {difference}
        and (difference.target, difference.args) == (operator.sub, (node, values))
        and traced(values).ndim == traced(node).ndim
    )
    return [peak, *items, difference] if is_match else []


def _drops_last_key(item: Node, scores: Tensor) -> bool:
    """Plain slices that give the scores' shape take whole axes, and the last one from its start."""
    index: Any = item.args[1]
    if not isinstance(index, tuple) or not all(i is ... or isinstance(i, slice) for i in index):
        return False
    is_from_start = all(i is ... or (i.start in (None, 0) and i.step in (None, 1)) for i in index)
    return is_from_start and same_sizes(traced(item).shape, scores.shape)


def _is_returned(weights: Node) -> bool:
    """The caller could tell from the strides that the weights are no longer a slice."""
    returned = map(traced, weights.graph.output_node().all_input_nodes)
    storages = {StorageWeakRef(x.untyped_storage()) for x in returned if is_plain(x)}
    return StorageWeakRef(traced(weights).untyped_storage()) in storages
