"""Freezes what a traced function can read besides its tensors into a state that can be compared.

The state covers the function's own code, and the code of other packages that ran while it was
traced. Some things have no state that can be read: a generator, a file, the elements of a CuPy
array. They are *opaque*, and a function that reads any has to run at each call.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType
from typing import Any

from fuser_mlir.frontend.tracing.code_names import names_read_by
from fuser_mlir.frontend.tracing.run_reads import RunReads
from fuser_mlir.frontend.tracing.walk import IMPLICIT_NAMES, DetachedCode, ObjectWalk, Read

_MAX_LIBRARY_CODE = 24
"""Watching more functions of other packages than this would cost as much as tracing again."""


class Captures:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._names = function, IMPLICIT_NAMES
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._latest: tuple[State | None, list[Read] | None] = None, None
        self._library_code: dict[CodeType, dict[str, Any] | None] = {}
        """This has other packages' code that ran, with its globals if no function is in reach."""

    def follow(self, ran: Mapping[CodeType, dict[str, Any]], objects: Sequence[object]) -> bool:
        """Adds what this code reads to the state from now on. Returns false if it cannot."""
        walk, _ = self._walk(objects)
        covered = {inner for code in walk.codes for inner in names_read_by(code).codes}
        added: dict[CodeType, dict[str, Any] | None] = {}
        for code, scope in ran.items():
            if code in covered:
                continue
            is_found = code in walk.library_functions
            if not is_found and set(code.co_freevars) - {"__class__"}:
                return False  # its closure is out of reach
            added[code] = None if is_found else scope
            covered.update(names_read_by(code).codes)
        if len(self._library_code) + len(added) > _MAX_LIBRARY_CODE:
            return False
        if added:
            self._library_code, self._latest = self._library_code | added, (None, None)
        return True

    def read_by(
        self, ran: Mapping[CodeType, dict[str, Any]], objects: Sequence[object]
    ) -> RunReads:
        code = (DetachedCode(*pair) for pair in ran.items())
        return RunReads(self._package, ran, [self._function, *objects, *code])

    def _quick_state(self) -> State | None:
        """Returns the latest state without objects, if the variables that it read are unchanged."""
        state, reads = self._latest
        if reads is None:
            return None
        try:
            for read, value in reads:
                if read() is not value:
                    return None
        except ValueError:  # a cell was emptied
            return None
        return state

    def state(self, objects: Sequence[object]) -> State:
        """Returns the current state. `objects` are the arguments that may have attributes."""
        if not objects and (state := self._quick_state()):
            return state
        followed = self._library_code
        walk, state = self._walk(objects)
        if not objects and followed is self._library_code:
            self._latest = state, walk.reads
        return state

    def _walk(self, objects: Sequence[object]) -> tuple[ObjectWalk, State]:
        code = [
            DetachedCode(code_object, scope)
            for code_object, scope in self._library_code.items()
            if scope
        ]
        while True:
            walk = ObjectWalk(self._names, self._package, self._library_code)
            items = tuple(map(walk.freeze, (self._function, *code, *objects)))
            if len(walk.names) == len(walk.known):
                return walk, State(items)
            self._names = tuple(walk.names)


class State:
    """Holds the captured values at one time. It is hashed only once."""

    def __init__(self, items: Hashable) -> None:
        self._items, self._hash = items, hash(items)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, State) and self._items == other._items)
