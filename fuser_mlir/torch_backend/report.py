"""Reports what became of each graph: its fusions, and what stayed in torch and why."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from torch.fx import Node

from fuser_mlir.errors import FuserError, Location
from fuser_mlir.explanation import Explanation
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.torch_backend.fused_call import FusedCall
from fuser_mlir.torch_backend.nodes import does_work, op_name, source_of
from fuser_mlir.torch_backend.regions import Step


@dataclass(frozen=True)
class Fused:
    """Describes a fusion. Equal regions, as in a model's layers, share one."""

    name: str
    calls: int
    ops: tuple[str, ...]
    source: Location | None
    _call: FusedCall | None = field(repr=False)

    @property
    def definition(self) -> FusionDefinition:
        return self._live_call().definition

    def explain(self) -> Explanation:
        """Explains the fusion for sample inputs of the sizes that were traced."""
        return self.definition.explain(self._live_call().sample_inputs())

    def __reduce__(self) -> tuple[object, ...]:
        """Drops the traced graph, which cannot be pickled along with a compiled model's options."""
        return Fused, (self.name, self.calls, self.ops, self.source, None)

    def _live_call(self) -> FusedCall:
        if self._call is None:
            raise FuserError(f"{self.name} has no definition, since its report was pickled")
        return self._call


@dataclass(frozen=True)
class Left:
    """Counts the calls of an op that stayed in torch for one reason. The source is the first's."""

    op: str
    calls: int
    reason: str
    source: Location | None


@dataclass(frozen=True)
class CompiledGraph:
    kind: str
    """This is `forward`, `backward`, `inference`, or `body` for a graph that another one calls."""
    fusions: list[Fused]
    left: list[Left]
    """Views and arithmetic on sizes run no kernel, and are not listed."""
    code: str
    """This is the Python that calls the fusions and torch."""
    uncaptured: list[Left]
    """With CUDA graphs, these calls run between them."""
    notes: list[str]
    """This gains a sentence if a capture fails or a limit is reached."""


@dataclass(eq=False)
class Report:
    """Gains an entry whenever a graph is compiled. Pass it as `options={"report": report}`."""

    graphs: list[CompiledGraph] = field(default_factory=list)

    def __deepcopy__(self, memo: object) -> "Report":
        """The copies of a compiled model go on writing to the one report."""
        return self

    def __repr__(self) -> str:
        return "\n\n".join(map(_text, self.graphs)) or "No graph has been compiled yet."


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
        lines.append(f"  {fusion.calls:3} x {fusion.name}: {names}{_where(fusion.source)}")
    lines += map(_line, graph.left)
    if graph.uncaptured:
        lines += ["  between CUDA graphs:", *map(_line, graph.uncaptured)]
    return "\n".join([*lines, *(f"  {note}" for note in graph.notes)])


def _line(left: Left) -> str:
    return f"  {left.calls:3} x {left.op}: {left.reason}{_where(left.source)}"


def _where(source: Location | None) -> str:
    return f" ({source.file}:{source.line})" if source else ""
