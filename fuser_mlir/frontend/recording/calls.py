"""Wraps each builder call that a script makes, to locate its errors and to record it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ParamSpec, TypeVar

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.recording.source_lines import user_location
from fuser_mlir.frontend.recording.state import CURRENT_CALL, OPEN
from fuser_mlir.frontend.recording.tracer import BuilderCall

P = ParamSpec("P")
R = TypeVar("R")


def reports_errors(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a builder function's errors name it and the line that called it.

    A call that fails leaves no ops behind, and one that succeeds is noted for `repr`.
    """
    name = function.__name__.rstrip("_")

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if CURRENT_CALL.get():
            return function(*args, **kwargs)
        recording, token = OPEN.get(), CURRENT_CALL.set(name)
        tracer = recording.tracer if recording else None
        try:
            with recording.undone_on_error() if recording else nullcontext():
                result = (tracer.adapted(name, function) if tracer else function)(*args, **kwargs)
        except FuserError as error:
            problem = re.sub(r"^fuser\.\w+: ", "", error.message)
            error.message, error.location = f"{name}: {problem}", user_location()
            raise
        finally:
            CURRENT_CALL.reset(token)
        if recording is not None:
            keywords = {key: _snapshot(value) for key, value in kwargs.items()}
            call = BuilderCall(name, _snapshot([*args]), keywords, _snapshot(result))
            recording.calls.append(call)
            if tracer:
                tracer.note(call)
        return result

    return wrapper


def _snapshot(value: Any) -> Any:
    """Copies the lists in a call's arguments or results, which a script may change later."""
    return list(map(_snapshot, value)) if isinstance(value, list) else value
