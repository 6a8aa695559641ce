"""An output that only views a tensor in memory shares its storage, and needs no kernel.

Inputs are in memory, and so are other outputs and what ends a segment, such as a matrix product.

    %t = fuser.permute %x order [1, 0]
    %s = fuser.slice %t start [2, 0] stop [6, 4]  ->  %s = host.view %x strides [1, 8] offset 2

This runs before the rewrites that simplify. So what shares storage follows from the program as it
was written: `cast(cast(reshape(x)))` is a tensor of its own, whatever is left of it later.

An output that is computed shares no storage, not even between its own elements.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.views import StridedView, strided_view, view_chain
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import (
    CopyOp,
    ScanOp,
    SegmentSetOp,
    StandaloneOp,
    TensorOp,
    TensorType,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.dialects.program import consult_sizes, unscheduled_functions
from fuser_mlir.domain.axes import layout
from fuser_mlir.domain.axes.iter_domain import Base, IterType, substitution
from fuser_mlir.domain.axes.replay import replay_domains
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.patterns import erase_dead_ops, has_domain
from fuser_mlir.rewrites.presegment.infer_layouts import infer_layouts


def store_computed_outputs_whole(function: FuncOp) -> None:
    """Gives each element of a computed output memory of its own, even if an operand is expanded.

    Only an expand that leads to the output through views alone stays a stride of 0.
    """
    returned = function.get_return_op()
    assert returned is not None
    whole: dict[SSAValue, SSAValue] = {}
    for output in dict.fromkeys(returned.operands):
        source, _ = view_chain(output)
        if (
            isinstance(op := source.owner, TensorOp)
            and _is_expanded(source)
            and _is_expanded(output)
        ):
            axes = [
                axis if axis.expanded is None else Base(position, axis.size, IterType.ITERATION)
                for position, axis in enumerate(type_of(output).visible)
            ]
            copy = CopyOp.of([output], [TensorType.of(axes, type_of(output).dtype)])
            copy.location = op.location
            Rewriter.insert_op(copy, InsertPoint.before(returned))
            if has_domain(output):
                stored = substitution(dict(zip(type_of(output).visible, axes, strict=True)))
                declared = domain_of(output).map_axes(stored)
                set_domain(copy.result, replay_domains(declared, domain_of(copy.result)))
            whole[output] = copy.result
    returned.operands = [whole.get(value, value) for value in returned.operands]
    function.update_function_type()


def _is_expanded(value: SSAValue) -> bool:
    return any(axis.expanded is not None for axis in type_of(value).visible)


def prepare_aliases(function: FuncOp, sizes: Sizes) -> None:
    fusion, returned = Subgraph.of(function), function.get_return_op()
    assert returned is not None
    stored = {*fusion.outputs, *function.args} - {update.target for update in fusion.updates}
    stored |= {
        op.result for op in fusion.ops if isinstance(op, StandaloneOp | ScanOp | SegmentSetOp)
    }
    chains = {
        output: (source, ops)
        for output in fusion.outputs
        for source, ops in [view_chain(output)]
        if ops and source in stored and _is_viewable(source) and _is_viewable(output)
    }
    if not chains:
        return
    infer_layouts(fusion, {source.owner for source, _ in chains.values()})
    views: dict[SSAValue, SSAValue] = {}
    for output, (source, ops) in chains.items():
        if (found := strided_view(source, ops, sizes)) and _fits_declared(output, found, sizes):
            view = host.ViewOp.of([source], [output.type], **found._asdict())
            view.location, view.tensor.name_hint = ops[-1].location, output.name_hint
            Rewriter.insert_op(view, InsertPoint.before(returned))
            views[output] = view.tensor
    returned.operands = [views.get(value, value) for value in returned.operands]
    erase_dead_ops(function)


def _is_viewable(value: SSAValue) -> bool:
    """Returns whether the value is a non-empty tensor in the memory of one device."""
    domain = domain_of(value)
    is_local = isinstance(value.type, TensorType) and not domain.is_scheduled and not domain.mesh
    return is_local and 0 not in type_of(value).shape


def _fits_declared(output: SSAValue, found: StridedView, sizes: Sizes) -> bool:
    domain = domain_of(output)
    if domain.allocation is None:
        return True
    pairs = zip(layout.strides(domain), found.strides, strict=True)
    return all(sizes.holds(equal(*pair), if_unknown=False) for pair in pairs)


@dataclass(frozen=True)
class PrepareAliasesPass(ModulePass):
    """Turn outputs that are views of tensors in memory into host.view."""

    name = "prepare-aliases"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                store_computed_outputs_whole(function)
                prepare_aliases(function, sizes)
