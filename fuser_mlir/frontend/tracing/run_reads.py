"""Finds what one run of a traced function can have read, and whether any of that was opaque."""

from collections.abc import Collection, Hashable, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fuser_mlir.frontend.data_type import DataType, library_type_name
from fuser_mlir.frontend.tracing.code_names import BytecodeNames, names_read_by
from fuser_mlir.frontend.tracing.native_code import has_hidden_state, is_pure, is_random_module
from fuser_mlir.frontend.tracing.walk import IMPLICIT_NAMES, ObjectWalk
from fuser_mlir.runtime.arrays.kinds import ArrayKind, kind_of

_ARRAY_METADATA = ("shape", "ndim", "dtype")


class RunReads(ObjectWalk):
    """Walks the captured objects, but follows only the code that ran.

    So an object's other methods do not count, and nor does an array of which only metadata is read.
    """

    _reads_values_whole = False

    def __init__(self, package: str, ran: Collection[CodeType], roots: Sequence[object]) -> None:
        names = (name for code in ran for name in self._names_in(code).attributes)
        super().__init__((*IMPLICIT_NAMES, *dict.fromkeys(names)), package, ran)
        self.is_opaque = False
        """This is true if the walk met something that can change while the state stays the same."""
        self._met: list[object] = []
        self.freeze(tuple(roots))

    def has_only_library_types(self) -> bool:
        """Returns whether the walk met an array library's element types, and no `DataType`."""
        modules = [vars(value) for value in self._met if issubclass(type(value), ModuleType)]
        met = [*self._met, *(members.get(name) for members in modules for name in self.known)]
        if any(value is DataType or type(value) is DataType for value in met):
            return False
        return any(library_type_name(value) for value in met if type(value) is not str)

    def _names_in(self, code: CodeType) -> BytecodeNames:
        return names_read_by(code, _ARRAY_METADATA)

    def _expand(self, value: Any) -> tuple[Hashable, Sequence[Any]]:
        if type(value) is FunctionType and value.__code__ not in self._ran:
            return None, [getattr(value, "__wrapped__", None)]
        key, parts = super()._expand(value)
        self.is_opaque |= _is_opaque(value)
        self._met += parts
        return key, parts

    def _expand_object(self, value: Any) -> tuple[Hashable, Sequence[Any]]:
        self.is_opaque |= has_hidden_state(type(value))
        return super()._expand_object(value)


def _is_opaque(value: Any) -> bool:
    kind = type(value)
    if kind is BuiltinFunctionType:
        return not is_pure(value)
    if issubclass(kind, ModuleType):
        return is_random_module(value)
    if (library := kind_of(value)) is ArrayKind.NUMPY:
        return value.dtype.hasobject or kind is not np.ndarray
    # JAX's arrays never change, and a read of the elements of torch's is observed.
    return library in (ArrayKind.CUPY, ArrayKind.DLPACK)
