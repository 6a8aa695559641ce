"""Translates a region of an FX graph into a `FusionDefinition`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fuser_mlir.dialects.fuser import (
    CastOp,
    ElementwiseOp,
    LibraryProductOp,
    ScalarType,
    ScatterOp,
    TensorType,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError, Location
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.recording import attributed_to, current
from fuser_mlir.frontend.values import (
    PYTHON_TYPES,
    TensorView,
    Val,
    as_tensor,
    ir_value,
    shape_of,
    size_value,
)
from fuser_mlir.frontend.values.descriptors import (
    compute_tensor_descriptor,
    memory_order,
    strided_domain,
)
from fuser_mlir.frontend.values.result_types import for_math
from fuser_mlir.torch_backend.dtypes import DATA_TYPES
from fuser_mlir.torch_backend.nodes import (
    axes_by_stride,
    does_work,
    example,
    is_decisive,
    is_mutation,
    is_partial_write,
    is_rounded,
    module_source_of,
    operand,
    source_of,
    tensors,
    traced_shape_and_strides,
)
from fuser_mlir.torch_backend.operands import convert_operands
from fuser_mlir.torch_backend.rules import RULES, CallSite
from fuser_mlir.torch_backend.symbols import is_size, size_expr


class Region(NamedTuple):
    """Nodes that run as one fusion."""

    nodes: Sequence[Node]
    """These are in the graph's order."""
    inputs: Sequence[Node]
    """These are tensors, run-time numbers, and the symbols that no tensor's shape gives."""
    outputs: Sequence[Node]

    @property
    def device(self) -> torch.device:
        return tensors(self.nodes[-1])[0].device

    @property
    def source(self) -> Location | None:
        """Returns the model's line for the last op that has one."""
        return next(filter(None, map(source_of, filter(does_work, reversed(self.nodes)))), None)


Layout = tuple[tuple[bool | None, ...], tuple[int, ...]]
"""A layout is a tensor's contiguity and its stride order."""


def input_layouts(region: Region, inputs: Sequence[Any]) -> dict[Node, Layout]:
    """Returns the layouts of the tensors among a region's inputs, which may be fake or real."""
    pairs = zip(region.inputs, inputs, strict=True)
    return {node: _layout_of(value, example(node).shape) for node, value in pairs if tensors(node)}


def _layout_of(value: torch.Tensor, shape: Sequence[Any]) -> Layout:
    """Returns the layout of a tensor. `shape` has the sizes as they are declared."""
    sizes, strides = traced_shape_and_strides(value)
    flags, order = compute_tensor_descriptor(sizes, strides)
    for position, axis in enumerate(memory_order(order, len(sizes))):
        if flags[position] is None and sizes[axis] == 1 and size_expr(shape[axis]) != 1:
            flags[position] = False  # it will not stay 1
    return tuple(flags), tuple(order)


def define(
    region: Region, layouts: Mapping[Node, Layout], approximate: bool = True, autotune: bool = False
) -> FusionDefinition:
    # Only what reaches 16-bit outputs is ever approximated.
    stored = (*region.outputs, *filter(is_mutation, region.nodes))
    halves = (node for node in stored if tensors(node)[0].element_size() == 2)
    approximate = approximate and not any(map(is_decisive, halves))
    with FusionDefinition(approximate=approximate, autotune=autotune) as fd:
        values = {node: _input(node, layouts.get(node), region.device) for node in region.inputs}
        outputs: dict[Node, TensorView] = {}
        for node in region.nodes:
            with attributed_to(source_of(node) or module_source_of(node)):
                value = translate(node, values, node in region.outputs)
                if is_mutation(node) and not is_partial_write(node):
                    fd.add_output(value, values[operand(node)])
                elif node in region.outputs:
                    outputs[node] = _with_layout(value, example(node), list(outputs.values()))
                values[node] = value
        for node in region.outputs:
            fd.add_output(outputs[node])
    return fd


def translate(node: Node, values: Mapping[Node, Any], is_stored: bool = False) -> Any:
    """Applies a node's rule to the builder's values for its operands."""

    def value_of(source: Node) -> Any:
        return size_value(size_expr(example(source))) if is_size(source) else values[source]

    args, kwargs = convert_operands(node, *map_arg((node.args, node.kwargs), value_of))
    value = RULES[node.target].build(CallSite(node), *args, **kwargs)
    if isinstance(example(node), torch.Tensor):
        return _match_traced_result(value, node, is_stored or is_rounded(node))
    return value


def _input(node: Node, layout: Layout | None, device: torch.device) -> Val:
    value, recording = example(node), current()
    if is_size(node):
        argument = recording.add_input(ScalarType.of(DType.I64, size_expr(value).name))
        return Val(DataType.Int, argument)
    if layout is None:
        data_type = PYTHON_TYPES[value.node.pytype if hasattr(value, "node") else type(value)]
        return Val(data_type, recording.add_input(ScalarType.of(storage(data_type))))
    data_type = DATA_TYPES[value.dtype]
    if value.device != device:  # a CPU tensor of rank 0, which goes by value
        return TensorView(recording.add_input(ScalarType.of(storage(data_type))), data_type)
    domain = strided_domain([size_expr(size) for size in value.shape], *layout)
    argument = recording.add_input(TensorType.of(domain.logical, storage(data_type)))
    set_domain(argument, domain)
    return TensorView(argument, data_type)


def _match_traced_result(value: Val, node: Node, rounds: bool) -> TensorView:
    """Returns a rule's result, with the type and the shape that torch gives it."""
    site = CallSite(node)
    if not isinstance(value, TensorView):
        value = ops.full(site.shape, value, value.dtype())
    if rounds or value.dtype() is not for_math(site.dtype):
        value = as_tensor(ops.cast(value, site.dtype))
    wanted = tuple(map(size_expr, site.result.shape))
    if len(wanted) != value.ndim or any(
        a != b and a.constant is not None and b.constant is not None
        for a, b in zip(wanted, shape_of(value), strict=True)
    ):
        raise FuserError(f"its shape would be {list(shape_of(value))}, not {list(wanted)}")
    return value


def _with_layout(value: TensorView, like: torch.Tensor, others: Sequence[TensorView]) -> TensorView:
    """Returns the value in storage of its own, with its axes in the order of `like`'s."""
    result, order = ir_value(value), axes_by_stride(like)
    if (
        isinstance(result.owner, CastOp | ElementwiseOp | ScatterOp | LibraryProductOp)
        and isinstance(result.type, TensorType)
        and all(axis.expanded is None for axis in type_of(result).visible)
        and all(ir_value(other) is not result for other in others)
    ):
        domain = domain_of(result)
        summed = [axis for axis in domain.logical if axis.is_reduction]
        set_domain(result, domain.with_allocation([*(domain.logical[n] for n in order), *summed]))
        return value
    return ops.stride_order(value, [value.ndim - 1 - order.index(dim) for dim in range(value.ndim)])
