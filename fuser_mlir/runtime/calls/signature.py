"""Checks a call's arguments against a fusion's inputs, and reads the run-time sizes off them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.named_sizes import size_math
from fuser_mlir.analysis.size_symbols import multiple_of_symbol, used_symbols
from fuser_mlir.dialects.fuser import ScalarType, ValueType, domain_of, type_of
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.layout import strides
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.symbolic.sizes import address_symbol, stride_symbol
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import Category, DType, Number
from fuser_mlir.errors import FuserError
from fuser_mlir.reference.evaluator import compute_sizes
from fuser_mlir.runtime.arrays.array_info import ArrayInfo
from fuser_mlir.runtime.arrays.kinds import Argument
from fuser_mlir.runtime.calls.range_checks import RangeCheck, run_checks, scalar_input
from fuser_mlir.target.device import VECTOR_BYTES

_CATEGORIES = {
    bool: Category.BOOL,
    int: Category.INTEGER,
    float: Category.FLOAT,
    complex: Category.COMPLEX,
}
_AS_BYTES = DType.F4E2M1X2, DType.U8
"""Only torch has a type for pairs of 4-bit floats, so bytes may stand for them."""


class Signature:
    def __init__(self, function: FuncOp) -> None:
        self.types = [type_of(argument) for argument in function.args]
        self._domains = [domain_of(argument) for argument in function.args]
        self.scalars = [
            position
            for position, input_type in enumerate(self.types)
            if isinstance(input_type, ScalarType)
        ]
        """These are the positions of the inputs that are passed by value."""
        self._multiples = [
            (position, axis, *multiple)
            for position, input_type in enumerate(self.types)
            for axis, size in enumerate(input_type.shape)
            if not size.name and (multiple := multiple_of_symbol(size))
        ]
        """An extent such as `4 * C` gives its symbol a value, if no other one does."""
        used = used_symbols(function) if self.scalars else set()
        self._size_math = size_math(function)
        self._size_inputs = {
            position: function.args[position]
            for position in self.scalars
            if function.args[position] in self._size_math.inputs
        }
        self.size_scalars = [
            position
            for position in self.scalars
            if self.types[position].data.symbol in used or position in self._size_inputs
        ]
        """These are the positions of the scalar inputs that sizes depend on."""
        self.checks: Sequence[RangeCheck] = ()
        """The builder requires these of a call's integers, beyond what the ops require."""
        self.is_read_after: Callable[[int, int], bool] = lambda reader, target: False
        """Tells whether the caller's program reads one input after it has overwritten another."""

    def check_count(self, count: int) -> None:
        if count != len(self.types):
            raise FuserError(f"the fusion takes {len(self.types)} input(s), but got {count}")

    def bind(
        self, arguments: Sequence[Argument], known: Mapping[str, int] | None = None
    ) -> dict[str, int]:
        """Returns the value of each symbol: extents, named scalars, free strides and alignments."""
        self.check_count(len(arguments))
        values = dict(known or {})
        for input_type, (array, number) in zip(self.types, arguments, strict=True):
            if input_type.data.symbol and isinstance(number, int):
                values[input_type.data.symbol] = int(number)
            for size, actual in zip(input_type.shape, array.shape if array else (), strict=False):
                if size.name:
                    values.setdefault(size.name, actual)
        for position, axis, name, factor in self._multiples:
            if (array := arguments[position].array) and axis < len(array.shape):
                values.setdefault(name, array.shape[axis] // factor)
        for check in (self._check_kind, self._check_layout):
            for position, argument in enumerate(arguments):
                try:
                    check(position, argument, values)
                except FuserError as error:
                    raise FuserError(f"input {position}: {error.message}") from None
        scalars: dict[SSAValue, Any] = {
            value: convert(arguments[position].number or 0, self.types[position].dtype)
            for position, value in self._size_inputs.items()
        }
        compute_sizes(self._size_math, scalars, values)
        if self.checks:
            numbers = {
                name: arguments[position].number for name, position in self.scalar_names().items()
            }
            run_checks(
                self.checks, values | {n: x for n, x in numbers.items() if isinstance(x, int)}
            )
        return values

    def scalar_names(self) -> dict[str, int]:
        """Maps each symbol that a check may use for a scalar to the position of its input."""
        declared = {
            name: position
            for position in self.scalars
            if (name := self.types[position].data.symbol)
        }
        return declared | {scalar_input(position).text: position for position in self.scalars}

    def _check_kind(self, position: int, argument: Argument, values: dict[str, int]) -> None:
        input_type, (array, number) = self.types[position], argument
        if isinstance(input_type, ScalarType):
            if number is None:
                raise FuserError("expected a scalar, not a tensor")
            check_scalar(number, input_type.dtype)
        elif array is None:
            raise FuserError(f"expected a tensor, not the scalar {number}")
        elif array.dtype is not input_type.dtype and (input_type.dtype, array.dtype) != _AS_BYTES:
            names = input_type.dtype.library_name, array.dtype.library_name
            raise FuserError("expected the dtype {}, not {}".format(*names))
        elif len(array.shape) != len(input_type.shape):
            raise FuserError(
                f"expected rank {len(input_type.shape)}, not the shape {list(array.shape)}"
            )

    def _check_layout(self, position: int, argument: Argument, values: dict[str, int]) -> None:
        input_type, domain, array = self.types[position], self._domains[position], argument.array
        if array is None or isinstance(input_type, ScalarType):
            return
        _check_shape(input_type, array, values)
        values[address_symbol(position).text] = array.address % VECTOR_BYTES
        for axis, stride in _free_strides(domain, array).items():
            values[stride_symbol(position, axis).text] = stride
        expected = [
            s.evaluate(values)
            for s in strides(domain, lambda axis, _: stride_symbol(position, axis))
        ]
        for axis, size in enumerate(array.shape if 0 not in array.shape else ()):
            if size > 1 and array.strides[axis] < 0:
                raise FuserError(
                    f"axis {axis} has a negative stride, which is not supported: copy the array"
                )
            if size > 1 and array.strides[axis] != expected[axis]:
                raise FuserError(
                    f"its declared layout needs the stride {expected[axis]} on axis {axis}, but "
                    f"the shape {list(array.shape)} has the strides {list(array.strides)}"
                )


def check_scalar(number: Number, dtype: DType) -> None:
    if _CATEGORIES[type(number)] > dtype.category:
        raise FuserError(f"expected a scalar of type {dtype.numpy}, not {number!r}")
    if dtype.category is Category.INTEGER:
        if not dtype.lowest <= number.real <= dtype.highest:
            raise FuserError(f"{number} does not fit {dtype.numpy}")


def _check_shape(input_type: ValueType, array: ArrayInfo, values: dict[str, int]) -> None:
    for axis, (size, actual) in enumerate(zip(input_type.shape, array.shape, strict=True)):
        if (expected := size.evaluate(values)) != actual:
            named = f" (that is, {size})" if size.terms else ""
            raise FuserError(f"axis {axis} must have the size {expected}{named}, not {actual}")


def _free_strides(domain: TensorDomain, array: ArrayInfo) -> dict[int, int]:
    """Returns the strides of the axes flagged `f`.

    An axis of size 1 has no real stride, and gets one that fits.
    """
    order = [
        (axis.position, flag)
        for axis, flag in zip(domain.memory_order, domain.contiguity, strict=True)
        if isinstance(axis, Base) and flag is not None
    ]
    found: dict[int, int] = {}
    dense, pending = 1, None
    for axis, flag in reversed(order):
        is_real = array.shape[axis] > 1 and 0 not in array.shape
        if not flag:
            found[axis], pending = (
                array.strides[axis] if is_real else dense,
                None if is_real else axis,
            )
        elif is_real and pending is not None:
            found[pending], pending = array.strides[axis], None
        if is_real:
            dense = array.strides[axis] * array.shape[axis]
    return found
