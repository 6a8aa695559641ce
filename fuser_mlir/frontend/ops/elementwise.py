"""Elementwise ops: the rows of the op table, and what decomposes into them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import ELEMENTWISE_OPS, BroadcastOp, CopyOp, SegmentSetOp, type_of
from fuser_mlir.domain import symbolic
from fuser_mlir.domain.conversion import convert_number
from fuser_mlir.domain.dtypes import Category
from fuser_mlir.domain.op_table import ELEMENTWISE, Promotion
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category, storage
from fuser_mlir.frontend.promotion import common_type, computation_type, widened
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    TensorView,
    Val,
    as_tensor,
    as_val,
    emit,
    ir_value,
    size_value,
)

# What integer scalars compute symbolically, so that the result can serve as a size.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "minimum": symbolic.minimum,
    "maximum": symbolic.maximum,
}


def apply(
    name: str, operands: Sequence[Val], data_type: DataType, condition: Val | None = None
) -> Any:
    """A row of the op table, computed in the given type."""
    row = ELEMENTWISE[name]
    if category(data_type) not in row.categories:
        raise FuserError(f"is not defined for {data_type}")
    sizes = [operand._size for operand in operands]
    if name in _ON_SIZES and data_type in (DataType.Int, DataType.Index) and None not in sizes:
        result = _ON_SIZES[name](*sizes)
        if abs(result.offset) < 1 << 63:
            return size_value(result, data_type)
    values = [ir_value(operand, data_type) for operand in operands]
    if condition is not None:
        operands, values = [condition, *operands], [ir_value(condition), *values]
    op = current().add(ELEMENTWISE_OPS[name].make(aligned(values)))
    same = op.type.dtype is storage(data_type)
    return like(operands, op.result, data_type if same else DATA_TYPE_OF[op.type.dtype])


def aligned(values: Sequence[SSAValue]) -> list[SSAValue]:
    """Operands of lower rank get leading broadcast axes. Those of rank 0 need none."""
    ranks = [len(type_of(value).visible) for value in values]
    missing = [tuple(range(max(ranks) - rank)) if rank else () for rank in ranks]
    return [
        current().add(BroadcastOp.make([value], axes=axes)).result if axes else value
        for value, axes in zip(values, missing, strict=True)
    ]


def like(operands: Sequence[Val], value: SSAValue, data_type: DataType) -> Any:
    """A tensor if any operand is one, else a scalar."""
    is_tensor = any(operand.is_tensor() for operand in operands)
    return TensorView(value, data_type) if is_tensor else Val(data_type, value)


def table_op(
    name: str, public_name: str | None = None, rule: Promotion | None = None
) -> Callable[..., Any]:
    row = ELEMENTWISE[name]

    def op(*operands: Operand) -> Any:
        if len(operands) != row.arity:
            raise TypeError(f"{op.__name__} takes {row.arity} operand(s), not {len(operands)}")
        values = [as_val(operand) for operand in operands]
        return apply(name, values, computation_type(values, rule or row.promotion))

    op.__name__ = op.__qualname__ = public_name or name
    return reports_errors(op)


exp, log, sqrt, rsqrt, reciprocal = map(table_op, "exp log sqrt rsqrt reciprocal".split())
tanh, sin, cos, erf, sigmoid = map(table_op, "tanh sin cos erf sigmoid".split())
neg, abs_, add, sub, mul, div, fmod = map(table_op, "neg abs add sub mul div fmod".split())
minimum, maximum, eq, ne, lt, le, gt, ge = map(
    table_op, "minimum maximum eq ne lt le gt ge".split()
)
bitwise_not, bitwise_and = map(table_op, ["bitwise_not", "bitwise_and"])
bitwise_or, bitwise_xor = map(table_op, ["bitwise_or", "bitwise_xor"])
truediv = table_op("div", "truediv", Promotion.FLOAT)


@reports_errors
def cast(arg: Operand, dtype: DataType) -> Any:
    value = as_val(arg)
    if value._constant is not None:
        return Val(dtype, constant=convert_number(value._constant, storage(dtype)))
    if value._size is not None and dtype in (DataType.Int, DataType.Index):
        return size_value(value._size, dtype)
    return like([value], ir_value(value, dtype), dtype)


@reports_errors
def set_(arg: Operand, /) -> Any:
    value = as_val(arg)
    return emit(CopyOp.make([ir_value(value)]), value.dtype()) if value.is_tensor() else value


@reports_errors
def segment_set(arg: TensorView, /) -> TensorView:
    return emit(SegmentSetOp.make([ir_value(as_tensor(arg))]), arg.dtype())


@reports_errors
def where(condition: Operand, a: Operand, b: Operand, /) -> Any:
    test, choices = as_val(condition), [as_val(a), as_val(b)]
    if test.dtype() is not DataType.Bool:
        raise FuserError(f"the condition must be DataType.Bool, not {test.dtype()}")
    return apply("where", choices, common_type(choices), test)


def in_float(arg: Operand, compute: Callable[[Any], Any]) -> Any:
    """For ops that keep their operand's type: a reduced float goes through Float."""
    data_type = as_val(arg).dtype()
    return cast(compute(cast(arg, widened(data_type))), data_type)


@reports_errors
def relu(arg: Operand, /) -> Any:
    return in_float(arg, lambda x: maximum(x, cast(0, x.dtype())))


@reports_errors
def silu(arg: Operand, /) -> Any:
    return in_float(arg, lambda x: mul(x, sigmoid(x)))


@reports_errors
def clamp(arg: Operand, low: Operand | None = None, high: Operand | None = None, /) -> Any:
    def clamped(x: Val) -> Val:
        for bound, pick in ((low, maximum), (high, minimum)):
            x = x if bound is None else pick(x, cast(bound, x.dtype()))
        return x

    return set_(arg) if low is None and high is None else in_float(arg, clamped)


@reports_errors
def remainder(a: Operand, b: Operand, /) -> Any:
    """Takes the divisor's sign."""
    rest = fmod(a, b)
    divisor = cast(b, rest.dtype())
    zero = 0 if category(rest.dtype()) is Category.INTEGER else 0.0
    wrong_sign = bitwise_and(ne(rest, zero), ne(lt(rest, zero), lt(divisor, zero)))
    return where(wrong_sign, add(rest, divisor), rest)
