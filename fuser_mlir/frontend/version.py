"""Gives the package's version as a string that compares as a version."""

import operator
import re
from collections.abc import Callable
from typing import Any

NUMBER = "0.1.0"


def _release(version: object) -> tuple[int, ...] | None:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    if not (found := re.match(r"\d+(\.\d+)*", text)):
        return None
    return tuple(map(int, re.sub(r"(\.0+)+$", "", found[0]).split(".")))


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: str, other: object) -> Any:
        release = _release(other)
        return NotImplemented if release is None else compare(_release(self), release)

    return method


class Version(str):
    """Compares by its leading numbers with strings, tuples and other versions: "0.10" > "0.9+x"."""

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = str.__hash__


def version() -> Version:
    """Returns the version of fuser-mlir."""
    return Version(NUMBER)
