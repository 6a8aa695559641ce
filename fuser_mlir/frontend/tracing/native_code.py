"""Lists what is known of compiled functions and objects, which Python cannot look into.

Whatever is not listed here is assumed to read, or to hold, state that can change unseen.
"""

import sys
from functools import lru_cache
from inspect import getmro
from types import BuiltinFunctionType, ModuleType

_PURE_MODULES = frozenset(
    """builtins math cmath _operator _functools itertools collections _collections _abc _bisect
    _heapq _struct _string _sre re _contextvars _thread _warnings _weakref _typing unicodedata
    numpy""".split()
)
"""The results of these modules' functions and methods follow from the arguments."""
_IMPURE_FUNCTIONS = frozenset("open input eval exec globals get_ident fromfile".split())
_TRANSPARENT_MODULES = frozenset({"operator", "_abc", "_thread", "numpy", "types"})
"""These modules' objects do not change, or only in ways that attributes show."""
_TRANSPARENT_TYPES = frozenset(
    """object dict list tuple set frozenset deque OrderedDict defaultdict mappingproxy ContextVar
    bytearray array int float complex str bytes _lru_cache_wrapper _tuplegetter method_descriptor
    classmethod_descriptor wrapper_descriptor member_descriptor getset_descriptor finfo iinfo
    NotImplementedType""".split()
)
_TORCH_CONSTANTS = frozenset({"dtype", "device", "layout", "memory_format"})


def is_pure(function: BuiltinFunctionType) -> bool:
    """Returns whether a compiled function reads nothing but its arguments and its object."""
    module, owner = function.__module__, function.__self__
    if module is None and isinstance(owner, ModuleType):
        module = owner.__name__
    elif module is None and owner is None:  # a static method
        return function.__qualname__.partition(".")[0] in _TRANSPARENT_TYPES
    elif module is None:
        classes = (*(getmro(owner) if isinstance(owner, type) else ()), *getmro(type(owner)))
        module = next((c.__module__ for c in classes if function.__name__ in vars(c)), "")
    if module.startswith("numpy.random") or function.__name__ in _IMPURE_FUNCTIONS:
        return False
    return module.partition(".")[0] in _PURE_MODULES


@lru_cache(maxsize=1024)
def is_type_constant(kind: type) -> bool:
    """Returns whether a class's objects are a library's constants, as `torch.float32` is."""
    is_torchs = kind.__module__ == "torch" and kind.__name__ in _TORCH_CONSTANTS
    return is_torchs or kind.__module__ == "numpy.dtypes"


@lru_cache(maxsize=1024)
def has_hidden_state(kind: type) -> bool:
    """Returns whether a class's objects can change with no change in their attributes."""
    return any(map(_hides_state, kind.__mro__))


def _hides_state(kind: type) -> bool:
    members = vars(kind)
    if kind.__name__ in _TRANSPARENT_TYPES or kind.__module__ in _TRANSPARENT_MODULES:
        return False
    if kind is not memoryview and members.get("__hash__") and "__eq__" in members:
        return False  # it is a value, such as a date
    if isinstance(members.get("__call__"), type(type.__call__)):  # it is a compiled function
        return True
    is_python_class = not members.keys().isdisjoint(("__slots__", "__dict__", "__weakref__"))
    return not is_python_class and kind.__basicsize__ > (kind.__base__ or kind).__basicsize__


def is_random_module(module: ModuleType) -> bool:
    """Returns whether a module draws random values in calls that Python does not report."""
    return module in (sys.modules.get("numpy.random"), sys.modules.get("cupy.random"))
