"""Moves each segment into a function of its own, and leaves a host program that calls them."""

from dataclasses import dataclass, replace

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
    ScatterOp,
    TensorType,
    ValueType,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.dialects.program import (
    SCHEDULER,
    consult_sizes,
    device_of,
    main_function,
    scheduler_of,
)
from fuser_mlir.dialects.syntax.attributes import Word
from fuser_mlir.domain.axes.layout import strides
from fuser_mlir.domain.axes.replay import replay_domains, replay_layout
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES, TensorDomain, dense
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.errors import FuserError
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
        set_domain(argument, _seen_across(original, domain_of(argument)))
    function.body.block.add_ops([op.clone(copies) for op in fusion.ops])
    function.body.block.add_op(ReturnOp(*(copies[value] for value in fusion.outputs)))
    function.update_function_type()
    return function


def _seen_across(value: SSAValue, plain: TensorDomain) -> TensorDomain:
    """A scatter's loops walk its index, so only the order of its result in memory crosses."""
    domain = domain_of(value)
    if not isinstance(value.owner, ScatterOp):
        return replay_domains(domain, plain)
    for axis, kind in domain.parallel.items():
        if kind in DEVICE_TYPES:
            problem = f"a scatter's result cannot be sharded, but axis {axis} is on {kind.value}"
            raise schedule_error(value, problem)
    if not set(domain.memory_order) <= set(domain.logical):
        raise schedule_error(
            value,
            f"the allocation domain {domain.show(domain.memory_order)} of a scatter's result must "
            "be a permutation of its logical axes",
        )
    return replay_layout(replace(domain, contiguity=dense(domain.memory_order)), plain)


def outline(module: ModuleOp, segments: list[Subgraph], sizes: Sizes) -> None:
    main = main_function(module)
    scheduler = scheduler_of(main)
    returned = main.get_return_op()
    assert returned is not None
    views = [op for op in main.body.block.ops if isinstance(op, host.ViewOp)]
    results: dict[SSAValue, SSAValue] = {}
    for number, fusion in enumerate(segments):
        function = extract(fusion, f"{main.sym_name.data}_segment{number}", sizes)
        function.location = main.location
        if scheduler is not None:
            function.attributes[SCHEDULER] = Word(scheduler)
        module.body.block.add_op(function)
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
        with consult_sizes(op) as sizes:
            outline(op, segments, sizes)
        main.attributes.pop(SCHEDULER, None)
