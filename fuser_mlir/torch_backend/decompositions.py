"""The ops that AOTAutograd takes apart while it traces: by torch's decompositions, or by ours."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table, get_decompositions
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from fuser_mlir.torch_backend.foreach import PER_TENSOR
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.padding import PADDED_PRODUCTS
from fuser_mlir.torch_backend.rules import DATA_TYPES

_ACTIVATIONS = """
    celu elu elu_backward gelu gelu_backward glu glu_backward hardshrink hardsigmoid
    hardsigmoid_backward hardswish hardswish_backward hardtanh hardtanh_backward leaky_relu
    leaky_relu_backward log_sigmoid_backward logit logit_backward mish
    mish_backward _prelu_kernel _prelu_kernel_backward sigmoid_backward silu_backward softplus
    softplus_backward softshrink tanh_backward threshold threshold_backward native_dropout_backward
"""
_POINTWISE = """
    addcdiv addcmul deg2rad frac heaviside logaddexp logaddexp2 nan_to_num rad2deg sinc special_entr
    special_xlog1py xlogy
"""
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss
    huber_loss_backward mse_loss mse_loss_backward nll_loss_forward nll_loss2d_forward
    smooth_l1_loss smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward
"""
_REDUCTIONS = """
    _softmax _softmax_backward_data _safe_softmax _log_softmax _log_softmax_backward_data logsumexp
    native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward
    native_group_norm native_group_norm_backward native_batch_norm_backward
    aminmax count_nonzero dist linalg_vector_norm nansum norm renorm std std_mean
"""
_BATCH_NORMS = """
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional
    cudnn_batch_norm
"""
_WITH_RESERVE = "batch_norm_backward cudnn_batch_norm_backward"
"""They take a tensor of bytes from cuDNN, which their decompositions ignore."""
_MOVEMENT = """
    diag_embed eye linspace pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
    reflection_pad3d replication_pad1d replication_pad2d replication_pad3d rot90
    select_backward stack t transpose tril triu unbind _unsafe_masked_index
"""

Decomposition = Callable[..., Any]

_OWN: dict[Any, Decomposition] = {}


@cache
def decompositions() -> dict[Any, Decomposition]:
    table = _from_torch(_ACTIVATIONS, _POINTWISE, _LOSSES, _REDUCTIONS, _MOVEMENT)
    table |= {op: partial(_in_memory_format, f) for op, f in _from_torch(_BATCH_NORMS).items()}
    table |= _OWN | PER_TENSOR | PADDED_PRODUCTS
    checked = {op: partial(_if_fusible, function) for op, function in table.items()}
    return checked | _from_torch(_WITH_RESERVE)


def _from_torch(*lists: str) -> dict[Any, Decomposition]:
    """An op that this release of torch lacks is in no graph."""
    names = [name for names in lists for name in names.split() if hasattr(aten, name)]
    return get_decompositions([getattr(aten, name) for name in names])


def _if_fusible(function: Decomposition, *args: Any, **kwargs: Any) -> Any:
    """An op on tensors that no fusion takes stays whole, or torch would run its parts."""
    for each in tree_leaves((args, kwargs)):
        if isinstance(each, Tensor) and each.layout is not torch.strided:
            return NotImplemented
        dtype = each.dtype if isinstance(each, Tensor) else each
        if isinstance(dtype, torch.dtype) and dtype not in DATA_TYPES:
            return NotImplemented
    return function(*args, **kwargs)


def _in_memory_format(function: Decomposition, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """On a CPU, torch's kernel gives a contiguous or channels-last result for any strides."""
    x = x.contiguous(memory_format=suggest_memory_format(x)) if x.is_cpu else x
    return function(x, *args, **kwargs)


def _decomposes(*targets: Any) -> Callable[[Decomposition], Decomposition]:
    def register(function: Decomposition) -> Decomposition:
        _OWN.update(dict.fromkeys(targets, function))
        return function

    return register


@_decomposes(aten.detach.default)
def detach(x: Tensor) -> Tensor:
    return aten.alias(x)


@_decomposes(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def split_with_sizes(x: Tensor, sizes: Sequence[Any], dim: int = 0) -> list[Tensor]:
    starts = [sum(sizes[:at]) for at in range(len(sizes) + 1)]
    return [aten.slice(x, dim, starts[at], starts[at + 1]) for at in range(len(sizes))]


@_decomposes(aten.split.Tensor, aten.unsafe_split.Tensor)
def split(x: Tensor, size: Any, dim: int = 0) -> list[Tensor]:
    count = max(int((x.size(dim) + size - 1) // size), 1) if size else 1
    return [aten.slice(x, dim, at * size, (at + 1) * size) for at in range(count)]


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


@_decomposes(aten.log_sigmoid_forward.default)
def log_sigmoid(x: Tensor) -> Any:
    """On a CPU, torch's kernel gives contiguous results."""
    return decomposition_table[aten.log_sigmoid_forward.default](x.contiguous() if x.is_cpu else x)


def _in_order_of_operands(op: Any, a: Tensor, b: Tensor) -> Tensor:
    """The first operand decides the strides, where torch's decomposition lets the second."""
    result = decomposition_table[op](a, b)
    return aten.copy(torch.empty_like(a == b, dtype=result.dtype), result)


for _op in (aten.xlogy.Tensor, aten.special_xlog1py.default):
    _decomposes(_op)(partial(_in_order_of_operands, _op))


@_decomposes(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def shrink_backward(grad: Tensor, x: Tensor, limit: float) -> Tensor:
    return grad.masked_fill(x.abs() <= limit, 0)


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
    grad = grad if weight is None else grad * weight[torch.where(is_counted, target, 0)]
    classes = torch.arange(scores.size(axis), device=scores.device)
    classes = classes.view(-1, *[1] * (scores.ndim - axis - 1))
    picked = torch.where(is_counted, -grad, 0).unsqueeze(axis)
    return torch.where(target.unsqueeze(axis) == classes, picked, 0)
