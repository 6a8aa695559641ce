"""Decomposes the ops for which torch has no decomposition, a slow one, or one unlike its kernel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._inductor import inductor_prims
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser_mlir.torch_backend.dtypes import math_dtype
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules import RULES

Decomposition = Callable[..., Any]

CUSTOM: dict[Any, Decomposition] = {}


def _decomposes(*targets: Any) -> Callable[[Decomposition], Decomposition]:
    def register(function: Decomposition) -> Decomposition:
        CUSTOM.update(dict.fromkeys(targets, function))
        return function

    return register


@_decomposes(inductor_prims.fma)
def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Decomposes the op that Dynamo makes of an optimizer's `addcmul_` and `add_(alpha=)`."""
    return a * b + c


@_decomposes(aten._addmm_activation.default)
def addmm_activation(
    bias: Tensor, a: Tensor, b: Tensor, *, use_gelu: bool = False, **factors: Any
) -> Tensor:
    """On a GPU, torch's kernel takes the form of GELU that uses tanh."""
    x = aten.addmm(bias, a, b, **factors)
    return aten.gelu(x, approximate="tanh" if x.is_cuda else "none") if use_gelu else aten.relu(x)


@_decomposes(aten._safe_softmax.default)
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Finds a row that is hidden whole from its maximum, where torch takes a further reduction."""
    dtype = dtype or x.dtype
    x = x.to(dtype).contiguous().to(math_dtype(dtype))
    if statically_known_true(x.numel() == 0):
        return x.to(dtype, copy=True)
    peak = x.amax([dim], keepdim=True)
    weights = (x - peak.masked_fill(peak == -torch.inf, 0)).exp()
    total = weights.sum([dim], keepdim=True)
    return (weights / total.masked_fill(total == 0, 1)).to(dtype)


@_decomposes(aten.detach.default)
def detach(x: Tensor) -> Tensor:
    return aten.alias(x)


@_decomposes(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def split_with_sizes(x: Tensor, sizes: Sequence[Any], dim: int = 0) -> list[Tensor]:
    starts = [sum(sizes[:piece]) for piece in range(len(sizes) + 1)]
    return [aten.slice(x, dim, starts[piece], starts[piece + 1]) for piece in range(len(sizes))]


@_decomposes(aten.split.Tensor, aten.unsafe_split.Tensor)
def split(x: Tensor, size: Any, dim: int = 0) -> list[Tensor]:
    count = max(int((x.size(dim) + size - 1) // size), 1) if size else 1
    return [aten.slice(x, dim, piece * size, (piece + 1) * size) for piece in range(count)]


@_decomposes(aten.cat.default)
def cat(pieces: Sequence[Tensor], dim: int = 0) -> Any:
    """Drops the empty pieces, which a cache of keys and values starts from."""
    kept = [x for x in pieces if not statically_known_true(x.numel() == 0)]
    if len(kept) in (0, len(pieces)) or any(x.dtype != kept[0].dtype for x in pieces):
        return NotImplemented
    return torch.cat(kept, dim).contiguous()


@_decomposes(aten.roll.default)
def roll(x: Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Tensor:
    """On a CPU, torch's kernel keeps channels-last."""
    result = decomposition_table[aten.roll.default](x, shifts, dims)
    layout = suggest_memory_format(x) if x.is_cpu and dims else torch.contiguous_format
    return result.contiguous(memory_format=layout)


@_decomposes(aten.channel_shuffle.default)
def channel_shuffle(x: Tensor, groups: int) -> Any:
    """On a CPU, torch's kernel keeps channels-last."""
    if x.ndim < 3 or groups < 1 or x.size(1) % groups or not x.numel():
        return NotImplemented
    shuffled = x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)
    layout = suggest_memory_format(x) if x.is_cpu else torch.contiguous_format
    return shuffled.clone(memory_format=layout)


@_decomposes(aten.log_sigmoid_forward.default)
def log_sigmoid(x: Tensor) -> Any:
    """On a CPU, torch's kernel gives contiguous results."""
    return decomposition_table[aten.log_sigmoid_forward.default](x.contiguous() if x.is_cpu else x)


def _in_order_of_operands(op: Any, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    """Lets the first operand decide the strides, as eager mode does. Tracing lets the second."""
    if all(isinstance(x, Tensor) for x in (a, b)) and not (a.is_contiguous() and b.is_contiguous()):
        result = op(a.contiguous(), b.contiguous(), *args, **kwargs)
        if not result.ndim:
            return result
        return aten.copy(torch.empty_like(a == b, dtype=result.dtype), result)
    return NotImplemented if op in RULES else decomposition_table[op](a, b, *args, **kwargs)


for _op in (
    aten.binary_cross_entropy.default,
    aten.copysign.Tensor,
    aten.div.Tensor_mode,
    aten.floor_divide.default,
    aten.special_xlog1py.default,
    aten.xlogy.Tensor,
):
    _decomposes(_op)(partial(_in_order_of_operands, _op))


@_decomposes(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad: Tensor,
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """A comparison with each class takes the place of torch's scatter."""
    axis = min(scores.ndim - 1, 1)
    is_counted = target != ignore_index
    grad = grad / total_weight if reduction == 1 else grad
    if weight is not None:
        grad = grad * aten.index(weight, [torch.where(is_counted, target, 0)])
    classes = torch.arange(scores.size(axis), device=scores.device)
    classes = classes.view(-1, *[1] * (scores.ndim - axis - 1))
    picked = torch.where(is_counted, -grad, 0).unsqueeze(axis)
    return torch.where(target.unsqueeze(axis) == classes, picked, 0)


@_decomposes(aten.huber_loss.default)
def huber_loss(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """torch's kernel gives the type of its first operand, whatever the target's."""
    return decomposition_table[aten.huber_loss.default](x, *args, **kwargs).to(x.dtype)


@_decomposes(aten.smooth_l1_loss_backward.default)
def smooth_l1_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float
) -> Tensor:
    """torch's decomposition turns NaN into 0."""
    slope = ((x - target) / beta).clamp(-1, 1)
    return slope * (grad / x.numel() if reduction == 1 else grad)


def _all_but(dim: int, x: Tensor) -> list[int]:
    return [axis for axis in range(x.ndim) if axis != dim % x.ndim]


@_decomposes(aten._weight_norm_interface.default)
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Any:
    if v.ndim < 2:
        return NotImplemented
    wide = math_dtype(v.dtype)
    norms = torch.linalg.vector_norm(v, 2, _all_but(dim, v), keepdim=True, dtype=wide)
    return (v * (g / norms)).to(v.dtype), norms


@_decomposes(aten._weight_norm_interface_backward.default)
def weight_norm_backward(grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> Any:
    if v.ndim < 2:
        return NotImplemented
    along_v = (grad.to(norms.dtype) * v).sum(_all_but(dim, v), keepdim=True) / norms
    return (g / norms * (grad - v * (along_v / norms))).to(v.dtype), along_v.to(g.dtype)
