"""`idm`: the axis graphs of a definition, as a script sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fuser_mlir.analysis.axis_mapping.axis_graph import AxisGraph, TensorAxis, axis_graph
from fuser_mlir.analysis.axis_mapping.modes import MappingMode
from fuser_mlir.analysis.loop_nest import loop_graph
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.frontend.enums import IdMappingMode, supported
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values.iter_domain import IterDomain

if TYPE_CHECKING:
    from fuser_mlir.frontend.fusion import graph as public

__all__ = ["IdModel", "ValGraph"]


class ValGraph:
    """Groups of axes. It is its own collection of disjoint sets."""

    def __init__(self, graph: AxisGraph) -> None:
        self._graph = graph

    def map_vals(self, val0: IterDomain, val1: IterDomain) -> None:
        """Joins the groups of two axes, and those of equal transforms of them."""
        self._graph.join(_node(val0), _node(val1))
        self._graph.close()

    def disjoint_val_sets(self) -> ValGraph:
        """Returns the graph itself, whose `strict_are_mapped` compares two axes."""
        return self

    def strict_are_mapped(self, entry0: IterDomain, entry1: IterDomain) -> bool:
        """Tells whether two axes are in one group."""
        return self._graph.are_mapped(_node(entry0), _node(entry1))


class IdModel:
    """Each graph shows the schedule as it is when the graph is built."""

    @reports_errors
    def __init__(
        self,
        fusion: public.Fusion,
        build_graphs: bool = False,
        allow_self_mapping: bool = True,
        validate: bool = False,
    ) -> None:
        """`validate` has nothing to check: there is no second model to compare with."""
        self._function = fusion._recording.function
        self._graphs: dict[MappingMode, ValGraph] = {}
        for mode in IdMappingMode if build_graphs else ():
            self.maybe_build_graph(mode)
        if not allow_self_mapping:
            self._refuse_self_mapping()

    def maybe_build_graph(self, mode: IdMappingMode) -> ValGraph:
        """Returns the groups of axes in this mode, which are built on first use."""
        chosen = supported(mode, IdMappingMode, {known.value: known for known in MappingMode})
        if chosen not in self._graphs:
            fusion = Subgraph.of(self._function)
            graph = loop_graph(fusion) if chosen is MappingMode.LOOP else axis_graph(fusion, chosen)
            self._graphs[chosen] = ValGraph(graph)
        return self._graphs[chosen]

    def _refuse_self_mapping(self) -> None:
        exact, fusion = (
            self.maybe_build_graph(IdMappingMode.exact)._graph,
            Subgraph.of(self._function),
        )
        for tensor in (*fusion.inputs, *(op.result for op in fusion.ops)):
            if pair := exact.self_mapping(tensor):
                raise schedule_error(tensor, "its axes {} and {} map to each other".format(*pair))


def _node(axis: IterDomain) -> TensorAxis:
    if not isinstance(axis, IterDomain):
        raise TypeError(f"expected an IterDomain, not {axis!r}")
    return axis._node()
