"""Defines what a scheduler is, and what it is given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from fuser_mlir.analysis.evaluations import evaluates_more_than
from fuser_mlir.analysis.stages import Stage, find_stages
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ReshapeOp, TensorOp, type_of
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.symbolic.typical_sizes import SymbolValues
from fuser_mlir.target.device import Device

P = TypeVar("P")

MAX_WORK = 512
"""One kernel's stages may run at most this many ops, counting recomputation."""
MAX_RESHAPES = 8
"""A path through a kernel has at most this many reshapes. Each can double the indices' size."""


def reshapes_in_a_row(ops: Sequence[TensorOp]) -> int:
    """Returns the most reshapes on any path through ops that are in topological order."""
    depth: dict[object, int] = {}
    for op in ops:
        before = max((depth.get(operand.owner, 0) for operand in op.operands), default=0)
        depth[op] = before + isinstance(op, ReshapeOp)
    return max(depth.values(), default=0)


class Refusal(NamedTuple):
    reason: str


class Candidate:
    """A candidate is a fusion that might become one segment. It caches the schedulers' analyses."""

    def __init__(self, fusion: Subgraph, sizes: Sizes, device: Device) -> None:
        self.fusion, self.sizes, self.device = fusion, sizes, device
        self._analyses: dict[object, Any] = {}

    @cached_property
    def values(self) -> SymbolValues:
        """Times are estimated for these sizes, which are typical of the guards at first use."""
        return self.sizes.typical()

    def size(self, extent: Expr) -> int:
        """Returns an extent for an estimate. Parameters must rely on `sizes` instead."""
        return max(extent.evaluate(self.values), 1)

    def supposing(self, values: SymbolValues) -> Candidate:
        """Returns the same fusion with other sizes, about which questions add no guards."""
        twin = Candidate(self.fusion, self.sizes.supposing(values), self.device)
        twin.stages = self.stages
        return twin

    @cached_property
    def is_static(self) -> bool:
        """This says whether all shapes are constants."""
        tensors = (*self.fusion.inputs, *(op.result for op in self.fusion.ops))
        types = {id(tensor.type): type_of(tensor) for tensor in tensors}.values()
        return not any(size.terms for each in types for size in each.shape)

    @cached_property
    def stages(self) -> list[Stage]:
        """The stages are the reductions and the outputs.

        All else is recomputed where it is needed.
        """
        return find_stages(self.fusion, fork_outputs=True)

    def analysis(self, analyze: Callable[[Candidate], P]) -> P:
        """Runs an analysis once, however many schedulers ask."""
        if analyze not in self._analyses:
            self._analyses[analyze] = analyze(self)
        return self._analyses[analyze]

    def is_too_large(self) -> bool:
        if len(self.fusion.ops) > MAX_WORK or reshapes_in_a_row(self.fusion.ops) > MAX_RESHAPES:
            return True
        stages = find_stages(self.fusion, fork_outputs=True, work_limit=MAX_WORK)
        if sum(stage.work for stage in stages) > MAX_WORK:
            return True
        self.stages = stages
        return evaluates_more_than(MAX_WORK, self.fusion, stages)


class Scheduler(ABC, Generic[P]):
    """Proposes parameters, estimates their times, and applies one set by the schedule primitives.

    The parameters are a frozen dataclass of integers, flags and tuples of integers. A scheduler
    never touches the lowering.
    """

    name: ClassVar[str]
    parameter_type: type[P]
    special_ops: ClassVar[tuple[type[TensorOp], ...]] = ()
    """The scheduler is not asked about a fusion with any other product or standalone op."""
    is_exclusive: ClassVar[bool] = False
    """This says that what the scheduler accepts is safe under no later one."""

    @abstractmethod
    def propose(self, candidate: Candidate) -> Sequence[P] | Refusal:
        """Returns parameters for the sizes at hand, the best guess first, or why there are none."""

    @abstractmethod
    def estimate(self, candidate: Candidate, parameters: P) -> float:
        """Returns the microseconds that the cost model expects. It asks `sizes` nothing."""

    @abstractmethod
    def apply(self, candidate: Candidate, parameters: P) -> None:
        """Schedules a fusion that is a whole function and whose outputs have no consumers."""

    def check(self, candidate: Candidate, parameters: P) -> Refusal | None:
        """Says why parameters cannot be applied, if so. A person may have written them."""
        proposed = self.propose(candidate)
        return proposed if isinstance(proposed, Refusal) else None
