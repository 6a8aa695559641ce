"""Names ops and tensors by the lines that their author wrote them on."""

import linecache
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.labels import label
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ConstantOp, TensorOp, describe
from fuser_mlir.dialects.locations import location_of
from fuser_mlir.explanation.records import SourceLine


def source_lines(ops: Iterable[TensorOp]) -> tuple[SourceLine, ...]:
    """Groups ops, other than constants, by the line that they were written on."""
    grouped: dict[tuple[str, int], list[str]] = {}
    for op in ops:
        if not isinstance(op, ConstantOp):
            place = location_of(op)
            grouped.setdefault((place.file, place.line) if place else ("", 0), []).append(label(op))
    for file in {file for file, _ in grouped}:
        linecache.checkcache(file)
    return tuple(
        SourceLine(file, line, _text(file, line), tuple(labels))
        for (file, line), labels in sorted(grouped.items())
    )


def _text(file: str, line: int) -> str:
    if os.path.exists(file) and not os.path.isfile(file):  # a pipe cannot be read again
        return ""
    return linecache.getline(file, line).strip().expandtabs(1)


def name_inputs(function: FuncOp, names: Sequence[str]) -> None:
    """Gives the inputs their author's names, as far as the IR allows: `pair[0]` is `%pair.0`."""
    for argument, name in zip(function.args, names, strict=False):
        if name.isascii() and name[:1].isidentifier():
            dotted = ".".join(re.findall(r"\w+", name))
            argument.name_hint = re.sub(r"_(?=\d+$)", ".", dotted)  # xDSL would drop a final `_1`


def name_tensors(function: FuncOp) -> None:
    """Names the tensors that passes made, or that a file only numbered: `%in0`, `%scatter1`."""
    counts: Counter[str] = Counter()
    for argument in function.args:
        argument.name_hint = argument.name_hint or f"in{argument.index}"
    for op in Subgraph.of(function).ops:
        for result in (value for value in op.results if not value.name_hint):
            result.name_hint = f"{label(op)}{counts[label(op)]}"
            counts[label(op)] += 1


def mention(op: TensorOp) -> str:
    """Names an op with its line, as in `sum at model.py:12`."""
    place = location_of(op)
    return label(op) + (f" at {short_place(place.file, place.line)}" if place else "")


def short_place(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}" if line else file


def with_origins(text: str, fusion: Subgraph) -> str:
    """Says where each tensor in a message comes from. A script never saw names such as `%t7`."""
    ops = {describe(result): op for op in fusion.ops for result in op.results}

    def expand(found: re.Match[str]) -> str:
        return f"{found[0]} ({mention(ops[found[0]])})" if found[0] in ops else found[0]

    return re.sub(r"%[\w$.-]*[\w$]", expand, text)
