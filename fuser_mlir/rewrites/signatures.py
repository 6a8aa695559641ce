"""Changes what a fusion takes and returns, before any other pass has run."""

from collections import Counter
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph, function_of
from fuser_mlir.analysis.views import view_chain
from fuser_mlir.dialects.fuser import (
    CopyOp,
    ExpandOp,
    NameSizeOp,
    SliceOp,
    TensorOp,
    UpdateAllOp,
    UpdateOp,
    ValueType,
    definition,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.domain.axes.iter_domain import IterType
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.rewrites.retyping import replace_axes, retype


def add_input(function: FuncOp, value_type: ValueType) -> SSAValue:
    block = function.body.block
    argument = block.insert_arg(value_type, len(block.args))
    if function.arg_attrs is not None:
        function.arg_attrs = ArrayAttr([*function.arg_attrs, DictionaryAttr({})])
    return argument


def outputs_of(function: FuncOp) -> list[SSAValue]:
    returned = function.get_return_op()
    assert returned is not None
    return list(returned.operands)


def set_outputs(function: FuncOp, outputs: Sequence[SSAValue]) -> None:
    returned = function.get_return_op()
    assert returned is not None
    returned.operands = list(outputs)
    function.update_function_type()


def remove_unused_ops(function: FuncOp, kept_inputs: int | None = None) -> None:
    """Keeps the ops that give sizes their names. The inputs after the kept ones must be unused."""
    block = function.body.block
    for op in list(reversed(block.ops)):
        if isinstance(op, TensorOp) and not isinstance(op, UpdateOp | NameSizeOp):
            if not any(result.first_use for result in op.results):
                block.erase_op(op)
    if kept_inputs is not None:
        for argument in reversed(block.args[kept_inputs:]):
            block.erase_arg(argument)
        if function.arg_attrs is not None:
            function.arg_attrs = ArrayAttr(function.arg_attrs.data[:kept_inputs])
    function.update_function_type()


def set_input_domain(argument: SSAValue, domain: TensorDomain) -> None:
    """Gives an input another layout. An axis may become an expanded broadcast, or cease to be."""
    is_retyped = domain.logical != type_of(argument).logical
    function = function_of(retype(argument, domain))
    for op in Subgraph.of(function).ops if is_retyped else ():
        replace_axes(op.result, op.infer_axes())
    function.update_function_type()


def return_updates(function: FuncOp) -> list[int]:
    """Makes the new values of inputs the last outputs, and returns those inputs' positions."""
    block, updates = function.body.block, Subgraph.of(function).updates
    new = {update.target: update.operands[0] for update in updates}
    assert all(isinstance(update, UpdateAllOp) for update in updates)
    set_outputs(function, [*(new.get(y, y) for y in outputs_of(function)), *new.values()])
    for update in updates:
        block.erase_op(update)
    return [block.args.index(target) for target in new]  # type: ignore


def separate_outputs(function: FuncOp, positions: Iterable[int], count: int | None = None) -> None:
    """Copies these outputs where they would share memory with an input, or with other outputs.

    Only the first `count` outputs are considered. A part of a tensor is always copied.
    """
    outputs = outputs_of(function)
    sources = Counter(view_chain(output)[0] for output in outputs[:count])
    for position in positions:
        source, views = view_chain(outputs[position])
        is_whole = not any(isinstance(op, SliceOp | ExpandOp) for op in views)
        if not definition(source) or sources[source] > 1 or not is_whole:
            copy = CopyOp.make([outputs[position]])
            function.body.block.insert_op_before(copy, function.body.block.last_op)  # type: ignore
            outputs[position] = copy.result
    set_outputs(function, outputs)


def prefer_row_major_outputs(function: FuncOp) -> None:
    """Declares that layout, unless it would keep a product from fusing or an axis is expanded."""
    fusion = Subgraph.of(function)
    behind_products = fusion.downstream_of(fusion.products)
    for output in outputs_of(function):
        axes = type_of(output).visible
        is_stored = all(
            axis.expanded is None and axis.kind is not IterType.SYMBOLIC for axis in axes
        )
        if is_stored and len(axes) > 1 and output.owner not in behind_products:
            domain = domain_of(output)
            set_domain(output, domain.with_allocation(domain.logical))
