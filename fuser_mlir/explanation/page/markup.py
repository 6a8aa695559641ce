"""Builds HTML in which every string is escaped, unless it came from `tag`."""

from collections.abc import Iterable
from html import escape

from fuser_mlir.explanation.wording import printable

_VOID = {"meta", "input"}


class Markup(str):
    """Marks a string as finished HTML, which is not escaped again."""


Content = str | int | None | Iterable["Content"]


def tag(selector: str, /, *content: Content, **attributes: str | float | bool | None) -> Markup:
    """Builds an element, as in `tag("a.link.big", "text", href="#top")`.

    In an attribute's name, `_` stands for `-`.
    """
    name, *classes = selector.split(".")
    written = "".join(
        f' {key.replace("_", "-")}="{"" if value is True else escape(_plain(value))}"'
        for key, value in {"class": " ".join(classes) or None, **attributes}.items()
        if value is not None and value is not False
    )
    return Markup(f"<{name}{written}>" + ("" if name in _VOID else f"{joined(content)}</{name}>"))


def joined(content: Content) -> Markup:
    if content is None or isinstance(content, Markup):
        return content or Markup()
    if isinstance(content, str | int):
        return Markup(escape("\n".join(map(printable, str(content).split("\n"))), quote=False))
    return Markup("".join(map(joined, content)))


def _plain(value: str | float) -> str:
    return f"{value:.1f}".removesuffix(".0") if isinstance(value, float) else printable(str(value))
