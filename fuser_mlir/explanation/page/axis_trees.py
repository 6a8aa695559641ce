"""Pictures of how each tensor's loops derive from its logical axes."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.analysis.labels import label
from fuser_mlir.dialects.fuser import ScalarType, definition, describe, domain_of
from fuser_mlir.domain.axes import IterDomain, Resize, Split, bases, history
from fuser_mlir.domain.symbolic import Expr
from fuser_mlir.domain.tensor_domain import (
    GRID_TYPES,
    LAUNCH_TYPES,
    ParallelType,
    TensorDomain,
)
from fuser_mlir.explanation.page.markup import Content, Markup, joined, tag

_Sizes = Mapping[str, int]
_Parallel = Mapping[IterDomain, ParallelType]
_COLUMN, _ROW, _WIDTH, _HEIGHT = 76, 54, 66, 20


def axis_trees(segment: FuncOp, sizes: _Sizes) -> Markup:
    """Tensors whose pictures would be the same share one. Those with no transforms get a line."""
    results = (result for op in Fusion.of(segment).ops for result in op.results)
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
    return joined([tag("div.trees", figures), tag("p.note", note) if rows else None, rows])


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
        yield tag("p.note", f"in {domain.memory.value} memory{stages}")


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
    """Each transform is a labelled joint, with its inputs above it and its results below."""
    at = _layout(leaves)
    edges: list[Markup] = []
    joints: dict[tuple[float, float], str] = {}
    for axis in (each for each in at if each.inputs):
        parts = [p for p in axis.parts if p in at] if isinstance(axis, Split) else [axis]
        if axis == parts[0]:
            y = max(at[source][1] for source in axis.inputs) + _ROW / 2
            joint = fmean(at[each][0] for each in (axis.inputs if parts[1:] else parts)), y
            joints[joint] = _transform(axis, sizes)
            edges += [_edge(at[source], joint) for source in axis.inputs]
            edges += [_edge(joint, at[part]) for part in parts]
    left, right = (f(x for x, _ in at.values()) for f in (min, max))
    width, height = right - left + _COLUMN, max(y for _, y in at.values()) + 2 * _HEIGHT
    return tag(
        "svg.tree",
        edges,
        (tag("text.joint", text, x=x, y=y + 3) for (x, y), text in joints.items()),
        (_node(axis, *place, parallel, sizes) for axis, place in at.items()),
        viewBox=f"{left - _COLUMN / 2:.1f} {-_HEIGHT // 2 - 2} {width:.1f} {height:.1f}",
        width=width,
        role="img",
    )


def _layout(leaves: Sequence[IterDomain]) -> dict[IterDomain, tuple[float, float]]:
    """The leaves stand in the order of their derivation, so that few edges cross."""
    axes = history(leaves)
    level: dict[IterDomain, int] = {}
    children: dict[IterDomain, list[IterDomain]] = {axis: [] for axis in axes}
    for axis in axes:
        level[axis] = max((level[source] + 1 for source in axis.inputs), default=0)
        for source in axis.inputs:
            children[source].append(axis)
    order: dict[IterDomain, None] = {}
    pending: list[IterDomain] = [*sorted(bases(leaves), key=lambda axis: -axis.position)]
    while pending:
        below = children[axis := pending.pop()]
        pending += sorted(below, key=lambda part: not getattr(part, "is_inner", False))
        order.setdefault(axis)
    ends = [axis for axis in order if not children[axis]]
    bottom = max(level.values())
    at = {axis: (float(n * _COLUMN), float(bottom * _ROW)) for n, axis in enumerate(ends)}
    for depth in reversed(range(bottom)):
        row = [axis for axis in order if level[axis] == depth and children[axis]]
        wanted = {axis: fmean(at[child][0] for child in children[axis]) for axis in row}
        row.sort(key=wanted.__getitem__)
        places: list[float] = []
        for axis in row:
            places.append(max([wanted[axis], *(x + _COLUMN for x in places[-1:])]))
        shift = fmean(places) - fmean(wanted.values())
        at |= {axis: (x - shift, float(depth * _ROW)) for axis, x in zip(row, places, strict=True)}
    return at


def _edge(start: tuple[float, float], end: tuple[float, float]) -> Markup:
    (x0, y0), (x1, y1) = start, end
    bend = min(y0 + _ROW / 2, y1)
    curve = f"M{x0:.0f} {y0:.0f}C{x0:.0f} {bend:.0f} {x1:.0f} {y0:.0f} {x1:.0f} {bend:.0f}"
    return tag("path", d=f"{curve}V{y1:.0f}")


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
    return "vector" if kind in (ParallelType.VECTORIZE, ParallelType.BULK) else "unroll"
