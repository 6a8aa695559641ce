"""Translates casts and copies. Where torch converts in two steps, so do these rules."""

import math
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.values import as_val
from fuser_mlir.torch_backend.nodes import aten, prims
from fuser_mlir.torch_backend.rules.table import CallSite, rule

_E4M3_LIMIT = 464.0
"""This is the largest magnitude that rounds to 448, the largest number of `float8_e4m3fn`."""

with _disable_current_modes():
    _E4M3_OVERFLOWS = math.isnan(torch.tensor(math.inf, device="cpu").to(torch.float8_e4m3fn))
    """Older releases of torch give NaN beyond the limit. Newer ones saturate, as a fusion does."""


@rule(aten.clone, aten.lift_fresh_copy)
def clone(site: CallSite, x: Any, *, memory_format: Any = None) -> Any:
    return x


@rule(aten._to_copy, prims.convert_element_type)
def convert(site: CallSite, x: Any, dtype: Any = None, **options: Any) -> Any:
    source, target = storage(as_val(x).dtype()), storage(site.dtype)
    if source.is_complex and target.category in (Category.INTEGER, Category.FLOAT):
        return convert(site, ops.real(x))
    if target.is_reduced_float and not source.is_reduced_float:
        x = ops.cast(x, site.math_type)  # as torch does, though it rounds twice
    if target.is_narrow_integer and source.is_float:
        x = ops.cast(x, DataType.Int32)  # which then wraps, where a direct cast would saturate
    if site.dtype is DataType.Float8_e4m3fn and source is not target and _E4M3_OVERFLOWS:
        (x,) = site.promoted(x)
        x = ops.where(ops.gt(ops.abs(x), _E4M3_LIMIT), math.nan, x)
    return ops.cast(x, site.dtype)


@rule(aten.copy.default, aten.copy_.default)
def copy(site: CallSite, target: Any, source: Any, non_blocking: bool = False) -> Any:
    return ops.expand(convert(site, source), site.shape)
