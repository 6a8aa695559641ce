"""Walks the objects that a function can read, and freezes them into a value that can be compared.

That is its globals, its closure and its defaults; the same of the functions among those; the items
of containers; and those attributes of objects whose names occur in any of that code. Nothing is
called to find out: a property counts by its code.
"""

from __future__ import annotations

import inspect
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from fuser_mlir.frontend.tracing.code_names import EVERY_ATTRIBUTE, BytecodeNames, names_read_by
from fuser_mlir.frontend.tracing.native_code import (
    has_hidden_state,
    is_type_constant,
)
from fuser_mlir.runtime.arrays.kinds import ArrayKind, kind_of

_LIBRARIES = sys.stdlib_module_names | {"fuser_mlir", "numpy", "ml_dtypes", "torch", "cupy", "jax"}
_PLAIN = frozenset({type(None), bool, int, str, bytes, range, type(...), CodeType})
IMPLICIT_NAMES = ("__wrapped__", "forward")
"""Libraries call these on a user's behalf, as Python does a class's special methods."""
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    property: ("fget",),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_MISSING = object()

Read = tuple[Callable[[], object], object]


def is_immutable(value: object) -> bool:
    return type(value) in _PLAIN or isinstance(value, Enum) or _is_number(type(value))


def _is_number(kind: type) -> bool:
    """A record of a structured array is a NumPy scalar too, but changes with its array."""
    return issubclass(kind, float | complex | np.generic) and not issubclass(kind, np.void)


def weak_reference(value: Any) -> Callable[[], Any]:
    """Keeps an object alive only if its class has no weak references."""
    return weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value


class DetachedCode(NamedTuple):
    """Stands for code that ran, although no captured function has it."""

    code: CodeType
    scope: dict[str, Any]


class _Identity:
    """Compares by an object's identity, without keeping the object alive."""

    def __init__(self, value: object) -> None:
        self._id, self._reference = id(value), weakref.ref(value)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._reference() is other._reference() is not None


class ObjectWalk:
    """Walks the captured objects.

    It reads the attributes that are `known`, and follows other packages' code only if that `ran`.
    """

    _reads_values_whole = True

    def __init__(self, known: tuple[str, ...], package: str, ran: Container[CodeType]) -> None:
        self.known, self.names, self._package = known, dict.fromkeys(known), package
        self._ran = ran
        self.reads: list[Read] | None = []
        """These are the variables read, or `None` if something else can change while they stay."""
        self.codes: list[CodeType] = []
        self.library_functions: dict[CodeType, None] = {}
        """This has the code of the functions that the walk met but did not follow."""
        self._seen: dict[int, tuple[int, object]] = {}

    def freeze(self, root: object) -> Hashable:
        """Flattens all that `root` reaches into a tuple. Chains can be too long for recursion."""
        frozen: list[Hashable] = []
        pending = [root]
        while pending:
            value = pending.pop()
            kind = type(value)
            if kind in _PLAIN or value is _MISSING or issubclass(kind, Enum):
                frozen.append((kind, value))
            elif _is_number(kind):
                frozen.append((kind, repr(value)))
            elif id(value) in self._seen:
                frozen.append(self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value
                key, parts = self._expand(value)
                frozen.append((kind, key, len(parts)))
                pending += parts
        return tuple(frozen)

    def _expand(self, value: Any) -> tuple[Hashable, Sequence[Any]]:
        """Returns a key that tells a value from others with the same parts, and those parts."""
        kind = type(value)
        if kind is tuple or kind is frozenset:
            return None, list(value)
        if kind is FunctionType:
            if self._is_followed(value.__globals__.get("__name__")) or value.__code__ in self._ran:
                return None, self._read_by(value)
            self.library_functions[value.__code__] = None
        if kind is DetachedCode:
            return value.code, list(map(self._note, self._globals_read_by(*value)))
        if kind is FunctionType or kind.__module__.startswith("fuser_mlir."):
            return _identity(value), [getattr(value, "__wrapped__", None)]
        if kind is BuiltinFunctionType:  # a method, such as a dict's `get`, has its object
            return value.__name__, [value.__self__]
        if kind is attrgetter or value is attrgetter:  # the names that it reads are in no code
            self.names[EVERY_ATTRIBUTE] = None
            return value, ()
        if kind in _WRAPPERS:
            return None, [getattr(value, name) for name in _WRAPPERS[kind]]
        if kind is weakref.ref:
            return None, [self._note(value)]
        if issubclass(kind, ModuleType):
            return value, self._read_from_module(value)
        if is_type_constant(kind):
            return value, ()
        if issubclass(kind, type) and not self._is_followed(value.__module__):
            return value, self._read_from_class(value)
        self.reads = None
        if issubclass(kind, np.void):
            return (value.dtype, value.tobytes()), ()
        if issubclass(kind, type):
            members = vars(value).items()
            return value, [
                *value.__bases__,
                *(part for pair in members if self._may_be_used(*pair) for part in pair),
            ]
        return self._expand_array(value) if kind_of(value) else self._expand_object(value)

    def _read_from_module(self, module: ModuleType) -> Sequence[Any]:
        members = vars(module)
        names: Sequence[str] = self.known
        if module.__name__.partition(".")[0] in _LIBRARIES:
            if module.__name__.startswith("fuser_mlir"):
                return ()
            # No one replaces a library's functions, and their calls are observed.
            names = [name for name in names if name in members and _may_change(members[name])]
        elif EVERY_ATTRIBUTE in self.names and self._is_followed(module.__name__):
            names = [name for name in members if not name.startswith("__")]
        return [self._note(partial(members.get, name, _MISSING)) for name in names]

    def _read_from_class(self, kind: type) -> Sequence[Any]:
        """Returns the data, but not the code, in a class of another package."""
        if kind.__module__.partition(".")[0] in _LIBRARIES:
            return ()
        members = vars(kind)
        names = [name for name in self.known if name in members and _may_change(members[name])]
        return [*kind.__bases__, *(self._note(partial(members.get, name)) for name in names)]

    def _expand_array(self, array: Any) -> tuple[Hashable, Sequence[Any]]:
        """Expands an array, which can enter a definition only through numbers that Python reads."""
        kind, fields = kind_of(array), getattr(array, "__dict__", {})
        attributes = [fields[name] for name in self.known if name in fields] if fields else []
        if kind is ArrayKind.NUMPY:
            return (array.dtype, array.shape, np.asarray(array).tobytes()), attributes
        if kind is ArrayKind.TORCH:
            with suppress(RuntimeError):  # a nested or a lazy tensor has no shape
                return (array.shape, array.dtype, array.device), attributes
        identity = _Identity(array) if type(array).__weakrefoffset__ else id(array)
        return identity, [array.shape, array.dtype] if kind is ArrayKind.CUPY else attributes

    def _expand_object(self, value: Any) -> tuple[Hashable, Sequence[Any]]:
        kind = type(value)
        parts: list[Any] = [kind]
        if has_hidden_state(kind):
            return None, ()
        if issubclass(kind, dict):
            parts += [part for pair in list(dict.items(value)) for part in pair]
        elif kind is MappingProxyType:
            parts.append(value.copy())
        elif kind is ContextVar:
            parts.append(value.get(_MISSING))
        elif issubclass(kind, list | tuple | set | deque):
            parts += list(value)
        fields = vars(value) if kind.__dictoffset__ or issubclass(kind, threading.local) else {}
        has_value = _defines_equality(kind)  # then `==` may read all of it
        is_read_whole = (has_value and self._reads_values_whole) or EVERY_ATTRIBUTE in self.names
        # A `__getattr__` mostly looks in the object's dicts, as that of torch's modules does.
        inner = (
            [x for x in fields.values() if type(x) is dict] if hasattr(kind, "__getattr__") else []
        )
        for table in (fields, *inner):
            for name in list(table) if is_read_whole else filter(table.__contains__, self.known):
                parts += name, table[name]
        for slot in _slots(kind):
            if is_read_whole or slot.__name__ in self.names:
                parts.append(getattr(value, slot.__name__, _MISSING))
        if not has_value:
            return _identity(value), parts
        if len(parts) > 1 and not issubclass(kind, int | str):
            return None, parts
        return value if kind.__hash__ else repr(value), parts  # its state is hidden from Python

    def _may_be_used(self, name: str, member: object) -> bool:
        if name.startswith("__"):
            return callable(member) and name != "__init__"
        return name in self.names or EVERY_ATTRIBUTE in self.names

    def _names_in(self, code: CodeType) -> BytecodeNames:
        return names_read_by(code)

    def _globals_read_by(self, code: CodeType, scope: dict[str, Any]) -> list[Callable[[], object]]:
        names = self._names_in(code)
        self.names.update(names.attributes)
        self.codes.append(code)
        return [
            *(partial(scope.get, name, _MISSING) for name in names.globals),
            *(partial(sys.modules.get, name) for name in names.modules),
        ]

    def _read_by(self, function: FunctionType) -> Sequence[Any]:
        code = function.__code__
        cells, used = (
            zip(code.co_freevars, function.__closure__ or (), strict=True),
            self._names_in(code).cells,
        )
        readers = [
            *self._globals_read_by(code, function.__globals__),
            *(partial(getattr, cell, "cell_contents") for name, cell in cells if name in used),
            *(partial(vars(function).get, name) for name in vars(function) if name in self.names),
            partial(getattr, function, "__code__"),
        ]
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        return [*map(self._note, readers), *defaults]

    def _note(self, read: Callable[[], object]) -> object:
        try:
            value = read()
        except ValueError:  # an empty cell
            value = _MISSING
        if self.reads is not None:
            self.reads.append((read, value))
        return value

    def _is_followed(self, module: object) -> bool:
        package = str(module).partition(".")[0]
        return package not in _LIBRARIES and (
            package == self._package or not _is_installed(package)
        )


def _identity(value: object) -> Hashable:
    """Returns a key for an object's identity, as a weak reference if the object allows one."""
    return _Identity(value) if type(value).__weakrefoffset__ else value


def _may_change(member: object) -> bool:
    """Returns whether a library's member is data, or a module that may hold some."""
    kind = type(member)
    return not (callable(member) or hasattr(kind, "__get__") or is_type_constant(kind))


@lru_cache(maxsize=1024)
def _is_installed(package: str) -> bool:
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and ("site-packages" in path or "dist-packages" in path)


@lru_cache(maxsize=1024)
def _defines_equality(kind: type) -> bool:
    return inspect.getattr_static(kind, "__eq__") is not object.__eq__


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[MemberDescriptorType]:
    members = (m for base in kind.__mro__ if "__slots__" in vars(base) for m in vars(base).values())
    return [member for member in members if isinstance(member, MemberDescriptorType)]
