"""Formats the tables of the page of results."""

from collections.abc import Iterable, Sequence

MISSING = "–"


def cell(value: float | None, style: str) -> str:
    return MISSING if value is None else format(value, style)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
