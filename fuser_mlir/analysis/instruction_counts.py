"""Estimates how many instructions a GPU issues for one element of an op."""

from fuser_mlir.dialects.fuser import CastOp, ElementwiseOp, RandomBitsOp, TensorOp
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import Promotion

_INSTRUCTIONS = {
    name: count
    for count, names in {
        8: "exp exp2 rsqrt div_invariant",
        12: "div reciprocal sqrt",
        20: "expm1 sigmoid tanh sinh cosh",
        28: "log log2 log10 log1p erf sin cos asin acos atan",
        44: "tan atan2 asinh acosh atanh erfc erfinv fmod",
        72: "pow erfcinv lgamma gcd",
    }.items()
    for name in names.split()
}
"""These are rounded lengths of the usual path through CUDA's f32 functions. Other ops take 1."""
_APPROXIMATE = 4
_PHILOX_WORD = 16
"""This is a quarter of the rounds that give four random words."""
_WIDE = 3
"""An op on 64 bits takes this many times as long."""
_COMPLEX = 4
"""An op on complex numbers takes this many real ones."""


def instructions(op: TensorOp) -> int:
    """Returns the estimate for an elementwise op, a cast or a draw. Any other counts as free."""
    if isinstance(op, RandomBitsOp):
        return _PHILOX_WORD
    if not isinstance(op, ElementwiseOp):
        return int(isinstance(op, CastOp))
    dtype, count = op.operand_type(-1).dtype, _INSTRUCTIONS.get(op.ROW.name, 1)
    if op.approx is not None and op.ROW.name not in ("tanh", "erf"):  # these have no fast code
        count = min(count, _APPROXIMATE)
    if dtype.is_complex:  # its transcendental functions run in f64
        is_wide = dtype is DType.C128 or op.ROW.promotion is Promotion.FLOAT
        return count * _COMPLEX * (_WIDE if is_wide else 1)
    return count * (_WIDE if dtype.itemsize == 8 and (dtype.is_float or count > 1) else 1)
