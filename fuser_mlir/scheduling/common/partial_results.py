"""Reduces across blocks in two launches: one leaves partial results, and the next merges them."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.scheduling.common.frame import Frame, find_frame
from fuser_mlir.scheduling.common.row_schedule import schedule_rows
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.streaming import (
    streaming_parameters,
)


def finish_partials(
    candidate: Candidate,
    partials: Sequence[TensorOp],
    outputs: Sequence[SSAValue],
    for_typical_rows: bool = False,
) -> None:
    """Schedules the second launch, which merges partial results in a fixed order."""
    whole = Subgraph.around(partials[0].result)
    needed: set[object] = {output.owner for output in outputs}
    ops: list[TensorOp] = []
    for op in reversed(whole.ops):
        if op in needed and op not in partials:
            ops.insert(0, op)
            needed.update(operand.owner for operand in op.operands)
    tail = Candidate(Subgraph(ops, outputs), candidate.sizes, candidate.device)
    frame = find_frame(tail.fusion, tail.stages, connected_by=whole)
    assert isinstance(frame, Frame), frame
    schedule_rows(
        frame,
        streaming_parameters(frame, tail, across_launches=False, for_typical_rows=for_typical_rows),
    )
