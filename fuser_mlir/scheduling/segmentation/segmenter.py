"""Partitions a fusion into groups that one scheduler each accepts.

Only *anchors* can lie on a boundary: reductions, outputs, markers, and values that are used several
times and are too costly to recompute. Every other op is copied into each group that needs it, so a
boundary never falls on a widening cast or a broadcast. Groups start as one anchor each and are
merged greedily, in topological order: first along edges, then side by side if they share an input.
A merge that the cost model expects to slow them down is left out.

A chain of products is merged at once, since no scheduler takes a part of it.
A matrix product first takes its elementwise consumers, which cost it little. It takes reductions
and producers last, if they have found no better company. Any other standalone op, such as
attention, keeps a group to itself. Groups with in-place updates run last, so nothing may depend
on them, unless the updates only end a reduction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from xdsl.ir import SSAValue

from fuser_mlir.analysis.chains import Chain, marked_chains
from fuser_mlir.analysis.evaluations import FORKING_OPS
from fuser_mlir.analysis.scaled_blocks import adds_blocks, scaled_blocks
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.traffic import varying_axes
from fuser_mlir.analysis.updates import are_epilogues
from fuser_mlir.analysis.views import strided_view, view_chain
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    BroadcastOp,
    CastOp,
    CollectiveOp,
    ConstantOp,
    ContractOp,
    ElementwiseOp,
    GatherOp,
    IotaOp,
    LibraryOp,
    ProductOp,
    ReduceOp,
    ReshapeOp,
    ScatterIntoOp,
    SegmentSetOp,
    SliceOp,
    SlicesOp,
    SortOp,
    StandaloneOp,
    TensorOp,
    TensorType,
    UpdateOp,
    type_of,
)
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.scheduling.common.scheduler import MAX_RESHAPES, MAX_WORK, Candidate, Refusal
from fuser_mlir.scheduling.common.window_cuts import window_cuts
from fuser_mlir.scheduling.schedulers.in_place import InPlaceScheduler
from fuser_mlir.scheduling.schedulers.registry import ask_schedulers
from fuser_mlir.scheduling.schedulers.window import wasted_windows
from fuser_mlir.scheduling.segmentation.merge_costs import by_itself, is_near_floor, slowdown
from fuser_mlir.target.device import Device

_MARKERS = (SegmentSetOp, ScatterIntoOp)
"""Whatever reads the result of such an op runs in a later kernel."""
_MAX_RECOMPUTED_MATH = 8
_MAX_RECOMPUTED_FORKS = 3
"""Each of these ops can double the evaluations of the ops before it."""
_NEIGHBOURS_TRIED = 4


@dataclass(eq=False)
class _Group:
    anchors: set[TensorOp]
    ops: set[TensorOp]
    producers: set[_Group] = field(default_factory=set)
    consumers: set[_Group] = field(default_factory=set)
    has_product: bool = False
    estimate: tuple[float, Mapping[str, int]] | None = None
    """This is its time as a segment, with the sizes for which that holds."""


def segment(fusion: Subgraph, sizes: Sizes, device: Device) -> list[Subgraph]:
    """Returns the segments, in an order in which they can run."""
    if not fusion.ops:
        return []
    computed = Subgraph(fusion.ops, [value for value in fusion.outputs if fusion.definition(value)])
    whole = Candidate(computed, sizes, device)
    if not _must_be_divided(fusion) and (time := _microseconds(whole)) is not None:
        if is_near_floor(whole, time):
            return [computed]
        parts = _Segmenter(computed, sizes.supposing(whole.values), device).run()
        if len(parts) == 1 or not slowdown(whole, time, (by_itself(p, whole) for p in parts)):
            return [computed]
    return _Segmenter(computed, sizes, device).run()


def reads_a_marker(fusion: Subgraph) -> bool:
    return any(isinstance(op, _MARKERS) and fusion.uses(op.result) for op in fusion.ops)


def _must_be_divided(fusion: Subgraph) -> bool:
    return reads_a_marker(fusion) or bool(
        fusion.standalone_ops or fusion.updates or fusion.products
    )


def _microseconds(candidate: Candidate) -> float | None:
    """Estimates the time as one segment, if it may be one."""
    if candidate.is_too_large() or wasted_windows(candidate):
        return None
    best = ask_schedulers(candidate).best
    return best and best.microseconds


def _find_anchors(fusion: Subgraph, sizes: Sizes) -> dict[TensorOp, set[TensorOp]]:
    """Maps each anchor to the ops that compute it from inputs and other anchors."""
    stored = {*fusion.output_ops, *_library_sources(fusion, sizes), *window_cuts(fusion)}
    stored.update(v.owner for op in fusion.ops if isinstance(op, CollectiveOp) for v in op.operands)
    anchors: dict[TensorOp, set[TensorOp]] = {}
    cones: dict[object, set[TensorOp]] = {}
    for op in fusion.ops:
        cone = {op}.union(*(cones.get(operand.owner, ()) for operand in op.operands))
        shared = len({user for user, _ in fusion.uses(op.result)}) > 1
        if (
            op in stored
            or (
                isinstance(op, AccumulatingOp | SegmentSetOp | StandaloneOp)
                and not scaled_blocks(op)
            )
            or (isinstance(op, SliceOp) and isinstance(op.operands[0].owner, SortOp))
            or len(cone) > MAX_WORK // 4
            or (isinstance(op, ReshapeOp) and _count(ReshapeOp, cone) >= MAX_RESHAPES)
            or (shared and _is_costly(op, cone))
            or _ends_an_epilogue(op, cone, fusion)
            or _finishes_sums(op, cone, fusion)
            or _joins_products(op, cone, fusion)
        ):
            anchors[op] = cone
        else:
            cones[op] = cone
    return anchors


def _library_sources(fusion: Subgraph, sizes: Sizes) -> Iterator[object]:
    """Yields the ops whose results library calls and products read, directly or through views."""
    outputs = set(fusion.outputs)
    for op in fusion.ops:
        for operand in op.operands if isinstance(op, LibraryOp | ProductOp) else ():
            source, views = view_chain(operand)
            if isinstance(op, ContractOp) and isinstance(source.owner, SlicesOp):
                operand = source.owner.operands[0]
                source, views = view_chain(operand)
            while stored := [view for view in views if view.result in outputs]:
                source, views = stored[0].result, views[views.index(stored[0]) + 1 :]
            if not views:
                yield None if isinstance(source.owner, ConstantOp) else source.owner
            elif isinstance(source.type, TensorType) and strided_view(source, views, sizes):
                yield source.owner
            else:
                yield operand.owner


def _is_costly(op: TensorOp, cone: set[TensorOp]) -> bool:
    """Returns whether recomputing an op takes much math, or reads far more than it produces."""
    if _count(ElementwiseOp, cone) > _MAX_RECOMPUTED_MATH:
        return True
    if sum(isinstance(member, FORKING_OPS) for member in cone) > _MAX_RECOMPUTED_FORKS:
        return True
    sources = {value for member in cone for value in member.operands if value.owner not in cone}
    as_large = (value for value in sources if varying_axes(value) >= varying_axes(op.result))
    read = sum(type_of(value).dtype.itemsize for value in as_large)
    return read > 2 * op.type.dtype.itemsize


def _ends_an_epilogue(op: TensorOp, cone: set[TensorOp], fusion: Subgraph) -> bool:
    """Returns whether math on a reduction's result is broadcast here, and would be repeated."""
    return (
        isinstance(op, ElementwiseOp)
        and any(isinstance(value.owner, ReduceOp) for member in cone for value in member.operands)
        and any(_reaches_larger(result, fusion) for result in op.results)
    )


def _finishes_sums(op: TensorOp, cone: set[TensorOp], fusion: Subgraph) -> bool:
    """Returns whether a contraction's wide sums are rounded here, or are about to be gathered."""
    if not fusion.products or not isinstance(op, CastOp | ElementwiseOp):
        return False
    is_gathered = any(isinstance(user, GatherOp) and not n for user, n in fusion.uses(op.result))
    if not is_gathered and not (isinstance(op, CastOp) and op.type.dtype.itemsize < 4):
        return False
    sources = (value.owner for member in cone for value in member.operands)
    return any(isinstance(source, TensorOp) and _holds_sums(source) for source in sources)


def _joins_products(op: TensorOp, cone: set[TensorOp], fusion: Subgraph) -> bool:
    """Returns whether a reduction's terms come from several products, and so are less to store."""
    is_reduced = any(isinstance(user, ReduceOp) for user, _ in fusion.uses(op.result))
    if len(fusion.products) < 2 or not is_reduced or not isinstance(op, ElementwiseOp):
        return False
    return (
        len({v for member in cone for v in member.operands if isinstance(v.owner, ProductOp)}) > 1
    )


def _holds_sums(op: TensorOp) -> bool:
    is_rounding = isinstance(op, CastOp) and isinstance(op.operands[0].owner, ContractOp)
    return is_rounding or adds_blocks(op) or (isinstance(op, ContractOp) and not scaled_blocks(op))


def _reaches_larger(value: SSAValue, fusion: Subgraph) -> bool:
    return any(
        varying_axes(user.result) > varying_axes(value)
        or (isinstance(user, BroadcastOp) and _reaches_larger(user.result, fusion))
        for user, _ in fusion.uses(value)
    )


def _count(kind: type[TensorOp], ops: Iterable[TensorOp]) -> int:
    return sum(isinstance(op, kind) for op in ops)


class _Segmenter:
    def __init__(self, fusion: Subgraph, sizes: Sizes, device: Device) -> None:
        self.fusion, self.sizes, self.device = fusion, sizes, device
        self.outputs = set(fusion.outputs)
        self.position = {op: position for position, op in enumerate(fusion.ops)}
        self.group_of: dict[TensorOp, _Group] = {}
        groups: dict[object, _Group] = {}
        for op, cone in _find_anchors(fusion, sizes).items():
            key = op.call if isinstance(op, LibraryOp) else op
            group = self.group_of[op] = groups.setdefault(key, _Group(set(), set()))
            group.anchors.add(op)
            group.ops |= cone
            group.has_product = any(isinstance(member, ProductOp) for member in cone)
        self.readers: dict[SSAValue, list[TensorOp]] = {}
        """This maps each input, and each anchor's result, to the anchors that are computed from it.
        """
        self.counters: dict[SSAValue, list[TensorOp]] = {}
        """This does the same for each iota that an anchor without any inputs is computed from."""
        for anchor, group in self.group_of.items():
            view = self._view(group.ops, [])
            for iota in (op for op in view.ops if isinstance(op, IotaOp) and not view.inputs):
                self.counters.setdefault(iota.result, []).append(anchor)
            for value in view.inputs:
                self.readers.setdefault(value, []).append(anchor)
                if source := fusion.definition(value):
                    group.producers.add(self.group_of[source])
                    self.group_of[source].consumers.add(group)
        # Devices may segment differently, but must meet in the same order.
        collectives = [self.group_of[op] for op in fusion.ops if isinstance(op, CollectiveOp)]
        for earlier, later in pairwise(collectives):
            later.producers.add(earlier)
            earlier.consumers.add(later)
        self.refused: set[frozenset[_Group]] = set()
        self.slower: set[frozenset[_Group]] = set()

    def run(self) -> list[Subgraph]:
        for pair in pairwise(self.fusion.updates):
            self._try_merge(*pair)
        for chain in marked_chains(self.fusion.ops):
            self._merge_chain(chain)
        rounds = (self._edges, self._neighbours, self._edges)
        self._merge_all(self._edges, self._is_elementwise_epilogue)
        for pairs in rounds:
            self._merge_all(pairs, lambda a, b: not self._has_product(a, b))
        self.refused -= self.slower  # products ask about sizes, which sharpens the estimates
        for pairs in rounds if self.fusion.products else ():
            self._merge_all(pairs, lambda a, b: True)
        return [self._segment(group.anchors, group.ops) for group in self._in_order()]

    def _merge_chain(self, chain: Chain) -> None:
        """A chain cannot store a mask or a bias that others read too, so it loads that instead."""
        members = (*chain.firsts, *chain.ops, *chain.row_sums, *chain.seconds)
        anchors = [op for op in members if op in self.group_of]
        if not self._try_merge(*anchors):
            of_scores = {*chain.firsts, *self.fusion.downstream_of(chain.firsts)}
            self._try_merge(*(op for op in anchors if op in of_scores))

    def _merge_all(
        self,
        pairs: Callable[[], Iterable[tuple[TensorOp, TensorOp]]],
        is_due: Callable[[TensorOp, TensorOp], bool],
    ) -> None:
        while sum(is_due(a, b) and self._try_merge(a, b) for a, b in pairs()):
            pass

    def _has_product(self, *anchors: TensorOp) -> bool:
        return any(self.group_of[anchor].has_product for anchor in anchors)

    def _is_elementwise_epilogue(self, source: TensorOp, reader: TensorOp) -> bool:
        return self._has_product(source) and not isinstance(reader, AccumulatingOp | StandaloneOp)

    def _edges(self) -> Iterator[tuple[TensorOp, TensorOp]]:
        """Yields producers with their consumers.

        The widest values cost most to store, and go first.
        """
        edges = [
            (-varying_axes(value), self.position[reader], self.position[source], source, reader)
            for value, readers in self.readers.items()
            if (source := self.fusion.definition(value))
            for reader in readers
        ]
        return ((source, reader) for *_, source, reader in sorted(edges, key=lambda e: e[:3]))

    def _neighbours(self) -> Iterator[tuple[TensorOp, TensorOp]]:
        """Yields pairs of anchors that read the same tensor, or that count the same positions."""
        for value, readers in (self.readers | self.counters).items():
            for position, reader in enumerate(readers if varying_axes(value) else ()):
                yield from (
                    (other, reader)
                    for other in readers[max(position - _NEIGHBOURS_TRIED, 0) : position]
                )

    def _try_merge(self, *anchors: TensorOp) -> bool:
        parts = frozenset(self.group_of[anchor] for anchor in anchors)
        if len(parts) == 1 or parts in self.refused:
            return False
        merged = _Group(
            set[TensorOp]().union(*(part.anchors for part in parts)),
            set[TensorOp]().union(*(part.ops for part in parts)),
            set[_Group]().union(*(part.producers for part in parts)) - parts,
            set[_Group]().union(*(part.consumers for part in parts)) - parts,
            any(part.has_product for part in parts),
        )
        if (
            len(merged.ops) > MAX_WORK
            or any(isinstance(op, StandaloneOp) and not isinstance(op, ProductOp) for op in anchors)
            or not self._keeps_updates_safe(merged, not merged.consumers)
            or self._crosses_marker(merged)
            or any(self._has_indirect_path(parts, target) for target in parts)
            or not self._pays(merged, list(dict.fromkeys(map(self.group_of.__getitem__, anchors))))
        ):
            self.refused.add(parts)
            return False
        for producer in merged.producers:
            producer.consumers = (producer.consumers - parts) | {merged}
        for consumer in merged.consumers:
            consumer.producers = (consumer.producers - parts) | {merged}
        self.group_of.update(dict.fromkeys(merged.anchors, merged))
        return True

    def _pays(self, merged: _Group, parts: Sequence[_Group]) -> bool:
        candidate = Candidate(self._segment(merged.anchors, merged.ops), self.sizes, self.device)
        if (time := _microseconds(candidate)) is None:
            return False
        merged.estimate = time, candidate.values
        if slowdown(candidate, time, (self._estimate(part, candidate) for part in parts)):
            self.slower.add(frozenset(parts))
            return False
        return True

    def _estimate(self, part: _Group, merged: Candidate) -> float:
        if part.estimate is None or part.estimate[1] != merged.values:
            time = by_itself(self._segment(part.anchors, part.ops), merged)
            part.estimate = time, merged.values
        return part.estimate[0]

    def _keeps_updates_safe(self, group: _Group, is_sink: bool) -> bool:
        """Updates that end no reduction keep their order, and need the scheduler made for them."""
        has_updates = any(isinstance(op, UpdateOp) for op in group.anchors)
        if not has_updates or are_epilogues(group.anchors, self.fusion):
            return True
        positions = [
            position
            for position, update in enumerate(self.fusion.updates)
            if update in group.anchors
        ]
        if not is_sink or positions[-1] - positions[0] >= len(positions):
            return False
        candidate = Candidate(self._segment(group.anchors, group.ops), self.sizes, self.device)
        if any(
            candidate.fusion.uses(earlier.target) for earlier in self.fusion.updates[: positions[0]]
        ):
            return False
        return not isinstance(InPlaceScheduler().propose(candidate), Refusal)

    def _crosses_marker(self, group: _Group) -> bool:
        markers = (op for op in group.anchors if isinstance(op, _MARKERS))
        return any(not group.anchors.isdisjoint(self.readers.get(op.result, ())) for op in markers)

    def _has_indirect_path(self, parts: frozenset[_Group], target: _Group) -> bool:
        """Returns whether a path leads from another part to the target through a third group."""
        sources = {part for part in parts if part is not target and part.consumers - parts}
        pending = list(target.producers - parts)
        seen = set(pending)
        while pending and sources:
            producers = pending.pop().producers
            if not sources.isdisjoint(producers):
                return True
            pending += producers - seen
            seen |= producers
        return False

    def _view(self, ops: Iterable[TensorOp], outputs: list[SSAValue]) -> Subgraph:
        return Subgraph(sorted(ops, key=self.position.__getitem__), outputs)

    def _segment(self, anchors: set[TensorOp], ops: set[TensorOp]) -> Subgraph:
        outputs: list[SSAValue] = [
            value
            for anchor in sorted(anchors, key=self.position.__getitem__)
            for value in anchor.results
            if value in self.outputs or not anchors.issuperset(self.readers.get(value, ()))
        ]
        return self._view(ops, outputs)

    def _priority(self, group: _Group) -> tuple[bool, int]:
        """Returns a sort key for program order, but with the updates last."""
        updates = [op for op in group.anchors if isinstance(op, UpdateOp)]
        updates = [] if are_epilogues(group.anchors, self.fusion) else updates
        return bool(updates), min(self.position[op] for op in updates or group.anchors)

    def _in_order(self) -> list[_Group]:
        """Orders the groups depth first, so that an intermediate is consumed while it is fresh."""
        first = {group: self._priority(group) for group in set(self.group_of.values())}
        done: dict[_Group, None] = {}
        pending = sorted(first, key=first.__getitem__, reverse=True)
        while pending:
            waiting = [group for group in pending[-1].producers if group not in done]
            if waiting:
                pending += sorted(waiting, key=first.__getitem__, reverse=True)
            else:
                done[pending.pop()] = None
        return list(done)
