"""Builds the host ops for a segment that is one library call."""

from collections.abc import Sequence

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.analysis.views import strided_view, view_chain
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import ConstantOp, LibraryOp, ScalarType
from fuser_mlir.lowering.host.segment_program import SegmentProgram


def lower_library_call(program: SegmentProgram, ops: Sequence[LibraryOp]) -> None:
    """Emits one library call. `ops` are its outputs, which the caller has allocated."""
    first, on_host = ops[0], program.on_host
    for operand in first.operands:
        if operand in on_host:
            continue
        if (step := _without_kernel(program, operand)) is None:
            raise first.error("its operands must be in memory: run the segment pass first")
        program.add(step)
        on_host[operand] = step.results[0]
    served = {op.output: op for op in reversed(ops)}
    now = [op for op in ops if served[op.output] is op]
    arguments = [on_host[value] for value in (*first.operands, *(op.result for op in now))]
    outputs = tuple(op.output for op in now)
    program.add(host.LibraryOp.of(arguments, function=first.function, outputs=outputs))
    if repeats := [op for op in ops if op not in now]:  # equal outputs keep distinct storage
        lower_library_call(program, repeats)


def _without_kernel(program: SegmentProgram, operand: SSAValue) -> host.HostOp | None:
    """Returns the host op for a constant or for a view of a segment's argument, if it is one."""
    if isinstance(constant := operand.owner, ConstantOp):
        scalar_type = ScalarType.of(constant.type.dtype)
        return host.ConstantOp.of((), [scalar_type], value=constant.value.data)
    source, views = view_chain(operand)
    if (memory := program.on_host.get(source)) is None:
        return None
    is_input = isinstance(memory, BlockArgument)  # only these have strides that the caller chooses
    found = strided_view(memory if is_input else source, views, program.sizes)
    return found and host.ViewOp.of([memory], [operand.type], **found._asdict())
