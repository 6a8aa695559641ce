"""Implements the library functions for torch. The first argument of each is the torch module.

They run on the current stream, with autocast off and no gradients recorded.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fuser_mlir.reference import attention

_MAX_FLASH_HEAD = 256
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_MIXERS = (30, 0xBF58476D1CE4E5B9 - (1 << 64)), (27, 0x94D049BB133111EB - (1 << 64))


def _matmul(torch: Any, out: Any, a: Any, b: Any) -> None:
    ranks = a.dim(), b.dim()
    if ranks == (2, 2):
        torch.mm(a, b, out=out)
    elif ranks == (3, 3) and len(a) == len(b):
        torch.bmm(a, b, out=out)
    elif out.is_contiguous() and min(ranks) > 1:
        torch.matmul(a, b, out=out)
    else:
        out.copy_(torch.matmul(a, b))


def _linear(torch: Any, out: Any, x: Any, weight: Any, bias: Any = None) -> None:
    """torch adds a bias before it rounds the product only if both operands are matrices."""
    if x.dim() == weight.dim() == 2:
        torch._C._nn.linear(x, weight, bias, out=out)
        return
    rows, kept = math.prod(x.shape[:-1]), weight.shape[:-1]
    bias = None if bias is None else bias.expand(kept).flatten()
    operands = x.reshape(rows, x.shape[-1]), weight.flatten(0, -2), bias
    if out.is_contiguous():
        torch._C._nn.linear(*operands, out=out.view(rows, math.prod(kept)))
    else:
        out.copy_(torch._C._nn.linear(*operands).view(out.shape))


def _attention(
    torch: Any,
    query: Any,
    key: Any,
    value: Any,
    dropout_p: Any,
    is_causal: Any,
    scale: Any,
    bias: Any = None,
) -> Sequence[Any]:
    options = attention.Options.of(query, dropout_p, is_causal, scale)
    if bias is None and _suits_flash(torch, options, query, key, value):
        output, logsumexp, *_, seed, offset, _ = torch.ops.aten._scaled_dot_product_flash_attention(
            *map(_aligned, (query, key, value)), *options[:2], scale=options.scale
        )
        if not options.dropout_p:  # they are uninitialized
            seed = torch.zeros_like(seed.view(torch.int64))
        state = seed.view(torch.int64), torch.zeros_like(offset.view(torch.int64))
        return [output.reshape(query.shape), logsumexp.reshape(query.shape[:-1]), *state]
    seed = query.new_zeros(2, dtype=torch.int64)
    if _suits_efficient(options, query, key, value):
        if bias is not None:
            bias = _aligned_bias(bias, (*query.shape[:-1], key.shape[-2]))
        output, logsumexp, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
            *map(_aligned, (query, key, value)), bias, True, *options[:2], scale=options.scale
        )
        rows = query.shape[:-1]  # it pads the logsumexp
        unpadded = logsumexp[..., : rows[-1]].reshape(rows)
        return [output.reshape(*rows, -1), unpadded, seed, seed.new_zeros(())]
    if options.dropout_p:
        seed = torch.randint(1 << 62, [2], device=query.device)
    query, key, value, bias = map(_widened, (query, key, value, bias))
    return [
        *attention.forward(_arrays(torch), options, query, key, value, bias, seed),
        seed,
        seed.new_zeros(()),
    ]


def _attention_grad(
    torch: Any,
    query: Any,
    key: Any,
    value: Any,
    dropout_p: Any,
    is_causal: Any,
    scale: Any,
    *saved: Any,
) -> Sequence[Any]:
    options, inputs = attention.Options.of(query, dropout_p, is_causal, scale), (query, key, value)
    grad, output, logsumexp, seed, offset = saved
    if not _suits_flash(torch, options, *inputs):
        operands = map(_widened, (*inputs, grad, output, logsumexp, seed))
        return attention.backward(_arrays(torch), options, *operands)
    gradients = torch.ops.aten._scaled_dot_product_flash_attention_backward(
        *map(_aligned, (grad, *inputs, output)),
        logsumexp.flatten(0, -3).contiguous(),
        None,
        None,
        query.shape[-2],
        key.shape[-2],
        *options[:2],
        seed.contiguous().view(torch.uint64),
        offset.view(torch.uint64),
        scale=options.scale,
    )
    return [gradient.reshape(x.shape) for gradient, x in zip(gradients, inputs, strict=True)]


def _suits_flash(torch: Any, options: attention.Options, query: Any, key: Any, value: Any) -> bool:
    """Flash attention aligns a causal mask at the other corner, so that needs a square."""
    head = query.shape[-1]
    return (
        query.is_cuda
        and query.element_size() == 2
        and torch.cuda.get_device_capability(query.device) >= (8, 0)
        and head == value.shape[-1] <= _MAX_FLASH_HEAD
        and head % 8 == 0
        and query.numel() * key.numel() > 0
        and (not options.is_causal or query.shape[-2] == key.shape[-2])
    )


def _suits_efficient(options: attention.Options, query: Any, key: Any, value: Any) -> bool:
    """This refuses dropout, because the gradient would have to make the same mask."""
    return (
        query.is_cuda
        and query.element_size() <= 4
        and query.shape[-1] % 8 == value.shape[-1] % 8 == 0
        and query.numel() * key.numel() * value.numel() > 0
        and not options.dropout_p
    )


def _aligned_bias(bias: Any, shape: Sequence[int]) -> Any:
    """Returns the bias at rank 4, with each row on a multiple of 16 elements.

    Broadcast axes stay broadcast.
    """
    if bias.dim() > 4:
        bias = bias.expand(*shape[:-3], -1, -1, -1).flatten(0, -4)
    keys = shape[-1]
    padded = bias.new_empty((*bias.shape[:-1], keys + -keys % 16))
    return padded[..., :keys].copy_(bias).expand(math.prod(shape[:-3]), *shape[-3:])


def _aligned(tensor: Any) -> Any:
    """Returns the tensor at rank 4, with rows that are contiguous and aligned."""
    tensor = tensor.flatten(0, -4)
    *outer, inner = tensor.stride()
    is_aligned = tensor.data_ptr() % 16 == 0 and all(step and step % 8 == 0 for step in outer)
    return tensor if inner == 1 and is_aligned else tensor.new_empty(tensor.shape).copy_(tensor)


def _widened(tensor: Any) -> Any:
    return tensor.float() if tensor is not None and tensor.element_size() == 2 else tensor


def _arrays(torch: Any) -> attention.ArrayLibrary:
    def uniform(seed: Any, like: Any) -> Any:
        """Hashes each position as SplitMix64 does, so that the seed can stay on the device."""
        bits = torch.arange(like.numel(), device=like.device).mul_(_GOLDEN).add_(seed[0])
        for shift, factor in _MIXERS:
            bits.bitwise_xor_((bits >> shift).bitwise_and_((1 << 64 - shift) - 1)).mul_(factor)
        return (bits >> 40).add_(1 << 23).view(like.shape) / (1 << 24)

    return attention.ArrayLibrary(torch, uniform)


TORCH_PRODUCTS: dict[str, Callable[..., None]] = {"matmul": _matmul, "linear": _linear}
"""These write into their second argument. Autocast leaves such calls alone."""
TORCH_FUNCTIONS: dict[str, Callable[..., Sequence[Any]]] = {
    "attention": _attention,
    "attention_grad": _attention_grad,
}


def call_with_torch(
    torch: Any, function: Callable[..., Sequence[Any]], operands: Sequence[Any]
) -> Sequence[Any]:
    """A fusion records no gradients, and its types are its own whatever autocast says."""
    with torch.no_grad():
        if not torch.is_autocast_enabled():
            return function(torch, *operands)
        with torch.autocast("cuda", enabled=False):
            return function(torch, *operands)
