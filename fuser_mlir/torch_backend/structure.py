"""Computes a key that two regions share if they translate alike, as the layers of a model do."""

from collections.abc import Hashable

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.nodes import example, is_decisive, is_rounded, source_of, tensors
from fuser_mlir.torch_backend.symbols import is_size
from fuser_mlir.torch_backend.translation import Region


def structure_of(region: Region) -> Hashable:
    names = {node: f"%{number}" for number, node in enumerate([*region.inputs, *region.nodes])}

    def name(node: Node) -> str:
        return str(example(node)) if is_size(node) else names[node]

    calls = ((n.target, repr(map_arg((n.args, n.kwargs), name))) for n in region.nodes)
    roundings = ((is_rounded(node), is_decisive(node)) for node in region.nodes)
    lines = (source_of(node) for node in region.nodes if _takes_integers(node))
    return *map(_type, names), *calls, *roundings, *lines, *map(name, region.outputs)


def _takes_integers(node: Node) -> bool:
    """Returns whether an operand may hold indices. A kernel names the line of a bad one."""
    dtypes = {tensor.dtype for operand in node.all_input_nodes for tensor in tensors(operand)}
    return not dtypes.isdisjoint((torch.int32, torch.int64))


def _type(node: Node) -> str:
    if found := tensors(node):
        return repr([(t.shape, t.stride(), t.dtype, t.device) for t in found])
    return str(example(node) if is_size(node) else type(example(node)))
