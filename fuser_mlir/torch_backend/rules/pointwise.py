"""Translates elementwise ops. Each computes in the math type of the result that torch gives it."""

from collections.abc import Callable
from typing import Any

import torch

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import category
from fuser_mlir.frontend.values import as_val
from fuser_mlir.torch_backend.dtypes import DATA_TYPES
from fuser_mlir.torch_backend.nodes import aten, is_decisive, plain_number
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule

_CONTINUOUS = """
    acos acosh asin asinh atan atan2 atanh cos cosh erf erfc erfinv exp exp2 expm1 lgamma log
    log10 log1p log2 maximum minimum mul neg reciprocal relu rsqrt sigmoid sin sinh sqrt tan tanh
    bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor gcd
""".split()
_STEP_FUNCTIONS = "ceil floor sign trunc".split()
_COMPARISONS = "eq ne lt le gt ge".split()
_TESTS = "isinf isnan isneginf isposinf logical_and logical_not logical_or signbit".split()


def _in_result_type(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda site, *operands: op(*site.promoted(*operands))


def _in_own_types(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda site, *operands: op(*operands)


def _in_common_type(op: Callable[..., Any]) -> Callable[..., Any]:
    def compare(site: CallSite, a: Any, b: Any) -> Any:
        common = DATA_TYPES[
            torch.result_type(*(plain_number(site.argument(position)) for position in (0, 1)))
        ]
        return op(ops.cast(a, common), ops.cast(b, common))

    return compare


for _name in _CONTINUOUS:
    rule(getattr(aten, _name))(_in_result_type(getattr(ops, _name)))
for _name in _STEP_FUNCTIONS:
    rule(getattr(aten, _name), kind=RuleKind.DISCONTINUOUS)(_in_result_type(getattr(ops, _name)))
for _name in _COMPARISONS:
    rule(getattr(aten, _name), kind=RuleKind.DISCONTINUOUS)(_in_common_type(getattr(ops, _name)))
for _name in _TESTS:
    rule(getattr(aten, _name), kind=RuleKind.DISCONTINUOUS)(_in_own_types(getattr(ops, _name)))
rule(aten.round.default, kind=RuleKind.DISCONTINUOUS)(_in_result_type(ops.round))
rule(aten.lerp)(_in_result_type(ops.lerp))
rule(aten.sgn, kind=RuleKind.DISCONTINUOUS)(_in_result_type(ops.sign))
rule(aten.__lshift__)(_in_result_type(ops.bitwise_left_shift))
rule(aten.__rshift__)(_in_result_type(ops.bitwise_right_shift))


@rule(aten.pow)
def power(site: CallSite, base: Any, exponent: Any) -> Any:
    """torch takes a root for the numbers 0.5 and -0.5, which is not `pow` at -0 and -inf."""
    if isinstance(exponent, int) and exponent < 0 and category(site.dtype) < Category.FLOAT:
        raise FuserError("it raises integers to a negative power")
    shortcuts = {0.5: ops.sqrt, -0.5: ops.rsqrt, 1: lambda x: x}
    if isinstance(exponent, int | float) and exponent in shortcuts:
        return shortcuts[exponent](*site.promoted(base))
    if is_decisive(site.node) and isinstance(exponent, int | float) and exponent in (3, -2):
        (x,) = site.promoted(base)
        (square,) = site.promoted(ops.cast(ops.mul(x, x), site.dtype))  # the kernels round here
        return ops.mul(square, x) if exponent == 3 else ops.reciprocal(square)
    return ops.pow(*site.promoted(base, exponent))


def _scaled(site: CallSite, value: Any, alpha: Any) -> Any:
    value, factor = site.promoted(value, alpha)
    return value if isinstance(alpha, int | float) and alpha == 1 else ops.mul(value, factor)


@rule(aten.add.Tensor, aten.add.Scalar)
def add(site: CallSite, a: Any, b: Any, alpha: Any = 1) -> Any:
    return ops.add(*site.promoted(a), _scaled(site, b, alpha))


@rule(aten.sub.Tensor, aten.sub.Scalar)
def sub(site: CallSite, a: Any, b: Any, alpha: Any = 1) -> Any:
    return ops.sub(*site.promoted(a), _scaled(site, b, alpha))


@rule(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(site: CallSite, a: Any, b: Any, alpha: Any = 1) -> Any:
    return sub(site, b, a, alpha)


@rule(aten.logical_xor, kind=RuleKind.DISCONTINUOUS)
def logical_xor(site: CallSite, a: Any, b: Any) -> Any:
    return ops.bitwise_xor(*site.promoted(a, b))


@rule(aten.where.self, aten.where.Scalar, aten.where.ScalarSelf, aten.where.ScalarOther)
def where(site: CallSite, condition: Any, a: Any, b: Any) -> Any:
    return ops.where(condition, *site.in_common_type(a, b))


@rule(aten.masked_fill)
def masked_fill(site: CallSite, x: Any, mask: Any, value: Any) -> Any:
    return where(site, mask, value, x)


@rule(aten.clamp)
def clamp(site: CallSite, x: Any, min: Any = None, max: Any = None) -> Any:
    """A result at a bound is that bound in the result's type, also for the ops that follow."""
    (x,) = site.promoted(x)
    for limit, bound in ((ops.maximum, min), (ops.minimum, max)):
        if bound is not None:
            is_unrounded = as_val(bound).is_tensor() and bound.dtype() is site.math_type
            x = limit(x, *site.promoted(bound if is_unrounded else ops.cast(bound, site.dtype)))
    return x


@rule(aten.clamp_min)
def clamp_min(site: CallSite, x: Any, min: Any) -> Any:
    return clamp(site, x, min, None)


@rule(aten.clamp_max)
def clamp_max(site: CallSite, x: Any, max: Any) -> Any:
    return clamp(site, x, None, max)


@rule(aten.silu)
def silu(site: CallSite, x: Any) -> Any:
    return ops.silu(*site.promoted(x))
