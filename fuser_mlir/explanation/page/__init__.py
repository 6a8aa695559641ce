"""Prints an explanation as one HTML page, which loads nothing."""

from collections.abc import Callable, Iterator, Mapping
from importlib import resources

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects import host
from fuser_mlir.dialects.program import functions, main_function, read_sizes
from fuser_mlir.explanation import wording
from fuser_mlir.explanation.page.axis_trees import axis_trees
from fuser_mlir.explanation.page.graph import segment_graph
from fuser_mlir.explanation.page.markup import Content, Markup, tag
from fuser_mlir.explanation.page.pass_history import pass_viewer, record_history
from fuser_mlir.explanation.page.segments import segment_card, tensor_chips
from fuser_mlir.explanation.records import Findings, KernelReport

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def as_page(findings: Findings, lower: Callable[[], ModuleOp]) -> str:
    """Returns the page. It is all ASCII, so it may be saved in any encoding."""
    history = record_history(lower)
    kernels = {k.cuda: k for segment in findings.segments for k in segment.kernels}
    listings = {source: number for number, source in enumerate(kernels)}
    sections = {
        "Graph": [segment_graph(findings), _legend(findings)] if findings.segments else None,
        "Segments": [
            segment_card(number, findings, trees, listings)
            for number, trees in enumerate(_trees(history.scheduled))
        ],
        "Passes": pass_viewer(history.stages),
        "CUDA": [_cuda(kernel, listings, findings) for kernel in kernels.values()],
    }
    sections = {title: body for title, body in sections.items() if body}
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"{findings.name} · fuser-mlir"),
        tag("style", _asset("page.css")),
    )
    links = (tag("a", title, href=f"#{title.lower()}") for title in sections)
    body = tag(
        "body",
        tag("nav.top", tag("a.brand", "fuser-mlir", href="#"), links),
        tag(
            "main",
            _summary(findings),
            (tag("section", tag("h2", t), body, id=t.lower()) for t, body in sections.items()),
        ),
        tag("script", _asset("page.js")),
    )
    page = f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _asset(name: str) -> Markup:
    return Markup(resources.files(__name__).joinpath(name).read_text("ascii"))


def _summary(findings: Findings) -> Iterator[Content]:
    yield tag("h1", findings.name)
    yield tag("p.subtitle", f"{wording.segment_counts(findings)} on {findings.device}")
    inputs, outputs = tensor_chips(findings.inputs), tensor_chips(findings.outputs)
    yield tag("p.signature", inputs, " → " if outputs else None, outputs)
    if findings.segments:
        yield tag(
            "div.tiles", (tag("div", tag("b", n), tag("span", s)) for n, s in _tiles(findings))
        )
        yield tag("p.note", wording.METHOD if findings.bandwidth else wording.UNTIMED)
        yield _costliest_boundary(findings)
    else:
        yield tag("p", wording.NO_KERNEL)


def _costliest_boundary(findings: Findings) -> Markup | None:
    """Names the boundary that the most bytes cross. Those are written, and then read back."""
    crossed = [boundary for boundary in findings.boundaries if boundary.tensors]
    if not crossed:
        return None
    worst = max(crossed, key=lambda boundary: sum(tensor.bytes for tensor in boundary.tensors))
    link = tag(
        "a",
        f"from segment {worst.first} to {worst.second}",
        href=f"#boundary-{worst.first}-{worst.second}",
    )
    tensors = wording.crossing_tensors(worst)
    return tag(
        "p.costliest", "The costliest boundary passes ", tensors, " ", link, f": {worst.reason}."
    )


def _tiles(findings: Findings) -> Iterator[tuple[str, str]]:
    if findings.seconds and findings.bandwidth:
        yield wording.duration(findings.seconds), "measured"
        reached = wording.share(findings.floor_share or 0.0)
        yield reached, f"of the memory floor, at {wording.rate(findings.bandwidth)}"
    yield wording.size(findings.bytes_moved), "moved"
    yield wording.size(findings.floor_bytes), "in the inputs and outputs alone"


def _legend(findings: Findings) -> Markup:
    bars = "time" if findings.bandwidth else "bytes moved"
    boxed = tag("code.outer", "Boxed")
    return tag(
        "p.note", boxed, f" tensors are the fusion's inputs and outputs. Bars compare {bars}."
    )


def _trees(scheduled: ModuleOp) -> Iterator[Content]:
    """Yields the axis trees of each segment.

    Equal segments are one function, which is drawn once.
    """
    known = read_sizes(scheduled)
    sizes = known.example | {n: v.evaluate(known.example) for n, v in known.definitions.items()}
    segments = {function.sym_name: function for function in functions(scheduled)}
    calls = (op for op in main_function(scheduled).walk() if isinstance(op, host.CallOp))
    first: dict[object, int] = {}
    for number, call in enumerate(calls):
        if (equal := first.setdefault(call.callee, number)) == number:
            yield axis_trees(segments[call.callee.root_reference], sizes)
        else:
            link = tag("a", f"segment {equal}", href=f"#segment-{equal}")
            yield tag("p.note", "The same as in ", link, ".")


def _cuda(kernel: KernelReport, listings: Mapping[str, int], findings: Findings) -> Markup:
    users = [
        str(number)
        for number, segment in enumerate(findings.segments)
        if any(other.cuda == kernel.cuda for other in segment.kernels)
    ]
    where = f"segment{'s' * (len(users) > 1)} {', '.join(users)}"
    return tag(
        "details.card",
        tag("summary", tag("code", kernel.name), tag("span.cost", where)),
        tag("pre.code", kernel.cuda),
        id=f"cuda-{listings[kernel.cuda]}",
        open=len(listings) == 1,
    )
