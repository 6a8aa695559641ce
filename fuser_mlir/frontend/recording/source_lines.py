"""Finds the line of the user's script that an op or an error is attributed to."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from fuser_mlir.errors import Location

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_SOURCE: ContextVar[Location | None] = ContextVar("source", default=None)


def is_package_code(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def _is_framework_code(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith(("torch.", "jax."))


def user_location() -> Location:
    """Returns the innermost line of Python that is not ours, torch's or JAX's."""
    if source := _SOURCE.get():
        return source
    frame = sys._getframe(1)
    while frame.f_back is not None and (is_package_code(frame) or _is_framework_code(frame)):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno, 1)


@contextmanager
def attributed_to(source: Location | None) -> Iterator[None]:
    """Attributes the ops that are built within to a line that is not running, for a translator."""
    token = _SOURCE.set(source)
    try:
        yield
    finally:
        _SOURCE.reset(token)
