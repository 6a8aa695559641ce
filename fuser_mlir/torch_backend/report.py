"""Reports what became of each graph: its fusions, and what stayed in torch and why."""

import atexit
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from torch.fx import Node

from fuser_mlir.errors import FuserError, Location
from fuser_mlir.explanation import Explanation
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.torch_backend.fused_call import FusedCall
from fuser_mlir.torch_backend.nodes import does_work, op_name, source_of
from fuser_mlir.torch_backend.regions import Step


@dataclass(frozen=True)
class Fused:
    """Describes a fusion. Equal regions, as in a model's layers, share one.

    `calls` counts its calls in the graph, `ops` are the ATen ops that it computes, and `source` is
    the model's line.
    """

    name: str
    calls: int
    ops: tuple[str, ...]
    source: Location | None
    _call: FusedCall | None = field(repr=False)
    _plans: int = field(default=0, repr=False)
    """A pickled report has this in place of the call."""

    @property
    def definition(self) -> FusionDefinition:
        """This is the fusion's `FusionDefinition`. A report that was pickled has none."""
        return self._live_call().definition

    @property
    def plans(self) -> int:
        """This counts the sets of kernels so far. Dynamo's counters see none after the first."""
        return self._call.count_plans() if self._call else self._plans

    def explain(self) -> Explanation:
        """Explains the fusion for sample inputs of the sizes that were traced."""
        return self.definition.explain(self._live_call().sample_inputs())

    def __reduce__(self) -> tuple[object, ...]:
        """Drops the traced graph, which cannot be pickled along with a compiled model's options."""
        return Fused, (self.name, self.calls, self.ops, self.source, None, self.plans)

    def _live_call(self) -> FusedCall:
        if self._call is None:
            raise FuserError(f"{self.name} has no definition, since its report was pickled")
        return self._call


@dataclass(frozen=True)
class Left:
    """Counts the calls of an op that stayed in torch for one reason. The source is the first's.

    These ops stay in torch:

    - Products of integers, and products for which torch's kernel should be faster. On the CPU, also
      products of floats of 32 bits or more, unless `library=False`.
    - Attention that [would form no chain](attention.md), or that torch's kernel should run as fast.
    - Convolutions that are neither products nor depthwise, have over 128 taps or have over four
      filters for a channel, and the gradient of a depthwise filter with over 49 taps.
    - Pools whose windows have over 128 elements, or vary in size from call to call.
    - An antialiased resize that aligns the corners, or whose sizes vary from call to call.
    - Sorts of lines with over 2¹⁷ elements, or over 2²³ if the indices go unused. Also sorts of
      lines with over 2¹⁴ elements in a tensor of under 2¹⁹.
    - `associative_scan`, unless its body is made of sums, products, extremes, `logaddexp` and
      linear recurrences of floats.
    - `index_add_` and its like on an input of 8 or 16 bits, or of floats while torch is set to be
      deterministic.
    - Ops on `uint32`, `uint64`, `complex32`, and floats under 16 bits. `float8_e4m3fn` and
      `float8_e5m2` fuse from compute capability 8.9 on.
    - An op on integers with a number that their type cannot hold, unless eager mode wraps it.
    - Ops on the result of `nonzero` and the like, or on a size given to `mark_unbacked`.
    - Copies between devices, and CPU ops in a graph that uses a GPU.
    - The one `randint` that gives a graph its seed, since only torch's own kernels can follow its
      generator in a CUDA graph.
    - Custom ops, rarer special functions, and any other op that no rule translates.
    """

    op: str
    calls: int
    reason: str
    source: Location | None


@dataclass(frozen=True)
class CompiledGraph:
    """Describes one graph that the backend compiled: its fusions, and what stayed in torch."""

    kind: str
    """This is `forward`, `backward`, `inference`, or `body`.

    A body is a branch of `torch.cond`, a part of a `while_loop` or a `nested_compile_region`.
    """
    fusions: list[Fused]
    left: list[Left]
    """Views and arithmetic on sizes run no kernel, and are not listed."""
    code: str
    """This is the Python that calls the fusions and torch."""
    uncaptured: list[Left]
    """With CUDA graphs, these calls run between them.

    They are collectives, copies between devices, control flow, Triton kernels, and ops that may
    wait for the device or have the tag `cudagraph_unsafe`.
    """
    notes: list[str]
    """This gains a sentence if a capture fails or a limit is reached."""


@dataclass(eq=False)
class Report:
    """Gains an entry whenever a graph is compiled. Pass it as `options={"report": report}`.

    A backward graph is compiled at its first call. A deep copy of a compiled model writes to the
    same report. A pickled report keeps all but each fusion's `definition` and `explain()`.
    """

    graphs: list[CompiledGraph] = field(default_factory=list)

    def __deepcopy__(self, memo: object) -> "Report":
        """The copies of a compiled model go on writing to the one report."""
        return self

    def __repr__(self) -> str:
        return "\n\n".join(map(_text, self.graphs)) or "No graph has been compiled yet."


def open_reports(given: Report | None) -> list[Report]:
    """Returns those that a new graph joins: the caller's, and the one for `FUSER_REPORT`."""
    is_asked_for = os.environ.get("FUSER_REPORT", "") not in ("", "0")
    return [report for report in (given, _printed_at_exit() if is_asked_for else None) if report]


@cache
def _printed_at_exit() -> Report:
    report = Report()
    atexit.register(lambda: print(report, file=sys.stderr))
    return report


def summarize(
    kind: str,
    calls: Sequence[FusedCall],
    refused: Mapping[Node, str],
    code: str,
    uncaptured: Sequence[tuple[Step, str]],
    notes: list[str],
) -> CompiledGraph:
    fusions: list[Fused] = []
    for call, count in Counter(calls).items():
        names = tuple(map(op_name, filter(does_work, call.region.nodes)))
        fusions.append(Fused(call.__name__, count, names, call.region.source, call))
    left = _grouped((node, why) for node, why in refused.items() if does_work(node))
    between = ((s if isinstance(s, Node) else s.nodes[-1], why) for s, why in uncaptured)
    return CompiledGraph(kind, fusions, left, code, _grouped(between), notes)


def _grouped(reasons: Iterable[tuple[Node, str]]) -> list[Left]:
    groups: dict[tuple[str, str], list[Node]] = {}
    for node, why in reasons:
        groups.setdefault((op_name(node), why), []).append(node)
    return [Left(op, len(nodes), why, source_of(nodes[0])) for (op, why), nodes in groups.items()]


def _text(graph: CompiledGraph) -> str:
    fused, left = (sum(entry.calls for entry in part) for part in (graph.fusions, graph.left))
    lines = [f"{graph.kind} graph: {fused} call(s) of fusions, {left} left to torch"]
    for fusion in graph.fusions:
        names = ", ".join(dict.fromkeys(op.split(".")[:2][-1] for op in fusion.ops))
        title = fusion.name + (f" [{fusion.plans} plans]" if fusion.plans > 1 else "")
        lines.append(f"  {fusion.calls:3} x {title}: {names}{_where(fusion.source)}")
    lines += map(_line, graph.left)
    if graph.uncaptured:
        lines += ["  between CUDA graphs:", *map(_line, graph.uncaptured)]
    return "\n".join([*lines, *(f"  {note}" for note in graph.notes)])


def _line(left: Left) -> str:
    return f"  {left.calls:3} x {left.op}: {left.reason}{_where(left.source)}"


def _where(source: Location | None) -> str:
    return f" ({source.file}:{source.line})" if source else ""
