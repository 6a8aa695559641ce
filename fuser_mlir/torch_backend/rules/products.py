"""Translates matrix products. The segmenter decides between a kernel and torch's library.

A 16-bit `addmv`, `baddbmm` or `addmm` that is more than a product with a bias needs its sums
unrounded, so it is translated only if it *suits the tiles*. That takes a GPU of compute capability
9.0, at least 64 rows and 64 columns, and operands whose rows start at multiples of 16 bytes.
"""

from typing import Any

import torch

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.torch_backend.dtypes import DATA_TYPES
from fuser_mlir.torch_backend.nodes import aten, is_generated, is_plain_product, tensors
from fuser_mlir.torch_backend.rules.contractions import check_tiles, contract
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule

_PRODUCTS = aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default


def uses_tf32() -> bool:
    """Returns whether torch is now set to round f32 operands to TF32."""
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


@rule(*_PRODUCTS, kind=RuleKind.COSTLY)
def product(site: CallSite, a: TensorView, b: TensorView) -> Any:
    return ops.matmul(*stored_operands(site, a, b), **_options(site))


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default, kind=RuleKind.COSTLY)
def add_product(
    site: CallSite,
    addend: TensorView,
    a: TensorView,
    b: TensorView,
    *,
    beta: Any = 1,
    alpha: Any = 1,
) -> Any:
    """Scales the sums and adds to them before they are rounded, as torch does."""
    addend, a, b = stored_operands(site, addend, a, b)
    if not all(isinstance(factor, int | float) for factor in (alpha, beta)):
        raise FuserError("its factors are complex, or vary from call to call")
    if alpha == 0:
        raise FuserError("torch skips a product whose factor is 0")
    if not (site.result.is_floating_point() or site.result.is_complex()):
        raise FuserError("it multiplies integers")
    options = _options(site)
    if is_plain_product(site.node):
        return ops.linear(a, ops.permute(b, [1, 0]), addend, **options)
    if site.result.element_size() > 2:
        total = ops.matmul(a, b, **options)
    else:
        check_tiles(site)
        *batch, rows, columns, terms = range(a.ndim + 1)
        total = contract(a, b, (*batch, rows, terms), (*batch, terms, columns))
    total = total if alpha == 1 else ops.mul(total, alpha)
    if beta == 0:  # even a NaN in the addend is ignored
        return total
    return ops.add(total, addend if beta == 1 else ops.mul(addend, beta))


def stored_operands(site: CallSite, *values: TensorView) -> list[TensorView]:
    """Rounds a call's first arguments to the types in which torch would have stored them."""
    return [ops.cast(x, DATA_TYPES[site.argument(n).dtype]) for n, x in enumerate(values)]


def _options(site: CallSite) -> dict[str, bool]:
    dtypes = {tensor.dtype for node in site.node.all_input_nodes for tensor in tensors(node)}
    if len(dtypes) > 1:
        raise FuserError("its operands have different types")
    return {"tf32": site.result.is_cuda and uses_tf32(), "library": not is_generated(site.node)}
