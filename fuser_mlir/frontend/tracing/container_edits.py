"""Carries what a traced function does to the lists and dicts among its arguments to the caller.

The function works on copies that hold handles. What it stores in them becomes part of its results,
and is stored in the caller's containers after each call.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

_ABSENT = object()


class Edit(NamedTuple):
    container: int
    """Its place among those that `containers_in` finds."""
    removed: tuple[Hashable, ...]
    stored: dict[Any, Any]
    """By key or by index."""


def containers_in(value: Any) -> list[Any]:
    """The lists and dicts that `flatten` would take apart, outermost first."""
    kind = type(value)
    if not (kind in (dict, list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make"))):
        return []
    inner = [each for item in _items(value).values() for each in containers_in(item)]
    return [value, *inner] if kind in (dict, list) else inner


class Snapshot:
    def __init__(self, arguments: Any) -> None:
        self._before = [(each, _items(each)) for each in containers_in(arguments)]

    def edits(self) -> list[Edit]:
        found = []
        for at, (container, before) in enumerate(self._before):
            now = _items(container)
            removed = tuple(key for key in reversed(before) if key not in now)
            stored = {
                key: item for key, item in now.items() if before.get(key, _ABSENT) is not item
            }
            found += [Edit(at, removed, stored)] if removed or stored else []
        return found


def apply_edits(edits: Sequence[Edit], arguments: Any) -> None:
    containers = containers_in(arguments)
    for at, removed, stored in edits:
        container = containers[at]
        for key in removed:
            del container[key]
        for key, item in stored.items():
            if isinstance(container, list) and key == len(container):
                container.append(item)
            else:
                container[key] = item


def _items(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))
