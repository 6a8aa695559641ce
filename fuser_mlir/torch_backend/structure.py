"""Computes a key that two regions share if they translate alike, as the layers of a model do."""

from collections.abc import Hashable

from torch.fx import Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.nodes import example, is_decisive, is_rounded, tensors
from fuser_mlir.torch_backend.symbols import is_size
from fuser_mlir.torch_backend.translation import Region


def structure_of(region: Region) -> Hashable:
    names = {node: f"%{number}" for number, node in enumerate([*region.inputs, *region.nodes])}

    def name(node: Node) -> str:
        return str(example(node)) if is_size(node) else names[node]

    calls = ((n.target, repr(map_arg((n.args, n.kwargs), name))) for n in region.nodes)
    roundings = ((is_rounded(node), is_decisive(node)) for node in region.nodes)
    return *map(_type, names), *calls, *roundings, *map(name, region.outputs)


def _type(node: Node) -> str:
    if found := tensors(node):
        return repr([(t.shape, t.stride(), t.dtype, t.device) for t in found])
    return str(example(node) if is_size(node) else type(example(node)))
