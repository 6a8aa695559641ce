"""Tracks which values of a graph have yet to be computed, while it is divided into fusions."""

from collections.abc import Container, Iterator

from torch.fx import Graph, Node

from fuser_mlir.torch_backend.nodes import (
    example,
    is_partial_write,
    is_product,
    is_view,
    operand,
    readers,
)
from fuser_mlir.torch_backend.symbols import is_size


def tensor_operands(node: Node) -> list[Node]:
    """Returns the inputs of a node but for sizes, which a fusion computes from symbols."""
    return [source for source in node.all_input_nodes if not is_size(source)]


def is_tuple(node: Node) -> bool:
    return isinstance(example(node), tuple | list)


class PendingValues:
    def __init__(self, graph: Graph, refused: Container[Node]) -> None:
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.fusible = {n for n in graph.nodes if n.op == "call_function" and n not in refused}
        self.pending = {node for node in self.fusible if not is_view(node)}
        """These nodes have yet to be computed, or must be computed again."""
        self.writes = set(filter(is_partial_write, self.fusible))
        """These keep their places as torch's calls do, but take their producers along."""
        self.earliest: dict[Node, int] = {}
        """This has the position of the last call of torch that each node depends on."""
        for node, index in self.position.items():
            waits = (self.earliest[source] for source in tensor_operands(node))
            is_fixed = node in self.writes or node not in self.fusible or is_product(node)
            self.earliest[node] = index if is_fixed else max(waits, default=-1)
        self.roots: set[Node] = set()
        """These values must be in memory."""

    def base(self, node: Node) -> Node:
        while node in self.fusible and is_view(node):
            node = operand(node)
        return node

    def readers(self, node: Node) -> Iterator[Node]:
        return (user for user in readers(node) if not (user in self.fusible and is_view(user)))

    def cone(self, root: Node, known: Container[Node] = ()) -> set[Node]:
        """Returns the pending nodes that a root depends on, and all results of their tuples."""
        cone, stack = set[Node](), [root]
        while stack:
            node = stack.pop()
            if node in self.pending and node not in cone and node not in known:
                cone.add(node)
                stack += map(self.base, tensor_operands(node))
                stack += node.users if is_tuple(node) else ()
        return cone
