"""Shows an error under its source line, or compares errors with those that a file expects."""

import re
from itertools import count
from typing import NamedTuple

from fuser_mlir.errors import FuserError, Location

_WIDTH = 160
"""An excerpt shows at most this much of a line."""
_EXPECTATION = re.compile(
    r"//\s*expected-error\s*(?:@(above|below|[+-][0-9]{1,9})\s*)?\{\{(.*)\}\}"
)


def excerpt(text: str, place: Location) -> str:
    """Returns a place's line, and a caret below its column."""
    lines = text.split("\n")
    line = lines[place.line - 1] if 0 < place.line <= len(lines) else ""
    start = max(0, place.column - _WIDTH // 2) if len(line) > _WIDTH else 0
    shown = "".join(c if c.isprintable() else " " for c in line[start : start + _WIDTH])
    return f"{shown}\n{'^':>{max(min(place.column - start, _WIDTH), 1)}}"


class Expectation(NamedTuple):
    """A comment at `place` says that an error on this `line` contains the `words`."""

    place: Location
    line: int
    words: str

    def is_met_by(self, error: FuserError) -> bool:
        return (
            getattr(error.location, "line", self.line) == self.line and self.words in error.message
        )


def expectations(text: str, file: str) -> list[Expectation]:
    """`@above` and `@below` name the nearest line that is no such comment."""
    lines = enumerate(text.split("\n"), 1)
    comments = {number: found for number, line in lines if (found := _EXPECTATION.search(line))}

    def target(number: int, offset: str | None) -> int:
        if offset not in ("above", "below"):
            return number + int(offset or 0)
        return next(n for n in count(number, 1 if offset == "below" else -1) if n not in comments)

    return [
        Expectation(Location(file, number, found.start() + 1), target(number, found[1]), found[2])
        for number, found in comments.items()
    ]


def surprises(expected: list[Expectation], error: FuserError | None) -> list[FuserError]:
    """Returns a complaint for each expectation that is not met, and for an unexpected error."""
    met = [each for each in expected if error and each.is_met_by(error)][:1]
    missing = (each for each in expected if each not in met)
    found = [FuserError(f'expected error "{e.words}" was not produced', e.place) for e in missing]
    if error and not met:
        found.append(FuserError(f"unexpected error: {error.message}", error.location))
    return found
