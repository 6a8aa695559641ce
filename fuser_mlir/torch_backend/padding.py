"""Pads large 16-bit matrix products whose rows in memory do not start on 16-byte boundaries.

Tile copies cannot move such rows, and cuBLAS runs them several times more slowly, as with a
vocabulary of 50,257. The fusion that makes an operand writes the zeros, and the one that reads the
result cuts them off. A result that is only reduced has no rows in memory, and needs no padding.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from fuser_mlir.torch_backend.nodes import (
    aten,
    elements,
    example,
    factors,
    hint,
    is_plain_product,
    is_product,
    is_view,
    operand,
)
from fuser_mlir.torch_backend.rules import RULES

_ALIGNMENT, _LINE = 8, 64
"""Rows must be multiples of the first number of elements, and are fastest at the second."""
_NEGLIGIBLE = 32
"""Padding is free if the extent is this many times as long."""
_MIN_EXTENT, _MIN_MULTIPLICATIONS = 128, 1 << 30
"""Below these extents and multiplications, the copies cost more than they save."""


def pad_products(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.addmm.default) and _is_profitable(node):
            if any(amounts := _padding_amounts(node)):
                with graph.inserting_before(node):
                    node.replace_all_uses_with(_padded_product(node, *amounts))
                graph.erase_node(node)


def _is_profitable(product: Node) -> bool:
    a, b = map(example, factors(product))
    m, k, n = map(hint, (*a.shape, b.size(1)))
    is_large = min(m, k, n) >= _MIN_EXTENT and m * k * n >= _MIN_MULTIPLICATIONS
    return a.is_cuda and a.element_size() == 2 and is_large and is_plain_product(product)


def _padding_amounts(product: Node) -> tuple[int, int, int]:
    """Returns the padding of M, K and N, each of which matters only where it is a row's length."""
    a, b = map(example, factors(product))
    m, k, n = map(_padding, (*a.shape, b.size(1)))
    is_stored = not _is_transposed(b) or not _is_only_reduced(product)
    return m * _is_transposed(a), k * (not _is_transposed(a) or _is_transposed(b)), n * is_stored


def _padding(size: Any) -> int:
    if not isinstance(size, int) or size % _ALIGNMENT == 0:
        return 0
    return -size % (_LINE if size >= _NEGLIGIBLE * (-size % _LINE) else _ALIGNMENT)


def _is_transposed(matrix: Tensor) -> bool:
    return hint(matrix.stride(0)) == 1


def _is_only_reduced(product: Node) -> bool:
    """Returns whether all that is computed from a product shrinks before it leaves a fusion."""
    pending, seen = [product], set[Node]()
    while pending:
        for user in pending.pop().users.keys() - seen:
            seen.add(user)
            if user.target not in RULES or is_product(user):
                return False
            if is_view(user) or elements(user) * _MIN_EXTENT > elements(product):
                pending.append(user)
    return True


def _padded_product(old: Node, m: int, k: int, n: int) -> Node:
    (a, b), biases = factors(old), [operand(old)] * (old.target is aten.addmm.default)
    if n:
        biases = [_call(old, aten.constant_pad_nd.default, bias, [0, n]) for bias in biases]
    new = _call(old, old.target, *biases, _pad(old, a, m, k), _pad(old, b, k, n))
    new = _call(old, aten.slice.Tensor, new, 0, 0, -m) if m else new
    if not n:
        return new
    cut = _call(old, aten.slice.Tensor, new, 1, 0, -n)
    return _call(old, aten.clone.default, cut, memory_format=torch.contiguous_format)


def _pad(like: Node, matrix: Node, rows: int, columns: int) -> Node:
    """Pads a matrix in its memory order, so that it and its transpose share one padded copy."""
    if not rows and not columns:
        return matrix
    if not _is_transposed(example(matrix)):
        return _call(like, aten.constant_pad_nd.default, matrix, [0, columns, 0, rows])
    stored = _call(like, aten.permute.default, matrix, [1, 0])
    padded = _call(like, aten.constant_pad_nd.default, stored, [0, rows, 0, columns])
    return _call(like, aten.permute.default, padded, [1, 0])


def sum_padded_columns(graph: Graph) -> None:
    """Makes a bias's gradient sum the padded copy, which one kernel can then write in vectors."""
    for pad in graph.find_nodes(op="call_function", target=aten.constant_pad_nd.default):
        matrix, widths = operand(pad), pad.args[1]
        is_ours = widths in [[0, n, 0, 0] for n in range(_LINE)] and example(pad).ndim == 2
        if not is_ours or not isinstance(example(matrix).size(1), int):
            continue
        for old in list(matrix.users):
            if old.target is aten.sum.dim_IntList and old.args[1] == [0] and old > pad:
                with graph.inserting_before(old):
                    total = _call(old, old.target, pad, *old.args[1:], **old.kwargs)
                    cut = _call(old, aten.slice.Tensor, total, -1, 0, example(old).size(-1))
                    old.replace_all_uses_with(_call(old, aten.clone.default, cut))
                graph.erase_node(old)


def _call(like: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    node = like.graph.call_function(op, args, kwargs)
    node.meta = like.meta | {"val": op(*map(example, args), **kwargs)}
    return node
