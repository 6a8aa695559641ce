"""Finds the costly values that several passes over a resident row need.

Each pass recomputes what it needs from the row's inputs, which are narrow. A dropout's mask or an
activation ahead of a norm takes far more instructions than registers, and is better computed once.
"""

from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import ReadMap
from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import AccumulatingOp, CastOp, ElementwiseOp, TensorOp
from fuser_mlir.scheduling.common.frame import Frame, balanced_frame, passes
from fuser_mlir.scheduling.common.loads import Walk, walk_in
from fuser_mlir.scheduling.common.scheduler import Candidate

_COSTLY = 16
"""From this many instructions for each element on, a value is kept."""


class Kept(NamedTuple):
    tensor: SSAValue
    walk: Walk
    spared: set[TensorOp]
    """The later passes no longer run these."""


def kept_in(candidate: Candidate) -> list[Kept]:
    """Ask for this through `candidate.analysis`."""
    frame = candidate.analysis(balanced_frame)
    return kept_values(frame) if isinstance(frame, Frame) else []


def kept_values(frame: Frame) -> list[Kept]:
    """Of the values that follow from costly math, each is the narrowest, and then the latest."""
    if sum(map(instructions, frame.fusion.ops)) < _COSTLY:
        return []
    needed_in: dict[TensorOp, set[int]] = {}
    for stage, number in passes(frame.axes).items():
        for op, _ in stage.evaluations:
            needed_in.setdefault(op, set()).add(number)
    latest_first = [op for op in reversed(frame.fusion.ops) if len(needed_in.get(op, ())) > 1]
    kept: list[Kept] = []
    covered: set[TensorOp] = set()
    for op in sorted(latest_first, key=lambda op: op.type.dtype.itemsize):
        if op in covered or not isinstance(op, CastOp | ElementwiseOp):
            continue
        spared = _needed_only_by(op, frame.fusion)
        cost = sum(map(instructions, spared - covered))
        if cost >= _COSTLY and (walk := _own_walk(op, frame)):
            kept.append(Kept(op.result, walk, spared - covered))
            covered |= spared
    return kept


def _needed_only_by(last: TensorOp, fusion: Subgraph) -> set[TensorOp]:
    """Returns an op, and all the ops that nothing else depends on but by way of it."""
    found, pending = {last}, [last]
    while pending:
        for operand in pending.pop().operands:
            source = fusion.definition(operand)
            if source and source not in found and not isinstance(source, AccumulatingOp):
                if all(user in found for user, _ in fusion.uses(operand)):
                    found.add(source)
                    pending.append(source)
    return found


def _own_walk(op: TensorOp, frame: Frame) -> Walk | None:
    """Returns an op's row and column, if it is as large as the frame and always needed in step."""
    walks = {
        walk_in(op.result, ReadMap(stage.domain.logical, axes), own)
        if own.column is not None and own.column.extent == frame.columns
        else None
        for stage, own in frame.axes.items()
        for evaluated, axes in stage.evaluations
        if evaluated is op
    }
    walk, *others = walks
    is_matrix = walk is not None and walk.count(None) == frame.axes[frame.reference].count(None)
    return walk if is_matrix and not others else None
