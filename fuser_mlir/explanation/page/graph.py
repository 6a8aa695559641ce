"""Draws the segment graph, with a row for each segment in the order in which they run.

An edge between neighbours goes straight down. The others run in lanes on the left.
"""

from collections.abc import Iterator, Sequence

from fuser_mlir.explanation import wording
from fuser_mlir.explanation.page.markup import Content, Markup, tag
from fuser_mlir.explanation.records import Boundary, Findings, Segment, Tensor

_NODE, _GAP = 56, 34
"""These are heights in pixels, which the style sheet takes from here."""
_LANE, _MAX_GUTTER = 14, 112


def segment_graph(findings: Findings) -> Markup:
    segments = findings.segments
    links = {b.second: b for b in findings.boundaries if b.second == b.first + 1}
    far = [b for b in findings.boundaries if b.tensors and b.second > b.first + 1]
    weights = [segment.seconds or segment.bytes_moved for segment in segments]
    rows: list[Markup] = []
    for number, segment in enumerate(segments):
        rows += [_link(links[number])] if number else []
        rows.append(_node(number, segment, findings, weights[number] / (max(weights) or 1)))
    return tag(
        "div.graph",
        _lanes(far, len(segments)) if far else None,
        tag("div.rows", rows),
        style=f"--node:{_NODE}px;--gap:{_GAP}px",
    )


def _node(number: int, segment: Segment, findings: Findings, weight: float) -> Markup:
    cost = [wording.size(segment.bytes_moved)]
    cost += [wording.duration(segment.seconds)] if segment.seconds else []
    return tag(
        "a.node",
        tag("b.number", number),
        tag("span.what", scheduler_badge(segment), tag("span", ", ".join(segment.summary))),
        tag("span.cost", " · ".join(cost)),
        tag(
            "span.flow",
            _names(segment.reads, findings.inputs),
            "→ ",
            _names(segment.writes, findings.outputs + findings.inputs),
        ),
        tag("span.bar", tag("i", style=f"width:{100 * weight:.1f}%")),
        href=f"#segment-{number}",
        data_segment=number,
    )


def scheduler_badge(segment: Segment) -> Markup:
    return tag("span.badge" + (".host" if segment.calls else ""), wording.scheduling(segment))


def _names(tensors: Sequence[Tensor], outer: Sequence[Tensor]) -> Iterator[Content]:
    names = {tensor.name for tensor in outer}
    for tensor in tensors:
        selector = "code.outer" if tensor.name in names else "code"
        yield tag(selector, tensor.name, title=wording.tensor_type(tensor)), " "


def _link(boundary: Boundary) -> Markup:
    return tag(
        f"a.link.{boundary.cause}" + (".edge" if boundary.tensors else ""),
        tag("span.cause", boundary.cause),
        tag("span.why", boundary.reason),
        **_identity(boundary),
    )


def _identity(boundary: Boundary) -> dict[str, str]:
    ends = f"{boundary.first}-{boundary.second}"
    return {"href": f"#boundary-{ends}", "data_ends": ends}


def _lanes(edges: Sequence[Boundary], segments: int) -> Markup:
    """Draws the edges between segments that are not neighbours.

    The edges from one segment share a lane, and short lanes lie innermost.
    """
    reach = {edge.first: edge.second for edge in sorted(edges, key=lambda edge: edge.second)}
    lane: dict[int, int] = {}
    for first in sorted(reach, key=lambda first: reach[first] - first):
        taken = {lane[other] for other in lane if other < reach[first] and first < reach[other]}
        lane[first] = min(set(range(len(taken) + 1)) - taken)
    count = max(lane.values()) + 1
    step = min(_LANE, _MAX_GUTTER / count)
    width = count * step + _LANE

    def path(edge: Boundary) -> Markup:
        x = width - _LANE - (lane[edge.first] + 0.7) * step
        arrivals = sorted(lane[other.first] for other in edges if other.second == edge.second)
        place = (arrivals.index(lane[edge.first]) + 1) / (len(arrivals) + 1)
        top = edge.first * (_NODE + _GAP) + _NODE * 0.8
        bottom = edge.second * (_NODE + _GAP) + _NODE * 0.75 * place
        line = (
            f"M{width:.1f} {top:.0f}H{x + 8:.1f}q-8 0-8 8V{bottom - 8:.0f}q0 8 8 8H{width - 2:.1f}"
        )
        return tag(
            f"a.edge.{edge.cause}",
            tag(
                "title",
                f"{edge.first} → {edge.second}, {wording.crossing_tensors(edge)}: {edge.reason}",
            ),
            tag("path", d=line),
            tag("path.head", d=f"M{width:.1f} {bottom:.0f}l-7-3.5v7z"),
            **_identity(edge),
        )

    height = segments * (_NODE + _GAP) - _GAP
    return tag("svg.lanes", map(path, edges), width=float(width), height=height)
