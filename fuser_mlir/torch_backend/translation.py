"""From a region of an FX graph to a `FusionDefinition`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fuser_mlir.dialects.fuser import (
    CastOp,
    ElementwiseOp,
    ScalarType,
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
from fuser_mlir.frontend.values.result_types import widened
from fuser_mlir.torch_backend.nodes import (
    does_work,
    example,
    is_decisive,
    is_mutation,
    is_rounded,
    operand,
    source_of,
    tensors,
    traced_form,
)
from fuser_mlir.torch_backend.operands import as_eager_reads
from fuser_mlir.torch_backend.rules import DATA_TYPES, RULES, Site
from fuser_mlir.torch_backend.symbols import is_size, size_expr


class Region(NamedTuple):
    """Nodes that run as one fusion."""

    nodes: Sequence[Node]
    """In the graph's order."""
    inputs: Sequence[Node]
    """Tensors, run-time numbers, and the symbols that no tensor's shape gives."""
    outputs: Sequence[Node]

    @property
    def device(self) -> torch.device:
        return tensors(self.nodes[-1])[0].device

    @property
    def source(self) -> Location | None:
        """The model's line for the last op that has one."""
        return next(filter(None, map(source_of, filter(does_work, reversed(self.nodes)))), None)


Layout = tuple[tuple[bool | None, ...], tuple[int, ...]]
"""A tensor's contiguity and stride order."""


def input_layouts(region: Region, inputs: Sequence[Any]) -> dict[Node, Layout]:
    """Those of the tensors among a region's inputs, which may be fake or real."""
    pairs = zip(region.inputs, inputs, strict=True)
    return {node: _layout_of(value, example(node).shape) for node, value in pairs if tensors(node)}


def _layout_of(value: torch.Tensor, shape: Sequence[Any]) -> Layout:
    """`shape` has the sizes as they are declared."""
    sizes, strides = traced_form(value)
    flags, order = compute_tensor_descriptor(sizes, strides)
    for at, axis in enumerate(memory_order(order, len(sizes))):
        if flags[at] is None and sizes[axis] == 1 and size_expr(shape[axis]) != 1:
            flags[at] = False  # it will not stay 1
    return tuple(flags), tuple(order)


def define(
    region: Region, layouts: Mapping[Node, Layout], approximate: bool = True
) -> FusionDefinition:
    approximate = approximate and not any(map(is_decisive, region.outputs))
    with FusionDefinition(approximate=approximate) as fd:
        values = {node: _input(node, layouts.get(node), region.device) for node in region.inputs}
        outputs: dict[Node, TensorView] = {}

        def value_of(node: Node) -> Any:
            return size_value(size_expr(example(node))) if is_size(node) else values[node]

        for node in region.nodes:
            with attributed_to(source_of(node)):
                args, kwargs = as_eager_reads(node, *map_arg((node.args, node.kwargs), value_of))
                value = RULES[node.target].build(Site(node), *args, **kwargs)
                if isinstance(example(node), torch.Tensor):
                    value = _conformed(value, node, is_rounded(node) or node in region.outputs)
                if is_mutation(node):
                    fd.add_output(value, values[operand(node)])
                elif node in region.outputs:
                    outputs[node] = _laid_out(value, example(node), list(outputs.values()))
                values[node] = value
        for node in region.outputs:
            fd.add_output(outputs[node])
    return fd


def _input(node: Node, layout: Layout | None, device: torch.device) -> Val:
    value, recording = example(node), current()
    if is_size(node):
        argument = recording.add_input(ScalarType.of(DType.I64, size_expr(value).name))
        return Val(DataType.Int, argument)
    if layout is None:
        own = PYTHON_TYPES[value.node.pytype if hasattr(value, "node") else type(value)]
        return Val(own, recording.add_input(ScalarType.of(storage(own))))
    own = DATA_TYPES[value.dtype]
    if value.device != device:  # a CPU tensor of rank 0, which goes by value
        return TensorView(recording.add_input(ScalarType.of(storage(own))), own)
    domain = strided_domain([size_expr(size) for size in value.shape], *layout)
    argument = recording.add_input(TensorType.of(domain.logical, storage(own)))
    set_domain(argument, domain)
    return TensorView(argument, own)


def _conformed(value: Val, node: Node, rounds: bool) -> TensorView:
    """A rule's result, with the type and the shape that torch gives it."""
    site = Site(node)
    if not isinstance(value, TensorView):
        value = ops.full(site.shape, value, value.dtype())
    if rounds or value.dtype() is not widened(site.dtype):
        value = as_tensor(ops.cast(value, site.dtype))
    wanted = tuple(map(size_expr, site.result.shape))
    if len(wanted) != value.ndim or any(
        a != b and a.constant is not None and b.constant is not None
        for a, b in zip(wanted, shape_of(value), strict=True)
    ):
        raise FuserError(f"its shape would be {list(shape_of(value))}, not {list(wanted)}")
    return value


def _laid_out(value: TensorView, like: torch.Tensor, others: Sequence[TensorView]) -> TensorView:
    """The value in storage of its own, with its axes in the order of `like`'s."""
    result, order = ir_value(value), _axis_order(like)
    if (
        isinstance(result.owner, CastOp | ElementwiseOp)
        and isinstance(result.type, TensorType)
        and all(axis.expanded is None for axis in type_of(result).visible)
        and all(ir_value(other) is not result for other in others)
    ):
        domain = domain_of(result)
        set_domain(result, domain.with_allocation([domain.logical[axis] for axis in order]))
        return value
    return ops.stride_order(value, [value.ndim - 1 - order.index(at) for at in range(value.ndim)])


def _axis_order(tensor: torch.Tensor) -> list[int]:
    """The axes, outermost first. Dense in this order, even those of size 1 get their strides."""
    keys = [(-stride, size == 1) for size, stride in zip(*traced_form(tensor), strict=True)]
    return sorted(range(tensor.ndim), key=keys.__getitem__)
