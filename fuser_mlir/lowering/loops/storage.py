"""Decides where each stored tensor lives, and at which indices stages write and read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.modes import MappingMode, find_axis
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import AccumulatingOp, ContractOp, describe
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.indexing import Indexer
from fuser_mlir.domain.axes.iter_domain import (
    AxisMap,
    Base,
    IterDomain,
    Merge,
    Resize,
    Swizzle,
    bases,
    history,
    substitution,
)
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType, ParallelType, uncovered
from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.loops.elements import Element
from fuser_mlir.target.device import WARP

_NEEDS = {"warp": "shared memory", "block": "shared memory", "grid": "global memory"}


@dataclass
class Storage:
    stage: Stage
    memory: MemoryType
    buffers: Sequence[SSAValue]
    """There is a buffer for each result, and then one for each further accumulator."""
    counters: Mapping[int, Expr]
    """This maps the position of each shared loop, and of each parallel axis, to its counter."""

    @property
    def on_chip(self) -> bool:
        return self.memory in (MemoryType.LOCAL, MemoryType.SHARED)

    @cached_property
    def padding(self) -> float | None:
        """The tensor holds this beyond its edges, so that its readers need no bounds checks.

        An instruction has none, and a Bounded loop has no time for them.
        """
        stage = self.stage
        if not self.on_chip or isinstance(stage.op, AccumulatingOp):
            return None
        if stage.instructions_fed:
            return 0
        if self.memory is MemoryType.LOCAL and stage.domain.axes_on(ParallelType.BOUNDED):
            peaks = (c.op for c, _ in stage.consumers if c.domain.online_depth is not None)
            return -inf if any(stage.op.result in peak.operands for peak in peaks) else 0
        return None

    @property
    def fills_holes(self) -> bool:
        """The places beyond the tensor's edges are then written too, so they may be read."""
        is_filled = self.stage.domain.instruction or self.padding is not None
        return self.memory is MemoryType.LOCAL and bool(is_filled)

    @property
    def is_read_as_tf32(self) -> bool:
        """Only `wgmma`s read the tensor, so it may be rounded for them. `cp.async` cannot round."""
        stage, tensor = self.stage, self.stage.op.result
        return (
            self.memory is MemoryType.SHARED
            and stage.op.type.dtype is DType.F32
            and not stage.domain.axes_on(ParallelType.ASYNC)
            and ParallelType.WGMMA in stage.instructions_fed
            and all(consumer.domain.instruction for consumer, _ in stage.consumers)
            and all(isinstance(user, ContractOp) for user in users_of(tensor))
        )

    def axes(self) -> list[IterDomain]:
        """Returns the axes that index the buffers."""
        if self.on_chip:
            return list(self._layout)
        return [axis for axis in self.stage.domain.logical if not axis.is_reduction]

    def index_per_axis(self) -> list[Expr]:
        """Returns the shared counter or hardware id that indexes each axis on chip, or 0."""
        return list(self._layout.values())

    def locate(
        self, element: Element, reader: Stage, kernel: Kernel
    ) -> tuple[list[Expr], str | None]:
        """Returns an element's indices, and `warp`, `block` or `grid` if another thread has it."""
        domain, simplify = self.stage.domain, kernel.facts.simplify
        if not self.on_chip:
            self._check_written_once(reader)
        visible = domain.visible
        index: dict[IterDomain, Expr] = dict(zip(visible, element.at, strict=True))
        # A tensor in common memory is written by the first thread of each type that it lacks.
        foreign = set() if self.memory is MemoryType.LOCAL else set(kernel.geometry)
        if self.memory is MemoryType.SHARED:
            foreign.intersection_update(THREAD_TYPES)
        culprits: dict[ParallelType, int] = {}
        for position, counter in self.counters.items():
            axis = domain.loop[position]
            if axis.is_reduction or axis.is_broadcast:
                continue
            kind = next((k for k, name in HARDWARE_IDS.items() if name == counter), None)
            if element.indexer.forward(axis, index) == simplify(counter) or self._repeats_here(
                axis, element, index
            ):
                foreign.discard(kind)
            elif kind is None:
                raise self._refusal(
                    position, reader, "at another iteration of a loop that they share"
                )
            else:
                foreign.add(kind)
                culprits[kind] = position
        foreign = {kind for kind in foreign if kernel.geometry.get(kind, 1) != 1}
        scope = _scope(foreign, kernel)
        if scope and (self.memory is MemoryType.LOCAL or (self.on_chip and scope == "grid")):
            kind = min(foreign & culprits.keys(), key=lambda k: (k in THREAD_TYPES, k.value))
            problem = f"where another {kind.value} holds it, which takes {_NEEDS[scope]}"
            raise self._refusal(culprits[kind], reader, problem)
        return [element.indexer.forward(axis, index) for axis in self.axes()], scope

    def _repeats_here(
        self, axis: IterDomain, element: Element, index: dict[IterDomain, Expr]
    ) -> bool:
        """Returns whether a promoted loop, which visits an element often, visits it right now."""
        loop = self.stage.domain.loop
        promoted = {loop[n]: i for n, i in self.counters.items() if _is_promoted(loop[n])}
        halves = (half for half in uncovered(list(promoted), ()) if _is_promoted(half))
        if axis not in promoted or any(halves):
            return False
        sources = (s for step in history([axis]) if _is_promoted(step) for s in step.inputs)
        own = [source for source in sources if not _is_promoted(source) and not source.is_broadcast]
        opaque: AxisMap = {source: Base(n, source.extent) for n, source in enumerate(own)}
        facts, rebuild = element.indexer.facts, substitution(opaque)
        known = {a: facts.simplify(i) for a, i in promoted.items() if set(own) & set(history([a]))}
        now = Indexer(facts).backward({rebuild(a) or a: i for a, i in known.items()})
        return all(element.indexer.forward(a, index) == now[opaque[a] or a] for a in own)

    def holds_padding_of(self, element: Element) -> bool:
        """Returns whether an element beyond the tensor's edge still has a place of its own."""
        index: dict[IterDomain, Expr] = dict(
            zip(self.stage.domain.visible, element.at, strict=True)
        )
        inner = (axis.inner for axis in history(self.axes()) if isinstance(axis, Merge))
        own = [axis for axis, shared in self._layout.items() if shared == 0]
        indexer = element.indexer
        return all(
            indexer.facts.decide(less(indexer.forward(axis, index), axis.extent))
            for axis in (*inner, *own)
        )

    @cached_property
    def _layout(self) -> Mapping[IterDomain, Expr]:
        """Maps the axes of a buffer on chip, in order, to their indices."""
        domain = self.stage.domain
        indices = {domain.loop[position]: counter for position, counter in self.counters.items()}
        if self._follows_allocation():
            return self._match_allocation()
        return {axis: indices.get(axis, ZERO) for axis in _stored(domain.loop)}

    def _follows_allocation(self) -> bool:
        """Registers follow the loops. So does shared memory, unless its layout was scheduled."""
        domain = self.stage.domain
        if self.memory is not MemoryType.SHARED or domain.allocation is None:
            return False
        accessors = (self.stage, *(consumer for consumer, _ in self.stage.consumers))
        return (
            domain.is_bulk_copy
            or self.stage.feeds_bulk_copy
            or bool(self.stage.instructions_fed)
            or any(stage.domain.axes_on(ParallelType.MATRIX) for stage in accessors)
            or any(isinstance(axis, Swizzle | Resize) for axis in history(domain.allocation))
            or set(domain.allocation) == set(domain.loop)
        )

    def _match_allocation(self) -> dict[IterDomain, Expr]:
        """Gives each counter to its loop axis in the allocation domain, or to one mapped to it."""
        tensor, domain = self.stage.op.result, self.stage.domain
        layout = dict.fromkeys(_stored(domain.memory_order), ZERO)
        shared = {
            position: domain.loop[position]
            for position, counter in self.counters.items()
            if position < domain.inline and counter not in map(HARDWARE_IDS.get, THREAD_TYPES)
        }
        fixed = _fixed_by(list(shared.values()), domain.loop, list(layout))
        for position, counter in self.counters.items():
            axis = domain.loop[position]
            if counter == 0 or not _stored([axis]):
                continue
            free = [stored for stored, index in layout.items() if index == 0]
            if (found := find_axis(free, axis, MappingMode.ALMOST_EXACT)) is not None:
                layout[free[found]] = counter
            elif position in shared and set(history([axis])).isdisjoint(history(fixed)):
                raise schedule_error(
                    tensor,
                    f"the inlined axis {position} of {domain.show(domain.loop)} has no "
                    f"counterpart in the allocation domain {domain.show(domain.memory_order)}",
                )
        return {axis: index for axis, index in layout.items() if index != 0 or axis not in fixed}

    def _check_written_once(self, reader: Stage) -> None:
        """Global memory has one place for an element, however often a promoted loop visits it."""
        for position, axis in enumerate(self.stage.domain.loop):
            if not axis.is_broadcast and _is_promoted(axis):
                problem = "in a loop that repeats its elements, which global memory cannot hold"
                raise self._refusal(position, reader, problem)

    def _refusal(self, position: int, reader: Stage, problem: str) -> Exception:
        shown = self.stage.domain.show(self.stage.domain.loop)
        who = describe(reader.op.result)
        return schedule_error(
            self.stage.op.result, f"{who} reads axis {position} of {shown} {problem}"
        )


def _stored(axes: Sequence[IterDomain]) -> list[IterDomain]:
    return [axis for axis in axes if not axis.is_reduction and not axis.is_broadcast]


def _fixed_by(
    outer: Sequence[IterDomain], loop: Sequence[IterDomain], axes: Sequence[IterDomain]
) -> list[IterDomain]:
    """Returns those of the axes whose indices follow from the `outer` loop axes alone."""
    settled, varying = history(outer), history(axis for axis in loop if axis not in outer)

    def is_fixed(axis: IterDomain) -> bool:
        derived = bool(axis.inputs) and all(map(is_fixed, axis.inputs))
        return axis not in varying and (axis in settled or derived)

    return list(filter(is_fixed, axes))


def _scope(foreign: set[ParallelType], kernel: Kernel) -> str | None:
    """Names the group of threads that differ from this one in the `foreign` ids alone."""
    if not foreign.issubset(THREAD_TYPES):
        return "grid"
    warps = kernel.geometry.get(ParallelType.TIDZ, ONE).offset
    is_one_warp = warps > 1 and kernel.threads == warps * WARP and ParallelType.TIDZ not in foreign
    return None if not foreign else "warp" if is_one_warp else "block"


def _is_promoted(axis: IterDomain) -> bool:
    return any(base.is_broadcast and base.extent != 1 for base in bases([axis]))
