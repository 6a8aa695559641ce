"""Writes `scaled_dot_product_attention` as plain math, where a chain should beat torch's kernel."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fuser_mlir.torch_backend.attention.matching import chain_obstacle
from fuser_mlir.torch_backend.attention.plain_math import product, repeat_heads
from fuser_mlir.torch_backend.nodes import aten, hint

_MIN_LENGTH, _MAX_WIDTH = 512, 128
"""Within these, a chain's forward pass is as fast as cuDNN's even where both have no mask."""


class Attention(NamedTuple):
    """Holds the arguments of a call."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: Any = 0.0
    is_causal: Any = False
    scale: Any = None
    enable_gqa: bool = False

    def reason_to_stay(self, dtype: torch.dtype, trains: bool, library: bool) -> str | None:
        """`dtype` is the result's, which autocast may have chosen."""
        query, key, value, mask = self[:4]
        heads = -3 if self.enable_gqa else -2
        if not (
            query.ndim > 2
            and key.shape[:-1] == value.shape[:-1]
            and query.shape[:heads] == key.shape[:heads]
        ):
            return "its operands differ in their batch axes, or have none"
        if not isinstance(self.dropout_p, int | float) or not 0 <= self.dropout_p < 1:
            return "its dropout varies from call to call, or drops everything"
        trains |= self.dropout_p > 0  # a checkpoint repeats the call with gradients, for one mask
        rows, keys, width = map(hint, (query.size(-2), *key.shape[-2:]))
        sizes = math.prod(query.shape[:-2]), rows, keys, width, value.size(-1)
        if obstacle := chain_obstacle(dtype, query.device, sizes, trains):
            return obstacle
        is_long = min(rows, keys) >= _MIN_LENGTH and width <= _MAX_WIDTH
        if library and mask is None and (trains or not is_long):
            return "without a mask to load, torch's kernel is as fast"
        return None

    def plain_math(self, dtype: torch.dtype) -> Tensor:
        q, mask = self.query.to(dtype), self.attn_mask
        k, v = (repeat_heads(x.to(dtype), q.size(-3)) for x in (self.key, self.value))
        scale = int(q.size(-1)) ** -0.5 if self.scale is None else self.scale
        scores = product(q, k.mT).float() * scale
        if mask is not None and mask.dtype is torch.bool:
            scores = torch.where(mask, scores, -math.inf)
        elif mask is not None:
            scores = scores + (mask.to(dtype) if torch.is_autocast_enabled(q.device.type) else mask)
        if self.is_causal:
            rows, keys = (torch.arange(length, device=q.device) for length in scores.shape[-2:])
            scores = torch.where(keys <= rows[:, None], scores, -math.inf)
        weights = scores.softmax(-1) if mask is None else aten._safe_softmax(scores, -1)
        if self.dropout_p:
            weights = aten.native_dropout(weights, self.dropout_p, True)[0]
        return product(weights.to(dtype), v)
