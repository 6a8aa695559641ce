"""Calls a function under one of its names, so that errors have that name and the user's line."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.arrays.standard.table import Function
from fuser_mlir.frontend.recording import user_location

_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "ddof": "correction"}
_KEYWORDS |= {"diagonal": "k", "shifts": "shift", "a_min": "min", "a_max": "max"}
"""This has the standard's word for some keywords of NumPy and torch."""
_DEFAULTS = {"out": None, "inplace": False, "requires_grad": False, "pin_memory": False}
"""These keywords are taken only with their defaults."""
_WITHOUT_EFFECT = ("memory_format", "non_blocking", "_stacklevel")


def call(name: str, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    signature = inspect.signature(function)
    keywords = {
        key if key in signature.parameters else _KEYWORDS.get(key, key): value
        for key, value in kwargs.items()
        if key not in _WITHOUT_EFFECT and (key not in _DEFAULTS or value is not _DEFAULTS[key])
    }
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{user_location()}: {name}, on a tensor of a fusion: {error}") from None
    try:
        return function(*args, **keywords)
    except FuserError as error:
        error.message = f"{name}: {re.sub(r'^[a-z_0-9]+: ', '', error.message)}"
        error.location = error.location or user_location()
        raise


def named(name: str, function: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return call(name, function, args, kwargs)

    wrapper.__name__ = wrapper.__qualname__ = name
    return wrapper
