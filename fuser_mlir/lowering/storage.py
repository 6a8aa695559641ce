"""Where each stored tensor lives, and the indices at which stages write and read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import describe
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes import IterDomain, Resize, Swizzle, history
from fuser_mlir.domain.symbolic import ZERO, Expr
from fuser_mlir.domain.tensor_domain import THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.lowering.evaluation import Element
from fuser_mlir.lowering.kernel import Kernel

_NEEDS = {"block": "shared memory", "grid": "global memory"}


@dataclass
class Storage:
    stage: Stage
    memory: MemoryType
    buffers: Sequence[SSAValue]
    """One for each result, then any further accumulators."""
    counters: Mapping[int, Expr]
    """The counter of each loop that the stage shares or that is a hardware id, by position."""

    @property
    def on_chip(self) -> bool:
        return self.memory in (MemoryType.LOCAL, MemoryType.SHARED)

    def axes(self) -> list[IterDomain]:
        """The axes that index the buffers."""
        domain = self.stage.domain
        if not self.on_chip:
            axes = domain.logical
            return [axis for axis in axes if not axis.is_reduction]
        axes = domain.allocation if self._follows_allocation() else None
        return [a for a in axes or domain.loop if not a.is_reduction and not a.is_broadcast]

    def walkers(self) -> list[Expr]:
        """For each of `axes`, the shared counter or hardware id that walks it, or 0."""
        by_axis = {self.stage.domain.loop[at]: counter for at, counter in self.counters.items()}
        return [by_axis.get(axis, ZERO) for axis in self.axes()]

    def locate(
        self, element: Element, reader: Stage, kernel: Kernel
    ) -> tuple[list[Expr], str | None]:
        """The indices of an element, and `block` or `grid` if another thread wrote it."""
        domain, simplify = self.stage.domain, kernel.facts.simplify
        visible = [axis for axis in domain.logical if not axis.is_reduction]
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
            if element.indexer.forward(axis, index) == simplify(counter):
                foreign.discard(kind)
            elif kind is None:
                raise self._refusal(
                    position, reader, "at another iteration of a loop that they share"
                )
            else:
                foreign.add(kind)
                culprits[kind] = position
        foreign = {kind for kind in foreign if kernel.geometry.get(kind, 1) != 1}
        scope = None if not foreign else "block" if foreign.issubset(THREAD_TYPES) else "grid"
        if scope and (self.memory is MemoryType.LOCAL or (self.on_chip and scope == "grid")):
            kind = min(foreign & culprits.keys(), key=lambda k: (k in THREAD_TYPES, k.value))
            problem = f"where another {kind.value} holds it, which takes {_NEEDS[scope]}"
            raise self._refusal(culprits[kind], reader, problem)
        return [element.indexer.forward(axis, index) for axis in self.axes()], scope

    def _follows_allocation(self) -> bool:
        """Registers follow the loops. So does shared memory, unless its layout was scheduled."""
        domain = self.stage.domain
        if self.memory is not MemoryType.SHARED or domain.allocation is None:
            return False
        shared_loops = (
            domain.loop[at] for at, c in self.counters.items() if c not in HARDWARE_IDS.values()
        )
        missing = [a for a in shared_loops if not a.is_broadcast and a not in domain.allocation]
        binding = ParallelType.BULK in domain.parallel.values() or any(
            isinstance(axis, Swizzle | Resize) for axis in history(domain.allocation)
        )
        if missing and binding:
            raise schedule_error(
                self.stage.op.result,
                f"the inlined loop axis {missing[0]} has no counterpart in the allocation domain "
                f"{domain.show(domain.allocation)}",
            )
        return binding or set(domain.allocation) == set(domain.loop)

    def _refusal(self, position: int, reader: Stage, problem: str) -> Exception:
        shown = self.stage.domain.show(self.stage.domain.loop)
        who = describe(reader.op.result)
        return schedule_error(
            self.stage.op.result, f"{who} reads axis {position} of {shown} {problem}"
        )
