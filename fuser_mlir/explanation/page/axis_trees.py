"""Draws how each tensor's loops derive from its logical axes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.labels import label
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ScalarType, definition, describe, domain_of
from fuser_mlir.domain.axes.iter_domain import IterDomain, Resize, Split, bases
from fuser_mlir.domain.axes.tensor_domain import (
    GRID_TYPES,
    LAUNCH_TYPES,
    VECTOR_TYPES,
    MemoryType,
    ParallelType,
    TensorDomain,
)
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.explanation.page.markup import Content, Markup, joined, tag
from fuser_mlir.explanation.page.tree_layout import lay_out

_Sizes = Mapping[str, int]
_Parallel = Mapping[IterDomain, ParallelType]
_Point = tuple[float, float]
_COLUMN, _ROW, _WIDTH, _HEIGHT = 76, 62, 66, 20
_WIDE_TYPES = (*VECTOR_TYPES, ParallelType.BULK, ParallelType.MATRIX)
_KEY = "i64 is an ordinary axis of extent 64, r64 a reduced one and b1 a broadcast."


def axis_trees(segment: FuncOp, sizes: _Sizes) -> Markup:
    """Draws the transforms of a segment's tensors.

    Tensors whose pictures would be the same share one. Those with no transforms get a line.
    """
    results = (result for op in Subgraph.of(segment).ops for result in op.results)
    pictured: dict[Markup, list[SSAValue]] = {}
    plain: dict[Markup, list[SSAValue]] = {}
    for tensor in (*segment.args, *results):
        domain = domain_of(tensor)
        if picture := joined(_pictures(tensor, domain, sizes)):
            pictured.setdefault(picture, []).append(tensor)
        elif not isinstance(tensor.type, ScalarType) and domain.logical:
            plain.setdefault(_axis_list(domain.logical, {}, sizes), []).append(tensor)
    figures = (tag("figure", tag("figcaption", _names(v)), p) for p, v in pictured.items())
    rows = [tag("div.plain", axes, tag("span", _names(values))) for axes, values in plain.items()]
    note = "Untransformed: inputs, and tensors that are computed where they are read."
    pictures = [tag("p.note", _KEY), tag("div.trees", figures)]
    return joined([pictures, tag("p.note", note) if rows else None, rows])


def _names(tensors: Sequence[SSAValue]) -> Iterator[Content]:
    for tensor in tensors:
        op = definition(tensor)
        name = tag("code", describe(tensor)) if tensor.name_hint else None
        yield tag("span.named", name, " ", label(op) if op else "input")


def _pictures(tensor: SSAValue, domain: TensorDomain, sizes: _Sizes) -> Iterator[Content]:
    op = definition(tensor)
    root = domain.root or (op.root(0) if op and op.operands else None)
    derived = [axis for axis in root.logical if axis is not None] if root else []
    if any(axis.inputs for axis in derived):
        yield tag("h5", "root → logical"), _tree(derived, {}, sizes)
    if any(axis.inputs for axis in domain.loop):
        yield tag("h5", "logical → loop"), _tree(domain.loop, domain.parallel, sizes)
    if domain.is_scheduled:
        yield tag("h5", "loops"), _axis_list(domain.loop, domain.parallel, sizes, domain.inline)
    if domain.memory_order != domain.logical:
        order = domain.memory_order
        draw = _tree if any(axis.inputs for axis in order) else _axis_list
        yield tag("h5", "allocation"), draw(order, {}, sizes)
    if domain.memory:
        stages = f", in {domain.buffers} circular buffers" * (domain.buffers > 1)
        is_local = domain.memory is MemoryType.LOCAL  # which CUDA's "local memory" is not
        place = "registers" if is_local else f"{domain.memory.value} memory"
        yield tag("p.note", f"in {place}{stages}")


def _axis_list(
    axes: Sequence[IterDomain], parallel: _Parallel, sizes: _Sizes, inline: int = 0
) -> Markup:
    chips = [
        tag(
            f"span.axis.{_style(axis, parallel)}",
            tag("small", parallel[axis].value) if axis in parallel else None,
            _text(axis, sizes),
            title=repr(axis),
        )
        for axis in axes
    ]
    if inline:
        meaning = "It shares the loops to the left with its consumers"
        chips.insert(inline, tag("span.inline", "inline", title=meaning))
    return tag("div.axes", chips)


def _tree(leaves: Sequence[IterDomain], parallel: _Parallel, sizes: _Sizes) -> Markup:
    """Draws a tree of transforms.

    Each transform is a labelled joint, with its inputs above it and its results below.
    """
    columns = lay_out(leaves)

    def centre(axis: IterDomain, row: int) -> _Point:
        return columns[axis][row] * _COLUMN, row * _ROW

    edges: list[Markup] = []
    nodes: list[Markup] = []
    joints: dict[_Point, str] = {}
    for axis, by_row in columns.items():
        first, last = min(by_row), max(by_row)
        if axis in leaves:
            nodes.append(_node(axis, *centre(axis, last), parallel, sizes))
        if axis not in leaves or not axis.inputs:
            nodes.append(_node(axis, *centre(axis, first), {}, sizes))
        edges += [_edge(axis, centre(axis, r), centre(axis, r + 1)) for r in range(first, last)]
        if axis.inputs:
            sources = {source: centre(source, first - 1) for source in axis.inputs}
            x = fmean(x for x, _ in sources.values())
            joints[joint := (x, (first - 0.55) * _ROW)] = _transform(axis, sizes)
            for source, (x, y) in sources.items():
                edges.append(_edge(source, (x, y), (x, y + _HEIGHT / 2), joint))
            x, y = centre(axis, first)
            edges.append(_edge(axis, (joint[0], joint[1] + 4), (x, y - _HEIGHT / 2), (x, y)))
    places = [centre(axis, row) for axis, by_row in columns.items() for row in by_row]
    left, right = (f(x for x, _ in places) for f in (min, max))
    width, height = right - left + _COLUMN, max(y for _, y in places) + 2 * _HEIGHT
    return tag(
        "svg.tree",
        dict.fromkeys(edges),
        (tag("text.joint", text, x=x, y=y + 4) for (x, y), text in joints.items()),
        nodes,
        viewBox=f"{left - _COLUMN / 2:.1f} {-_HEIGHT // 2 - 2} {width:.1f} {height:.1f}",
        width=width,
        role="img",
    )


def _edge(axis: IterDomain, *points: _Point) -> Markup:
    """Draws an edge.

    Until it meets another, each logical axis has a colour, so that crossings can be followed.
    """
    origin, *others = bases([axis])
    curve = "M{:.0f} {:.0f}".format(*points[0])
    for (x0, y0), (x1, y1) in pairwise(points):
        curve += f"C{x0:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {y1:.0f}"
    return tag("path" if others else f"path.from{origin.position % 4}", d=curve)


def _node(axis: IterDomain, x: float, y: float, parallel: _Parallel, sizes: _Sizes) -> Markup:
    box = tag("rect", x=x - _WIDTH / 2, y=y - _HEIGHT / 2, width=_WIDTH, height=_HEIGHT, rx=4)
    text = _text(axis, sizes)
    squeezed = _WIDTH - 4 if len(text) > 9 else None
    return tag(
        f"g.{_style(axis, parallel)}",
        tag("title", repr(axis)),
        box,
        tag("text", text, x=x, y=y + 4, textLength=squeezed, lengthAdjust="spacingAndGlyphs"),
        tag("text.kind", parallel[axis].value, x=x, y=y + 22) if axis in parallel else None,
    )


def _transform(axis: IterDomain, sizes: _Sizes) -> str:
    if isinstance(axis, Split):
        return f"split {'into' if axis.by_outer else 'by'} {_value(axis.factor, sizes)}"
    if isinstance(axis, Resize):
        return f"resize {_value(axis.left, sizes)}, {_value(axis.right, sizes)}"
    return type(axis).__name__.lower()


def _text(axis: IterDomain, sizes: _Sizes) -> str:
    return axis.kind.value + _value(axis.extent, sizes)


def _value(extent: Expr, sizes: _Sizes) -> str:
    return extent.substitute(sizes).text


def _style(axis: IterDomain, parallel: _Parallel) -> str:
    kind = parallel.get(axis)
    if kind is None:
        return "serial"
    if kind in (*GRID_TYPES, ParallelType.CLUSTER):
        return "grid"
    if kind in LAUNCH_TYPES:
        return "thread"
    return "vector" if kind in _WIDE_TYPES else "unroll"
