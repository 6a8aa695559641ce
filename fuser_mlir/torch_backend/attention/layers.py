"""Opens up the calls that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` consist of.

Dynamo records each as one call, within which no `scaled_dot_product_attention` is to be seen.
Every function here takes the option `library`, and then the arguments of the call that it replaces.
"""

from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.fx.traceback import annotate
from torch.nn import functional

from fuser_mlir.torch_backend.attention.sdpa import Attention
from fuser_mlir.torch_backend.nodes import LIBRARY_REASON, aten

_PADDING_MASK = 1
"""This `mask_type` has a row for each sequence. Masks of the other types broadcast as they are."""


def _attend(library: bool, *args: Any, **kwargs: Any) -> Tensor:
    call = Attention(*args, **kwargs)
    trains = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in call[:4])
    if reason := call.reason_to_stay(call.query.dtype, trains, library):
        with annotate({LIBRARY_REASON: reason}):
            return functional.scaled_dot_product_attention(*args, **kwargs)
    return call.plain_math(call.query.dtype)


@cache
def _with_our_attention(library: bool) -> FunctionType:
    """Copies torch's function, and binds the copy's name of attention to ours."""
    original: Any = functional.multi_head_attention_forward
    names = original.__globals__ | {"scaled_dot_product_attention": partial(_attend, library)}
    copy = FunctionType(original.__code__, names, argdefs=original.__defaults__)
    names[original.__name__] = copy  # a mode of torch functions calls it again by this name
    return copy


def multi_head_attention(library: bool, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
    return _with_our_attention(library)(*args, **kwargs)


def encoder_layer(
    library: bool,
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """Replaces the layer's fast path for inference, where any mask value but 0 hides a key."""
    visible = None if mask is None else mask == 0
    if visible is not None and mask_type == _PADDING_MASK:
        visible = visible[:, None, None]

    def self_attention(x: Tensor) -> Tensor:
        packed = functional.linear(x, qkv_weight, qkv_bias).unflatten(-1, (3, num_heads, -1))
        heads = _attend(library, *packed.permute(2, 0, 3, 1, 4), visible)
        return functional.linear(heads.transpose(1, 2).flatten(2), proj_weight, proj_bias)

    def feed_forward(x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        hidden = aten._addmm_activation(ffn_bias_1, rows, ffn_weight_1.T, use_gelu=use_gelu)
        return functional.linear(hidden, ffn_weight_2, ffn_bias_2).view(x.shape)

    x = src
    for block, *affine in (
        (self_attention, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = block(functional.layer_norm(x, [embed_dim], *affine, eps=eps)) + x
        else:
            x = functional.layer_norm(block(x) + x, [embed_dim], *affine, eps=eps)
    return x
