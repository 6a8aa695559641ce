"""Remembers the results of pure functions of immutable values.

`functools.lru_cache` would be wrong for axes: two splits can be equal although only one is known to
divide. It would also be slow, since it hashes each argument with a call of Python code.

Trial merges and inlining ask the same questions about the same axes many times. So an axis or a
type that is made from the same parts is the same object, and arguments are compared with `is`. No
result depends on what is remembered.
"""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
R = TypeVar("R")

_MAX_ENTRIES = 1 << 14


def by_identity(
    function: Callable[[*Arguments], R], key: Callable[..., tuple[object, ...]] | None = None
) -> Callable[[*Arguments], R]:
    """Calls the function once for the very same arguments. Callers must not change the result.

    If an argument is mutable, `key` gives the immutable objects that decide the result.
    """
    known: dict[tuple[int, ...], tuple[R, object]] = {}

    @wraps(function)
    def remembered(*arguments: *Arguments) -> R:
        parts = arguments if key is None else key(*arguments)
        ids = tuple(map(id, parts))
        if (entry := known.get(ids)) is None:
            if len(known) >= _MAX_ENTRIES:
                known.clear()
            # The entry keeps the parts alive, so that no other object can get their ids.
            entry = known[ids] = function(*arguments), parts
        return entry[0]

    return remembered
