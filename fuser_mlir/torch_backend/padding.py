"""Pads large 16-bit matrix products whose rows in memory do not start on 16-byte boundaries.

cuBLAS runs those several times more slowly, as with a vocabulary of 50,257. The fusion that makes
an operand writes the zeros, and the one that reads the result cuts them off.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from fuser_mlir.torch_backend.nodes import aten, example, hint, operand

_ALIGNMENT = 8
_MIN_EXTENT, _MIN_MULTIPLICATIONS = 128, 1 << 30
"""Below these extents and multiplications, the copies cost more than they save."""


def mm(a: Tensor, b: Tensor) -> Any:
    return _padded_product(None, a, b) if _is_profitable(a, b) else NotImplemented


def addmm(bias: Tensor, a: Tensor, b: Tensor, **scales: Any) -> Any:
    is_plain = not scales and bias.shape == b.shape[1:]
    return _padded_product(bias, a, b) if is_plain and _is_profitable(a, b) else NotImplemented


PADDED_PRODUCTS: dict[Any, Callable[..., Any]] = {aten.mm.default: mm, aten.addmm.default: addmm}


def _is_profitable(a: Tensor, b: Tensor) -> bool:
    m, k, n = map(hint, (*a.shape, b.size(1)))
    is_large = min(m, k, n) >= _MIN_EXTENT and m * k * n >= _MIN_MULTIPLICATIONS
    return a.is_cuda and a.element_size() == 2 and is_large and any(_padding_amounts(a, b))


def _padding_amounts(a: Tensor, b: Tensor) -> tuple[int, int, int]:
    """Returns the padding of M, K and N.

    The result is row-major, so M matters only if `a` is not.
    """
    m, k, n = (-size % _ALIGNMENT if isinstance(size, int) else 0 for size in (*a.shape, b.size(1)))
    return m * _is_transposed(a), k * (not _is_transposed(a) or _is_transposed(b)), n


def _is_transposed(matrix: Tensor) -> bool:
    return hint(matrix.stride(0)) == 1


def _padded_product(bias: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    m, k, n = _padding_amounts(a, b)
    operands = _pad(a, m, k), _pad(b, k, n)
    if bias is None:
        product = torch.mm(*operands)
    else:
        product = torch.addmm(aten.constant_pad_nd(bias, [0, n]) if n else bias, *operands)
    product = product[: a.size(0)] if m else product
    return product[:, : b.size(1)].contiguous() if n else product


def _pad(matrix: Tensor, rows: int, columns: int) -> Tensor:
    """Pads a matrix in its memory order, so that it and its transpose share one padded copy."""
    if not rows and not columns:
        return matrix
    if _is_transposed(matrix):
        return aten.constant_pad_nd(matrix.permute(1, 0), [0, rows, 0, columns]).permute(1, 0)
    return aten.constant_pad_nd(matrix, [0, columns, 0, rows])


def sum_padded_columns(graph: Graph) -> None:
    """Makes a bias's gradient sum the padded copy, which one kernel can then write in vectors."""
    for pad in graph.find_nodes(op="call_function", target=aten.constant_pad_nd.default):
        matrix, widths = operand(pad), pad.args[1]
        is_ours = widths in [[0, n, 0, 0] for n in range(_ALIGNMENT)] and example(pad).ndim == 2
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
