"""Translates quotients and remainders. An integer that is divided by a zero in a tensor gives 0."""

import math
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule


@rule(aten.div.Tensor, aten.div.Scalar, aten.true_divide.Tensor, aten.true_divide.Scalar)
def div(site: CallSite, a: Any, b: Any) -> Any:
    """On a GPU torch multiplies by the reciprocal of a number, and so do we."""
    is_number = isinstance(b, int | float) and 2.0**-126 <= abs(b) <= 2.0**126
    if is_number and (site.result.is_cuda or abs(math.frexp(b)[0]) == 0.5):
        return ops.mul(*site.promoted(a, 1 / b))
    return ops.div(*site.promoted(a, b))


@rule(aten.div.Tensor_mode, aten.div.Scalar_mode, aten.floor_divide, kind=RuleKind.DISCONTINUOUS)
def rounded_div(site: CallSite, a: Any, b: Any, *, rounding_mode: str | None = "floor") -> Any:
    """Beside 16-bit floats, a divisor that is a number keeps 32 bits, and so does its quotient."""
    if rounding_mode is None:
        return div(site, a, b)
    is_float = site.result.is_floating_point()
    is_number = not isinstance(b, TensorView) or _is_wide_scalar(site)
    if rounding_mode == "trunc" and is_float and is_number:
        return ops.trunc(div(site, ops.cast(a, site.dtype), b))
    rounded = _operands(site, a, b)
    a, b = site.promoted(rounded[0], b) if is_number else rounded
    if rounding_mode == "trunc":
        return ops.trunc(ops.cast(ops.div(a, b), site.dtype))
    # The remainder is exact, so the quotient of what is left is whole, but for its rounding.
    rest = ops.fmod(a, b)
    quotient = ops.round(ops.div(ops.sub(a, rest), b)) if is_float else ops.div(a, b)
    is_too_high = ops.bitwise_and(ops.ne(rest, 0), ops.ne(ops.lt(rest, 0), ops.lt(b, 0)))
    floored = ops.where(is_too_high, ops.sub(quotient, 1), quotient)
    if not is_float:
        return floored
    exact = ops.div(a, b)
    signed = ops.where(ops.eq(floored, 0), ops.mul(exact, 0), floored)
    return ops.where(ops.eq(b, 0), exact, signed)


@rule(aten.fmod, kind=RuleKind.DISCONTINUOUS)
def fmod(site: CallSite, a: Any, b: Any) -> Any:
    return ops.fmod(*_operands(site, a, b))


@rule(aten.remainder, kind=RuleKind.DISCONTINUOUS)
def remainder(site: CallSite, a: Any, b: Any) -> Any:
    return ops.remainder(*_operands(site, a, b))


def _operands(site: CallSite, a: Any, b: Any) -> list[Any]:
    """Rounds the operands to the result's type first, which moves the discontinuities."""
    if isinstance(b, int) and b == 0 and not site.result.is_floating_point():
        raise FuserError("it divides integers by zero")
    return site.promoted(ops.cast(a, site.dtype), ops.cast(b, site.dtype))


def _is_wide_scalar(site: CallSite) -> bool:
    """Returns whether torch takes the divisor, which is a tensor, for a number."""
    divisor = site.argument(1)
    return divisor.ndim == 0 and divisor.device.type == "cpu"
