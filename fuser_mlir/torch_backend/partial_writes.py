"""Writes a part of an input in place, where the traced graph would copy all of it and back.

A cache of keys and values gains one row for each token, and that must not cost a pass over it.

    new = index_put(cache, rows, values); copy_(cache, new)  ->  index_put_(cache, rows, values)
"""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.nodes import aten, example, operand, readers, storage_of, write_view

_IN_PLACE = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter_add.default: aten.scatter_add_.default,
}
_VIEW_WRITTEN = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}


def write_parts_in_place(graph: Graph) -> None:
    position = {node: index for index, node in enumerate(graph.nodes)}
    returned = set(map(storage_of, graph.output_node().all_input_nodes))
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, new = copy.args[:2]
        assert isinstance(target, Node) and isinstance(new, Node)
        if (
            new.target not in (*_IN_PLACE, *_VIEW_WRITTEN)
            or target.op != "placeholder"
            or operand(new) is not target
            or new in returned
            or any(example(index).dtype is torch.bool for index in _mask_candidates(new))
            or any(storage_of(argument) is target for argument in _later_arguments(new))
            or any(position[n] > position[new] for n in readers(target) if n is not copy)
        ):
            continue
        if new.target in _IN_PLACE:
            new.target = _IN_PLACE[new.target]
        else:
            new.args = target, new.args[1], _VIEW_WRITTEN[new.target], *new.args[2:]
            new.target = write_view
        new.meta["is_partial_write"] = True
        copy.replace_all_uses_with(target)
        graph.erase_node(copy)


def _later_arguments(node: Node) -> list[Node]:
    found: list[Node] = []
    map_arg((node.args[1:], node.kwargs), found.append)
    return found


def _mask_candidates(node: Node) -> list[Node]:
    """Returns the indices of an `index_put`. With a mask it takes a pass over the input anyway."""
    indices: Any = node.args[1] if node.target is aten.index_put.default else ()
    return [index for index in indices if index is not None]
