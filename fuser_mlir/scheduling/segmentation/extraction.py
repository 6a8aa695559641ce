"""Moves each segment into a function of its own, and leaves a host program that calls them."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import (
    ScalarType,
    TensorType,
    ValueType,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import (
    CHOICE,
    SCHEDULER,
    consult_sizes,
    device_of,
    main_function,
    scheduler_of,
)
from fuser_mlir.dialects.syntax.attributes import Word
from fuser_mlir.domain.axes.layout import strides
from fuser_mlir.domain.axes.replay import replay_domains
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.errors import FuserError
from fuser_mlir.rewrites.expansion import ExpandOpsPass
from fuser_mlir.rewrites.patterns import erase_dead_ops
from fuser_mlir.scheduling.segmentation.fresh_extents import with_fresh_extents
from fuser_mlir.scheduling.segmentation.segmenter import segment


def boundary_type(value: SSAValue) -> ValueType:
    """Returns the type that another segment sees, which has no root and no reduction axes."""
    value_type = type_of(value)
    return (
        value_type
        if isinstance(value_type, ScalarType)
        else TensorType.of(value_type.visible, value_type.dtype)
    )


def allocate(value: SSAValue) -> host.AllocOp:
    """Allocates global memory for a tensor, laid out as its allocation domain says."""
    with blame(value):
        return host.AllocOp.of((), [boundary_type(value)], strides=strides(domain_of(value)))


def extract(fusion: Subgraph, name: str, sizes: Sizes) -> FuncOp:
    """Copies the fusion into a private function, whose input extents get fresh names."""
    return with_fresh_extents(_copy(fusion, name), sizes)


def _copy(fusion: Subgraph, name: str) -> FuncOp:
    function = FuncOp(name, ([boundary_type(v) for v in fusion.inputs], ()), visibility="private")
    copies: dict[SSAValue, SSAValue] = dict(zip(fusion.inputs, function.args, strict=True))
    for original, argument in zip(fusion.inputs, function.args, strict=True):
        argument.name_hint = original.name_hint
        set_domain(argument, replay_domains(domain_of(original), domain_of(argument)))
    function.body.block.add_ops([op.clone(copies) for op in fusion.ops])
    function.body.block.add_op(ReturnOp(*(copies[value] for value in fusion.outputs)))
    function.update_function_type()
    return function


def outline(main: FuncOp, segments: list[Subgraph], sizes: Sizes) -> list[FuncOp]:
    """Replaces a function's tensor ops by calls of new functions, and returns those."""
    scheduler, outlined = scheduler_of(main), list[FuncOp]()
    returned = main.get_return_op()
    assert returned is not None and main.parent is not None
    views = [op for op in main.body.block.ops if isinstance(op, host.ViewOp)]
    results: dict[SSAValue, SSAValue] = {}
    for number, fusion in enumerate(segments):
        function = extract(fusion, f"{main.sym_name.data}_segment{number}", sizes)
        function.location = main.location
        if scheduler is not None:
            function.attributes[SCHEDULER] = Word(scheduler)
        main.parent.add_op(function)
        outlined.append(function)
        call = host.CallOp.of(
            [results.get(value, value) for value in fusion.inputs],
            [boundary_type(value) for value in fusion.outputs],
        )
        call.callee = SymbolRefAttr(function.sym_name)
        Rewriter.insert_op(call, InsertPoint.before(returned))
        for old, new in zip(fusion.outputs, call.results, strict=True):
            results[old], new.name_hint = new, old.name_hint
    for view in views:
        view.detach()
        Rewriter.insert_op(view, InsertPoint.before(returned))
    for user in (*views, returned):
        user.operands = [results.get(value, value) for value in user.operands]
    for update in Subgraph.of(main).updates:
        Rewriter.erase_op(update)
    erase_dead_ops(main)
    main.update_function_type()
    return outlined


def _allocate_empty_outputs(main: FuncOp) -> None:
    """There is nothing to compute for them."""
    returned, fusion = main.get_return_op(), Subgraph.of(main)
    assert returned is not None
    for value in fusion.outputs:
        if fusion.definition(value) and 0 in type_of(value).shape:
            Rewriter.insert_op(empty := allocate(value), InsertPoint.before(returned))
            value.replace_uses_with_if(empty.tensor, lambda use: use.operation is returned)


def find_segments(module: ModuleOp) -> list[Subgraph]:
    """Returns the segments in the order of their calls. A scheduled fusion is not divided."""
    main = main_function(module)
    is_scheduled = scheduler_of(main) is not None
    if not is_scheduled:
        ExpandOpsPass().apply(Context(), module)  # no scheduler takes what it would expand
        _allocate_empty_outputs(main)
    erase_dead_ops(main)
    whole = Subgraph.of(main)
    if is_scheduled:
        computed = [value for value in whole.outputs if whole.definition(value)]
        return [Subgraph(whole.ops, computed)] if computed else []
    with consult_sizes(module) as sizes:
        return segment(whole, sizes, device_of(module))


@dataclass(frozen=True)
class SegmentPass(ModulePass):
    """Split the fusion into segments that one scheduler each accepts, called by a host program."""

    name = "segment"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = main_function(op)
        steps = (step for step in main.body.block.ops if isinstance(step, host.HostOp))
        if not all(isinstance(step, host.ViewOp) for step in steps):
            if Subgraph.of(main).ops:
                raise FuserError("a function holds either tensor ops or host ops, not both")
            return
        segments = find_segments(op)
        choice = main.attributes.pop(CHOICE, None)
        if choice and len(segments) != 1:
            with blame(main):
                raise FuserError(
                    f"{CHOICE} is for one segment, and this fusion has {len(segments)}: "
                    "run the segment pass first, and put it on one of them"
                )
        with consult_sizes(op) as sizes:
            for function in outline(main, segments, sizes):
                function.attributes.update({CHOICE: choice} if choice else {})
        main.attributes.pop(SCHEDULER, None)
