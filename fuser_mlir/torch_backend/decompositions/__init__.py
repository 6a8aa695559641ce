"""Chooses the ops that AOTAutograd decomposes while it traces, by torch's rules or by ours."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._prims_common import suggest_memory_format
from torch.utils._pytree import tree_leaves

from fuser_mlir.torch_backend.decompositions.convolutions import WITHOUT_BIAS
from fuser_mlir.torch_backend.decompositions.custom import CUSTOM, Decomposition
from fuser_mlir.torch_backend.decompositions.foreach import PER_TENSOR
from fuser_mlir.torch_backend.decompositions.thresholds import THRESHOLDS
from fuser_mlir.torch_backend.dtypes import DATA_TYPES
from fuser_mlir.torch_backend.nodes import aten, has_data_dependent_shape

_ACTIVATIONS = """
    celu elu elu_backward gelu gelu_backward glu glu_backward hardshrink hardsigmoid
    hardsigmoid_backward hardswish hardswish_backward hardtanh leaky_relu leaky_relu_backward
    log_sigmoid_backward logit mish mish_backward _prelu_kernel _prelu_kernel_backward
    sigmoid_backward silu_backward softplus softplus_backward softshrink tanh_backward
    native_dropout_backward
"""
_POINTWISE = """
    addcdiv addcmul deg2rad frac heaviside logaddexp logaddexp2 mvlgamma nan_to_num rad2deg sinc
    special_entr special_xlog1py xlogy
"""
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits
    huber_loss_backward mse_loss mse_loss_backward nll_loss_forward nll_loss2d_forward
    smooth_l1_loss soft_margin_loss soft_margin_loss_backward
"""
_REDUCTIONS = """
    _softmax _softmax_backward_data _log_softmax _log_softmax_backward_data logsumexp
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
"""These ops take a reserve tensor of bytes from cuDNN, which their decompositions ignore."""
_MOVEMENT = """
    diag_embed linspace pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
    reflection_pad3d replication_pad1d replication_pad2d replication_pad3d rot90
    select_backward stack t transpose tril triu unbind _unsafe_masked_index
"""


@cache
def decompositions() -> dict[Any, Decomposition]:
    table = _from_torch(_ACTIVATIONS, _POINTWISE, _LOSSES, _REDUCTIONS, _MOVEMENT)
    table |= {op: partial(_in_memory_format, f) for op, f in _from_torch(_BATCH_NORMS).items()}
    table |= CUSTOM | THRESHOLDS | PER_TENSOR | WITHOUT_BIAS
    checked = {op: partial(_if_fusible, function) for op, function in table.items()}
    return checked | _from_torch(_WITH_RESERVE)


def _from_torch(*lists: str) -> dict[Any, Decomposition]:
    """Returns torch's decompositions of the ops named, but for those that this release lacks."""
    names = [name for names in lists for name in names.split() if hasattr(aten, name)]
    return get_decompositions([getattr(aten, name) for name in names])


def _if_fusible(function: Decomposition, *args: Any, **kwargs: Any) -> Any:
    """Decomposes an op only if fusions take its tensors. Otherwise torch would run each part."""
    for argument in tree_leaves((args, kwargs)):
        is_tensor = isinstance(argument, Tensor)
        if is_tensor and (
            argument.layout is not torch.strided or has_data_dependent_shape(argument)
        ):
            return NotImplemented
        dtype = argument.dtype if is_tensor else argument
        if isinstance(dtype, torch.dtype) and dtype not in DATA_TYPES:
            return NotImplemented
    return function(*args, **kwargs)


def _in_memory_format(function: Decomposition, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Decomposes a batch norm, whose CPU kernel gives a contiguous or channels-last result."""
    x = x.contiguous(memory_format=suggest_memory_format(x)) if x.is_cpu else x
    return function(x, *args, **kwargs)
