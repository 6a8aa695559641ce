"""A frame views a fusion as a matrix: kept axes are its rows, and reduced axes its columns.

If every stage has the same rows, and reads only its own row of any reduction, then whoever holds a
row can compute all of it. What the stages do along the columns is free: they may reshape, slice or
gather there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fuser_mlir.analysis.axis_mapping.spanning_tree import counterparts
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    LineOp,
    ReduceOp,
    ScatterIntoOp,
    describe,
)
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import (
    Base,
    IterDomain,
    Resize,
    bases,
    history,
    merge_all,
    substitution,
)
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ONE, Expr
from fuser_mlir.scheduling.common.loads import Load, find_loads, is_whole, uncovered_axes
from fuser_mlir.scheduling.common.memory_order import output_order, read_order, widest_reads
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal


class Axes(NamedTuple):
    """A tensor's row axis and column axis together cover all its axes but the broadcasts."""

    row: IterDomain | None
    column: IterDomain | None


@dataclass
class Frame:
    fusion: Subgraph
    reference: Stage
    is_inner: bool
    """This says whether the columns are innermost in memory."""
    axes: dict[Stage, Axes] = field(default_factory=dict)

    @property
    def rows(self) -> Expr:
        return _extent(self.axes[self.reference].row)

    @property
    def columns(self) -> Expr:
        return _extent(self.axes[self.reference].column)

    @property
    def second_pass(self) -> list[Stage]:
        """These stages loop over the columns again, after a reduction over them."""
        return [stage for stage, axes in self.axes.items() if stage.producers and axes.column]

    @property
    def line_stages(self) -> list[Stage]:
        """These are the scans and the sorts."""
        return [stage for stage in self.axes if isinstance(stage.op, LineOp)]

    def loads(self, readers: Iterable[Stage]) -> list[Load]:
        """Returns what `readers` load along the matrix, or along its rows or columns alone."""
        walks = {
            stage.op: self.axes[stage]
            for stage in readers
            if _extent(self.axes[stage].column) in (self.columns, ONE)
        }
        return find_loads(self.fusion, walks)

    def reduced_loads(self, readers: Iterable[Stage]) -> list[Load]:
        """Returns the loads that are as large as the matrix and that a reduction reads."""
        return [
            load
            for load in self.loads(readers)
            if self.is_matrix(load) and any(isinstance(op, ReduceOp) for op in load.readers)
        ]

    def is_matrix(self, load: Load) -> bool:
        return load.walk.count(None) == self.axes[self.reference].count(None)


def passes(stages: Iterable[Stage]) -> dict[Stage, int]:
    """Counts, for each stage, the reductions that must finish one after another before it."""
    found: dict[Stage, int] = {}
    for stage in stages:
        earlier = (found[source] + isinstance(source.op, ReduceOp) for source, _ in stage.producers)
        found[stage] = max(earlier, default=0)
    return found


def walk_order(stage: Stage) -> list[Base]:
    reads = widest_reads(stage)
    return read_order(stage, reads[0]) if reads else output_order(stage)


def find_frame(
    fusion: Subgraph,
    stages: Sequence[Stage],
    connected_by: Subgraph | None = None,
    crosswise: Collection[Stage] = (),
) -> Frame | Refusal:
    """Returns the frame of the first reduction among `stages`, if they all fit it.

    `connected_by` is a larger fusion through which axes may be matched. The reductions in
    `crosswise` must reduce the rows instead of the columns.
    """
    along_rows = (s for s in stages if isinstance(s.op, ReduceOp | LineOp) and s not in crosswise)
    if (reference := next(along_rows, None)) is None:
        return Refusal("it has no reduction")
    if any(isinstance(stage.op, ScatterIntoOp) for stage in stages):
        return Refusal("it has a scatter")
    order, columns = walk_order(reference), _column_axes(reference)
    kept = [axis for axis in order if axis not in columns]
    column = merge_all([axis for axis in order if axis in columns])
    row = merge_all(kept) if kept else None
    wanted = [column] if row is None else [column, row]
    found = counterparts(connected_by or fusion, reference.op.result, wanted)
    frame = Frame(fusion, reference, order[-1] in columns)
    first = describe(reference.op.result)
    for stage in stages:
        tensor, name = stage.op.result, describe(stage.op.result)
        own_column, own_row = (*found.get(tensor, (None,)), None)[:2]
        if row is not None and not is_whole(own_row, row.extent):
            return Refusal(f"{name} does not have the axes that {first} keeps")
        if not is_whole(own_column, column.extent) or uncovered_axes(tensor, [own_row, own_column]):
            rest = uncovered_axes(tensor, [own_row])
            own_column = merge_all(rest) if rest else None
        axes = frame.axes[stage] = Axes(own_row, own_column)
        if isinstance(stage.op, ReduceOp):
            reduced, others = reversed(axes) if stage not in crosswise else axes
            if _kinds(reduced) != {True} or True in _kinds(others):
                return Refusal(f"{name} and {first} reduce different axes")
        if isinstance(stage.op, LineOp) and [own_column] != _column_axes(stage):
            return Refusal(f"{name} and {first} run along different axes")
        for producer, read in stage.producers:
            if (theirs := frame.axes.get(producer)) is None:
                continue
            source = describe(producer.op.result)
            if own_row and theirs.row and not _in_step(read.mapping.carry(own_row), theirs.row):
                return Refusal(f"{name} reads other rows of {source}")
            if isinstance(producer.op, LineOp):  # it stays in the registers of its threads
                if not (own_column and _in_step(read.mapping.carry(own_column), theirs.column)):
                    return Refusal(f"{name} reads other columns of {source}")
    return frame


def _column_axes(stage: Stage) -> list[Base]:
    """Returns the logical axes that a reduction, a scan or a sort runs along."""
    logical = stage.domain.logical
    if isinstance(stage.op, LineOp):
        return [logical[stage.op.axis.data]]
    return [axis for axis in logical if axis.is_reduction]


def _in_step(read: IterDomain, stored: IterDomain | None) -> bool:
    """Tells whether two axes count alike from 0, although one of them may end earlier."""
    ends = [axis for axis in history([read]) if isinstance(axis, Resize) and axis.left == 0]
    whole = substitution({axis: axis.source for axis in ends})(read)
    return whole is not None and stored is not None and canonical(whole) == canonical(stored)


def _extent(axis: IterDomain | None) -> Expr:
    return ONE if axis is None else axis.extent


def _kinds(axis: IterDomain | None) -> set[bool]:
    """Returns the set of `is_reduction` flags of the logical axes that an axis derives from."""
    return {base.is_reduction for base in bases([axis] if axis else [])}


_MIN_TRANSPOSE_ELEMENTS = 1 << 20
"""From this many elements on, a separate transpose kernel beats scattered stores."""


def balanced_frame(candidate: Candidate) -> Frame | Refusal:
    """Returns the frame, unless a stage would have too few threads in it, or scattered stores."""
    frame = find_frame(candidate.fusion, candidate.stages)
    if isinstance(frame, Refusal):
        return frame
    for stage, (_, column) in frame.axes.items():
        if column and not candidate.sizes.holds(at_most(column.extent, frame.columns * 4)):
            return Refusal(f"{describe(stage.op.result)} has far longer rows than the reduction")
        if _is_stored_transposed(stage, frame) and candidate.sizes.holds(
            at_most(_MIN_TRANSPOSE_ELEMENTS, frame.rows * frame.columns), if_unknown=False
        ):
            return Refusal(f"{describe(stage.op.result)} is laid out across the reduction's input")
    return frame


def reduction_frame(candidate: Candidate) -> Frame | Refusal:
    frame = candidate.analysis(balanced_frame)
    if isinstance(frame, Frame) and frame.line_stages:
        return Refusal("it has a scan or a sort")
    return frame


def _is_stored_transposed(stage: Stage, frame: Frame) -> bool:
    """Returns whether an output is contiguous along another axis of the frame than the input."""
    row, column = frame.axes[stage]
    if isinstance(stage.op, ReduceOp) or row is None or column is None or frame.line_stages:
        return False
    return output_order(stage)[-1] not in bases([column if frame.is_inner else row])
