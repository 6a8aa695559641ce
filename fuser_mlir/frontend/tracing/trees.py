"""Takes nested tuples, lists and dicts apart into their leaves, and puts them together again."""

from collections.abc import Hashable, Iterator
from typing import Any

Tree = tuple[type, tuple[tuple[type, Hashable], ...] | None, tuple["Tree", ...]] | None
"""A tree has a container's class, a dict's typed keys, and the subtrees. `None` is a leaf."""


def flatten(value: Any, leaves: list[Any]) -> Tree:
    kind = type(value)
    if kind is dict:
        keys = tuple([(type(key), key) for key in value])
        return kind, keys, tuple([flatten(item, leaves) for item in value.values()])
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([flatten(item, leaves) for item in value])
    leaves.append(value)
    return None


def rebuild(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, keys, children = tree
    items = [rebuild(child, leaves) for child in children]
    if keys is not None:
        return {key: item for (_, key), item in zip(keys, items, strict=True)}
    return getattr(kind, "_make", kind)(items)


def paths(tree: Tree, prefix: str) -> list[str]:
    """Returns how Python spells each leaf."""
    if tree is None:
        return [prefix]
    _, keys, children = tree
    names = range(len(children)) if keys is None else [key for _, key in keys]
    pairs = zip(names, children, strict=True)
    return [path for name, child in pairs for path in paths(child, f"{prefix}[{name!r}]")]
