"""Converts quantized weights to f32 without the slow unit, which conversions share with `exp`.

An integer is put into the mantissa of a float whose value is known, and that value is subtracted.
The same subtraction takes off a constant zero point. All of it is exact.
"""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import SSAValue

from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.value_types import dtype_of, value_type

_MIDDLE, _MIDDLE_BITS = 1.5 * 2**23, 0x4B400000
"""The floats around this one are the integers, so their bits count like those."""
_BYTE, _MAX_MASK, _MAX_ZERO = 0xFF, 0xFFFF, 1 << 16
_MAX_DEPTH = 32
"""A field is sought through this many casts and selects."""


class _Field(NamedTuple):
    """Stands for `word >> shift & mask`, of at most eight bits, which converts with no shift."""

    word: SSAValue
    shift: SSAValue | int
    mask: SSAValue | int
    highest: int


class SmallIntegers:
    def __init__(self, builder: Builder) -> None:
        self._builder, self._math = builder, Math(builder)
        self._converted: dict[SSAValue, Callable[[float], SSAValue]] = {}
        self._fields: dict[SSAValue, _Field | None] = {}

    def convert(self, value: SSAValue) -> SSAValue | None:
        """Returns the value as an f32, or `None` if it is not known to be a small integer."""
        builder, math = self._builder, self._math

        def minus(zero: float) -> SSAValue:
            if field:
                parts = field.word, self._int(field.shift), self._int(field.mask)
                return builder.intrinsic("field_minus", *parts, builder.constant(zero, DType.F32))
            bits = math("add", math.cast(value, DType.I32), _MIDDLE_BITS)
            middle = builder.op(arith.BitcastOp, bits, result=value_type(DType.F32))
            return math("sub", middle, _MIDDLE + zero)

        if not (field := self._field(value)) and not _is_small(value):
            return None
        self._converted[result := minus(0)] = minus
        return result

    def subtract(self, value: SSAValue, zero: SSAValue) -> SSAValue | None:
        """Returns the difference of a converted value and a whole constant, or else `None`."""
        if value in self._converted and (number := _constant(zero)) is not None:
            if abs(number) <= _MAX_ZERO and number == int(number):
                return self._converted[value](number)
        return None

    def _field(self, value: SSAValue, depth: int = 0) -> _Field | None:
        if depth > _MAX_DEPTH or dtype_of(value).category is not Category.INTEGER:
            return None
        if value not in self._fields:
            self._fields[value] = self._match(value, depth + 1)
        return self._fields[value]

    def _match(self, value: SSAValue, depth: int) -> _Field | None:
        op, dtype = value.owner, dtype_of(value)
        if source := _cast_from(value):
            field = self._field(source, depth)
            return field if field and field.highest <= dtype.highest else None
        if isinstance(op, arith.SelectOp):
            if not ((one := self._field(op.lhs, depth)) and (other := self._field(op.rhs, depth))):
                return None
            pairs = zip(one[:3], other[:3], strict=True)
            word, shift, mask = (self._math("where", op.cond, *map(self._int, p)) for p in pairs)
            return _Field(word, shift, mask, max(one.highest, other.highest))
        if dtype is not DType.I32:
            return None
        if isinstance(op, arith.ShRSIOp):
            is_byte = dtype_of(_cast_from(op.lhs) or op.lhs) is DType.U8
            return _Field(op.lhs, op.rhs, _BYTE, _BYTE) if is_byte else None
        if (mask := _mask(value)) is None or mask > _BYTE:
            return None
        assert isinstance(op, arith.AndIOp)
        shift = _before_casts(op.lhs).owner  # a cast keeps the lowest eight bits
        if isinstance(shift, arith.ShRSIOp) and dtype_of(shift.result) is DType.I32:
            return _Field(shift.lhs, shift.rhs, mask, mask)
        return _Field(op.lhs, 0, mask, mask)

    def _int(self, part: SSAValue | int) -> SSAValue:
        return part if isinstance(part, SSAValue) else self._builder.constant(part, DType.I32)


def _cast_from(value: SSAValue) -> SSAValue | None:
    """Returns the operand of a cast between integers."""
    if not isinstance(op := value.owner, arith.ExtUIOp | arith.ExtSIOp | arith.TruncIOp):
        return None
    return None if DType.BOOL in (dtype_of(op.input), dtype_of(value)) else op.input


def _before_casts(value: SSAValue) -> SSAValue:
    return _before_casts(source) if (source := _cast_from(value)) else value


def _constant(value: SSAValue) -> float | None:
    if source := _cast_from(value):
        number = _constant(source)
        return number if number is not None and 0 <= number <= dtype_of(value).highest else None
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr | FloatAttr):
        return op.value.value.data
    return None


def _mask(value: SSAValue) -> int | None:
    """Returns the constant that a value is masked with, unless it is negative."""
    mask = _constant(op.rhs) if isinstance(op := value.owner, arith.AndIOp) else None
    return int(mask) if mask is not None and mask >= 0 else None


def _is_small(value: SSAValue) -> bool:
    is_masked = (mask := _mask(value)) is not None and mask <= _MAX_MASK
    return dtype_of(value).is_narrow_integer or (is_masked and dtype_of(value) is DType.I32)
