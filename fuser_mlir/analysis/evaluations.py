"""Counts the evaluations of ops that pads, cats and gathers multiply.

The lowering evaluates an op once for each set of bounds checks and gathered indices that leads to
it. In a loop such as `x = roll(x, 1) + roll(x, -1)` their number doubles at each step, although the
maps between axes show only a few distinct reads.
"""

from collections.abc import Sequence

from fuser_mlir.analysis.axis_mapping.read_map import Axes, read_through
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import CatOp, GatherOp, PadOp, TensorOp
from fuser_mlir.domain.axes.iter_domain import history

FORKING_OPS = (CatOp, GatherOp, PadOp)
_Evaluation = tuple[TensorOp, Axes, frozenset[object]]
"""This is an op, its coordinates, and the checks and gathers on the way to it."""


def evaluates_more_than(limit: int, fusion: Subgraph, stages: Sequence[Stage]) -> bool:
    """Returns whether the stages evaluate more than `limit` ops between them."""
    if not any(isinstance(op, FORKING_OPS) for op in fusion.ops):
        return sum(stage.work for stage in stages) > limit
    for stage in stages:
        stored = {producer.op for producer, _ in stage.producers}
        pending: list[_Evaluation] = [(stage.op, stage.domain.logical, frozenset())]
        seen = set(pending)
        while pending:
            op, axes, path = pending.pop()
            if (limit := limit - 1) < 0:
                return True
            for position, operand in enumerate(op.operands):
                if (source := fusion.definition(operand)) is None or source in stored:
                    continue
                if isinstance(op, GatherOp) and position == 0:  # it starts new coordinates
                    evaluation = source, source.type.logical, path | {(op, axes)}
                else:
                    moved = _with_selected(read_through(op, position, axes), source)
                    is_checked = isinstance(op, CatOp | PadOp)
                    evaluation = source, moved, path | {moved} if is_checked else path
                if evaluation not in seen:
                    seen.add(evaluation)
                    pending.append(evaluation)
    return False


def _with_selected(axes: Axes, source: TensorOp) -> Axes:
    """Adds the axes that are read at one index, if run-time sizes leave their checks undecided."""
    walked = history(axes)
    selected = [a for a in source.type.visible if a not in walked and a.extent.constant is None]
    return (*(axis for axis in axes if not axis.is_broadcast), *selected)
