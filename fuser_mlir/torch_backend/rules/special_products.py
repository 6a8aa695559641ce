"""Translates products of 8-bit operands, and of groups of rows.

No library stands behind these in a fusion. So a rule refuses what its kernel would run more slowly
than torch's, and anything for which torch might raise.

Each op must suit the tiles, as `products.py` defines that. Besides:

- `_int_mm` needs both operands' terms next to each other in memory.
- `_scaled_mm` needs that too, a scale for each tensor, row or block of 128, and two or more whole
  blocks to sum. It stays in torch with `use_fast_accum`, with an 8-bit result, or with scales for
  blocks and nothing to fuse.
- `_grouped_mm` needs groups that divide the rows or the columns.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.rewrites.presegment.narrow_products import BLOCK
from fuser_mlir.target.device import BULK_COPY_GRANULE
from fuser_mlir.torch_backend.nodes import aten, does_work, hint, readers
from fuser_mlir.torch_backend.rules.contractions import check_tiles, contract
from fuser_mlir.torch_backend.rules.products import stored_operands
from fuser_mlir.torch_backend.rules.table import RULES, CallSite, RuleKind, rule


@rule(aten._int_mm.default, kind=RuleKind.COSTLY)
def integer_product(site: CallSite, a: TensorView, b: TensorView) -> Any:
    _check_bytes(site)
    if {site.argument(n).dtype for n in (0, 1)} != {torch.int8}:
        raise FuserError("its operands are not both of torch.int8")
    return contract(a, b, (0, 2), (2, 1))


@rule(aten._scaled_mm.default, kind=RuleKind.COSTLY)
def scaled_product(
    site: CallSite,
    a: TensorView,
    b: TensorView,
    scale_a: TensorView,
    scale_b: TensorView,
    bias: TensorView | None = None,
    scale_result: TensorView | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Any:
    """Scales and adds the sums of each block of terms in f32, as torch does by default."""
    _check_bytes(site)
    (rows, terms), columns = site.argument(0).shape, site.result.size(1)
    dtypes = [site.argument(n).dtype for n in range(4)]
    if use_fast_accum or not isinstance(terms, int) or terms % BLOCK or terms == BLOCK:
        raise FuserError("torch's kernel is faster for such a sum")
    if scale_result is not None or site.result.element_size() == 1:
        raise FuserError("its result is quantized")
    if torch.float8_e4m3fn not in dtypes[:2] or set(dtypes[2:]) != {torch.float32}:
        raise FuserError("its operands or its scales have unusual types")
    if bias is not None and (
        bias.ndim != 1
        or site.argument(4).dtype is not site.result.dtype
        or site.result.element_size() != 2
    ):
        raise FuserError("its bias has an unusual shape or type")
    blocks = terms // BLOCK
    left = _spread(scale_a, site.argument(2), rows, blocks, site.shape[0], 0)
    right = _spread(scale_b, site.argument(3), columns, blocks, site.shape[1], 1)
    sums = contract(
        ops.reshape(a, [a.size(0), blocks, BLOCK]),
        ops.reshape(b, [blocks, BLOCK, b.size(1)]),
        (0, 2, 3),
        (2, 3, 1),
    )
    if site.argument(2).numel() > 1 and site.argument(2).size(1) > 1:
        if not any(user.target in RULES and does_work(user) for user in readers(site.node)):
            raise FuserError("torch's kernel is faster for such scales, with nothing to fuse")
        total = ops.sum(ops.mul(sums, ops.mul(left, right)), [2])
    else:
        total = reduce(ops.mul, (ops.squeeze(s, [2]) for s in (left, right)), ops.sum(sums, [2]))
    return total if bias is None else ops.add(total, ops.cast(bias, site.dtype))


def _spread(
    scale: TensorView, like: Tensor, lines: Any, blocks: int, extent: Any, axis: int
) -> Any:
    """Gives a scale the axes of the blocks' sums: rows, columns and blocks.

    Its operand has the result's `axis`, with `lines` elements along it.
    """
    if like.numel() == 1:
        return ops.reshape(scale, [1, 1, 1])
    if like.ndim != 2 or like.size(1 - axis) not in (1, blocks):
        raise FuserError("its scales have an unusual shape")
    scale = ops.permute(scale, [1, 0]) if axis else scale
    if like.size(axis) != lines:
        if like.size(axis) * BLOCK != lines:
            raise FuserError("its scales have an unusual shape")
        repeated = ops.broadcast_in_dim(scale, [scale.size(0), BLOCK, scale.size(1)], [0, 2])
        scale = ops.reshape(repeated, [extent, scale.size(1)])
    return ops.broadcast(scale, [axis == 1, axis == 0, False])


@rule(aten._grouped_mm.default, kind=RuleKind.COSTLY)
def grouped_product(
    site: CallSite,
    a: TensorView,
    b: TensorView,
    offs: TensorView | None = None,
    bias: TensorView | None = None,
    out_dtype: Any = None,
) -> Any:
    operands = site.argument(0), site.argument(1)
    check_tiles(site)
    if offs is None or bias is not None or {a.ndim, b.ndim} != {2, 3}:
        raise FuserError("its groups are not of rows or of columns")
    if {x.dtype for x in (*operands, site.result)} != {torch.bfloat16}:
        raise FuserError("its operands are not of torch.bfloat16")
    a, b = stored_operands(site, a, b)
    return ops.grouped_mm(a, b, offs)


def _check_bytes(site: CallSite) -> None:
    check_tiles(site)
    a, b = site.argument(0), site.argument(1)
    if hint(a.stride(1)) != 1 or hint(b.stride(0)) != 1:
        raise FuserError("the terms of an operand are not next to each other in memory")
    if any(size % BULK_COPY_GRANULE for size in b.shape):
        raise FuserError(f"its sizes are not multiples of {BULK_COPY_GRANULE}")
