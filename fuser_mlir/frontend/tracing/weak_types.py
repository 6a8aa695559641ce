"""Keeps Python's floats from making a traced function compute in Double.

A Python float is a Double, so `where(mask, 0.0, -1e9)` and `iota(n) * 0.5` are Double tensors
although no one asked for that precision. As in JAX such a tensor is *weak*, and so is all that is
computed from weak values alone. Beside a float tensor it promotes as a scalar does:

    x: Float, bias = where(mask, 0.0, -1e9)    x + bias is Float, and not Double
"""

from collections.abc import Callable, Iterable
from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, as_data_type, category, is_library_type
from fuser_mlir.frontend.recording import BuilderCall, Caller
from fuser_mlir.frontend.tracing.operand_types import NEED_ONE_TYPE, with_operands
from fuser_mlir.frontend.values import TensorView, Val

_NARROWED = {DataType.Double: DataType.Float, DataType.ComplexDouble: DataType.ComplexFloat}


class WeakTypes:
    def __init__(self, caller: Caller, arguments: Iterable[TensorView]) -> None:
        self._caller = caller
        self._has_double = any(argument.dtype in _NARROWED for argument in arguments)
        self.reads_default_float = False
        """This is true if another default type could give another program."""
        self._from_integers: set[object] = set()
        """These weak values hold integer tensors' elements, which Float could round."""

    def default_float(self) -> DataType:
        self.reads_default_float = True
        return self._caller.default_float

    def adapted(self, name: str, op: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps an op that does not promote, so that weak tensors take its other floats' type."""
        return with_operands(op, _with_one_type) if name in NEED_ONE_TYPE else op

    def note(self, call: BuilderCall) -> None:
        """Marks the results of a call as weak or not."""
        results = [x for x in call.results if isinstance(x, Val) and x.dtype in _NARROWED]
        if not results:
            return
        arguments = call.arguments
        is_weak = not any(map(_asks_for_double, arguments))
        has_integers = any(isinstance(x, TensorView) and self._has_integers(x) for x in arguments)
        for result in results:
            result._is_weak = is_weak
            if is_weak and has_integers:
                self._from_integers.add(result._value)

    def output_type(self, output: Val) -> DataType:
        """Returns the type in which a value is returned."""
        if not output._is_weak or self._has_double or self.default_float() is DataType.Double:
            return output.dtype
        is_float_enough = isinstance(output, TensorView) and not self._has_integers(output)
        if is_float_enough or not self._caller.has_64_bits:
            return _NARROWED.get(output.dtype, output.dtype)
        return output.dtype

    def _has_integers(self, tensor: TensorView) -> bool:
        return category(tensor.dtype) is Category.INTEGER or tensor._value in self._from_integers


def _with_one_type(leaves: list[Any]) -> list[Any]:
    strong = (x.dtype for x in leaves if isinstance(x, TensorView) and not x._is_weak)
    dtype = next((candidate for candidate in strong if category(candidate) is Category.FLOAT), None)

    def typed(x: Any) -> Any:
        is_weak = isinstance(x, TensorView) and x._is_weak and x.dtype is DataType.Double
        return ops.cast(x, dtype) if is_weak and dtype else x

    return list(map(typed, leaves))


def _asks_for_double(argument: object) -> bool:
    if isinstance(argument, Val):
        return argument.dtype in _NARROWED and not argument._is_weak
    is_type = isinstance(argument, DataType) or is_library_type(argument)
    return is_type and as_data_type(argument) in _NARROWED
