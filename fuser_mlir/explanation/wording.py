"""Supplies the phrases that the text and the page have in common."""

from collections import Counter
from collections.abc import Iterable, Mapping

from fuser_mlir.dialects.program import USER
from fuser_mlir.explanation.records import (
    Boundary,
    Findings,
    KernelReport,
    Rival,
    Segment,
    SourceLine,
    Tensor,
)
from fuser_mlir.explanation.sources import short_place
from fuser_mlir.scheduling.schedulers.standalone import LibraryScheduler

NO_KERNEL = "No kernel runs: each output is an input, a view of one, or empty."
METHOD = (
    "Each launch is timed with a cold L2 cache, and includes a few microseconds of latency. "
    "The floor is the bytes that must move, at the speed of a large copy on this GPU."
)
UNTIMED = "Nothing was timed: that takes a GPU, and a fusion on one device."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def size(nbytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= 0.9995 * scale:
            return f"{nbytes / scale:.3g} {unit}" if nbytes < 999e9 else f"{nbytes / 1e9:,.0f} GB"
    return f"{nbytes:.0f} B"


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def rate(bytes_a_second: float) -> str:
    return f"{bytes_a_second / 1e9:,.0f} GB/s"


def share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 else "under 1%"


def printable(text: str) -> str:
    """Escapes the characters in a user's text that would steer a terminal or hide other text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def tensor_type(tensor: Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"


def crossing_tensors(boundary: Boundary) -> str:
    names = [tensor.name for tensor in boundary.tensors]
    listed = ", ".join(names) if len(names) < 5 else count(len(names), "tensor")
    return f"{listed} ({size(sum(tensor.bytes for tensor in boundary.tensors))})"


def place(line: SourceLine) -> str:
    return short_place(line.file, line.line) if line.file else "(added)"


def op_list(labels: Iterable[str]) -> str:
    return ", ".join(f"{n} x {name}" if n > 1 else name for name, n in Counter(labels).items())


def segment_counts(findings: Findings) -> str:
    batches = [kernel.batch for segment in findings.segments for kernel in segment.kernels]
    launches = sum(members // size for size, members in Counter(batches).items())
    calls = Counter(
        "library call" if segment.scheduler == LibraryScheduler.name else "collective"
        for segment in findings.segments
        for _ in segment.calls
    )
    parts = [count(len(findings.segments), "segment"), count(len(batches), "kernel")]
    if launches < len(batches):
        parts[1] += f" in {launches} launch{'es' * (launches > 1)}"
    return ", ".join(parts + [count(number, noun) for noun, number in calls.items()])


def scheduling(segment: Segment) -> str:
    return "a manual schedule" if segment.scheduler == USER else segment.scheduler


def rival_name(rival: Rival, segment: Segment) -> str:
    """Names a rival, with the parameters in which it differs from the winner."""
    won = segment.parameters if rival.scheduler == segment.scheduler else {}
    changes = (f"{name}={v}" for name, v in rival.parameters.items() if won.get(name) != v)
    return rival.scheduler + (f" ({listed})" if (listed := ", ".join(changes)) else "")


def launch_facts(kernel: KernelReport) -> list[str]:
    facts = [f"grid {kernel.grid}", f"block {kernel.block}"]
    facts += [f"cluster {kernel.cluster}"] * (kernel.cluster > 1)
    facts += [f"in a batch of {kernel.batch}"] * (kernel.batch > 1)
    spills = f"{kernel.local_bytes} B of spills and stack" if kernel.local_bytes else "no spills"
    return [*facts, f"{kernel.registers} registers", spills, f"{kernel.shared_bytes} B shared"]


def speed(segment: Segment, bandwidth: float | None) -> str | None:
    """Words a segment's time and bandwidth.

    A segment's own floor counts the tensors on its boundaries, but no partial results.
    """
    if not (segment.seconds and bandwidth):
        return None
    achieved = (segment.bytes_moved - 2 * segment.scratch_bytes) / segment.seconds
    floor = f"{share(achieved / bandwidth)} of its memory floor"
    note = " (a library call may be bound by its math)" * bool(
        segment.calls and not segment.products
    )
    return f"{duration(segment.seconds)}, {rate(achieved)}, {floor}{note}"


def product_verdict(segment: Segment) -> list[str]:
    """Says why the library or a kernel runs a segment's products, and how near the peak."""
    products, time = segment.products, segment.seconds or segment.estimate
    if products is None or segment.estimate is None or not time:
        return []
    names = ["a generated kernel", "the library"]
    winner, loser = reversed(names) if segment.calls else names
    other = products.kernel if segment.calls else products.library
    if isinstance(other, str):
        verdict = f"{winner} runs it, and {loser} cannot: {other}"
    else:
        own = duration(segment.estimate)
        verdict = f"{winner} wins with {own}, against {duration(other)} for {loser}"
        if other < segment.estimate:
            verdict += ", which is too close to tell"
        elif not segment.calls and len(segment.summary) > 1:
            verdict += " and the other ops"
    peak = "the tensor cores' peak" if products.on_tensor_cores else "the peak for its type"
    basis = "measured" if segment.seconds else "estimated"
    return [verdict, f"{share(products.at_peak / time)} of {peak}, as {basis}"]


def grouped(refusals: Mapping[str, str]) -> list[tuple[str, str]]:
    """Pairs schedulers with their reason. Those that give the same one share an entry."""
    names: dict[str, list[str]] = {}
    for scheduler, reason in refusals.items():
        names.setdefault(reason, []).append(scheduler)
    return [(", ".join(schedulers), reason) for reason, schedulers in names.items()]
