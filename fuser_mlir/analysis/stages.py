"""Stages are the tensors that own loops and storage.

This finds them, and what each one reads.

Any other tensor is evaluated where it is needed, at the coordinates that it is needed at.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import Axes, ReadMap, read_through
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    LibraryProductOp,
    ScatterIntoOp,
    TensorOp,
    domain_of,
)
from fuser_mlir.domain.axes.tensor_domain import ParallelType, TensorDomain


class Read(NamedTuple):
    """A read is a stage's access to an input or to another stage, by way of the op `user`."""

    source: SSAValue
    user: TensorOp
    mapping: ReadMap

    @property
    def axes(self) -> Axes:
        """For each logical axis of the reader, this has the source's axis with the same index."""
        return self.mapping.source


@dataclass(eq=False)
class Stage:
    op: TensorOp
    domain: TensorDomain
    reads: list[Read] = field(default_factory=list)
    producers: list[tuple[Stage, Read]] = field(default_factory=list)
    consumers: list[tuple[Stage, Read]] = field(default_factory=list)
    evaluations: list[tuple[TensorOp, Axes]] = field(default_factory=list)
    """For each element, the stage evaluates these ops at these coordinates."""

    @property
    def work(self) -> int:
        return len(self.evaluations)

    @property
    def feeds_bulk_copy(self) -> bool:
        return any(consumer.domain.is_bulk_copy for consumer, _ in self.consumers)

    @property
    def instructions_fed(self) -> set[ParallelType]:
        """These are the tensor-core instructions that take the tensor as an operand."""
        direct = (c for c, _ in self.consumers if self.op.result in c.op.operands)
        return {kind for consumer in direct if (kind := consumer.domain.instruction)}


def find_stages(
    fusion: Subgraph,
    also: Collection[TensorOp] = (),
    *,
    fork_outputs: bool = False,
    work_limit: int | None = None,
) -> list[Stage]:
    """Returns the reductions, outputs, scheduled tensors and `also`, in topological order.

    With `fork_outputs`, consumers recompute an output, as they will after `cache_fork`. Once the
    stages do more than `work_limit` between them, their reads are left incomplete.
    """
    outputs = set(fusion.output_ops)
    stages: list[Stage] = []
    readable: dict[object, Stage] = {}
    move = cache(read_through)  # stages that recompute the same ops retrace them
    for op in fusion.ops:
        stored = (
            op in also or isinstance(op, AccumulatingOp | LibraryProductOp) or _is_scheduled(op)
        )
        if stored or op in outputs:
            stages.append(stage := Stage(op, _loop_domain(op)))
            _trace_reads(stage, fusion, readable, move, work_limit)
            work_limit = None if work_limit is None else work_limit - stage.work
            if stored or not fork_outputs:
                readable[op] = stage
    return stages


def _loop_domain(op: TensorOp) -> TensorDomain:
    """A scatter loops over its index tensor alone, whose axes are its reduction axes."""
    domain = domain_of(op.result)
    if not isinstance(op, ScatterIntoOp):
        return domain
    return replace(domain, loop=tuple(axis for axis in domain.loop if axis.is_reduction))


def _is_scheduled(op: TensorOp) -> bool:
    return op.domain is not None and domain_of(op.result).is_scheduled


def _trace_reads(
    stage: Stage,
    fusion: Subgraph,
    stages: dict[object, Stage],
    move: Callable[[TensorOp, int, Axes], Axes],
    work_limit: int | None,
) -> None:
    pending: list[tuple[TensorOp, Axes]] = [(stage.op, stage.domain.logical)]
    seen: set[object] = set()
    while pending and (work_limit is None or stage.work <= work_limit):
        op, axes = pending.pop()
        stage.evaluations.append((op, axes))
        for position, operand in enumerate(op.operands):
            moved = move(op, position, axes)
            source = fusion.definition(operand)
            if source is not None and source not in stages:
                if (source, moved) not in seen:
                    seen.add((source, moved))
                    pending.append((source, moved))
            elif (operand, op, moved) not in seen:
                seen.add((operand, op, moved))
                read = Read(operand, op, ReadMap(stage.domain.logical, moved))
                stage.reads.append(read)
                if source is not None:
                    stage.producers.append((stages[source], read))
                    stages[source].consumers.append((stage, read))
