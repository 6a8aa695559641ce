"""Defines the types of tensors and of run-time scalars."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from fuser_mlir.dialects.syntax.attributes import Payload, list_text
from fuser_mlir.dialects.syntax.expression_parser import parse_expr, parse_list, parse_word
from fuser_mlir.domain.axes.iter_domain import Base, IterType, broadcast_axis
from fuser_mlir.domain.limits import MAX_RANK
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_SPELLING, DType
from fuser_mlir.errors import FuserError

Axes = tuple[Base, ...]

BUILTIN_TYPES: dict[DType, Attribute] = {
    DType.BOOL: builtin.i1,
    DType.I8: builtin.i8,
    DType.U8: builtin.IntegerType(8, builtin.Signedness.UNSIGNED),
    DType.I16: builtin.i16,
    DType.U16: builtin.IntegerType(16, builtin.Signedness.UNSIGNED),
    DType.I32: builtin.i32,
    DType.I64: builtin.i64,
    DType.U64: builtin.IntegerType(64, builtin.Signedness.UNSIGNED),
    DType.F4E2M1: builtin.f4E2M1FN,
    DType.F8E8M0: builtin.f8E8M0FNU,
    DType.F8E4M3: builtin.f8E4M3FN,
    DType.F8E5M2: builtin.f8E5M2,
    DType.F16: builtin.f16,
    DType.BF16: builtin.bf16,
    DType.F32: builtin.f32,
    DType.F64: builtin.f64,
    DType.C64: builtin.ComplexType(builtin.f32),
    DType.C128: builtin.ComplexType(builtin.f64),
}
DTYPE_BY_BUILTIN = {builtin_type: dtype for dtype, builtin_type in BUILTIN_TYPES.items()}
BUILTIN_TYPES[DType.F4E2M1X2] = BUILTIN_TYPES[DType.U8]  # a kernel sees only the bytes
_KEYWORDS = {"red": IterType.REDUCTION, "sym": IterType.SYMBOLIC, "iter": IterType.ITERATION}


class Description(NamedTuple):
    logical: Axes
    dtype: DType
    symbol: str | None = None


class ValueType(Payload[Description], TypeAttribute):
    @property
    def logical(self) -> Axes:
        return self.data.logical

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @cached_property
    def visible(self) -> Axes:
        """Consumers see these axes, which exclude the reductions."""
        return tuple(axis for axis in self.data.logical if not axis.is_reduction)

    @cached_property
    def reduced(self) -> Axes:
        return tuple(axis for axis in self.data.logical if axis.is_reduction)

    @cached_property
    def reduced_positions(self) -> tuple[int, ...]:
        return tuple(axis.position for axis in self.reduced)

    @cached_property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.size for axis in self.visible)


@irdl_attr_definition
class TensorType(ValueType):
    """The type `!fuser.tv<[M, red 4096], f32>` lists the logical axes and the element type.

    An axis is an extent, `red` or `sym` and an extent, `1` for a broadcast, `expand` and the size
    of an expanded broadcast, or `iter 1` for an ordinary axis of extent one.
    """

    name = "fuser.tv"

    @staticmethod
    def of(axes: Sequence[Base], dtype: DType) -> TensorType:
        if len(axes) > MAX_RANK:
            raise FuserError(f"a tensor has at most {MAX_RANK} axes, not {len(axes)}")
        return _tensor_type(dtype, *axes)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Description:
        axes = parse_list(parser, _parse_axis)
        parser.parse_punctuation(",")
        return cls.of(axes, _parse_dtype(parser)).data

    def text(self) -> str:
        return f"{list_text(map(_axis_text, self.logical))}, {self.dtype}"


@by_identity
def _tensor_type(dtype: DType, *axes: Base) -> TensorType:
    return TensorType(Description(tuple(a.at(p) for p, a in enumerate(axes)), dtype))


@irdl_attr_definition
class ScalarType(ValueType):
    """A `!fuser.scalar<f64>` is passed by value, and ops use it as a tensor of rank 0.

    An integer may name a symbol, as in `!fuser.scalar<i64, n>`, for use in extents.
    """

    name = "fuser.scalar"

    @staticmethod
    def of(dtype: DType, symbol: str | None = None) -> ScalarType:
        return ScalarType(Description((), dtype, symbol))

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Description:
        dtype = _parse_dtype(parser)
        named = dtype in (DType.I32, DType.I64) and parser.parse_optional_punctuation(",")
        return Description((), dtype, parse_word(parser) if named else None)

    def text(self) -> str:
        return f"{self.dtype}, {self.data.symbol}" if self.data.symbol else str(self.dtype)


def type_of(value: SSAValue) -> ValueType:
    if not isinstance(value_type := value.type, ValueType):
        raise FuserError(f"expected a !fuser.tv or a !fuser.scalar, not {value_type}")
    return value_type


def _parse_dtype(parser: AttrParser) -> DType:
    context = f": the element types are {', '.join(DTYPE_BY_SPELLING)}"
    spelling = parser.parse_optional_keyword_in(DTYPE_BY_SPELLING)
    if spelling is None:
        parser.raise_error("expected an element type" + context)
    return DTYPE_BY_SPELLING[spelling]


def _parse_axis(parser: AttrParser) -> Base:
    keyword = parser.parse_optional_keyword_in((*_KEYWORDS, "expand"))
    start = parser.pos
    size = parse_expr(parser)
    if not 0 <= (size.constant or 0) < 1 << 63:
        parser.raise_error(f"{size} is not a valid extent", start)
    if keyword == "expand" or (keyword is None and size == 1):
        return broadcast_axis(0, size)
    return Base(0, size, _KEYWORDS[keyword or "iter"])


def _axis_text(axis: Base) -> str:
    if axis.is_broadcast:
        return "1" if axis.expanded is None else f"expand {axis.expanded}"
    if axis.kind is IterType.ITERATION and axis.extent != 1:
        return str(axis.extent)
    return next(f"{word} {axis.extent}" for word, kind in _KEYWORDS.items() if kind is axis.kind)
