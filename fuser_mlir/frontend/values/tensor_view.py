"""`TensorView` is a script's handle on a tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType
from fuser_mlir.frontend.recording import (
    current,
    is_torch_call,
    is_traced,
    reports_errors,
    user_location,
)
from fuser_mlir.frontend.values.argument_checks import axis_of, wrong_type
from fuser_mlir.frontend.values.handles import Handles
from fuser_mlir.frontend.values.operator_methods import apply_operator
from fuser_mlir.frontend.values.schedulable import Schedulable
from fuser_mlir.frontend.values.val import Operand, Val, shape_of, size_value


class _Shape(list[Val]):
    """`tensor.shape` is such a list.

    It mixes with tuples as in NumPy, and is callable as in nvFuser.
    """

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
    """Makes the method for an operator such as `+=`.

    Outside `jit` it returns a new tensor, as it does in nvFuser.
    """

    def method(self: TensorView, other: Operand) -> TensorView:
        value, tracer = plain(self, other), current().tracer
        return value if tracer is None else tracer.write(symbol, self, value)

    return method


class _AlsoCount:
    """Makes the method `size` a number too, until it is called."""

    def __init__(self, method: Callable[[Any, int], Val]) -> None:
        self.__func__ = method

    def __get__(self, tensor: TensorView | None, owner: type) -> Any:
        return self.__func__ if tensor is None else _ElementCount(tensor)


class TensorView(Val, Schedulable):
    """Stands for a tensor while a fusion is built, and has the calls that schedule it.

    It also has [the methods of NumPy's and torch's arrays](jit.md#what-a-tensor-can-do).
    """

    _is_weak = False
    _widened_from: DataType | None = None
    """This is the 16-bit type that a library would have kept, where arithmetic gave Float."""

    __iadd__ = _in_place("+", operator.add)
    __isub__ = _in_place("-", operator.sub)
    __imul__ = _in_place("*", operator.mul)
    __itruediv__ = _in_place("/", operator.truediv)
    __ifloordiv__ = _in_place("//", operator.floordiv)
    __imod__ = _in_place("%", operator.mod)
    __ipow__ = _in_place("**", operator.pow)
    __iand__ = _in_place("&", operator.and_)
    __ior__ = _in_place("|", operator.or_)
    __ixor__ = _in_place("^", operator.xor)
    __ilshift__ = _in_place("<<", operator.lshift)
    __irshift__ = _in_place(">>", operator.rshift)

    def __init__(self, value: SSAValue, data_type: DataType | None = None) -> None:
        super().__init__(data_type or DATA_TYPE_OF[type_of(value).dtype], value)

    def is_tensor(self) -> bool:
        """Returns `True`, where a scalar returns `False`."""
        return True

    @property
    def ndim(self) -> int:
        """This is the number of axes that consumers see."""
        return len(shape_of(self))

    @property
    @reports_errors
    def shape(self) -> _Shape:
        """This has the size of each axis, as a scalar."""
        return _Shape(size_value(size) for size in shape_of(self))

    @_AlsoCount
    @reports_errors
    def size(self, dim: int) -> Val:
        """Returns one size, or without `dim` the shape. `x.size` alone counts the elements."""
        return size_value(shape_of(self)[axis_of(dim, self.ndim)])

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError(f"{user_location()}: a tensor of rank 0 has no length")
        return int(self.size(0))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return apply_operator("array_namespace", api_version)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply_operator("numpy_function", function, args, kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{user_location()}: {self._unknown()}, so it is no NumPy array")

    def __getitem__(self, key: Any) -> TensorView:
        return apply_operator("getitem", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if (tracer := current().tracer) is None:
            raise TypeError(
                f"{user_location()}: outside jit, a part of a tensor cannot be assigned to: build "
                "the whole with ops.where, ops.cat or ops.scatter"
            )
        tracer.assign(self, key, value)

    def __pos__(self) -> TensorView:  # pyright: ignore[reportIncompatibleMethodOverride]
        """In `jit`, this is a copy as in NumPy, or the same tensor as in torch."""
        return apply_operator("pos", self) if is_traced() and not is_torch_call() else self

    def __imatmul__(self, other: TensorView) -> TensorView:
        """NumPy writes to the array, and torch makes a new tensor."""
        return self @ other if is_torch_call() else _in_place("@", operator.matmul)(self, other)

    def _is_expanded(self) -> bool:
        return any(axis.expanded is not None for axis in type_of(self._value).visible)

    def _twin(self) -> TensorView:
        """Returns another handle on the value. To the writes in place, it is a copy."""
        twin = TensorView(self._value, self.dtype)
        twin._is_weak, twin._widened_from = self._is_weak, self._widened_from
        return twin

    def _rebind(self, other: TensorView) -> None:
        """Makes this handle stand for another value from now on."""
        self._data_type, self._value, self._is_weak = other.dtype, other._value, other._is_weak

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{user_location()}: a tensor cannot be iterated over: index it instead")

    def __getattr__(self, name: str) -> Any:
        """Finds the methods and attributes that the array libraries have, such as `sum` and `T`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return apply_operator("attribute", self, name)


class _ElementCount(Val):
    """`tensor.size` counts the elements as in NumPy, and is callable as in nvFuser and torch."""

    def __init__(self, tensor: TensorView) -> None:
        self._tensor = tensor

    def __call__(self, dim: int | None = None) -> Any:
        return self._tensor.shape if dim is None else TensorView.size(self._tensor, dim)

    def __getattr__(self, name: str) -> Any:
        """The count is worked out only when it is read, since a long one takes an op."""
        if name.startswith("__") or "_value" in vars(self):
            raise AttributeError(name)
        vars(self).update(vars(size_value(product(shape_of(self._tensor)))))
        return getattr(self, name)


Handles.tensor_class = TensorView


def as_tensor(operand: Any) -> TensorView:
    if not isinstance(operand, TensorView):
        raise wrong_type("a tensor", operand)
    return operand


def emit(op: TensorOp, data_type: DataType | None = None) -> TensorView:
    """Appends an op to the open definition."""
    return TensorView(current().add(op).result, data_type)
