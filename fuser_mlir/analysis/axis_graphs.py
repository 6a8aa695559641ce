"""The axis graphs: partitions of all axes into groups that walk over the same thing.

Every graph is closed under one rule: equal transforms of grouped inputs have grouped outputs.
Equal extents alone never group.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.dialects.fuser import TensorOp, definition, domain_of
from fuser_mlir.domain.axes.iter_domain import Base, IterDomain, Merge, Resize, Skew, Split, history
from fuser_mlir.domain.axes.root import RootDomain
from fuser_mlir.domain.axes.tensor_domain import TensorDomain


class MappingMode(Enum):
    EXACT = "exact"
    """Producers with consumers and siblings, but no broadcast with what resolves it."""
    ALMOST_EXACT = "almost_exact"
    """Exact, and across merges with an extent of 1 and splits that leave an axis whole."""
    BROADCAST = "broadcast"
    """Exact, and broadcasts with what resolves them."""
    PERMISSIVE = "permissive"
    """Broadcast, and across merges with a broadcast that the tensor on the other side lacks."""
    LOOP = "loop"
    """The loop axes that inlining ties to one loop."""


class TensorAxis(NamedTuple):
    """An axis of a tensor or, given `operand`, of the root domain that lines up with that."""

    tensor: SSAValue
    axis: IterDomain
    operand: int | None = None


class AxisGraph:
    def __init__(self, mode: MappingMode) -> None:
        self._mode = mode
        self._parent: dict[TensorAxis, TensorAxis] = {}

    @staticmethod
    def of(fusion: Fusion, mode: MappingMode) -> AxisGraph:
        graph = AxisGraph(mode)
        if mode is MappingMode.LOOP:
            graph._tie_loops(fusion, AxisGraph.of(fusion, MappingMode.PERMISSIVE))
            return graph
        for tensor in (*fusion.inputs, *(result for op in fusion.ops for result in op.results)):
            graph._add_domain(tensor, domain_of(tensor))
        for op in fusion.ops:
            graph._add_op(op)
        graph._close()
        return graph

    @staticmethod
    def within(tensor: SSAValue, domain: TensorDomain, mode: MappingMode) -> AxisGraph:
        """The graph of one tensor, which relates its loop domain to its allocation domain."""
        graph = AxisGraph(mode)
        graph._add_domain(tensor, domain)
        graph._close()
        return graph

    def group(self, node: TensorAxis) -> TensorAxis:
        """The member that stands for the group."""
        while (parent := self._parent.get(node, node)) != node:
            self._parent[node] = self._parent[parent]
            node = parent
        return node

    def are_mapped(self, first: TensorAxis, second: TensorAxis) -> bool:
        return self.group(first) == self.group(second)

    def map(self, first: TensorAxis, second: TensorAxis) -> None:
        """Joins two groups, and then all that this implies."""
        self._join(first, second)
        if self._mode is not MappingMode.LOOP:
            self._close()

    def self_mapping(self, tensor: SSAValue) -> tuple[IterDomain, IterDomain] | None:
        """Two logical axes of the tensor that are in one group, as in `x + transpose(x)`."""
        seen: dict[TensorAxis, IterDomain] = {}
        for axis in domain_of(tensor).logical:
            if (first := seen.setdefault(self.group(TensorAxis(tensor, axis)), axis)) != axis:
                return first, axis
        return None

    def _join(self, first: TensorAxis, second: TensorAxis) -> bool:
        for node in (first, second):
            self._parent.setdefault(node, node)
        first, second = self.group(first), self.group(second)
        self._parent[second] = first
        return first != second

    def _add(self, tensor: SSAValue, axes: Iterable[IterDomain], operand: int | None) -> None:
        for axis in history(axes):
            node = TensorAxis(tensor, axis, operand)
            self._parent.setdefault(node, node)
            if self._mode is MappingMode.ALMOST_EXACT and (same := _unchanged_source(axis)):
                self._join(node._replace(axis=same), node)

    def _add_domain(self, tensor: SSAValue, domain: TensorDomain) -> None:
        self._add(tensor, (*domain.logical, *domain.loop, *domain.memory_order), None)

    def _add_op(self, op: TensorOp) -> None:
        result, logical = op.result, op.type.logical
        for sibling in op.results[1:]:
            for axis in logical:
                self._join(TensorAxis(result, axis), TensorAxis(sibling, axis))
        resolves = self._mode in (MappingMode.BROADCAST, MappingMode.PERMISSIVE)
        for position, operand in enumerate(op.operands):
            root = op.root(position)
            made = {r: axis for r, axis in zip(root.logical, logical, strict=True) if r is not None}
            self._add(result, (*root.axes, *made), position)
            for own, axis in made.items():
                self._join(TensorAxis(result, axis), TensorAxis(result, own, position))
            visible = op.operand_type(position).visible
            for own, axis in zip(root.axes, visible, strict=True):
                if resolves or axis.is_broadcast == made.get(own, axis).is_broadcast:
                    self._join(TensorAxis(operand, axis), TensorAxis(result, own, position))
            if self._mode is MappingMode.PERMISSIVE:
                added = (a for r, a in zip(root.logical, logical, strict=True) if r is None)
                dropped = set(root.axes).difference(history(made))
                self._forward(result, added if visible else ())
                self._forward(operand, (visible[own.position] for own in dropped))

    def _forward(self, tensor: SSAValue, unmatched: Iterable[IterDomain]) -> None:
        """A merge with a broadcast that only this tensor has stands for its other input."""
        lacking = {axis for axis in unmatched if axis.is_broadcast}
        for axis in history(domain_of(tensor).loop):
            others = [source for source in axis.inputs if source not in lacking]
            if axis.inputs and not others:
                lacking.add(axis)
            elif len(others) < len(axis.inputs):
                self._join(TensorAxis(tensor, others[0]), TensorAxis(tensor, axis))

    def _close(self) -> None:
        transforms = [node for node in self._parent if node.axis.inputs]
        while True:
            seen: dict[object, TensorAxis] = {}
            joined = [self._join(seen.setdefault(self._recipe(n), n), n) for n in transforms]
            if not any(joined):
                return

    def _recipe(self, node: TensorAxis) -> object:
        axis = node.axis
        sources = (self.group(node._replace(axis=source)) for source in axis.arguments)
        return type(axis), _parameters(axis), *sources

    def _tie_loops(self, fusion: Fusion, permissive: AxisGraph) -> None:
        for op in fusion.ops:
            domain = domain_of(op.result)
            for sibling in op.results:
                for axis in domain.loop:
                    self._join(TensorAxis(op.result, axis), TensorAxis(sibling, axis))
            for reader in _readers(fusion, op.results) if domain.inline else ():
                for axis, theirs in zip(
                    domain.loop[: domain.inline], domain_of(reader).loop, strict=False
                ):
                    pair = TensorAxis(op.result, axis), TensorAxis(reader, theirs)
                    if permissive.are_mapped(*pair):
                        self._join(*pair)


def shown_root(tensor: SSAValue) -> RootDomain | None:
    """The root domain, if the logical axes are a transform or a permutation of it."""
    op = definition(tensor)
    if op is None or not op.operands:
        return None
    root = op.root(0)
    made = [axis for axis in root.logical if axis is not None]
    positions = [axis.position for axis in made if isinstance(axis, Base)]
    return None if len(positions) == len(made) and positions == sorted(positions) else root


def _readers(fusion: Fusion, tensors: Sequence[SSAValue]) -> Iterator[SSAValue]:
    """The consumers, and those beyond any that has no loops of its own."""
    pending = [op for tensor in tensors for op, _ in fusion.uses(tensor)]
    seen = set(pending)
    while pending:
        yield (result := pending.pop().result)
        if not domain_of(result).is_scheduled:
            further = {op for op, _ in fusion.uses(result)} - seen
            seen |= further
            pending += further


def _parameters(axis: IterDomain) -> tuple[object, ...]:
    match axis:
        case Split():
            return axis.factor, axis.by_outer, axis.is_inner
        case Resize():
            return axis.left, axis.right
        case Skew():
            return axis.stride, axis.width
    return ()


def _unchanged_source(axis: IterDomain) -> IterDomain | None:
    """The input whose index a trivial transform passes on."""
    if isinstance(axis, Merge) and 1 in (axis.outer.extent, axis.inner.extent):
        return axis.outer if axis.inner.extent == 1 else axis.inner
    if isinstance(axis, Split) and axis.extent == axis.source.extent != 1:
        return axis.source if axis.parts[not axis.is_inner].extent == 1 else None
    return None
