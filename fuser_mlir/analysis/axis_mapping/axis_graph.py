"""An axis graph partitions the axes of a whole fusion into groups. `idm` shows it to users.

The graph has no rule of its own. It joins each axis with its normal form, and with what the
operand maps make of it on the neighbouring tensors. Then it closes the groups under congruence:
equal transforms of grouped inputs have grouped outputs. Equal extents alone never group.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.modes import MappingMode, normal_form
from fuser_mlir.analysis.axis_mapping.operand_map import operand_map
from fuser_mlir.analysis.axis_mapping.read_map import ReadMap, read_through
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import TensorOp, definition, domain_of
from fuser_mlir.domain.axes.iter_domain import (
    Base,
    IterDomain,
    bases,
    history,
    phantom,
    substitution,
)
from fuser_mlir.domain.axes.root import RootDomain

_MAX_CARRIED_AXES = 256
_MAX_GROWTH = 12
"""A tensor passes on only so many terms, and only those that have gained at most so many
transforms on their way. Each reshape can double both the number of terms and their size."""


class TensorAxis(NamedTuple):
    """This is an axis of a tensor or, given `operand`, of the root domain for that operand."""

    tensor: SSAValue
    axis: IterDomain
    operand: int | None = None


class AxisGraph:
    """Holds groups of axes in a union-find structure. Sibling results share their nodes."""

    def __init__(self, mode: MappingMode) -> None:
        self._mode = mode
        self._parent: dict[TensorAxis, TensorAxis] = {}

    def group(self, node: TensorAxis) -> TensorAxis:
        """Returns the member that stands for the group."""
        node = node._replace(tensor=_first_sibling(node.tensor))
        while (parent := self._parent.get(node, node)) != node:
            self._parent[node] = self._parent[parent]
            node = parent
        return node

    def are_mapped(self, first: TensorAxis, second: TensorAxis) -> bool:
        return self.group(first) == self.group(second)

    def self_mapping(self, tensor: SSAValue) -> tuple[IterDomain, IterDomain] | None:
        """Finds two logical axes of the tensor that are in one group, as in `x + transpose(x)`."""
        seen: dict[TensorAxis, IterDomain] = {}
        for axis in domain_of(tensor).logical:
            if (first := seen.setdefault(self.group(TensorAxis(tensor, axis)), axis)) != axis:
                return first, axis
        return None

    def add(self, node: TensorAxis) -> None:
        """Makes a node known to `close`, even if it stays alone in its group."""
        self.join(node, node)

    def join(self, first: TensorAxis, second: TensorAxis) -> bool:
        """Unites two groups, and returns whether they were apart."""
        first, second = self.group(first), self.group(second)
        self._parent[first] = self._parent[second] = first
        return first != second

    def close(self) -> None:
        """Joins equal transforms of grouped axes. Sharing a loop implies nothing about those."""
        transforms = [node for node in self._parent if node.axis.inputs]
        while self._mode is not MappingMode.LOOP:
            seen: dict[object, TensorAxis] = {}
            joined = [self.join(seen.setdefault(self._signature(n), n), n) for n in transforms]
            if not any(joined):
                return

    def _signature(self, node: TensorAxis) -> object:
        axis = node.axis
        sources = (self.group(node._replace(axis=source)) for source in axis.arguments)
        return type(axis), axis.parameters, *sources


def axis_graph(fusion: Subgraph, mode: MappingMode) -> AxisGraph:
    """Builds the graph for any mode but `LOOP`, which `loop_nest.loop_graph` builds."""
    builder = _GraphBuilder(mode)
    for tensor in (*fusion.inputs, *(op.result for op in fusion.ops)):
        domain = domain_of(tensor)
        for axis in (*domain.logical, *domain.loop, *domain.memory_order):
            builder.add(tensor, axis)
    edges = [(op, position) for op in fusion.ops for position in range(len(op.operands))]
    for edge in edges:
        builder.align(*edge)
    # Where terms are compared as they are written, congruence finds all that carrying them would.
    if mode is MappingMode.ALMOST_EXACT:
        for edge in reversed(edges):
            builder.read(*edge)
    if mode is MappingMode.PERMISSIVE:
        for edge in reversed(edges):
            builder.read(*edge)
            builder.replay(*edge, on_operand=True)
        for edge in edges:
            builder.replay(*edge, on_operand=False)
    builder.graph.close()
    return builder.graph


class _GraphBuilder:
    def __init__(self, mode: MappingMode) -> None:
        self.graph, self._mode = AxisGraph(mode), mode
        self._terms: dict[SSAValue, dict[IterDomain, int]] = defaultdict(dict)
        """These are each tensor's axes, then the terms carried to it, each with its growth."""

    def add(self, tensor: SSAValue, axis: IterDomain, growth: int = 0) -> TensorAxis:
        """Adds an axis and its ancestors, each in one group with its normal form."""
        terms = self._terms[_first_sibling(tensor)]
        for term in () if axis in terms else history([axis]):
            if term not in terms:
                terms[term] = growth
                form = term if term.is_broadcast else normal_form(term, self._mode) or term
                self.graph.join(TensorAxis(tensor, term), self.add(tensor, form, growth))
        return TensorAxis(tensor, axis)

    def align(self, op: TensorOp, position: int) -> None:
        """Joins the result and an operand by way of the root domain."""
        maps, result, join = operand_map(op, position), op.result, self.graph.join
        for axis, term in maps.derivation.items():
            if term is not None:
                for step in history([term]):
                    self.graph.add(TensorAxis(result, step, position))
                join(TensorAxis(result, axis), TensorAxis(result, term, position))
        resolves = self._mode in (MappingMode.BROADCAST, MappingMode.PERMISSIVE)
        for root_axis, axis in maps.alignment.items():
            if resolves or not maps.resolves_broadcast(root_axis):
                join(
                    TensorAxis(op.operands[position], axis), TensorAxis(result, root_axis, position)
                )

    def read(self, op: TensorOp, position: int) -> None:
        """Joins each axis of the result with the term that inlining compares it by."""
        logical = op.type.logical
        read = ReadMap(logical, read_through(op, position, logical))
        for axis in self._carried(op.result):
            term = read.carry(axis)
            repeats = any(step.is_broadcast and step.extent != 1 for step in history([term]))
            if read.preserves(axis) and (self._mode is MappingMode.PERMISSIVE or not repeats):
                self._join(op.result, axis, op.operands[position], term)

    def replay(self, op: TensorOp, position: int, on_operand: bool) -> None:
        """Joins each axis on one side of an op with the term that propagation gives the other."""
        maps, operand = operand_map(op, position), op.operands[position]
        source, target = (op.result, operand) if on_operand else (operand, op.result)
        rebuild = substitution(maps.to_operand if on_operand else maps.to_result)
        for axis in () if maps.resizes else self._carried(source):
            self._join(source, axis, target, rebuild(axis))

    def _carried(self, tensor: SSAValue) -> list[IterDomain]:
        terms = islice(self._terms[_first_sibling(tensor)].items(), _MAX_CARRIED_AXES)
        return [term for term, growth in terms if growth <= _MAX_GROWTH and not _is_phantom(term)]

    def _join(
        self, tensor: SSAValue, axis: IterDomain, neighbour: SSAValue, term: IterDomain | None
    ) -> None:
        if term is not None and not _is_phantom(term):
            gained = max(len(history([term])) - len(history([axis])), 0)
            growth = self._terms[_first_sibling(tensor)][axis] + gained
            self.graph.join(TensorAxis(tensor, axis), self.add(neighbour, term, growth))


def _is_phantom(term: IterDomain) -> bool:
    """Returns whether a term stands for no axis of its tensor, so that it can group nothing."""
    return term.is_broadcast and any(base == phantom(base.extent) for base in bases([term]))


def _first_sibling(tensor: SSAValue) -> SSAValue:
    return op.result if (op := definition(tensor)) else tensor


def shown_root(tensor: SSAValue) -> RootDomain | None:
    """Returns the root domain, if the logical axes are a transform or a permutation of it."""
    op = definition(tensor)
    if op is None or not op.operands:
        return None
    root = op.root(0)
    derived = [axis for axis in root.logical if axis is not None]
    positions = [axis.position for axis in derived if isinstance(axis, Base)]
    return None if len(positions) == len(derived) and positions == sorted(positions) else root
