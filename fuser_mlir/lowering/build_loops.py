"""Replaces each call of a scheduled segment by allocations and launches of loop nests."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, SymbolRefAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.analysis.loop_nest import NestBuilder
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import host, loop
from fuser_mlir.dialects.attributes import Bindings, Int, Word
from fuser_mlir.dialects.fuser import ElementwiseOp, ReduceOp, ScalarType, type_of
from fuser_mlir.dialects.fuser.types import BUILTIN_TYPES
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import (
    ALIGNMENT,
    LAUNCH,
    SCHEDULER,
    USER,
    consult_sizes,
    functions,
    main_function,
    scheduler_of,
)
from fuser_mlir.domain.sizes import Sizes
from fuser_mlir.domain.tensor_domain import MemoryType
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.builder import Builder, buffer_type
from fuser_mlir.lowering.geometry import launch_geometry
from fuser_mlir.lowering.host_layout import host_layout
from fuser_mlir.lowering.kernel import Kernel, erase
from fuser_mlir.lowering.launches import checked_stages, partition
from fuser_mlir.lowering.nest_emitter import NestEmitter, closed_depth
from fuser_mlir.scheduling.device import device_of
from fuser_mlir.scheduling.extraction import allocate


def lower_call(module: ModuleOp, call: host.CallOp, segment: FuncOp, sizes: Sizes) -> None:
    stages = checked_stages(segment)
    fusion = Fusion.of(segment)
    on_host: dict[SSAValue, SSAValue] = dict(zip(segment.args, call.arguments, strict=True))
    for launch in partition(stages):
        written = [
            result
            for stage in launch
            for result in stage.op.results
            if result in fusion.outputs
            or stage.domain.memory in (MemoryType.GLOBAL, MemoryType.WORKSPACE)
        ]
        read = [r.source for stage in launch for r in stage.reads if r.source in on_host]
        for tensor in written:
            Rewriter.insert_op(memory := allocate(tensor), InsertPoint.before(call))
            on_host[tensor], memory.tensor.name_hint = memory.tensor, tensor.name_hint
        order = {tensor: at for at, tensor in enumerate(on_host)}
        arguments = {t: on_host[t] for t in sorted({*read, *written}, key=order.__getitem__)}
        kernel = _build_kernel(module, segment, launch, arguments, sizes)
        op = host.LaunchOp.of(list(arguments.values()))
        op.kernel = SymbolRefAttr(kernel.sym_name)
        Rewriter.insert_op(op, InsertPoint.before(call))
    returned = segment.get_return_op()
    assert returned is not None
    Rewriter.replace_op(call, [], [on_host[value] for value in returned.operands])


def _build_kernel(
    module: ModuleOp,
    segment: FuncOp,
    stages: Sequence[Stage],
    arguments: Mapping[SSAValue, SSAValue],
    sizes: Sizes,
) -> FuncOp:
    closed = {stage: depth for stage in stages if (depth := closed_depth(stage)) is not None}
    nest = NestBuilder(stages, {}).build(closed)
    device, scheduler = device_of(module), scheduler_of(segment) or USER
    geometry = launch_geometry(nest, sizes, device)
    name = _kernel_name(scheduler, segment, {f.sym_name.data for f in functions(module)})
    function = FuncOp(name, (list(map(_parameter_type, arguments)), ()), visibility="private")
    function.location = segment.location
    function.attributes[SCHEDULER] = Word(scheduler)
    function.attributes[LAUNCH] = Bindings(tuple((k.value, e) for k, e in geometry.items()))
    builder = Builder(function.body.block)
    external: dict[SSAValue, SSAValue] = {}
    attributes: list[DictionaryAttr] = []
    for (tensor, actual), parameter in zip(arguments.items(), function.args, strict=True):
        parameter.name_hint = tensor.name_hint
        if isinstance(tensor.type, ScalarType):
            external[tensor] = parameter
            attributes.append(DictionaryAttr({}))
            continue
        strides, alignment = host_layout(actual, tensor, sizes)
        view = builder.add(loop.ViewOp.of([parameter], [parameter.type], strides=strides)).view
        external[tensor], view.name_hint = view, tensor.name_hint
        attributes.append(DictionaryAttr({ALIGNMENT: Int(alignment)}))
    function.arg_attrs = ArrayAttr(attributes)
    NestEmitter(Kernel(function, sizes, device), builder, external).emit(nest)
    builder.add(ReturnOp())
    module.body.block.add_op(function)
    return function


def _parameter_type(tensor: SSAValue) -> Attribute:
    own = type_of(tensor)
    is_scalar = isinstance(own, ScalarType)
    return BUILTIN_TYPES[own.dtype] if is_scalar else buffer_type(own.dtype, MemoryType.GLOBAL)


def _kernel_name(scheduler: str, segment: FuncOp, taken: set[str]) -> str:
    """The scheduler and the most telling ops, which is what profilers will show."""
    ops = Fusion.of(segment).ops
    words = [op.combiner.data for op in ops if isinstance(op, ReduceOp)]
    rows = [op.ROW for op in ops if isinstance(op, ElementwiseOp)]
    words += [row.name for row in sorted(rows, key=lambda row: row.arity)]
    stem = re.sub(
        r"\W", "_", "_".join([scheduler, *list(dict.fromkeys(words))[:3]]), flags=re.ASCII
    )
    return next(name for n in range(len(taken) + 1) if (name := f"{stem}_k{n}") not in taken)


@dataclass(frozen=True)
class BuildLoopsPass(ModulePass):
    """Turn each scheduled segment into launches of loop nests over scalar code."""

    name = "build-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = main_function(op)
        if Fusion.of(main).ops:
            raise FuserError("build-loops works on segments: run the segment pass first")
        segments = {function.sym_name.data: function for function in functions(op)}
        calls = [each for each in main.body.block.ops if isinstance(each, host.CallOp)]
        called = [segments[call.callee.root_reference.data] for call in calls]
        with consult_sizes(op) as sizes:
            for call, segment in zip(calls, called, strict=True):
                with blame(segment):
                    lower_call(op, call, segment, sizes)
        for segment in dict.fromkeys(called):
            erase(segment)
        main.update_function_type()
