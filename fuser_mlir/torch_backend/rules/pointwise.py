"""Elementwise ops. Each computes in the type that torch gives its result, widened to 32 bits."""

import math
from collections.abc import Callable
from typing import Any

import torch

from fuser_mlir.domain.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.values import as_val
from fuser_mlir.torch_backend.nodes import aten, prims
from fuser_mlir.torch_backend.rules.table import DATA_TYPES, Kind, Site, rule

_SMOOTH = """
    abs acos acosh asin asinh atan atan2 atanh cos cosh erf erfc erfinv exp exp2 expm1 lgamma log
    log10 log1p log2 maximum minimum mul neg reciprocal relu rsqrt sigmoid sin sinh sqrt tan tanh
    bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor gcd
""".split()
_STEPPED = "ceil floor fmod remainder sign trunc".split()
_COMPARISONS = "eq ne lt le gt ge".split()
_TESTS = "isinf isnan isneginf isposinf logical_and logical_not logical_or signbit".split()


def _in_result_type(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda site, *operands: op(*site.promoted(*operands))


def _in_own_types(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda site, *operands: op(*operands)


def _in_common_type(op: Callable[..., Any]) -> Callable[..., Any]:
    def compare(site: Site, a: Any, b: Any) -> Any:
        common = DATA_TYPES[torch.result_type(*(_plain(site.argument(at)) for at in (0, 1)))]
        return op(ops.cast(a, common), ops.cast(b, common))

    return compare


def _plain(value: Any) -> Any:
    """A number of the same Python type as a symbolic one."""
    return value.node.pytype() if isinstance(value, torch.types.py_sym_types) else value


for _name in _SMOOTH:
    rule(getattr(aten, _name))(_in_result_type(getattr(ops, _name)))
for _name in _STEPPED:
    rule(getattr(aten, _name), kind=Kind.DECIDES)(_in_result_type(getattr(ops, _name)))
for _name in _COMPARISONS:
    rule(getattr(aten, _name), kind=Kind.DECIDES)(_in_common_type(getattr(ops, _name)))
for _name in _TESTS:
    rule(getattr(aten, _name), kind=Kind.DECIDES)(_in_own_types(getattr(ops, _name)))
rule(aten.round.default, kind=Kind.DECIDES)(_in_result_type(ops.round))
rule(aten.lerp)(_in_result_type(ops.lerp))
rule(aten.pow)(_in_result_type(ops.pow))


def _scaled(site: Site, value: Any, alpha: Any) -> Any:
    value, factor = site.promoted(value, alpha)
    return value if isinstance(alpha, int | float) and alpha == 1 else ops.mul(value, factor)


@rule(aten.add.Tensor, aten.add.Scalar)
def add(site: Site, a: Any, b: Any, alpha: Any = 1) -> Any:
    return ops.add(*site.promoted(a), _scaled(site, b, alpha))


@rule(aten.sub.Tensor, aten.sub.Scalar)
def sub(site: Site, a: Any, b: Any, alpha: Any = 1) -> Any:
    return ops.sub(*site.promoted(a), _scaled(site, b, alpha))


@rule(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(site: Site, a: Any, b: Any, alpha: Any = 1) -> Any:
    return sub(site, b, a, alpha)


@rule(aten.div.Tensor, aten.div.Scalar)
def div(site: Site, a: Any, b: Any) -> Any:
    """On a GPU torch multiplies by the reciprocal of a number, and so do we."""
    is_number = isinstance(b, int | float) and 2.0**-126 <= abs(b) <= 2.0**126
    if is_number and (site.result.is_cuda or abs(math.frexp(b)[0]) == 0.5):
        return ops.mul(*site.promoted(a, 1 / b))
    return ops.div(*site.promoted(a, b))


@rule(aten.div.Tensor_mode, aten.div.Scalar_mode, aten.floor_divide, kind=Kind.DECIDES)
def rounded_div(site: Site, a: Any, b: Any, *, rounding_mode: str | None = "floor") -> Any:
    if rounding_mode is None:
        return div(site, a, b)
    a, b = site.promoted(a, b)
    if rounding_mode == "trunc":
        return ops.trunc(ops.cast(ops.div(a, b), site.dtype))
    # The remainder is exact, so the quotient of what is left is whole, but for its rounding.
    rest = ops.fmod(a, b)
    quotient = ops.round(ops.div(ops.sub(a, rest), b))
    is_too_high = ops.bitwise_and(ops.ne(rest, 0), ops.ne(ops.lt(rest, 0), ops.lt(b, 0)))
    floored = ops.where(is_too_high, ops.sub(quotient, 1), quotient)
    return ops.where(ops.eq(b, 0), ops.div(a, b), floored)


@rule(aten.logical_xor, kind=Kind.DECIDES)
def logical_xor(site: Site, a: Any, b: Any) -> Any:
    return ops.bitwise_xor(*site.promoted(a, b))


@rule(aten.where.self, aten.where.Scalar, aten.where.ScalarSelf, aten.where.ScalarOther)
def where(site: Site, condition: Any, a: Any, b: Any) -> Any:
    return ops.where(condition, *site.alike(a, b))


@rule(aten.masked_fill)
def masked_fill(site: Site, x: Any, mask: Any, value: Any) -> Any:
    return where(site, mask, value, x)


@rule(aten.clamp)
def clamp(site: Site, x: Any, min: Any = None, max: Any = None) -> Any:
    (x,) = site.promoted(x)
    x = x if min is None else ops.maximum(x, *site.promoted(min))
    return x if max is None else ops.minimum(x, *site.promoted(max))


@rule(aten.clamp_min)
def clamp_min(site: Site, x: Any, min: Any) -> Any:
    return clamp(site, x, min, None)


@rule(aten.clamp_max)
def clamp_max(site: Site, x: Any, max: Any) -> Any:
    return clamp(site, x, None, max)


@rule(aten.silu)
def silu(site: Site, x: Any) -> Any:
    return ops.silu(*site.promoted(x))


@rule(aten.clone, aten.lift_fresh_copy)
def clone(site: Site, x: Any, *, memory_format: Any = None) -> Any:
    return x


@rule(aten._to_copy, prims.convert_element_type)
def convert(site: Site, x: Any, dtype: Any = None, **options: Any) -> Any:
    if options.get("pin_memory"):
        raise FuserError("it pins memory")
    if category(site.dtype) is Category.FLOAT and as_val(x).dtype() is DataType.Double:
        x = ops.cast(x, site.math_type)  # as torch does, though it rounds twice
    return ops.cast(x, site.dtype)


@rule(aten.copy.default, aten.copy_.default)
def copy(site: Site, target: Any, source: Any, non_blocking: bool = False) -> Any:
    return ops.expand(convert(site, source), site.shape)
