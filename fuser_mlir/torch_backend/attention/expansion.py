"""Redirects the calls of attention in a graph from Dynamo to functions of plain math."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.nn import functional

from fuser_mlir.torch_backend.attention.flex import flex_attention
from fuser_mlir.torch_backend.attention.layers import encoder_layer, multi_head_attention
from fuser_mlir.torch_backend.attention.plain_math import (
    in_memory_order,
    is_plain,
    memory_order,
    traced,
)
from fuser_mlir.torch_backend.attention.sdpa import Attention
from fuser_mlir.torch_backend.attention.sinks import replace_sinks
from fuser_mlir.torch_backend.nodes import ATTENTION_CALL, LIBRARY_REASON

_LAYERS = {
    functional.multi_head_attention_forward: multi_head_attention,
    torch._transformer_encoder_layer_fwd: encoder_layer,  # pyright: ignore[reportPrivateImportUsage]
}


def expand_attention(module: GraphModule, chains: bool, library: bool) -> None:
    """`chains` tells whether any may form. Flex attention has no kernel in torch to stay with."""
    inlined = set(_inlined_modules(module))
    for number, owner in enumerate(module.modules()):
        if not isinstance(owner, GraphModule):
            continue
        has_chains = chains and owner in inlined
        for node in filter(_has_plain_operands, owner.graph.nodes):
            if _expand_flex(node, has_chains) or (has_chains and _expand(node, library)):
                _annotate(node, ATTENTION_CALL, f"{number}.{node.name}")
        if has_chains:
            replace_sinks(owner.graph)
        owner.recompile()


def _inlined_modules(module: GraphModule) -> Iterator[GraphModule]:
    """A checkpoint's graph joins its caller's. Other bodies have no chains."""
    yield module
    for node in module.graph.nodes:
        if getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
            body: Node = node.args[0]
            yield from _inlined_modules(attrgetter(str(body.target))(module))


def _has_plain_operands(node: Node) -> bool:
    if node.op != "call_function" or traced(node) is None:
        return False
    return all(is_plain(x) for x in map(traced, node.all_input_nodes) if isinstance(x, Tensor))


def _annotate(node: Node, key: str, text: str) -> None:
    node.meta["custom"] = {**node.meta.get("custom", {}), key: text}


def _expand_flex(node: Node, chains: bool) -> bool:
    """With the backend `FLASH`, torch expects the statistics in another base."""
    if getattr(node.target, "__name__", "") != "flex_attention":
        return False
    result, options = traced(node)[0], node.args[6]
    if not isinstance(options, dict) or options.get("BACKEND") == "FLASH":
        return False
    node.target = flex_attention
    node.args = chains, result.dtype, memory_order(result), *node.args
    return True


def _expand(node: Node, library: bool) -> bool:
    """Redirects a call, or notes why it stays."""
    if layer := _LAYERS.get(node.target):
        node.target, node.args = layer, (library, *node.args)
        return True
    if node.target is not functional.scaled_dot_product_attention:
        return False
    given: Any = map_arg((node.args, node.kwargs), traced)
    call, result = Attention(*given[0], **given[1]), traced(node)
    if call.query.shape[:-1] != result.shape[:-1]:
        return False
    if reason := call.reason_to_stay(result.dtype, result.requires_grad, library):
        _annotate(node, LIBRARY_REASON, reason)
        return False
    node.target, node.args = _attention, (result.dtype, memory_order(result), *node.args)
    return True


def _attention(dtype: torch.dtype, order: list[int], *args: Any, **kwargs: Any) -> Tensor:
    return in_memory_order(Attention(*args, **kwargs).plain_math(dtype), order)
