"""Carries what a traced function does to the lists and dicts among its arguments to the caller.

The function works on copies that hold handles. What it stores in them becomes part of its results,
and is stored in the caller's containers after each call.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

_ABSENT = object()


class Edit(NamedTuple):
    container: int
    """This is the container's position among those that `containers_in` finds."""
    removed: tuple[Hashable, ...]
    stored: dict[Any, Any]
    """These are the new items, by key or by index."""


def containers_in(value: Any) -> list[Any]:
    """Returns the lists and dicts that `flatten` would take apart, outermost first."""
    kind = type(value)
    if not (kind in (dict, list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make"))):
        return []
    inner = [container for item in _items(value).values() for container in containers_in(item)]
    return [value, *inner] if kind in (dict, list) else inner


class Snapshot:
    def __init__(self, arguments: Any) -> None:
        self._before = [(container, _items(container)) for container in containers_in(arguments)]

    def edits(self) -> list[Edit]:
        found = []
        for position, (container, before) in enumerate(self._before):
            now = _items(container)
            removed = tuple(key for key in reversed(before) if key not in now)
            stored = {
                key: item for key, item in now.items() if before.get(key, _ABSENT) is not item
            }
            found += [Edit(position, removed, stored)] if removed or stored else []
        return found


def apply_edits(edits: Sequence[Edit], arguments: Any) -> None:
    containers = containers_in(arguments)
    for position, removed, stored in edits:
        container = containers[position]
        for key in removed:
            del container[key]
        for key, item in stored.items():
            if isinstance(container, list) and key == len(container):
                container.append(item)
            else:
                container[key] = item


def _items(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))
