"""A fusion with reductions seen as a matrix: the kept axes are its rows, the reduced its columns.

If every stage has the same rows, and reads only its own row of any reduction, then whoever holds a
row can compute all of it. What the stages do along the columns is free: they may reshape, slice or
gather there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.counterparts import counterparts
from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.analysis.stages import Read, Stage, find_stages
from fuser_mlir.dialects.fuser import (
    CatOp,
    GatherOp,
    PadOp,
    ReduceOp,
    SliceOp,
    TensorOp,
    describe,
    type_of,
)
from fuser_mlir.domain.axes import Base, IterDomain, Resize, history, merge_all
from fuser_mlir.domain.canonical import canonical
from fuser_mlir.domain.symbolic import ONE, Expr
from fuser_mlir.domain.tensor_domain import uncovered
from fuser_mlir.scheduling.memory_order import own_order, read_order, widest_reads
from fuser_mlir.scheduling.scheduler import Refusal


class Axes(NamedTuple):
    """A tensor's row and column axis. Between them they cover all but its broadcasts."""

    row: IterDomain | None
    column: IterDomain | None


class Load(NamedTuple):
    """A tensor that is read element for element of the matrix, and so can be held in registers."""

    tensor: SSAValue
    axes: Axes
    users: list[TensorOp]


@dataclass
class Frame:
    fusion: Fusion
    reference: Stage
    is_inner: bool
    """Whether the columns are innermost in memory."""
    axes: dict[Stage, Axes] = field(default_factory=dict)

    @property
    def rows(self) -> Expr:
        return _extent(self.axes[self.reference].row)

    @property
    def columns(self) -> Expr:
        return _extent(self.axes[self.reference].column)

    @property
    def second_pass(self) -> list[Stage]:
        """The stages that walk the columns again, after a reduction over them."""
        return [stage for stage, axes in self.axes.items() if stage.producers and axes.column]

    def loads(self, readers: Sequence[Stage]) -> list[Load]:
        """What reductions read in step with the matrix, by way of ops that only `readers` use."""
        wanted = {stage.op for stage in readers}
        axes_of = {stage.op: axes for stage, axes in self.axes.items()}
        points = _load_points(self.fusion).difference(axes_of)
        ways: dict[tuple[SSAValue, TensorOp], set[Axes | None]] = {}
        reduced: set[tuple[SSAValue, Axes | None]] = set()
        for stage in find_stages(self.fusion, points, fork_outputs=True):
            for read in stage.reads:
                in_step = stage.op in wanted and _extent(axes_of[stage.op].column) == self.columns
                way = _in_step(stage, axes_of[stage.op], read) if in_step else None
                ways.setdefault((read.source, read.user), set()).add(way)
                if isinstance(stage.op, ReduceOp):
                    reduced.add((read.source, way))
        loads: dict[tuple[SSAValue, Axes], Load] = {}
        for (tensor, user), (way, *others) in ways.items():
            if way is not None and not others and (tensor, way) in reduced:
                loads.setdefault((tensor, way), Load(tensor, way, [])).users.append(user)
        return list(loads.values())


def walk_order(stage: Stage) -> list[Base]:
    reads = widest_reads(stage)
    return read_order(stage, reads[0]) if reads else own_order(stage)


def find_frame(
    fusion: Fusion, stages: Sequence[Stage], connected_by: Fusion | None = None
) -> Frame | Refusal:
    """The frame of the first reduction among `stages`, if they all fit it.

    `connected_by` is a larger fusion through which axes may be matched.
    """
    reference = next((stage for stage in stages if isinstance(stage.op, ReduceOp)), None)
    if reference is None:
        return Refusal("it has no reduction")
    order = walk_order(reference)
    kept = [axis for axis in order if not axis.is_reduction]
    column = merge_all([axis for axis in order if axis.is_reduction])
    row = merge_all(kept) if kept else None
    found = counterparts(
        connected_by or fusion, reference.op.result, [column] if row is None else [column, row]
    )
    frame = Frame(fusion, reference, order[-1].is_reduction)
    first = describe(reference.op.result)
    for stage in stages:
        name = describe(stage.op.result)
        own_column, own_row = (*found.get(stage.op.result, (None,)), None)[:2]
        if row is not None and not _is_whole(own_row, row.extent):
            return Refusal(f"{name} does not have the axes that {first} keeps")
        rest = _leftovers(stage.op.result, [own_row])
        if isinstance(stage.op, ReduceOp):
            if (own_row and own_row.is_reduction) or not all(axis.is_reduction for axis in rest):
                return Refusal(f"{name} and {first} reduce different axes")
        if not _is_whole(own_column, column.extent) or _leftovers(
            stage.op.result, [own_row, own_column]
        ):
            own_column = merge_all(rest) if rest else None
        frame.axes[stage] = Axes(own_row, own_column)
        for producer, read in stage.producers:
            theirs = frame.axes[producer].row
            if own_row and theirs and canonical(stage.carry(own_row, read)) != canonical(theirs):
                return Refusal(f"{name} reads other rows of {describe(producer.op.result)}")
    return frame


def _extent(axis: IterDomain | None) -> Expr:
    return ONE if axis is None else axis.extent


def _is_whole(axis: IterDomain | None, extent: Expr) -> bool:
    """Whether a counterpart walks as many distinct elements as the original."""
    if axis is None or axis.extent != extent:
        return False
    return not any(a.is_broadcast or isinstance(a, Resize) for a in history([axis]))


def _leftovers(tensor: SSAValue, axes: Sequence[IterDomain | None]) -> list[IterDomain]:
    present = [axis for axis in axes if axis is not None]
    return [axis for axis in uncovered(present, type_of(tensor).logical) if not axis.is_broadcast]


def _in_step(stage: Stage, axes: Axes, read: Read) -> Axes | None:
    """The source's axes, if the read visits each of its elements once."""
    carried = [axis and canonical(stage.carry(axis, read)) for axis in axes]
    whole = all(
        own is None or _is_whole(new, own.extent) for own, new in zip(axes, carried, strict=True)
    )
    return Axes(*carried) if whole and not _leftovers(read.source, carried) else None


def _load_points(fusion: Fusion) -> set[TensorOp]:
    """The ops before any reduction that fetch elements from other coordinates."""
    late: set[object] = set()
    for op in fusion.ops:
        if isinstance(op, ReduceOp) or any(operand.owner in late for operand in op.operands):
            late.add(op)
    fetches = (CatOp, GatherOp, PadOp, SliceOp)
    return {op for op in fusion.ops if isinstance(op, fetches) and op not in late}
