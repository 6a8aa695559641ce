"""Concretization settles, for the sizes at hand, what the definition left open.

It asks these questions, and each answer becomes a guard:

- Is an extent 0? It then becomes the constant 0.
- Is a symbolic extent 1? The axis then becomes a broadcast, and otherwise an iteration axis.
- Which operand does a `min` or `max` of sizes pick? It is replaced by that one.
- Do runs of a reshape's axes have equal sizes? They then get one name, and the reshape leaves the
  other axes alone.
- Does a constant number of groups divide an input's axis? The extent then becomes a multiple of it,
  so that a group norm can be one kernel.

A reduction over a plain broadcast then becomes a squeeze. An expand, reshape or slice that changes
nothing is removed, unless it is an output.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ReshapeOp, SliceOp, TensorOp, domain_of, type_of
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.dialects.program import consult_sizes, main_function, scheduler_of
from fuser_mlir.domain.axes.iter_domain import Base, IterType, broadcast_axis
from fuser_mlir.domain.axes.verify import size_rules
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import ONE, ZERO
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.concretize.extents import line_up_reshape, resolve_clamps
from fuser_mlir.rewrites.concretize.gradient_marks import remove_gradient_marks
from fuser_mlir.rewrites.concretize.trivial_ops import simplify_trivial_ops
from fuser_mlir.rewrites.retyping import replace_axes, substitute_sizes


def concretize(function: FuncOp, sizes: Sizes) -> None:
    """Decides each symbolic axis and each empty one, and checks what ops and transforms require.

    The decisions become guards, so the result serves all inputs for which they come out the same.
    """
    remove_gradient_marks(function)
    extents = [size for argument in function.args for size in type_of(argument).shape]
    empty = [e for e in extents if e.name and not sizes.holds(at_most(1, e), if_unknown=True)]
    substitute_sizes(function, {extent.text: ZERO for extent in empty})
    # An input's axis that is expanded to 1 becomes a plain broadcast, which names no size.
    expanded = [a.expanded for arg in function.args for a in type_of(arg).logical if a.expanded]
    units = [e for e in expanded if e.name and not sizes.holds(at_most(2, e), if_unknown=True)]
    substitute_sizes(function, {extent.text: ONE for extent in units})
    resolve_clamps(function, sizes)
    for argument in function.args:
        _check_transforms(argument, sizes)
        replace_axes(argument, [settle(axis, sizes) for axis in type_of(argument).logical])
    for op in Subgraph.of(function).ops:
        if op.domain is not None:
            _check_transforms(op.result, sizes)
        with blame(op):
            _concretize_op(op, sizes)
            if isinstance(op, ReshapeOp):
                line_up_reshape(op, function, sizes)
    function.update_function_type()
    if scheduler_of(function) is None:
        simplify_trivial_ops(function)


def _check_transforms(tensor: SSAValue, sizes: Sizes) -> None:
    for condition, problem in size_rules(domain_of(tensor)):
        if not sizes.holds(condition, if_unknown=True):
            raise schedule_error(tensor, problem)


def _concretize_op(op: TensorOp, sizes: Sizes) -> None:
    axes: list[Base] = []
    for declared, inferred in zip(op.type.logical, op.infer_axes(), strict=True):
        if declared.kind is not IterType.SYMBOLIC:
            problem = f"{op.name}: the sizes along axis {declared.position} differ"
            sizes.require(equal(declared.size, inferred.size), problem)
        # An axis that is already concrete is never overwritten.
        settled = inferred.kind is IterType.SYMBOLIC and declared.kind is not IterType.SYMBOLIC
        axes.append(settle(declared if settled else inferred, sizes))
    for condition, problem in op.requirements():
        if condition.relation != "==":  # these may be about sizes that are about to be forgotten
            sizes.require(condition, f"{op.name}: {problem}")
    replace_axes(op.result, axes)
    if isinstance(op, SliceOp):  # a length that is now known to be 1 no longer follows its symbol
        bounds = zip(op.start.data, op.stop.data, axes, strict=True)
        op.update(stop=tuple(start + 1 if axis.stretches else stop for start, stop, axis in bounds))
    for condition, problem in op.requirements():
        sizes.require(condition, f"{op.name}: {problem}")


def settle(axis: Base, sizes: Sizes) -> Base:
    """Decides whether an axis is empty, a broadcast, or neither."""
    if not sizes.holds(at_most(1, axis.size), if_unknown=True):
        sizes.holds(equal(axis.size, 0))
        return Base(0, 0, axis.kind if axis.is_reduction else IterType.ITERATION)
    if axis.kind is not IterType.SYMBOLIC and axis.expanded is None:
        return axis
    if not sizes.holds(at_most(2, axis.size), if_unknown=True):
        return broadcast_axis(0)
    return axis if axis.is_broadcast else Base(0, axis.size)


@dataclass(frozen=True)
class ConcretizePass(ModulePass):
    """Settle symbolic and empty axes for the example sizes, and check what the ops require."""

    name = "concretize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            concretize(main_function(op), sizes)
