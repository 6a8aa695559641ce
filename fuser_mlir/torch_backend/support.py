"""Decides which nodes can go into a fusion, and tells why the others cannot."""

import math
import operator
from collections.abc import Container, Iterable

import torch
from torch.fx import Graph, Node

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import span_of
from fuser_mlir.torch_backend.dtypes import is_supported
from fuser_mlir.torch_backend.nodes import (
    LIBRARY_REASON,
    READ_STORAGE,
    example,
    factors,
    has_data_dependent_shape,
    hint,
    is_generated,
    is_library_call,
    is_mutation,
    is_partial_write,
    is_product,
    is_view,
    operand,
    readers,
    tensors,
    traced_shape_and_strides,
)
from fuser_mlir.torch_backend.rules import RULES
from fuser_mlir.torch_backend.rules.factories import ALLOCATIONS
from fuser_mlir.torch_backend.structure import structure_of
from fuser_mlir.torch_backend.symbols import is_size, symbols_of
from fuser_mlir.torch_backend.translation import Region, define, input_layouts


def refusals(
    graph: Graph, symbols: Container[str], among: Iterable[Node] | None = None
) -> dict[Node, str]:
    """Returns the calls that stay in torch, each with its reason. `symbols` are the known sizes."""
    on_gpu = any(tensor.is_cuda for node in graph.nodes for tensor in tensors(node))
    mutates = any(is_mutation(node) and node.target not in RULES for node in graph.nodes)
    trials: dict[object, str | None] = {}
    found: dict[Node, str] = {}
    for node in graph.nodes if among is None else among:
        if node.op in ("placeholder", "get_attr", "output"):
            continue
        if node.target is operator.getitem:
            reason = found.get(operand(node), None if operand(node).target in RULES else "")
        elif not (reason := _static_refusal(node, symbols, on_gpu, mutates)):
            inputs = [source for source in node.all_input_nodes if not is_size(source)]
            region = Region([node], inputs, [])
            if (key := structure_of(region)) not in trials:
                trials[key] = _builder_refusal(region)
            reason = trials[key]
        if reason is not None:
            found[node] = reason
    return found


def _static_refusal(node: Node, symbols: Container[str], on_gpu: bool, mutates: bool) -> str | None:
    if node.target not in RULES and is_mutation(node):
        return "it writes in place"
    if is_library_call(node) or (is_product(node) and _is_faster_in_torch(node)):
        reason = node.meta.get("custom", {}).get(LIBRARY_REASON)
        return f"a library call, since {reason}" if reason else "a library call"
    involved = [
        tensor for neighbour in (node, *node.all_input_nodes) for tensor in tensors(neighbour)
    ]
    for tensor in involved:
        if not is_supported(tensor.dtype, tensor.device):
            return f"fusions have no {tensor.dtype}"
        if tensor.layout is not torch.strided or tensor.is_neg():
            return "a tensor is sparse or lazily negated"
        if has_data_dependent_shape(tensor):
            return "a size depends on the data"
    if node.target not in RULES or not tensors(node):
        return "no rule translates it"
    takes_complex = any(isinstance(argument, complex) for argument in node.args)
    if takes_complex and not any(tensor.is_complex() for tensor in involved):
        return "it takes a complex number"
    if is_mutation(node) and tensors(operand(node))[0].is_conj():
        return "it writes to a tensor that is lazily conjugated"
    if node.kwargs.get("pin_memory"):
        return "it pins memory"
    if node.target in ALLOCATIONS and not _only_feeds_rules(node):
        return "it only allocates"
    device = tensors(node)[0].device
    if device.type != ("cuda" if on_gpu else "cpu"):
        return f"it runs on {device}"
    for tensor in involved:
        if tensor.device != device and (tensor.ndim or tensor.device.type != "cpu"):
            return f"it copies from {tensor.device} to {device}"
    is_read = not is_partial_write(node) and any(user.op != "output" for user in node.users)
    if is_mutation(node) and (mutates or is_read):
        return "it must keep its place among other ops"
    if not is_view(node) and not is_mutation(node) and _has_gaps(node) and _shows_storage(node):
        return "the gaps in its result's storage matter"
    try:
        unknown = [name for name in sorted(symbols_of(node)) if name not in symbols]
    except FuserError as error:
        return error.message
    return f"the size {unknown[0]} is not among the inputs" if unknown else None


def _is_faster_in_torch(product: Node) -> bool:
    """On the CPU, a fusion could only hand a product of 32 or 64 bits on to NumPy."""
    is_wide = any(x.is_cpu and x.element_size() > 2 for x in map(example, factors(product)))
    return is_wide and not is_generated(product)


def _only_feeds_rules(node: Node) -> bool:
    return all(user.target in RULES for user in readers(node))


def _has_gaps(node: Node) -> bool:
    """Returns whether a result is not dense in its storage.

    Scatters and copies keep the strides and the offset of their target. A fusion does not.
    """
    for tensor in tensors(node):
        shape, strides = traced_shape_and_strides(tensor)
        is_packed = span_of(shape, strides) == math.prod(shape)
        if all(shape) and (not is_packed or hint(tensor.storage_offset())):
            return True
    return False


def _shows_storage(node: Node) -> bool:
    """Returns whether the caller or an op can tell how a result lies in its storage."""
    derived = [user for user in node.users if user.args and user.args[0] is node]
    return any(user.op == "output" for user in node.users) or any(
        user.target in READ_STORAGE or ((is_view(user) or _has_gaps(user)) and _shows_storage(user))
        for user in derived
    )


def _builder_refusal(region: Region) -> str | None:
    """Builds the node alone, so that the builder's own checks decide."""
    try:
        define(region, input_layouts(region, [example(node) for node in region.inputs]))
    except FuserError as error:
        return error.message
    except TypeError as error:  # an argument of a kind that the builder lacks, such as a huge int
        return str(error)
    return None
