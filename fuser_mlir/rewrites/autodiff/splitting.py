"""Makes a fusion's forward and backward pass, as one function or as two."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.shardings import is_multi_device
from fuser_mlir.analysis.size_symbols import bound_symbols, used_symbols
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.views import view_chain
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import ScalarType, TensorType, domain_of, set_domain, type_of
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import main_function, scheduler_of
from fuser_mlir.domain.axes.iter_domain import Base, IterType, broadcast_axis
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.rewrites.autodiff.pruning import can_prune
from fuser_mlir.rewrites.autodiff.saved_values import choose_saved
from fuser_mlir.rewrites.autodiff.sweep import (
    active_values,
    ancestors,
    append_gradients,
    connected_values,
)
from fuser_mlir.rewrites.autodiff.terms import Builder, Term
from fuser_mlir.rewrites.retyping import replace_axes
from fuser_mlir.rewrites.signatures import (
    add_input,
    outputs_of,
    remove_unused_ops,
    separate_outputs,
    set_outputs,
)


class Joint(NamedTuple):
    """Describes a function to which `join` has added its backward pass."""

    outputs: list[SSAValue]
    seeds: dict[int, SSAValue]
    """These new inputs take the gradients of the outputs at these positions."""
    gradients: dict[int, SSAValue]
    """These are the gradients of the inputs at these positions. The others get none."""


class Split(NamedTuple):
    """The forward pass returns the fusion's outputs, and then the tensors that it adds to save.

    The backward pass takes the saved values, the gradients of outputs, and sizes.
    """

    forward: ModuleOp
    backward: ModuleOp
    saved: list[int]
    """These are positions among the forward pass's inputs, followed by its outputs."""
    seeded: list[int]
    """These are the positions of the outputs that have a gradient."""
    size_names: list[str]
    reached: list[int]
    """These are the positions of the inputs whose gradients the backward pass returns."""
    can_prune: bool


def join(
    function: FuncOp, variables: Sequence[int], sizes: Sizes, atomic: bool, is_fused: bool = True
) -> Joint:
    """Appends the backward pass for the inputs at these positions. It does not return it yet."""
    _check(function, variables)
    fusion, outputs = Subgraph.of(function), outputs_of(function)
    inputs = [function.args[position] for position in variables]
    active = active_values(fusion.ops, inputs)
    for update in fusion.updates:
        if not active.isdisjoint(update.operands):
            with blame(update):
                raise FuserError(
                    "a write in place has no gradient: return the new value, or write one that has "
                    "gone through stop_gradient to a tensor that needs none"
                )
    seeds = {
        position: add_input(function, _input_type(output, sizes))
        for position, output in enumerate(outputs)
        if output in active
    }
    pairs = [(outputs[position], seed) for position, seed in seeds.items()]
    found = append_gradients(function, pairs, inputs, sizes, atomic=atomic, is_fused=is_fused)
    connected = connected_values(fusion.ops, (outputs[position] for position in seeds))
    builder, gradients = Builder(function, sizes), dict[int, SSAValue]()
    for x, gradient in zip(inputs, found, strict=True):
        if gradient or x in connected:  # to an optimizer, zeros are not the same as no gradient
            own = type_of(x)
            gradients[x.index] = gradient or builder.full(own.shape, 0, own.dtype).value
    return Joint(outputs, seeds, gradients)


def _check(function: FuncOp, variables: Sequence[int]) -> None:
    kinds = fuser.TensorOp | fuser.DrawOp | ReturnOp
    is_plain = all(isinstance(op, kinds) for op in function.body.block.ops)
    if not is_plain or scheduler_of(function) or is_multi_device(function):
        raise FuserError("a fusion with a schedule or a device mesh cannot be differentiated")
    for position in variables:
        if position >= len(function.args):
            raise FuserError(f"there is no input {position} to differentiate")
        if not (dtype := type_of(function.args[position]).dtype).is_float:
            raise FuserError(
                f"input {position} holds {dtype.numpy}, and only floats have gradients"
            )


def split(module: ModuleOp, variables: Sequence[int], sizes: Sizes, atomic: bool) -> Split:
    forward = module.clone()
    function = main_function(forward)
    count, joint = len(function.args), join(function, variables, sizes, atomic, is_fused=False)
    gradients, seeds = list(joint.gradients.values()), list(joint.seeds.values())
    fusion = Subgraph.of(function)
    saved = choose_saved(fusion.ops, joint.outputs, seeds, gradients, sizes)
    backward = _extract(function, [*saved, *seeds], gradients, sizes)
    sources = enumerate(view_chain(gradient)[0] for gradient in outputs_of(backward))
    separate_outputs(
        backward, [n for n, source in sources if source in backward.args[: len(saved)]]
    )
    size_names = sorted(used_symbols(backward) - bound_symbols(backward))
    for name in size_names:
        add_input(backward, ScalarType.of(DType.I64, name))
    backward.update_function_type()

    overwritten, builder = {update.target for update in fusion.updates}, Builder(function, sizes)
    kept = [None if x in overwritten else x for x in function.args[:count]]
    values: list[SSAValue | None] = [*kept, *joint.outputs]
    added = [value for value in saved if value not in values]
    stored = [v if fuser.definition(v) else Term(builder, v).copy().value for v in added]
    set_outputs(function, [*joint.outputs, *stored])
    separate_outputs(function, joint.seeds, len(joint.outputs))
    remove_unused_ops(function, kept_inputs=count)
    positions = [[*values, *added].index(value) for value in saved]
    return Split(
        forward,
        ModuleOp([backward]),
        positions,
        [*joint.seeds],
        size_names,
        [*joint.gradients],
        can_prune(main_function(module)),
    )


def _extract(
    joint: FuncOp, inputs: Sequence[SSAValue], outputs: Sequence[SSAValue], sizes: Sizes
) -> FuncOp:
    """Returns a new function that computes some values of another from those before them."""
    function = FuncOp(f"{joint.sym_name.data}_backward", ((), ()))
    function.body.block.add_op(returned := ReturnOp())
    values: dict[SSAValue, SSAValue] = {}
    for old in inputs:
        is_input = old in joint.args
        values[old] = add_input(function, type_of(old) if is_input else _input_type(old, sizes))
        if is_input:
            set_domain(values[old], domain_of(old))
    needed = ancestors(outputs, inputs).difference(inputs)
    for op in (op for op in Subgraph.of(joint).ops if not needed.isdisjoint(op.results)):
        if isinstance(op, fuser.NameSizeOp):  # the size is passed in under that name
            values[op.result] = values[op.operands[0]]
            continue
        new = op.clone({v: values[v] for v in op.operands})
        new.update(domain=None)
        function.body.block.insert_op_before(new, returned)
        replace_axes(new.result, new.infer_axes())  # an input has no symbolic axes
        for old, result in zip(op.results, new.results, strict=True):
            values.setdefault(old, result)
    set_outputs(function, [values[output] for output in outputs])
    return function


def _input_type(value: SSAValue, sizes: Sizes) -> TensorType:
    """Returns the type of an input that holds each element of the value."""

    def stored(axis: Base) -> Base:
        is_open = axis.kind is IterType.SYMBOLIC or axis.is_broadcast
        is_one = is_open and sizes.holds(equal(axis.size, 1), if_unknown=False)
        return broadcast_axis(0) if is_one else Base(0, axis.size)

    return TensorType.of(list(map(stored, type_of(value).visible)), type_of(value).dtype)
