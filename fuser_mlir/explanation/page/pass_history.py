"""Shows the IR after each pass, and what each pass changed."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects.text import print_module
from fuser_mlir.explanation.page.markup import Markup, tag
from fuser_mlir.pipeline import PASSES, pass_progress, watching_passes
from fuser_mlir.scheduling.auto_schedule import ApplyChoicesPass

_START = "as written"


class PassHistory(NamedTuple):
    stages: list[tuple[str, str]]
    """This has the name of each pass and the IR after it, starting with the fusion as written."""
    scheduled: ModuleOp


def record_history(lower: Callable[[], ModuleOp]) -> PassHistory:
    stages: list[tuple[str, str]] = []
    scheduled: list[ModuleOp] = []

    @contextmanager
    def watch(name: str, module: ModuleOp) -> Iterator[None]:
        if not stages:
            stages.append((_START, print_module(module)))
        yield
        stages.append((name, print_module(module)))
        if name == ApplyChoicesPass.name:
            scheduled.append(module.clone())

    with pass_progress("writing the report"), watching_passes(watch):
        lower()
    return PassHistory(stages, *scheduled)


def pass_viewer(stages: Sequence[tuple[str, str]]) -> Markup:
    """Returns a list of the passes, and a listing for each that changed the IR.

    The script shows one.
    """
    entries, listings = [_entry(0, _START, None)], [_listing(0, *stages[0], None)]
    for number, ((_, before), (name, after)) in enumerate(pairwise(stages), 1):
        if before == after:
            entries.append(tag("span.idle", name, title=f"No change. {_purpose(name)}"))
            continue
        changes = _changes(before, after)
        entries.append(_entry(number, name, changes))
        listings.append(_listing(number, name, after, changes))
    return tag("div.passes", tag("nav", entries), tag("div.stages", listings))


_Change = tuple[int, int, int, int]
"""A change has the range of lines that were removed, and the range that were added."""


def _changes(before: str, after: str) -> list[_Change]:
    """Returns the differences between two listings, apart from the new numbers that values get."""
    old, new = (re.sub(r"%\d+|(?<=\w)_\d+\b", "", text).splitlines() for text in (before, after))
    return [
        opcode[1:]
        for opcode in SequenceMatcher(None, old, new).get_opcodes()
        if opcode[0] != "equal"
    ]


def _entry(number: int, name: str, changes: Sequence[_Change] | None) -> Markup:
    removed, added = (sum(c[start + 1] - c[start] for c in changes or ()) for start in (0, 2))
    counts = [
        tag("ins", f"+{added}") if added else None,
        tag("del", f"−{removed}") if removed else None,
    ]
    return tag("a", tag("span", name), counts, href=f"#pass-{number}")


def _listing(number: int, name: str, text: str, changes: Sequence[_Change] | None) -> Markup:
    switch = tag("label", tag("input", type="checkbox"), "Only the changes")
    return tag(
        "article.stage",
        tag("header", tag("h3", name), tag("p", _purpose(name)), switch if changes else None),
        tag("pre.code", text, data_changes=" ".join(",".join(map(str, c)) for c in changes or ())),
        id=f"pass-{number}",
    )


def _purpose(name: str) -> str:
    if name == _START:
        return "The fusion, with the sizes and the device that it is compiled for."
    return (PASSES[name].__doc__ or "").partition("\n")[0]
