"""Prints an explanation as text for a terminal."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fuser_mlir.explanation import wording
from fuser_mlir.explanation.records import Boundary, Findings, Segment, SourceLine, Tensor

_MAX_LINES, _MAX_TENSORS, _MAX_RIVALS = 24, 8, 4
_WIDTH, _MAX_OPS_WIDTH, _MAX_SOURCE_WIDTH = 88, 32, 72


def as_text(findings: Findings) -> str:
    """Lists the segments in order, each after its boundaries with earlier ones."""
    lines = list(_summary(findings))
    for number, segment in enumerate(findings.segments):
        for boundary in findings.boundaries:
            lines += ["", *_boundary(boundary)] if boundary.second == number else []
        lines += ["", *_segment(number, segment, findings.bandwidth)]
    if findings.segments:
        lines += [
            "",
            *textwrap.wrap(wording.METHOD if findings.bandwidth else wording.UNTIMED, _WIDTH),
        ]
    return "\n".join(wording.printable(line).rstrip() for line in lines)


def as_brief(findings: Findings) -> str:
    """Returns just the device, the sizes and the kernels."""
    lines, numbers = [f"device: {findings.device}"], itertools.count()
    if findings.sizes:
        lines.append("sizes: " + ", ".join(f"{name}={n}" for name, n in findings.sizes.items()))
    for segment in findings.segments:
        lines += [f"call: {name}" for name in segment.calls]
        for kernel in segment.kernels:
            facts = [f"scheduler {segment.scheduler}", *wording.launch_facts(kernel)]
            lines += [f"kernel {next(numbers)}: {kernel.name}", "  " + ", ".join(facts)]
        if speed := wording.speed(segment, findings.bandwidth):
            together = f"{len(segment.kernels)} kernels together: " * (len(segment.kernels) > 1)
            lines.append(f"  {together}{speed}")
    return "\n".join(lines)


def _summary(findings: Findings) -> Iterator[str]:
    yield f"{findings.name} on {findings.device}: {wording.segment_counts(findings)}"
    yield from _field("inputs", _tensors(findings.inputs))
    if not findings.segments:
        yield f"  {wording.NO_KERNEL}"
        return
    moved, floor = wording.size(findings.bytes_moved), wording.size(findings.floor_bytes)
    more = findings.bytes_moved > findings.floor_bytes
    needed = (
        f"where the inputs and outputs alone are {floor}" if more else "just the inputs and outputs"
    )
    yield from _field("moves", [f"{moved}, {needed}"])
    if findings.seconds and findings.bandwidth:
        reached = wording.share(findings.floor_share or 0.0)
        least = wording.duration(findings.floor_bytes / findings.bandwidth)
        floor = f"{reached} of the memory floor ({least} at {wording.rate(findings.bandwidth)})"
        yield from _field("time", [f"{wording.duration(findings.seconds)}, {floor}"])


def _segment(number: int, segment: Segment, bandwidth: float | None) -> Iterator[str]:
    settings = ", ".join(f"{name}={value}" for name, value in segment.parameters.items())
    yield f"segment {number}: {wording.scheduling(segment)}" + f" ({settings})" * bool(settings)
    yield from _field("ops", _source(segment.lines))
    yield from _field("reads", _tensors(segment.reads))
    yield from _field("writes", _tensors(segment.writes))
    if segment.scratch_bytes:
        yield from _field("scratch", [f"{wording.size(segment.scratch_bytes)} of partial results"])
    yield from _field("estimate", _estimates(segment))
    yield from _field("product", wording.product_verdict(segment))
    if segment.kernels:
        yield from _field("refused", _refusals(segment.refusals))
    yield from _field("calls", segment.calls)
    for kernel in segment.kernels:
        facts = wording.launch_facts(kernel)
        if kernel.seconds is not None and len(segment.kernels) > 1:
            facts.append(wording.duration(kernel.seconds))
        yield from _field("kernel", [kernel.name, ", ".join(facts)])
    yield from _field("time", [wording.speed(segment, bandwidth) or ""])


def _boundary(boundary: Boundary) -> Iterator[str]:
    if boundary.tensors:
        tensors = wording.crossing_tensors(boundary)
        yield f"boundary {boundary.first} -> {boundary.second}: {tensors}"
    else:
        yield f"boundary {boundary.first} | {boundary.second}: no tensor crosses it"
    yield from _field("because", [boundary.reason])
    yield from _field("refused", _refusals(boundary.refusals))


def _field(name: str, lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(filter(None, lines)):
        yield f"  {'' if number else name:<8} {line}"


def _source(lines: Sequence[SourceLine]) -> Iterator[str]:
    rows = [
        (wording.place(line), wording.op_list(line.ops), _shortened(line.text))
        for line in lines[:_MAX_LINES]
    ]
    yield from _aligned(rows)
    if rest := lines[_MAX_LINES:]:
        yield f"and {wording.count(len(rest), 'more line')}"


def _tensors(tensors: Sequence[Tensor]) -> Iterator[str]:
    yield from _aligned(
        [(t.name, wording.tensor_type(t), wording.size(t.bytes)) for t in tensors[:_MAX_TENSORS]]
    )
    if rest := tensors[_MAX_TENSORS:]:
        yield f"and {len(rest)} more, of {wording.size(sum(tensor.bytes for tensor in rest))}"


def _estimates(segment: Segment) -> Iterator[str]:
    if segment.estimate is not None:
        yield wording.duration(segment.estimate)
    for rival in segment.rivals[:_MAX_RIVALS]:
        yield f"{wording.duration(rival.estimate)} for {wording.rival_name(rival, segment)}"
    if rest := segment.rivals[_MAX_RIVALS:]:
        yield f"and {wording.count(len(rest), 'more proposal')}"


def _refusals(refusals: Mapping[str, str]) -> list[str]:
    return [f"{schedulers}: {reason}" for schedulers, reason in wording.grouped(refusals)]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [min(max(map(len, column)), _MAX_OPS_WIDTH) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_SOURCE_WIDTH else text[: _MAX_SOURCE_WIDTH - 3] + "..."
