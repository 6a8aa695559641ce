"""The handles that scripts hold: scalars and tensors."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects.fuser import (
    CastOp,
    ConstantOp,
    ScalarType,
    SizeOp,
    TensorOp,
    type_of,
)
from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.symbolic.expr import Expr, expr, symbol
from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import Category, Number
from fuser_mlir.domain.tables.value_sets import holds_all
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category, storage
from fuser_mlir.frontend.recording.state import (
    OPEN,
    current,
    is_own_code,
    is_traced,
    reports_errors,
    user_location,
)
from fuser_mlir.frontend.values.handles import Handle
from fuser_mlir.frontend.values.operator_methods import Operators
from fuser_mlir.frontend.values.schedulable import Schedulable
from fuser_mlir.runtime.arrays.kinds import kind_of
from fuser_mlir.runtime.calls.range_checks import scalar_input

PYTHON_TYPES = {
    bool: DataType.Bool,
    int: DataType.Int,
    float: DataType.Double,
    complex: DataType.ComplexDouble,
}


class Val(Handle, Operators):
    """A scalar: a constant, a symbolic integer, or a value in the IR."""

    _is_weak = True
    """Whether a Double has that type only because Python's floats do, as `weak_types` explains."""

    def __init__(
        self,
        data_type: DataType,
        value: SSAValue | None = None,
        constant: Number | None = None,
        size: Expr | None = None,
    ) -> None:
        if size is not None and (recording := OPEN.get()):
            size = recording.shortened(size)
        self._data_type, self._value, self._constant = data_type, value, constant
        self._size = expr(int(constant)) if isinstance(constant, int) else size
        self._track()

    @property
    def dtype(self) -> DataType:
        return self._data_type

    @property
    def __class__(self) -> type:  # pyright: ignore
        """To `isinstance` in a traced function, a scalar is also the number that it stands for."""
        if self.is_tensor() or not is_traced() or is_own_code(sys._getframe(1)):
            return type(self)
        return list(PYTHON_TYPES)[category(self.dtype)]

    def is_tensor(self) -> bool:
        return issubclass(type(self), TensorView)

    def is_symbolic(self) -> bool:
        return self._constant is None

    def __eq__(self, other: object) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _compare("eq", self, other)

    def __ne__(self, other: object) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _compare("ne", self, other)

    def __hash__(self) -> int:
        """In `jit`, that of its value if it has one, so that a size finds its entry in a dict."""
        number = self._number() if is_traced() else None
        return id(self) if number is None else hash(number)

    def __repr__(self) -> str:
        if self.is_tensor():
            return f"TensorView({self.dtype!r}, [{', '.join(map(str, shape_of(self)))}])"
        known = self._size if self._constant is None else self._constant
        return f"Val({self.dtype!r}{'' if known is None else f', {known}'})"

    def __bool__(self) -> bool:
        if (number := self._number()) is None:
            raise FuserError(
                f"{self._unknown()}, so Python cannot branch on it: use ops.where for `if`, and "
                "&, | and ~ for `and`, `or` and `not`",
                user_location(),
            )
        return bool(number)

    def __index__(self) -> int:
        return operator.index(self._required_number())

    def __int__(self) -> int:
        return int(self._required_number())

    def __float__(self) -> float:
        return float(self._required_number())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._required_number(), digits)

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        """In `jit`, as its value if it has one, so that a size can be part of a key."""
        number = self._number() if is_traced() else None
        return format(repr(self) if number is None else number, spec)

    def _number(self) -> Number | None:
        """Its value, if that is a constant or follows from the call that `jit` is tracing."""
        example = (recording := OPEN.get()) and recording.example
        if self._constant is not None or example is None or self.is_tensor():
            return self._constant
        if self._value is None:
            return None if self._size is None else example.size(self._size)
        current().check_own(self._value)
        return example.number(self._value)

    def _required_number(self) -> Any:
        if (number := self._number()) is None:
            raise TypeError(f"{user_location()}: {self._unknown()}, so it is no Python number")
        return number

    def _unknown(self) -> str:
        return (
            f"this {'tensor' if self.is_tensor() else 'scalar'} has no value until the fusion runs"
        )


class _Shape(list[Val]):
    """`tensor.shape`. It mixes with tuples as NumPy's does, and can be called as nvFuser's is."""

    def __call__(self) -> list[Val]:
        return list(self)

    def __getitem__(self, key: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        found = super().__getitem__(key)
        return _Shape(found) if isinstance(key, slice) else found

    def __add__(self, other: Any) -> _Shape:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _Shape([*self, *other])

    def __radd__(self, other: Any) -> _Shape:
        return _Shape([*other, *self])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _in_place(symbol: str, plain: Callable[[Any, Any], Any]) -> Callable[[Any, Operand], Any]:
    """An operator such as `+=`. Outside `jit` it makes a new tensor, as it does in nvFuser."""

    def method(self: TensorView, other: Operand) -> TensorView:
        value, tracer = plain(self, other), current().tracer
        return value if tracer is None else tracer.write(symbol, self, value)

    return method


class TensorView(Val, Schedulable):
    _is_weak = False

    __iadd__ = _in_place("+", operator.add)
    __isub__ = _in_place("-", operator.sub)
    __imul__ = _in_place("*", operator.mul)
    __itruediv__ = _in_place("/", operator.truediv)
    __ifloordiv__ = _in_place("//", operator.floordiv)
    __imod__ = _in_place("%", operator.mod)
    __ipow__ = _in_place("**", operator.pow)
    __imatmul__ = _in_place("@", operator.matmul)
    __iand__ = _in_place("&", operator.and_)
    __ior__ = _in_place("|", operator.or_)
    __ixor__ = _in_place("^", operator.xor)
    __ilshift__ = _in_place("<<", operator.lshift)
    __irshift__ = _in_place(">>", operator.rshift)

    def __init__(self, value: SSAValue, data_type: DataType | None = None) -> None:
        super().__init__(data_type or DATA_TYPE_OF[type_of(value).dtype], value)

    @property
    def ndim(self) -> int:
        return len(shape_of(self))

    @property
    @reports_errors
    def shape(self) -> _Shape:
        return _Shape(size_value(size) for size in shape_of(self))

    @reports_errors
    def size(self, dim: int) -> Val:
        return size_value(shape_of(self)[axis_of(dim, self.ndim)])

    def __getitem__(self, key: _Subscript | tuple[_Subscript, ...]) -> TensorView:
        from fuser_mlir.frontend.operators.subscripts import (
            subscript,  # which is built on this module
        )

        return subscript(self, key)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError(
            f"{user_location()}: a part of a tensor cannot be assigned to: build the whole with "
            "ops.where, ops.cat or ops.scatter"
        )

    def __pos__(self) -> TensorView:  # pyright: ignore[reportIncompatibleMethodOverride]
        """In `jit` it is a copy, which an in-place operator on this tensor does not change."""
        return _apply("set", self) if is_traced() else self

    def _become(self, other: TensorView) -> None:
        """Stands for another value from now on."""
        self._data_type, self._value, self._is_weak = other.dtype, other._value, other._is_weak

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{user_location()}: a tensor cannot be iterated over: index it instead")

    if not TYPE_CHECKING:  # a type checker would take it to mean that every attribute exists

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(
                f"a tensor of a fusion has no attribute {name!r}: its ops are functions, such as "
                "ops.sum(x, 0), ops.cast(x, DataType.Half) and ops.permute(x, [1, 0])"
            )


class _Equality(Val):
    """`a == b` or `a != b` outside `jit`. It becomes an op when it is first used as a value.

    As a truth value it tells whether they are one handle, since scripts look handles up in lists.
    """

    def __init__(self, name: str, a: Val, b: Val) -> None:
        self._question = name, a, b

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") or "_value" in vars(self):
            raise AttributeError(attribute)
        vars(self).update(vars(_apply(*self._question)))
        self._track()
        return getattr(self, attribute)

    def __bool__(self) -> bool:
        name, a, b = self._question
        return (a is b) == (name == "eq")

    def __repr__(self) -> str:
        name, a, b = self._question
        return f"{name}({a!r}, {b!r})"


class _TensorEquality(_Equality, TensorView):
    pass


def _compare(name: str, a: Val, b: object) -> Any:
    if not isinstance(b, Val | Number | np.generic) and not kind_of(b):
        return NotImplemented
    if is_traced() or not isinstance(b, Val) or (a._value is None and b._value is None):
        return _apply(name, a, b)
    return (_TensorEquality if a.is_tensor() or b.is_tensor() else _Equality)(name, a, b)


def _apply(name: str, *operands: object) -> Any:
    from fuser_mlir.frontend import ops  # which is built on this module

    return getattr(ops, name)(*operands)


Operand = Val | Number
Size = Val | int
_Subscript = SupportsIndex | slice | EllipsisType | None


def as_val(operand: Any) -> Val:
    if isinstance(operand, Val):
        return operand
    number = operand.item() if isinstance(operand, np.generic) else operand
    for kind, data_type in PYTHON_TYPES.items():
        if isinstance(number, kind):
            return Val(data_type, constant=kind(number))
    raise _wrong_type("a tensor or a scalar", operand)


def as_scalar(operand: Any, name: str) -> Val:
    value = as_val(operand)
    if shape_of(value):
        raise FuserError(f"{name} must be a scalar, not a tensor")
    return value


def as_int(value: Any) -> int:
    number = int(operator.index(value))
    if not -(1 << 63) <= number < 1 << 63:
        raise TypeError(f"an integer of {number.bit_length()} bits does not fit an Int")
    return number


def as_tensor(operand: Any) -> TensorView:
    if not isinstance(operand, TensorView):
        raise _wrong_type("a tensor", operand)
    return operand


def _wrong_type(expected: str, operand: Any) -> TypeError:
    if kind := kind_of(operand):
        return TypeError(
            f"{user_location()}: expected {expected}, not a {kind.value} array: pass the array as "
            "an argument of the jit function, or as an input of the definition"
        )
    return TypeError(f"expected {expected}, not {operand!r}")


def size_value(size: Expr, data_type: DataType = DataType.Index) -> Val:
    if size.terms:
        return Val(data_type, size=size)
    return Val(data_type, constant=bool(size.offset) if data_type is DataType.Bool else size.offset)


def size_of(size: Any) -> Expr:
    """A size argument as a symbolic integer."""
    if not isinstance(size, Val):
        return expr(as_int(size))
    if size.is_tensor() or category(size.dtype) is not Category.INTEGER:
        raise FuserError("a size must be an integer scalar")
    if size._constant is not None:
        return expr(as_int(size._constant))
    if size._size is None:  # not integer arithmetic, so the host will have to evaluate it
        size._size = symbol(current().name_size(ir_value(size, DataType.Int)).symbol.data)
    return size._size


def shape_of(tensor: Val) -> tuple[Expr, ...]:
    return () if tensor._value is None else type_of(tensor._value).shape


def axis_of(dim: Any, rank: int) -> int:
    """An axis argument, where negative numbers count from the end."""
    if not -rank <= as_int(dim) < rank:
        raise FuserError(f"axis {dim} is out of range for rank {rank}")
    return as_int(dim) % rank


def axes_of(dims: Sequence[Any], rank: int) -> tuple[int, ...]:
    if not isinstance(dims, Iterable):
        raise TypeError(f"expected a list of axes, not {dims!r}")
    axes = tuple(axis_of(dim, rank) for dim in dims)
    if len(set(axes)) != len(axes):
        raise FuserError(f"{list(dims)} names an axis twice")
    return axes


def check_fits(operand: Val, data_type: DataType) -> bool:
    """Refuses an integer that the type would wrap, now or when the fusion is called.

    The result is false if there is no telling, because the value lies in a tensor's memory.
    """
    own, dtype = storage(operand.dtype), storage(data_type)
    if own.category is not Category.INTEGER or dtype.category is not Category.INTEGER:
        return True
    problem = f"the integer {{}} does not fit {data_type}"
    problem += ": cast the tensor to DataType.Int" if data_type is DataType.Int32 else ""
    if isinstance(number := operand._constant, int):
        if not dtype.lowest <= number <= dtype.highest:
            bits = number.bit_length()
            raise FuserError(problem.format(number if bits <= 128 else f"of {bits} bits"))
    elif not holds_all(dtype, own):
        if isinstance(value := operand._value, BlockArgument) and isinstance(
            value.type, ScalarType
        ):
            size = scalar_input(value.index)
        elif operand.is_tensor():
            return False
        else:
            size = size_of(operand)
        current().require(size, dtype.lowest, dtype.highest, problem)
    return True


def ir_value(operand: Val, data_type: DataType | None = None) -> SSAValue:
    """The operand in the IR, converted to a type if one is given. A scalar must fit that type."""
    check_fits(operand, data_type or operand.dtype)
    return cast_value(operand, data_type or operand.dtype)


def cast_value(operand: Val, data_type: DataType) -> SSAValue:
    """The operand in the IR, cast to a type. Integers wrap."""
    dtype = storage(data_type)
    if operand._constant is not None:
        number = convert_number(operand._constant, dtype)
        return current().add(ConstantOp.make((), dtype, value=Literal.spell(number))).result
    value = operand._value
    if value is None:
        value = current().add(SizeOp.make((), storage(DataType.Index), value=operand._size)).result
    if type_of(value).dtype is dtype:
        return value
    return current().add(CastOp.make([value], dtype)).result


def emit(op: TensorOp, data_type: DataType | None = None) -> TensorView:
    """Appends an op to the open definition."""
    return TensorView(current().add(op).result, data_type)
