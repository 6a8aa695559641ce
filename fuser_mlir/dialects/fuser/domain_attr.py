"""Defines the attribute that holds a tensor's domains beyond the logical one, and its syntax.

    domain<a0, a1 = split(d1, 8), loop [BIDx: d0, a0, Vectorize: a1], memory local, inline 1>

Axes have names: `d0, d1, ...` are the logical axes of the type, `r0, r1, ...` the root axes, and
transforms name their results. Clauses that hold the default are left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from fuser_mlir.dialects.syntax.attributes import MeshAttr, Payload, list_text
from fuser_mlir.dialects.syntax.expression_parser import (
    parse_expr,
    parse_int,
    parse_list,
    parse_word,
)
from fuser_mlir.domain.axes.iter_domain import (
    Base,
    Flip,
    Fold,
    IterDomain,
    Merge,
    Resize,
    Skew,
    Split,
    Swizzle,
    split,
)
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.axes.tensor_domain import (
    Contiguity,
    MemoryType,
    ParallelType,
    TensorDomain,
    dense,
)
from fuser_mlir.domain.symbolic.expr import Expr, expr
from fuser_mlir.errors import ScheduleError

# For each transform: how many axes it reads, how many it makes, and how many numbers it may take.
_SIGNATURES = {
    "split": (1, 2, (1, 2)),
    "outer_split": (1, 2, (1, 2)),
    "merge": (2, 1, (0,)),
    "resize": (1, 1, (2,)),
    "flip": (1, 1, (0,)),
    "fold": (1, 1, (0,)),
    "swizzle": (2, 1, (0,)),
    "skew": (2, 1, (2,)),
}
_FLAGS = {"t": True, "f": False, "n": None}
MAX_TRANSFORMS = 128


class Step(NamedTuple):
    results: tuple[str, ...]
    transform: str
    axes: tuple[str, ...]
    numbers: tuple[Expr, ...]

    def __str__(self) -> str:
        arguments = ", ".join(map(str, (*self.axes, *self.numbers)))
        return f"{', '.join(self.results)} = {self.transform}({arguments})"


class Entry(NamedTuple):
    name: str
    parallel: ParallelType | None

    def __str__(self) -> str:
        return f"{self.parallel.value}: {self.name}" if self.parallel else self.name


class Clauses(NamedTuple):
    """The clauses are the attribute as it is written."""

    root: tuple[Expr, ...] | None = None
    steps: tuple[Step, ...] = ()
    logical: tuple[Entry, ...] | None = None
    allocation: tuple[Entry, ...] | None = None
    contiguity: Contiguity | None = None
    loop: tuple[Entry, ...] | None = None
    memory: MemoryType | None = None
    inline: int | None = None
    buffers: int | None = None
    producer: str | None = None
    mesh: Mesh | None = None


@irdl_attr_definition
class DomainAttr(Payload[Clauses]):
    name = "fuser.domain"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Clauses:
        clauses = Clauses()
        while True:
            start, word = parser.pos, parse_word(parser)
            if word not in _CLAUSE_PARSERS:
                clauses = clauses._replace(steps=(*clauses.steps, _parse_step(parser, word)))
                if len(clauses.steps) > MAX_TRANSFORMS:
                    parser.raise_error(f"a domain has at most {MAX_TRANSFORMS} transforms", start)
            elif getattr(clauses, word) is None:
                clauses = clauses._replace(**{word: _CLAUSE_PARSERS[word](parser)})
            else:
                parser.raise_error(f"`{word}` is given twice", start)
            if not parser.parse_optional_punctuation(","):
                return clauses

    def text(self) -> str:
        parts: list[str] = []
        for word, value in self.data._asdict().items():
            if word == "steps":
                parts += map(str, value)
            elif word == "contiguity" and value is not None:
                letters = {flag: letter for letter, flag in _FLAGS.items()}
                parts.append(f"{word} {list_text(letters[flag] for flag in value)}")
            elif isinstance(value, tuple):
                parts.append(f"{word} {list_text(value)}")
            elif value is not None:
                parts.append(f"{word} {value.value if isinstance(value, MemoryType) else value}")
        return ", ".join(parts)


def encode(domain: TensorDomain) -> Clauses | None:
    """Returns the clauses for a domain, or `None` if it is trivial."""
    steps: list[Step] = []
    root = logical = None
    if domain.root is not None:
        name = _Namer("r", steps)
        root = tuple(axis.extent for axis in domain.root.axes)
        logical = tuple(Entry(name(a), None) for a in domain.root.logical if a is not None)
    name = _Namer("d", steps)

    def entries(axes: Sequence[IterDomain]) -> tuple[Entry, ...]:
        return tuple(Entry(name(axis), domain.parallel.get(axis)) for axis in axes)

    loop = entries(domain.loop) if domain.loop != domain.logical or domain.parallel else None
    allocation = None if domain.allocation is None else entries(domain.allocation)
    clauses = Clauses(
        root,
        tuple(steps),
        logical,
        allocation,
        None if domain.contiguity == dense(domain.memory_order) else domain.contiguity,
        loop,
        domain.memory,
        domain.inline or None,
        None if domain.buffers == 1 else domain.buffers,
        "warp" if domain.specialized else None,
        domain.mesh,
    )
    return None if clauses == Clauses() else clauses


@lru_cache(maxsize=1 << 12)
def decode(clauses: Clauses | None, logical: tuple[Base, ...]) -> TensorDomain:
    """Returns the domain that the clauses describe for a tensor with these logical axes."""
    if clauses is None:
        return TensorDomain.of(logical)
    roots = root_axes(clauses.root or ())
    axes: dict[str, IterDomain] = {f"d{axis.position}": axis for axis in logical}
    axes |= {f"r{axis.position}": axis for axis in roots}
    of_root = {f"r{axis.position}" for axis in roots}
    parallel: dict[IterDomain, ParallelType] = {}

    def lookup(name: str, in_root: bool) -> IterDomain:
        if name not in axes:
            raise ScheduleError(f"axis {name} is not defined")
        if (name in of_root) != in_root:
            raise ScheduleError(f"axis {name} is on the wrong side of the logical domain")
        return axes[name]

    def resolve(entries: Sequence[Entry], in_root: bool = False) -> tuple[IterDomain, ...]:
        parallel.update({lookup(n, in_root): kind for n, kind in entries if kind is not None})
        return tuple(lookup(entry.name, in_root) for entry in entries)

    for step in clauses.steps:
        in_root = step.axes[0] in of_root
        derived = _apply(step, [lookup(name, in_root) for name in step.axes])
        for name, axis in zip(step.results, derived, strict=True):
            if name in axes:
                raise ScheduleError(f"axis {name} is defined twice")
            axes[name] = axis
        of_root.update(step.results * in_root)
    if (clauses.root is None) != (clauses.logical is None):
        raise ScheduleError("`root` and `logical` go together")
    allocation = None if clauses.allocation is None else resolve(clauses.allocation)
    default_flags = dense(logical if allocation is None else allocation)
    return TensorDomain(
        logical,
        logical if clauses.loop is None else resolve(clauses.loop),
        default_flags if clauses.contiguity is None else clauses.contiguity,
        allocation,
        None if clauses.logical is None else RootDomain(roots, resolve(clauses.logical, True)),
        {axis: kind for axis, kind in parallel.items() if kind is not ParallelType.SERIAL},
        clauses.memory,
        clauses.inline or 0,
        1 if clauses.buffers is None else clauses.buffers,
        clauses.mesh,
        clauses.producer is not None,
    )


class _Namer:
    """Names axes, and appends the transforms that make them to a list of steps."""

    def __init__(self, prefix: str, steps: list[Step]) -> None:
        self._prefix, self._steps = prefix, steps
        self._names: dict[IterDomain, str] = {}

    def __call__(self, axis: IterDomain) -> str:
        if isinstance(axis, Base):
            return f"{self._prefix}{axis.position}"
        if axis not in self._names:
            sources = tuple(map(self, axis.arguments))
            derived = axis.parts if isinstance(axis, Split) else (axis,)
            first = sum(len(step.results) for step in self._steps)
            self._names |= {part: f"a{first + i}" for i, part in enumerate(derived)}
            transform, numbers = _describe(axis)
            self._steps.append(Step(tuple(map(self, derived)), transform, sources, numbers))
        return self._names[axis]


def _describe(axis: IterDomain) -> tuple[str, tuple[Expr, ...]]:
    match axis:
        case Split():
            numbers = (axis.factor,) if axis.quotient is None else (axis.factor, axis.quotient)
            return "outer_split" if axis.by_outer else "split", numbers
        case Resize():
            return "resize", (axis.left, axis.right)
        case Flip():
            return "flip", ()
        case Fold():
            return "fold", ()
        case Skew():
            return "skew", (axis.stride, expr(axis.width))
    return "merge" if isinstance(axis, Merge) else "swizzle", ()


def _apply(step: Step, axes: Sequence[IterDomain]) -> Sequence[IterDomain]:
    first, numbers = axes[0], step.numbers
    match step.transform:
        case "merge":
            return [Merge(first, axes[1])]
        case "resize":
            return [Resize(first, numbers[0], numbers[1])]
        case "flip":
            return [Flip(first)]
        case "fold":
            return [Fold(first)]
        case "swizzle":
            return [Swizzle(first, axes[1])]
        case "skew":
            return [Skew(first, axes[1], numbers[0], numbers[1].constant or 0)]
    return split(first, numbers[0], step.transform == "outer_split", *numbers[1:])


def _parse_step(parser: AttrParser, first_result: str) -> Step:
    start, results = parser.pos, [first_result]
    while parser.parse_optional_punctuation(","):
        results.append(parse_word(parser))
    parser.parse_punctuation("=", f" after the axis name `{results[-1]}`, or a domain clause")
    transform = parser.parse_keyword_in(_SIGNATURES)
    reads, makes, counts = _SIGNATURES[transform]
    arguments = parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parse_expr(parser)
    )
    if len(results) != makes or len(arguments) - reads not in counts:
        parser.raise_error(
            f"{transform} makes {makes} axes from {reads} axes and {counts[0]} numbers", start
        )
    names = tuple(argument.text for argument in arguments[:reads])
    return Step(tuple(results), transform, names, tuple(arguments[reads:]))


def _parse_entry(parser: AttrParser) -> Entry:
    kinds = {kind.value: kind for kind in ParallelType}
    if (word := parser.parse_optional_keyword_in(kinds)) is None:
        return Entry(parse_word(parser), None)
    parser.parse_punctuation(":")
    return Entry(parse_word(parser), kinds[word])


def _parse_entries(parser: AttrParser) -> tuple[Entry, ...]:
    return parse_list(parser, _parse_entry)


_CLAUSE_PARSERS = {
    "root": lambda parser: parse_list(parser, parse_expr),
    "logical": _parse_entries,
    "allocation": _parse_entries,
    "contiguity": lambda parser: parse_list(parser, lambda p: _FLAGS[p.parse_keyword_in(_FLAGS)]),
    "loop": _parse_entries,
    "memory": lambda parser: MemoryType(parser.parse_keyword_in([m.value for m in MemoryType])),
    "inline": parse_int,
    "buffers": parse_int,
    "producer": lambda parser: parser.parse_keyword_in(["warp"]),
    "mesh": MeshAttr.parse_bare,
}
