"""Writes `scaled_dot_product_attention` as plain math, where a chain should beat torch's kernel."""

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.nn import functional

from fuser_mlir.torch_backend.attention.matching import chain_obstacle
from fuser_mlir.torch_backend.attention.operands import same_sizes
from fuser_mlir.torch_backend.nodes import (
    ATTENTION_CALL,
    LIBRARY_REASON,
    aten,
    has_data_dependent_shape,
    hint,
)

_MIN_ROWS = 64
"""With fewer queries, torch's kernels fill the GPU by dividing the keys."""
_MIN_LENGTH, _MAX_WIDTH = 512, 128
"""Within these, a chain's forward pass is as fast as cuDNN's even where both have no mask."""


def expand_attention(module: GraphModule, library: bool) -> None:
    """Redirects the calls in a graph from Dynamo, and gives each of the others its reason."""
    for number, owner in enumerate(_inlined_modules(module)):
        for node in owner.graph.nodes:
            if node.target is not functional.scaled_dot_product_attention:
                continue
            args, kwargs = map_arg((node.args, node.kwargs), lambda n: n.meta.get("example_value"))
            result = node.meta.get("example_value")
            if not _is_plain(result):
                continue
            if reason := _reason_to_stay(result, library, *args, **kwargs):
                node.meta["custom"] = {**node.meta.get("custom", {}), LIBRARY_REASON: reason}
            else:
                order = sorted(range(result.ndim), key=lambda axis: -hint(result.stride(axis)))
                node.target, node.args = _attention, (result.dtype, order, *node.args)
                name = f"{number}.{node.name}"
                node.meta["custom"] = {**node.meta.get("custom", {}), ATTENTION_CALL: name}
                owner.recompile()


def _inlined_modules(module: GraphModule) -> Iterator[GraphModule]:
    """A checkpoint's graph joins its caller's. Other bodies have no chains."""
    yield module
    for node in module.graph.nodes:
        if getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
            body: Node = node.args[0]
            yield from _inlined_modules(attrgetter(str(body.target))(module))


def _is_plain(x: Any) -> Any:
    """A subclass, or a tensor of `torch.func`, may have its own meaning of the op."""
    is_dense = type(x) is FakeTensor and x.layout is torch.strided
    return is_dense and not has_data_dependent_shape(x)


def _reason_to_stay(
    result: Tensor,
    library: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> str | None:
    operands = [x for x in (query, key, value, attn_mask) if x is not None]
    heads = -3 if enable_gqa else -2
    if not (
        all(map(_is_plain, operands))
        and query.ndim > 2
        and same_sizes(key.shape[:-1], value.shape[:-1])
        and same_sizes(query.shape[:heads], key.shape[:heads])
        and same_sizes(query.shape[:-1], result.shape[:-1])
    ):
        return "its operands differ in their batch axes, or have none"
    if not isinstance(dropout_p, int | float) or not 0 <= dropout_p < 1:
        return "its dropout varies from call to call, or drops everything"
    rows, keys, width = map(hint, (query.size(-2), *key.shape[-2:]))
    sizes = math.prod(query.shape[:-2]), rows, keys, width, value.size(-1)
    if obstacle := chain_obstacle(result, sizes, result.requires_grad):
        return obstacle
    if library and rows < _MIN_ROWS:
        return "torch's kernel is faster with so few queries"
    is_long = min(rows, keys) >= _MIN_LENGTH and width <= _MAX_WIDTH
    if library and attn_mask is None and (result.requires_grad or not is_long):
        return "without a mask to load, torch's kernel is as fast"
    return None


def _attention(
    dtype: torch.dtype,
    order: list[int],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`dtype` is the result's, which autocast may have chosen, and `order` its axes' in memory."""
    q, k, v, mask = query.to(dtype), key.to(dtype), value.to(dtype), attn_mask
    if is_grouped := enable_gqa and q.size(-3) != k.size(-3):
        groups = k.size(-3), q.size(-3) // k.size(-3)
        q, k, v = q.unflatten(-3, groups), k.unsqueeze(-3), v.unsqueeze(-3)
        if mask is not None and mask.ndim > 2:
            mask = mask.unsqueeze(-3) if mask.size(-3) == 1 else mask.unflatten(-3, groups)
    scores = _product(q, k.mT).float() * (q.size(-1) ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype is torch.bool else scores + mask
    if is_causal:
        rows, keys = (torch.arange(length, device=q.device) for length in scores.shape[-2:])
        scores = torch.where(keys <= rows[:, None], scores, -math.inf)
    weights = scores.softmax(-1) if mask is None else aten._safe_softmax(scores, -1)
    if dropout_p:
        weights = aten.native_dropout(weights, dropout_p, True)[0]
    result = _product(weights.to(dtype), v)
    result = result.flatten(-4, -3) if is_grouped else result
    return result.permute(order).contiguous().permute(sorted(order, key=order.__getitem__))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """This is always a `bmm`, whereas `matmul` folds a batch of one into an `mm`."""
    b = b.expand(*a.shape[:-2], *b.shape[-2:])
    return torch.bmm(a.flatten(0, -3), b.flatten(0, -3)).view(*a.shape[:-1], b.size(-1))
