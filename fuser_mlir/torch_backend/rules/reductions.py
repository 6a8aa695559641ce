"""Translates reductions."""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.ordering import extreme_with_position
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.frontend.values.result_types import for_math
from fuser_mlir.torch_backend.nodes import aten, prims
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule

Dims = Sequence[int] | int | None


def _axes(x: TensorView, dims: Dims) -> list[int] | None:
    """Lists the axes to reduce. An empty list means all, and a tensor of rank 0 may name axis 0."""
    listed = [dims] if isinstance(dims, int) else list(dims or range(x.ndim))
    return listed if x.ndim else None


def element_count(x: TensorView, dims: Dims = None) -> Any:
    count: Any = 1
    for axis in _axes(x, dims) or ():
        count = ops.mul(count, x.size(axis))
    return count


def converted(site: CallSite, x: TensorView) -> TensorView:
    """Casts the operand if the reduction has a `dtype`, which converts each element first."""
    return x if site.argument(0).dtype == site.result.dtype else ops.cast(x, site.dtype)


@rule(aten.sum.default, aten.sum.dim_IntList, prims.sum, kind=RuleKind.COSTLY)
def sum_(
    site: CallSite, x: TensorView, dims: Dims = None, keepdim: bool = False, **types: Any
) -> Any:
    return ops.sum(converted(site, x), _axes(x, dims), keepdim, site.math_type)


@rule(aten.prod.default, aten.prod.dim_int, prims.prod, kind=RuleKind.COSTLY)
def prod(
    site: CallSite, x: TensorView, dims: Dims = None, keepdim: bool = False, **types: Any
) -> Any:
    return ops.prod(converted(site, x), _axes(x, dims), keepdim, site.math_type)


@rule(aten.mean.default, aten.mean.dim, kind=RuleKind.COSTLY)
def mean(
    site: CallSite, x: TensorView, dims: Dims = None, keepdim: bool = False, **types: Any
) -> Any:
    return ops.div(*site.promoted(sum_(site, x, dims, keepdim), element_count(x, dims)))


@rule(aten.amax.default, aten.max.default, kind=RuleKind.COSTLY)
def amax(site: CallSite, x: TensorView, dims: Dims = None, keepdim: bool = False) -> Any:
    return ops.max(*site.promoted(x), _axes(x, dims), keepdim)


@rule(aten.amin.default, aten.min.default, kind=RuleKind.COSTLY)
def amin(site: CallSite, x: TensorView, dims: Dims = None, keepdim: bool = False) -> Any:
    return ops.min(*site.promoted(x), _axes(x, dims), keepdim)


@rule(aten.any.default, aten.any.dim, aten.any.dims, kind=RuleKind.COSTLY)
def any_(site: CallSite, x: TensorView, dims: Dims = None, keepdim: bool = False) -> Any:
    x = ops.cast(x, DataType.Bool)
    return x if dims == [] else amax(site, x, dims, keepdim)


@rule(aten.all.default, aten.all.dim, aten.all.dims, kind=RuleKind.COSTLY)
def all_(site: CallSite, x: TensorView, dims: Dims = None, keepdim: bool = False) -> Any:
    x = ops.cast(x, DataType.Bool)
    return x if dims == [] else amin(site, x, dims, keepdim)


@rule(aten.var_mean.correction, kind=RuleKind.COSTLY)
def var_mean(
    site: CallSite,
    x: TensorView,
    dims: Dims = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> Any:
    x, axes = ops.cast(x, for_math(x.dtype())), _axes(x, dims) or [0]
    correction = 1 if correction is None else correction
    if isinstance(correction, int | float) and correction >= 0 and correction == int(correction):
        return ops.var_mean(x, axes, int(correction), keepdim)
    variance, average = ops.var_mean(x, axes, 0, keepdim)
    count, correction = site.promoted(element_count(x, dims), correction)
    return ops.div(ops.mul(variance, count), ops.maximum(ops.sub(count, correction), 0)), average


@rule(aten.var.correction, kind=RuleKind.COSTLY)
def var(site: CallSite, x: TensorView, dims: Dims = None, **options: Any) -> Any:
    return var_mean(site, x, dims, **options)[0]


def _with_index(combiner: str, x: TensorView, dim: int | None, keepdim: bool) -> Any:
    """Returns the extremum and its first position, where NaN beats any number."""
    if dim is None:
        results = _with_index(combiner, ops.reshape(x, [element_count(x, None)]), 0, False)
        return [ops.broadcast(result, [True] * x.ndim * keepdim) for result in results]
    return extreme_with_position(combiner, ops.cast(x, for_math(x.dtype())), dim, keepdim)


def _only_value_is_used(site: CallSite) -> bool:
    return all(user.args[1:] == (0,) for user in site.node.users)


@rule(aten.max.dim, kind=RuleKind.COSTLY)
def max_with_index(site: CallSite, x: TensorView, dim: int, keepdim: bool = False) -> Any:
    if _only_value_is_used(site):
        return [amax(site, x, [dim], keepdim)]
    return _with_index("arg_max", x, dim, keepdim)


@rule(aten.min.dim, kind=RuleKind.COSTLY)
def min_with_index(site: CallSite, x: TensorView, dim: int, keepdim: bool = False) -> Any:
    if _only_value_is_used(site):
        return [amin(site, x, [dim], keepdim)]
    return _with_index("arg_min", x, dim, keepdim)


@rule(aten.argmax.default, kind=RuleKind.COSTLY)
def argmax(site: CallSite, x: TensorView, dim: int | None = None, keepdim: bool = False) -> Any:
    return _with_index("arg_max", x, dim, keepdim)[1]


@rule(aten.argmin.default, kind=RuleKind.COSTLY)
def argmin(site: CallSite, x: TensorView, dim: int | None = None, keepdim: bool = False) -> Any:
    return _with_index("arg_min", x, dim, keepdim)[1]
