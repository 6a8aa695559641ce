"""Translates the ops that make a tensor from numbers."""

from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.values import as_val
from fuser_mlir.torch_backend.nodes import aten, prims
from fuser_mlir.torch_backend.rules.table import CallSite, rule


def _filled(site: CallSite, value: Any) -> Any:
    return ops.full(site.shape, value, site.dtype)


@rule(aten.full, aten.full_like, aten.fill)
def full(site: CallSite, shape: Any, value: Any, **options: Any) -> Any:
    return _filled(site, value)


@rule(aten.new_full)
def new_full(site: CallSite, like: Any, shape: Any, value: Any, **options: Any) -> Any:
    return _filled(site, value)


@rule(aten.scalar_tensor, prims.scalar_tensor)
def scalar_tensor(site: CallSite, value: Any, **options: Any) -> Any:
    return _filled(site, value)


@rule(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero)
def zeros(site: CallSite, *shape: Any, **options: Any) -> Any:
    return _filled(site, 0)


ALLOCATIONS = (
    aten.empty.memory_format,
    aten.empty_like.default,
    aten.new_empty.default,
    aten.new_empty_strided.default,
    aten.empty_strided.default,
)
"""Any values will do for these, so within a fusion they need no memory."""
rule(*ALLOCATIONS)(zeros)


@rule(aten.ones, aten.ones_like, aten.new_ones)
def ones(site: CallSite, *shape: Any, **options: Any) -> Any:
    return _filled(site, 1)


@rule(aten.arange.start_step)
def arange(site: CallSite, start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
    """Floats are computed in f64, so that a long range does not drift."""
    is_whole = all(category(as_val(x).dtype()) < Category.FLOAT for x in (start, step))
    exact = is_whole or category(site.dtype) < Category.FLOAT
    math_type = DataType.Int if exact else DataType.Double
    first, stride = (
        None if isinstance(x, int) and x == plain else ops.cast(x, math_type)
        for x, plain in ((start, 0), (step, 1))
    )
    return ops.cast(ops.iota(site.shape[0], first, stride, math_type), site.dtype)


@rule(aten.arange.default, aten.arange.start)
def arange_by_one(site: CallSite, *bounds: Any, **options: Any) -> Any:
    return arange(site, *(0, *bounds)[-2:])


@rule(aten.eye)
def eye(site: CallSite, *sizes: Any, **options: Any) -> Any:
    rows, columns = map(ops.iota, site.shape)
    return ops.eq(ops.broadcast(rows, [False, True]), columns)


@rule(prims.iota)
def iota(site: CallSite, length: Any, *, start: Any, step: Any, **options: Any) -> Any:
    return arange(site, start, None, step)
