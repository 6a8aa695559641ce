"""Lets the quotients that are about to be quantized share the reciprocal of their scale.

    %q = div %x, %scale           %q = div_invariant %x, %scale
    %r = round %q           ->    %r = round %q

Such a quotient decides a rounding, so it cannot be approximate, and CUDA's accurate division takes
longer than moving an element does. `div_invariant` takes five instructions for each element. It
rounds correctly from 2^-100 to 2^127, and the quantization hides an error in the last bits beyond.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import constant_of, elementwise
from fuser_mlir.analysis.traffic import varying_axes
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    ElementwiseOp,
    PermuteOp,
    ReshapeOp,
    SqueezeOp,
    TensorOp,
)
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass

_KEEP_MAGNITUDE = {"abs", "neg", "minimum", "maximum", "where"}
_SHIFTS = {"add", "sub"}
_THRESHOLDS = {"lt", "le", "gt", "ge"}
_QUANTIZED = (DType.F8E4M3, DType.F8E5M2, DType.F4E2M1)
_MAX_DEPTH = 8


def share_reciprocal(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    division = elementwise(op.result, "div")
    if not division or division.approx or op.type.dtype is not DType.F32:
        return None
    if varying_axes(op.operands[1]) >= varying_axes(op.result) or not _is_quantized(op.result):
        return None
    return rewrite.apply("div_invariant", *op.operands)


def _is_quantized(value: SSAValue, depth: int = 0, is_shifted: bool = False) -> bool:
    """Returns whether no use can tell two tiny values of one sign apart, nor two huge ones.

    On the way to its rounding a value may be clamped, and shifted once by a zero point.
    """

    def hides_extremes(user: object) -> bool:
        name = user.ROW.name if isinstance(user, ElementwiseOp) else None
        if isinstance(user, CastOp):
            dtype = user.type.dtype
            return dtype.category is Category.INTEGER or dtype in _QUANTIZED
        if isinstance(user, ElementwiseOp) and name in _THRESHOLDS:
            return 1 <= abs(constant_of(user.operands[1]) or 0) <= 1 << 64
        if isinstance(user, BroadcastOp | PermuteOp | ReshapeOp | SqueezeOp) or (
            isinstance(user, ElementwiseOp)
            and (name in _KEEP_MAGNITUDE or (name in _SHIFTS and not is_shifted))
        ):
            return _is_quantized(user.result, depth + 1, is_shifted or name in _SHIFTS)
        return name in ("round", "trunc")

    return depth < _MAX_DEPTH and all(hides_extremes(use.operation) for use in value.uses)


@dataclass(frozen=True)
class ShareReciprocalsPass(RulesPass):
    """Divide by a broadcast scale without a branch, where the quotient is then quantized.

    It uses `div_invariant`, if the quotient is then rounded to an integer or an 8-bit float.
    """

    name = "share-reciprocals"
    RULES = (share_reciprocal,)
