"""Builds the host op for a segment that is one collective."""

from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import CollectiveOp, domain_of
from fuser_mlir.domain.axes.layout import is_dense_in
from fuser_mlir.lowering.host.segment_program import SegmentProgram


def lower_collective(program: SegmentProgram, op: CollectiveOp) -> None:
    """Emits the collective. The caller has allocated its result."""
    for source in op.operands:
        if source not in program.on_host:
            raise op.error("its operand must be in memory: run the segment pass first")
        if op.order and not is_dense_in(domain_of(source), op.order.data):
            raise op.error(f"its operand must be dense, in the order {list(op.order.data)}")
    buffers = [program.on_host[tensor] for tensor in (*op.operands, op.result)]
    program.add(host.CollectiveOp.of(buffers, **op.parameters_of(op.communication)))
