"""Decides which scales can move from a product's operand to its sums.

An infinite scale must stay, since it makes NaN of the operand's zeros. So must a tiny one, which
may be all that keeps the sums within the range of f32. Three kinds are known to be neither:

- A constant of at least 1. The sums of f16 operands cannot overflow, so there it may be smaller.
- The inverse of a *norm* of the row that it scales, if that stays away from zero. A norm is
  computed from the sum of a softmax's weights, which are at most 1, or of the row's squares. By the
  Cauchy-Schwarz inequality, an unscaled sum then overflows only if a sum of squares does: that of
  the row, or that of what multiplies it.
- A *damping* of a softmax's weights: `exp(max(x) - shift)`, where the shift is at least the
  maximum. The norm may be damped alike, and have further exponentials added, as with sinks.

No constant may exceed 2⁴⁸ or, in f16, be below 2⁻⁴⁸. A constant epsilon must keep the inverse of a
norm of squares below 2⁴⁸.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import elementwise, number_of, row_of
from fuser_mlir.analysis.online import is_guard, weights_of
from fuser_mlir.dialects.fuser import (
    CastOp,
    ElementwiseOp,
    FlipOp,
    LibraryProductOp,
    ReduceOp,
    SizeOp,
    SliceOp,
    TensorOp,
    ViewOp,
)
from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.operand_factors import Factor, summed_axis

_MAX_SCALE = 2.0**48
"""A larger scale would magnify what the unscaled sums lose to underflow."""
_MAX_DEPTH = 16


def is_safe(scale: Factor, factors: Sequence[Factor], op: LibraryProductOp, position: int) -> bool:
    """The scale is one of the factors of the operand at this position."""
    if (number := number_of(scale.value)) is not None:
        size = abs(1 / number if scale.divides and number else number)
        return (1 / _MAX_SCALE if op.type.dtype is DType.F16 else 1) <= size <= _MAX_SCALE
    summed, multipliers = summed_axis(op, position), [f for f in factors if not f.divides]
    norms = _Norms(
        [_source(factor) for factor in multipliers if factor.varies(summed)],
        [_source(factor).value for factor in multipliers if not factor.varies(summed)],
        [axis for axis in op.operand_type(position).visible if axis != summed],
    )
    source = _source(scale)
    match scale.divides, row_of(source.value.owner):
        case True, _:
            least = norms.least(source)
        case _, "reciprocal":
            least = norms.least(source.operand(0))
        case _, "rsqrt":
            least = math.sqrt(norms.least(source.operand(0)))
        case _:
            return norms.is_damping(source)
    return least >= 1 / _MAX_SCALE


@dataclass(frozen=True)
class _Norms:
    rows: list[Factor]
    """These factors of the product's operand change along the sum."""
    scales: list[SSAValue]
    kept: list[IterDomain]
    """These are the axes of the product's operand that are not summed."""

    def least(self, norm: Factor, depth: int = _MAX_DEPTH) -> float:
        """Returns a lower bound of a norm of a row that is not all zeros, or NaN for no norm."""
        op = norm.value.owner
        if not isinstance(op, TensorOp) or not op.type.dtype.is_float or not depth:
            return math.nan
        if isinstance(op, ReduceOp):
            return self._least_sum(norm, op)
        numbers = [self._least_other(op, norm.operand(n)) for n in range(len(op.operands))]
        unknown = [n for n, number in enumerate(numbers) if number is None]
        if not unknown:
            return math.nan
        least = self.least(norm.operand(position := unknown[-1]), depth - 1)
        if _keeps_places(op) or math.isnan(least):
            return convert_number(least, op.type.dtype).real
        match row_of(op), [number for number in numbers if number is not None]:
            case "sqrt", []:
                return math.sqrt(least)
            case "add", [number]:
                return least + number
            case "maximum", [number]:
                return max(least, number)
            case "mul", [number]:
                return least * number
            case "div", [_] if position == 0:
                return 0
            case "where", _ if position == 2 and _is_one_or_nan(op.operands[1]):
                return min(least, 1)
            case _:
                return math.nan

    def is_damping(self, factor: Factor) -> bool:
        if row_of(factor.value.owner) != "exp" or row_of(factor.operand(0).value.owner) != "sub":
            return False
        peak, shift = (_source(factor.operand(0).operand(n)) for n in (0, 1))
        return self._is_peak(peak) and self._is_at_least_peak(shift, _MAX_DEPTH // 4)

    def _is_peak(self, factor: Factor) -> bool:
        op = factor.value.owner
        rows = [row for row in self.rows if (peak := _peak_of(row.value)) and peak is op]
        is_first = isinstance(op, ReduceOp) and factor.value is op.results[0]
        return is_first and any(self._line_up(factor.operand(0), row) for row in rows)

    def _is_at_least_peak(self, shift: Factor, depth: int) -> bool:
        op = shift.value.owner
        if not isinstance(op, ElementwiseOp) or not depth:
            return self._is_peak(shift)
        operands = [_source(shift.operand(n)) for n in range(len(op.operands))]
        if op.ROW.name == "add":
            logs = [each for each in operands if row_of(each.value.owner) == "log"]
            if not any(self.least(each.operand(0)) >= 1 for each in logs):
                return False
        elif op.ROW.name != "maximum" and not is_guard(op):
            return False
        return any(self._is_at_least_peak(each, depth - 1) for each in operands)

    def _least_other(self, op: TensorOp, operand: Factor) -> float | None:
        """Returns a lower bound of what may join a norm. The row's own damping counts as 1."""
        source, number = _source(operand), number_of(operand.value)
        if isinstance(source.value.owner, SizeOp):
            return 0
        if row_of(op) == "mul" and source.value in self.scales and self.is_damping(source):
            return 1
        if row_of(op) == "add" and self._is_foreign_exponential(source):
            return 0
        return number if number is not None and number >= 0 else None

    def _is_foreign_exponential(self, term: Factor) -> bool:
        if isinstance(op := term.value.owner, ReduceOp) and op.combiner.data == "add":
            term = _source(term.operand(0))
        return row_of(term.value.owner) == "exp" and not self._is_a_row(term)

    def _least_sum(self, total: Factor, op: ReduceOp) -> float:
        terms = _source(total.operand(0))
        adds = op.combiner.data == "add"
        if op.combiner.data == "max_sum_exp" and total.value is op.results[1]:
            rows = [row for row in self.rows if _peak_of(row.value) is op]
            return 1 if any(self._line_up(total.operand(0), row) for row in rows) else math.nan
        if adds and (peak := _peak_of(terms.value)) and peak.type == op.type:
            return 1 if self._is_a_row(terms) else math.nan
        if adds and _is_square(terms.value) and op.type.dtype is DType.F32:
            return 0 if self._is_a_row(_source(terms.operand(0))) else math.nan
        return math.nan

    def _is_a_row(self, terms: Factor) -> bool:
        return any(row.value is terms.value and self._line_up(terms, row) for row in self.rows)

    def _line_up(self, terms: Factor, row: Factor) -> bool:
        """A row must be among the terms of the sum that scales it."""
        pairs = ((terms.axis_behind(axis), row.axis_behind(axis)) for axis in self.kept)
        return all(summed.is_broadcast or summed == scaled for summed, scaled in pairs)


def _keeps_places(op: object) -> bool:
    if isinstance(op, CastOp):
        return op.type.dtype.is_float and op.type.dtype.itemsize > 1
    return isinstance(op, ViewOp) and not isinstance(op, SliceOp | FlipOp)


def _source(factor: Factor) -> Factor:
    while _keeps_places(factor.value.owner):
        factor = factor.operand(0)
    return factor


def _is_square(value: SSAValue) -> bool:
    return (op := elementwise(value, "mul")) is not None and op.operands[0] is op.operands[1]


def _is_one_or_nan(value: SSAValue) -> bool:
    """A softmax puts these in the place of the sum of a row that is hidden whole."""
    return (number := number_of(value)) is not None and (number == 1 or math.isnan(number))


def _peak_of(value: SSAValue) -> ReduceOp | None:
    weights = weights_of(op) if isinstance(op := value.owner, TensorOp) else None
    return weights and weights.peak
