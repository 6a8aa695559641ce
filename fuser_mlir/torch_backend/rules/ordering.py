"""Translates scans and sorts."""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.ordering import emit_scan, narrow_positions
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.torch_backend.nodes import aten, hint, prims
from fuser_mlir.torch_backend.recurrence import linear_recurrence
from fuser_mlir.torch_backend.rules.reductions import converted
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule

_LONGEST_IN_A_BLOCK, _LONGEST_WITH_INDICES, _LONGEST_WITHOUT = 1 << 14, 1 << 17, 1 << 23
_MOST_SELECTED, _FEWEST_MERGED = 1024, 1 << 19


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


@rule(linear_recurrence._opoverload, kind=RuleKind.COSTLY)
def recurrence(site: CallSite, a: TensorView, b: TensorView) -> Any:
    return ops.linear_recurrence(ops.cast(a, site.math_type), ops.cast(b, site.math_type), 0)


@rule(aten.cummax.default, aten.cummin.default, kind=RuleKind.COSTLY)
def running_extreme(site: CallSite, x: TensorView, dim: int) -> Any:
    """torch gives the last position of equal values, which is the least if positions fall."""
    if not x.ndim:
        return x, ops.full([], 0, DataType.Int)
    combiner = "arg_max" if site.node.target is aten.cummax.default else "arg_min"
    value, position = emit_scan(
        combiner, [*site.promoted(x), ops.neg(narrow_positions(x, dim))], dim
    )
    return value, ops.cast(ops.neg(position), DataType.Int)


@rule(aten.sort.default, aten.sort.stable, kind=RuleKind.COSTLY)
def sort(
    site: CallSite, x: TensorView, dim: int = -1, descending: bool = False, stable: Any = None
) -> Any:
    _check_merges(site, dim, stable=bool(stable))
    return ops.sort(ops.cast(x, site.dtype), dim, descending, bool(stable))


@rule(aten.topk.default, kind=RuleKind.COSTLY)
def topk(
    site: CallSite, x: TensorView, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    _check_merges(site, dim, site.argument(1))
    return ops.topk(ops.cast(x, site.dtype), k, dim, largest)


@rule(aten.kthvalue.default, kind=RuleKind.COSTLY)
def kthvalue(site: CallSite, x: TensorView, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    _check_merges(site, dim, site.argument(1))
    least = ops.topk(ops.cast(x, site.dtype), k, dim, largest=False)
    last = [ops.select(result, -1, dim) if x.ndim else result for result in least]
    is_new = [axis == dim % x.ndim for axis in range(x.ndim)]
    return [ops.broadcast(result, is_new) if keepdim else result for result in last]


def _check_merges(site: CallSite, dim: int, kept: Any = None, stable: bool = False) -> None:
    """Refuses the merge sorts that torch's radix sort beats.

    Each doubling of a line adds a round, whose launches a small tensor does not make up for.
    """
    x = site.argument(0)
    length = hint(x.size(dim)) if x.ndim else 1
    if length <= _LONGEST_IN_A_BLOCK or (kept is not None and hint(kept) <= _MOST_SELECTED):
        return
    has_indices = any(user.args[1:] == (1,) and user.users for user in site.node.users)
    longest = (
        _LONGEST_WITH_INDICES if has_indices or stable or x.itemsize == 8 else _LONGEST_WITHOUT
    )
    if length > longest or hint(x.numel()) < _FEWEST_MERGED:
        raise FuserError("torch's radix sort is faster at this size")
