"""Draws a card for each segment."""

from collections.abc import Iterator, Mapping, Sequence

from fuser_mlir.explanation import wording
from fuser_mlir.explanation.page.graph import scheduler_badge
from fuser_mlir.explanation.page.markup import Content, Markup, tag
from fuser_mlir.explanation.records import Boundary, Findings, KernelReport, Segment, Tensor


def segment_card(
    number: int, findings: Findings, trees: Content, listings: Mapping[str, int]
) -> Markup:
    """Returns the card of one segment. `listings` numbers the distinct CUDA sources."""
    segment = findings.segments[number]
    boundaries = [
        _boundary(boundary) for boundary in findings.boundaries if boundary.second == number
    ]
    scratch = f"{wording.size(segment.scratch_bytes)} of partial results, written and read back"
    fields = {
        "Boundaries": boundaries,
        "Ops": _source(segment),
        "Reads": tensor_chips(segment.reads),
        "Writes": tensor_chips(segment.writes),
        "Scratch": scratch if segment.scratch_bytes else None,
        "Scheduler": list(_verdicts(segment)) if segment.kernels else None,
        "Product": [tag("p", line) for line in wording.product_verdict(segment)],
        "Calls": ", ".join(segment.calls),
        "Kernels": [_kernel(kernel, listings[kernel.cuda]) for kernel in segment.kernels],
        "Time": wording.speed(segment, findings.bandwidth),
    }
    return tag(
        "article.card",
        tag(
            "header",
            tag("h3", f"Segment {number}"),
            scheduler_badge(segment),
            tag("span.cost", f"moves {wording.size(segment.bytes_moved)}"),
        ),
        tag("dl", ((tag("dt", name), tag("dd", body)) for name, body in fields.items() if body)),
        tag("details", tag("summary", "Axis transforms"), trees, open=len(findings.segments) < 4),
        id=f"segment-{number}",
    )


def _boundary(boundary: Boundary) -> Markup:
    other = tag("a", f"segment {boundary.first}", href=f"#segment-{boundary.first}")
    lead = (
        (f"{wording.crossing_tensors(boundary)} from ", other)
        if boundary.tensors
        else ("Beside ", other)
    )
    return tag(
        f"div.boundary.{boundary.cause}",
        tag("p", tag("span.cause", boundary.cause), tag("span.lead", lead)),
        tag("p", boundary.reason[0].upper() + boundary.reason[1:] + "."),
        _refusals(boundary.refusals),
        id=f"boundary-{boundary.first}-{boundary.second}",
    )


def _source(segment: Segment) -> Markup:
    rows = (
        tag(
            "tr",
            tag("td.place", wording.place(line), title=line.file),
            tag("td.ops", wording.op_list(line.ops)),
            tag("td.text", tag("code", line.text)),
        )
        for line in segment.lines
    )
    return tag("div.scroll", tag("table.source", rows))


def tensor_chips(tensors: Sequence[Tensor]) -> list[Markup]:
    return [
        tag(
            "span.tensor",
            tag("code", tensor.name),
            tag("span", wording.tensor_type(tensor)),
            tag("small", wording.size(tensor.bytes)) if tensor.bytes else None,
        )
        for tensor in tensors
    ]


def _verdicts(segment: Segment) -> Iterator[Content]:
    settings = (
        tag("span.fact", f"{name} ", tag("b", str(v))) for name, v in segment.parameters.items()
    )
    about = [tag("b", wording.duration(segment.estimate))] if segment.estimate else []
    estimate = (tag("span.fact", "about ", time) for time in about)
    yield tag("p.accepted", tag("b", wording.scheduling(segment)), settings, estimate)
    rivals = [
        tag(
            "li",
            tag("b", wording.rival_name(rival, segment)),
            f" about {wording.duration(rival.estimate)}",
        )
        for rival in segment.rivals
    ]
    yield tag("ul.refusals", rivals) if rivals else None
    if refusals := _refusals(segment.refusals):
        yield tag("details", tag("summary", "Why the other schedulers refused"), refusals)


def _refusals(refusals: Mapping[str, str]) -> Markup | None:
    items = [tag("li", tag("b", names), f" {why}") for names, why in wording.grouped(refusals)]
    return tag("ul.refusals", items) if items else None


def _kernel(kernel: KernelReport, listing: int) -> Markup:
    facts = wording.launch_facts(kernel)
    facts += [wording.duration(kernel.seconds)] if kernel.seconds else []
    return tag(
        "div.kernel",
        tag("a", tag("code", kernel.name), href=f"#cuda-{listing}"),
        tag("p", (tag("span.fact", fact) for fact in facts)),
    )
