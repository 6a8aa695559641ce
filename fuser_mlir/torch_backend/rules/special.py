"""Translates elementwise functions that the builder lacks, and that torch does not decompose."""

import math
from typing import Any

from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule


def _ignoring_nan(pick: Any, a: Any, b: Any) -> Any:
    return pick(ops.where(ops.isnan(a), b, a), ops.where(ops.isnan(b), a, b))


@rule(aten.fmax)
def fmax(site: CallSite, a: Any, b: Any) -> Any:
    return _ignoring_nan(ops.maximum, *site.promoted(a, b))


@rule(aten.fmin)
def fmin(site: CallSite, a: Any, b: Any) -> Any:
    return _ignoring_nan(ops.minimum, *site.promoted(a, b))


@rule(aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(site: CallSite, a: Any, b: Any) -> Any:
    a, b = site.promoted(a, b)
    return ops.where(ops.signbit(b), ops.neg(ops.abs(a)), ops.abs(a))


@rule(aten.hypot)
def hypot(site: CallSite, a: Any, b: Any) -> Any:
    """Scales the operands, so that no square overflows. Infinity beats NaN."""
    a, b = map(ops.abs, site.promoted(a, b))
    larger, smaller = ops.maximum(a, b), ops.minimum(a, b)
    ratio = ops.where(ops.eq(larger, 0), 0, ops.div(smaller, larger))
    length = ops.mul(larger, ops.sqrt(ops.add(ops.mul(ratio, ratio), 1)))
    return ops.where(ops.bitwise_or(ops.isinf(a), ops.isinf(b)), math.inf, length)


@rule(aten.nextafter, kind=RuleKind.DISCONTINUOUS)
def nextafter(site: CallSite, a: Any, b: Any) -> Any:
    return ops.nextafter(ops.cast(a, site.dtype), ops.cast(b, site.dtype))


@rule(aten.lcm)
def lcm(site: CallSite, a: Any, b: Any) -> Any:
    """As in C, the product of narrow integers is an int, and wraps only after losing its sign."""
    a, b = site.promoted(a, b)
    if storage(site.dtype).is_narrow_integer:
        a, b = ops.cast(a, DataType.Int32), ops.cast(b, DataType.Int32)
    return ops.abs(ops.mul(ops.div(a, ops.gcd(a, b)), b))


@rule(aten.special_ndtri)
def ndtri(site: CallSite, p: Any) -> Any:
    return ops.mul(ops.erfcinv(ops.mul(*site.promoted(p, 2))), -math.sqrt(2))
