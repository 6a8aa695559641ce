"""Turns the rows of the op table into builder ops, and defines the casts and the copies."""

import inspect
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import ELEMENTWISE_OPS, BroadcastOp, CopyOp, SegmentSetOp, type_of
from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.op_table import ELEMENTWISE, Promotion
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category, storage
from fuser_mlir.frontend.recording import current, reports_errors, user_location
from fuser_mlir.frontend.recording.folding import fold
from fuser_mlir.frontend.values import (
    Operand,
    TensorView,
    Val,
    as_tensor,
    as_val,
    cast_value,
    check_fits,
    emit,
    ir_value,
    size_value,
)
from fuser_mlir.frontend.values.result_types import (
    common_type,
    computation_type,
    for_math,
    is_number,
)
from fuser_mlir.frontend.values.scalar_arithmetic import is_nonzero, symbolic


def apply(
    name: str, operands: Sequence[Val], data_type: DataType, condition: Val | None = None
) -> Any:
    """Builds the op for a row of the op table, computed in the given type.

    Constants are folded, and arithmetic on sizes stays symbolic so that it can serve as a size.
    """
    row, dtype = ELEMENTWISE[name], storage(data_type)
    if dtype.category not in row.categories:
        raise FuserError(f"is not defined for {data_type}")
    result = row.result_dtype(dtype)
    result_type = data_type if result is dtype else DATA_TYPE_OF[result]
    are_checked = [check_fits(operand, data_type) for operand in operands]
    if not all(are_checked) and dtype.itemsize < DType.I64.itemsize:
        wide = apply(name, operands, DataType.Int, condition)  # so that only the result wraps
        return cast(wide, result_type)
    conditions = [] if condition is None else [condition]
    all_operands = [*conditions, *operands]
    constants = [operand._constant for operand in all_operands if operand._constant is not None]
    if len(constants) == len(all_operands):
        return Val(result_type, constant=fold(name, constants, dtype))
    sizes = [operand._size for operand in all_operands if operand._size is not None]
    size = symbolic(name, sizes, dtype) if len(sizes) == len(all_operands) else None
    if size is not None and all(operand._value is None for operand in all_operands):
        return size_value(size, result_type)
    values = [*map(ir_value, conditions), *(cast_value(operand, data_type) for operand in operands)]
    value = current().add(ELEMENTWISE_OPS[name].make(_broadcast_to_same_rank(values))).result
    if size is not None:
        return Val(result_type, value, size=size)
    return _tensor_or_scalar(all_operands, value, result_type)


def _broadcast_to_same_rank(values: Sequence[SSAValue]) -> list[SSAValue]:
    """Gives operands of lower rank leading broadcast axes. Those of rank 0 need none."""
    ranks = [len(type_of(value).visible) for value in values]
    missing = [tuple(range(max(ranks) - rank)) if rank else () for rank in ranks]
    return [
        current().add(BroadcastOp.make([value], axes=axes)).result if axes else value
        for value, axes in zip(values, missing, strict=True)
    ]


def _tensor_or_scalar(operands: Sequence[Val], value: SSAValue, data_type: DataType) -> Any:
    """Returns a tensor if any operand is one, else a scalar."""
    is_tensor = any(operand.is_tensor() for operand in operands)
    return TensorView(value, data_type) if is_tensor else Val(data_type, value)


def table_op(
    name: str,
    doc: str | None = None,
    *,
    unchanged: Sequence[Category] = (),
    rule: Promotion | None = None,
    public_name: str | None = None,
    build: Callable[[str, list[Val]], Any] | None = None,
) -> Callable[..., Any]:
    """Makes the builder function for a row of the op table.

    It only copies an operand whose category is among the `unchanged`.

    `build` takes the place of promoting the operands and applying the row.
    """
    row = ELEMENTWISE[name]

    def op(*operands: Operand) -> Any:
        if len(operands) != row.arity:
            raise TypeError(f"{op.__name__} takes {row.arity} operand(s), not {len(operands)}")
        values = [as_val(operand) for operand in operands]
        if build is not None:
            return build(name, values)
        data_type = computation_type(values, rule or row.promotion)
        return set_(*values) if category(data_type) in unchanged else apply(name, values, data_type)

    names = ["arg"] if row.arity == 1 else ["a", "b"]
    parameters = [
        inspect.Parameter(parameter, inspect.Parameter.POSITIONAL_ONLY) for parameter in names
    ]
    op.__dict__["__signature__"] = inspect.Signature(parameters)
    op.__name__ = op.__qualname__ = public_name or name
    op.__doc__ = doc or f"Computes `{op.__name__}` for each element."
    return reports_errors(op)


def _extremum(name: str, operands: list[Val]) -> Any:
    data_type = computation_type(operands, Promotion.ARITHMETIC)
    return apply(name, [as_bound(operand, name, data_type) for operand in operands], data_type)


def as_bound(bound: Val, name: str, data_type: DataType) -> Val:
    """Clamps a constant bound that could never win to the range of the type."""
    if category(data_type) is not Category.INTEGER or not isinstance(bound._constant, int):
        return bound
    dtype = storage(data_type)
    if name == "minimum":
        return Val(bound.dtype, constant=min(bound._constant, dtype.highest))
    return Val(bound.dtype, constant=max(bound._constant, dtype.lowest))


def _comparison(name: str, operands: list[Val]) -> Any:
    common = common_type(operands)
    if category(common) is Category.INTEGER:
        return _compare_integers(name, operands)
    if storage(common).is_reduced_float:
        operands = [
            _rounded(operand, common) if is_number(operand) else operand for operand in operands
        ]
    return apply(name, operands, for_math(common))


def _compare_integers(name: str, operands: list[Val]) -> Any:
    """Compares two integers exactly, whatever their types."""
    compare: Callable[..., bool] = getattr(operator, name)
    if not (unknown := [operand for operand in operands if operand._constant is None]):
        return Val(DataType.Bool, constant=compare(*(operand._constant for operand in operands)))
    signed = [operand for operand in unknown if operand.dtype in _SIGNED]
    if signed and any(operand.dtype is DataType.UInt64 for operand in unknown):
        if_negative = compare(*(-1 if operand is signed[0] else 0 for operand in operands))
        unsigned = [cast(operand, DataType.UInt64) for operand in operands]
        return where(lt(signed[0], 0), if_negative, apply(name, unsigned, DataType.UInt64))
    wide_enough = [Val(operand.dtype) for operand in unknown if operand.dtype is not DataType.Bool]
    data_type = common_type(wide_enough or [Val(DataType.Int)])
    lowest, highest = storage(data_type).lowest, storage(data_type).highest
    numbers = [int((operand._constant or 0).real) for operand in operands]
    if all(lowest <= number <= highest for number in numbers):
        return apply(name, operands, data_type)
    # The constant is beyond the type, so every value of the type compares with it as 0 does.
    if not unknown[0].is_tensor():
        return Val(DataType.Bool, constant=compare(*numbers))
    return apply("eq" if compare(*numbers) else "ne", unknown * 2, data_type)


def _rounded(number: Val, data_type: DataType) -> Val:
    """Rounds a number to an 8-bit or 16-bit float type, unless it lies beyond that type's range."""
    limits = ml_dtypes.finfo(storage(data_type).numpy)
    largest = float(limits.max)
    overflows_at = largest + math.ldexp(1.0, math.frexp(largest)[1] - limits.nmant - 2)
    is_in_range = lt(abs_(cast(number, DataType.Double)), overflows_at)
    rounded = cast(cast(number, data_type), for_math(data_type))
    return where(is_in_range, rounded, cast(number, for_math(data_type)))


_INTEGRAL = (Category.BOOL, Category.INTEGER)
_SIGNED = (DataType.Int8, DataType.Int16, DataType.Int32, DataType.Int, DataType.Index)

exp, exp2, expm1, sqrt, rsqrt = map(table_op, "exp exp2 expm1 sqrt rsqrt".split())
log, log2, log10, log1p = map(table_op, "log log2 log10 log1p".split())
sin, cos, tan, asin, acos, atan = map(table_op, "sin cos tan asin acos atan".split())
sinh, cosh, tanh, asinh, acosh, atanh = map(table_op, "sinh cosh tanh asinh acosh atanh".split())
erf, erfc, erfinv, erfcinv, lgamma = map(table_op, "erf erfc erfinv erfcinv lgamma".split())
reciprocal, sigmoid, atan2 = map(table_op, "reciprocal sigmoid atan2".split())
neg, add, sub, mul = map(table_op, "neg add sub mul".split())
eq, ne, lt, le, gt, ge = (table_op(name, build=_comparison) for name in "eq ne lt le gt ge".split())
bitwise_not, bitwise_and = map(table_op, ["bitwise_not", "bitwise_and"])
bitwise_or, bitwise_xor = map(table_op, ["bitwise_or", "bitwise_xor"])
ceil, floor, trunc = (table_op(name, unchanged=_INTEGRAL) for name in ("ceil", "floor", "trunc"))
round_ = table_op("round", "Ties go to the even neighbour.", unchanged=_INTEGRAL)
abs_ = table_op("abs", "The result for a complex number is real.", unchanged=[Category.BOOL])
real = table_op("real", "A real operand is copied.", unchanged=[*_INTEGRAL, Category.FLOAT])
imag = table_op("imag", "The operand must be complex.")
div = table_op("div", "On integers it truncates toward zero, and a zero divisor gives 0.")
truediv = table_op("div", "Integers become Float.", rule=Promotion.FLOAT, public_name="truediv")
fmod = table_op("fmod", "Returns the remainder with the dividend's sign.")
pow_ = table_op("pow", "A negative integer exponent gives 0, except for the bases 1 and -1.")
minimum = table_op("minimum", "NaN in either operand gives NaN.", build=_extremum)
maximum = table_op("maximum", "NaN in either operand gives NaN.", build=_extremum)
gcd = table_op("gcd", "The result is never negative.")
bitwise_left_shift = table_op("bitwise_left_shift", "A count outside the width gives 0.")
bitwise_right_shift = table_op("bitwise_right_shift", "Shifts in the sign.")
logical_right_shift = table_op("logical_right_shift", "Shifts in zeros.")


@reports_errors
def cast(arg: Operand, dtype: DataType) -> Any:
    """Rounds to nearest even, or toward zero for an integer. Complex to real warns."""
    value, target = as_val(arg), category(dtype)
    if category(value.dtype) is Category.COMPLEX and target in (Category.INTEGER, Category.FLOAT):
        file, line, _ = user_location()
        message = "Casting from complex to real discards the imaginary part"
        warnings.warn_explicit(message, UserWarning, file, line)
    if value._constant is not None:
        if isinstance(value._constant, int) and value._constant >> 64 not in (0, -1):
            check_fits(
                value, dtype
            )  # it is no value of any integer type, so it has none to wrap in
        return Val(dtype, constant=convert_number(value._constant, storage(dtype)))
    if value._size is None or target not in _INTEGRAL or storage(dtype).is_narrow_integer:
        return _tensor_or_scalar([value], cast_value(value, dtype), dtype)
    is_test = target is Category.BOOL and value.dtype is not dtype
    size = is_nonzero(value._size) if is_test else value._size
    return Val(dtype, None if value._value is None else cast_value(value, dtype), size=size)


def checked_cast(arg: Operand, dtype: DataType) -> Any:
    """Casts a fill value or a bound, and refuses an integer that would wrap."""
    check_fits(as_val(arg), dtype)
    return cast(arg, dtype)


@reports_errors
def set_(arg: Operand, /) -> Any:
    """Returns a copy."""
    value = as_val(arg)
    return emit(CopyOp.make([ir_value(value)]), value.dtype) if value.is_tensor() else value


@reports_errors
def segment_set(arg: TensorView, /) -> TensorView:
    """Returns a copy whose consumers run in a later kernel."""
    return emit(SegmentSetOp.make([ir_value(as_tensor(arg))]), arg.dtype)


@reports_errors
def where(condition: Operand, a: Operand, b: Operand, /) -> Any:
    """Returns `a` where the Bool `condition` holds, else `b`."""
    test, choices = as_val(condition), [as_val(a), as_val(b)]
    if test.dtype is not DataType.Bool:
        raise FuserError(f"the condition must be DataType.Bool, not {test.dtype}")
    return apply("where", choices, common_type(choices), test)


@reports_errors
def signbit(arg: Operand, /) -> Any:
    """Returns whether the sign is negative, as it is in -0.0."""
    value = as_val(arg)
    if category(value.dtype) in _INTEGRAL:
        return lt(value, 0)
    return apply("signbit", [value], for_math(value.dtype))


@reports_errors
def nextafter(a: Operand, b: Operand, /) -> Any:
    """Returns the next float after `a` toward `b`. The operands must promote to Float or Double."""
    values = [as_val(a), as_val(b)]
    if (data_type := common_type(values)) not in (DataType.Float, DataType.Double):
        raise FuserError(f"is not defined for {data_type}")
    return apply("nextafter", values, data_type)


@reports_errors
def complex_(real: Operand, imag: Operand, /) -> Any:
    """Makes a complex number from two floats of one type. A scalar takes the type of a tensor."""
    first, second = as_val(real), as_val(imag)
    common = common_type([first, second])
    if is_number(first) != is_number(second) and category(common) is Category.FLOAT:
        first, second = (cast(x, common) if is_number(x) else x for x in (first, second))
    if first.dtype is not second.dtype:
        raise FuserError(f"the parts must have one type, not {first.dtype} and {second.dtype}")
    return apply("complex", [first, second], for_math(first.dtype))


def widened(arg: TensorView) -> TensorView:
    """Casts a tensor to the type that math on it is done in."""
    return as_tensor(cast(arg, for_math(arg.dtype)))


def in_math_type(arg: Operand, compute: Callable[[Any], Any]) -> Any:
    """Computes in the operand's math type, and casts the result back to the operand's own type."""
    data_type = as_val(arg).dtype
    return cast(compute(cast(arg, for_math(data_type))), data_type)
