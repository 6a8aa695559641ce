"""Replaces each call of a scheduled segment by allocations and launches of loop nests."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.analysis.labels import KernelNames
from fuser_mlir.analysis.loop_nest import NestBuilder, stages_in_order
from fuser_mlir.analysis.stages import Stage, find_stages
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.updates import check_update
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import (
    CollectiveOp,
    LibraryOp,
    LibraryProductOp,
    ScatterIntoOp,
    StandaloneOp,
)
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.dialects.program import (
    USER,
    consult_sizes,
    functions,
    main_function,
    scheduler_of,
)
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.host.collectives import lower_collective
from fuser_mlir.lowering.host.launches import partition
from fuser_mlir.lowering.host.library_calls import lower_library_call
from fuser_mlir.lowering.host.schedule_completion import complete_schedule
from fuser_mlir.lowering.host.segment_program import SegmentProgram
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.lowering.loops.evaluation import NEEDS_OWN_SEGMENT
from fuser_mlir.lowering.loops.geometry import launch_geometry
from fuser_mlir.lowering.loops.instruction_axes import instruction_depth
from fuser_mlir.lowering.loops.nest_emitter import NestEmitter
from fuser_mlir.lowering.loops.reduction_code import multi_pass_depth
from fuser_mlir.scheduling.migration import migrate_segments


def lower_segment(program: SegmentProgram) -> None:
    fusion = Subgraph.of(program.segment)
    standalone = [op for op in fusion.output_ops if isinstance(op, LibraryOp | CollectiveOp)]
    is_by_hand = scheduler_of(program.segment) == USER
    if is_by_hand:
        standalone = [op for op in standalone if not isinstance(op, LibraryProductOp)]
    if standalone and len(standalone) == len(fusion.output_ops) and not fusion.accumulations:
        _lower_standalone(program, standalone)
    else:
        _lower_stages(program)


def _lower_standalone(program: SegmentProgram, ops_to_lower: Sequence[StandaloneOp]) -> None:
    if scheduler_of(program.segment) == USER:
        raise schedule_error(ops_to_lower[0].result, NEEDS_OWN_SEGMENT)
    for op in ops_to_lower:
        program.allocate(op.result)
        if isinstance(op, CollectiveOp):
            with blame(op):
                lower_collective(program, op)
    calls: dict[object, list[LibraryOp]] = {}
    for op in ops_to_lower:
        if isinstance(op, LibraryOp):
            calls.setdefault(op.call, []).append(op)
    for ops in calls.values():
        with blame(ops[0]):
            lower_library_call(program, ops)


def _lower_stages(program: SegmentProgram) -> None:
    complete_schedule(program.segment)
    fusion = Subgraph.of(program.segment)
    stages = find_stages(fusion)
    for update in fusion.updates:
        program.on_host[update.result] = program.on_host[update.target]
    for op in fusion.ops:
        if isinstance(op, ScatterIntoOp):
            program.on_host[op.result] = _scatter_target(program, op)
    emitted: list[Stage] = []
    for launch in partition(stages):
        written = [
            result
            for stage in launch
            for result in stage.op.results
            if result in fusion.outputs
            or stage.domain.memory in (MemoryType.GLOBAL, MemoryType.WORKSPACE)
        ]
        for tensor in written:
            if tensor not in program.on_host:
                program.allocate(tensor)
        own_loops = {
            stage: depth
            for stage in launch
            for depth in (multi_pass_depth(stage), instruction_depth(stage))
            if depth is not None
        }
        nest = NestBuilder(launch, program.sizes.are_equal).build(own_loops)
        geometry = launch_geometry(nest, program.sizes, program.device)
        read = [read.source for stage in launch for read in stage.reads]
        with program.launch(geometry, [*read, *written]) as code:
            NestEmitter(code).emit(nest)
        emitted += stages_in_order(nest)
    for update in fusion.updates:
        check_update(update, emitted)


def _scatter_target(program: SegmentProgram, op: ScatterIntoOp) -> SSAValue:
    target = op.operands[0]
    memory = program.on_host.get(target)
    if memory is None or not isinstance(memory.owner, host.AllocOp) or not target.has_one_use():
        problem = "an earlier kernel must write its first operand, and nothing else may read it"
    elif Subgraph.of(program.segment).uses(op.result):
        problem = "no op of the same kernel can read a scatter's result"
    else:
        return memory
    raise schedule_error(op.result, problem)


@dataclass(frozen=True)
class BuildLoopsPass(ModulePass):
    """Turn each scheduled segment into launches of loop nests over scalar code."""

    name = "build-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = main_function(op)
        if Subgraph.of(main).ops:
            raise FuserError("build-loops works on segments: run the segment pass first")
        migrate_segments(op)
        segments = {function.sym_name.data: function for function in functions(op)}
        calls = [step for step in main.body.block.ops if isinstance(step, host.CallOp)]
        called = [segments[call.callee.root_reference.data] for call in calls]
        names = KernelNames(op)
        with consult_sizes(op) as sizes:
            for call, segment in zip(calls, called, strict=True):
                with blame(segment):
                    lower_segment(program := SegmentProgram(op, call, segment, sizes, names))
                    program.finish()
        for segment in dict.fromkeys(called):
            erase(segment)
        main.update_function_type()
