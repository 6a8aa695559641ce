"""Translates scans and sorts."""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.ordering import emit_scan, positions
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.torch_backend.nodes import aten, prims
from fuser_mlir.torch_backend.rules.reductions import converted
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule


@rule(aten.flip.default, prims.rev.default)
def flip(site: CallSite, x: TensorView, dims: Sequence[int]) -> Any:
    return ops.flip(x, dims) if x.ndim else x


@rule(aten.cumsum.default, kind=RuleKind.COSTLY)
def cumsum(site: CallSite, x: TensorView, dim: int, **types: Any) -> Any:
    return ops.cumsum(ops.cast(converted(site, x), site.math_type), dim)


@rule(aten.cumprod.default, kind=RuleKind.COSTLY)
def cumprod(site: CallSite, x: TensorView, dim: int, **types: Any) -> Any:
    return ops.cumprod(ops.cast(converted(site, x), site.math_type), dim)


@rule(aten.logcumsumexp.default, aten._logcumsumexp.default, kind=RuleKind.COSTLY)
def logcumsumexp(site: CallSite, x: TensorView, dim: int) -> Any:
    return ops.logcumsumexp(ops.cast(x, site.math_type), dim)


@rule(aten.cummax.default, aten.cummin.default, kind=RuleKind.COSTLY)
def running_extreme(site: CallSite, x: TensorView, dim: int) -> Any:
    """torch gives the last position of equal values, which is the least if positions fall."""
    if not x.ndim:
        return x, ops.full([], 0, DataType.Int)
    combiner = "arg_max" if site.node.target is aten.cummax.default else "arg_min"
    value, position = emit_scan(combiner, [*site.promoted(x), ops.neg(positions(x, dim))], dim)
    return value, ops.cast(ops.neg(position), DataType.Int)


@rule(aten.sort.default, aten.sort.stable, kind=RuleKind.COSTLY)
def sort(
    site: CallSite, x: TensorView, dim: int = -1, descending: bool = False, stable: Any = None
) -> Any:
    return ops.sort(ops.cast(x, site.dtype), dim, descending)


@rule(aten.topk.default, kind=RuleKind.COSTLY)
def topk(
    site: CallSite, x: TensorView, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    return ops.topk(ops.cast(x, site.dtype), k, dim, largest)


@rule(aten.kthvalue.default, kind=RuleKind.COSTLY)
def kthvalue(site: CallSite, x: TensorView, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    least = ops.topk(ops.cast(x, site.dtype), k, dim, largest=False)
    last = [ops.select(result, -1, dim) if x.ndim else result for result in least]
    is_new = [axis == dim % x.ndim for axis in range(x.ndim)]
    return [ops.broadcast(result, is_new) if keepdim else result for result in last]
