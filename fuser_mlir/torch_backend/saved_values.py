"""Edits the values that a forward graph saves for its backward graph.

The forward graph returns its results, then the saved tensors, then the saved sizes. The backward
graph takes the saved sizes, then the saved tensors, then the gradients of the results.
"""

from collections.abc import Iterator

import torch
from torch.fx import Graph, GraphModule, Node
from torch.types import py_sym_types

from fuser_mlir.torch_backend.nodes import example


def mark_origins(joint: Graph) -> None:
    """Marks each node with its name, which its copies in the two passes then carry."""
    for node in joint.nodes:
        node.meta["origin"] = node.name


def by_origin(graph: Graph) -> dict[str, Node]:
    return {node.meta["origin"]: node for node in graph.nodes if "origin" in node.meta}


class SavedValues:
    def __init__(self, forward: GraphModule, backward: GraphModule, results: int) -> None:
        self.forward, self.backward, self._results = forward, backward, results

    def __iter__(self) -> Iterator[tuple[Node, Node]]:
        """Yields each saved tensor, with the input of the backward graph that receives it."""
        pairs = zip(self._outputs()[self._results :], self._inputs(), strict=False)
        return (pair for pair in pairs if isinstance(example(pair[0]), torch.Tensor))

    def add(self, value: Node) -> Node:
        """Saves a tensor of the forward graph, and returns the input that receives it."""
        with self.backward.graph.inserting_before(self._inputs()[0]):
            received = self.backward.graph.placeholder(f"saved_{value.name}")
        received.target, received.meta = received.name, dict(value.meta)
        outputs = self._outputs()
        outputs.insert(self._results, value)
        self.forward.graph.output_node().args = (tuple(outputs),)
        return received

    def drop_unused(self) -> None:
        """Removes what the backward graph no longer needs, including draws that nothing reads."""
        for node in reversed(self.backward.graph.nodes):
            if node.op == "call_function" and not node.users and not node.is_impure(False):
                self.backward.graph.erase_node(node)
        outputs = self._outputs()
        for position, (_, received) in reversed(list(enumerate(self, self._results))):
            if not received.users:
                del outputs[position]
                self.backward.graph.erase_node(received)
        self.forward.graph.output_node().args = (tuple(outputs),)

    def _outputs(self) -> list[Node]:
        return list(self.forward.graph.output_node().args[0])  # pyright: ignore

    def _inputs(self) -> list[Node]:
        """Returns the inputs of the backward graph that follow the saved sizes."""
        inputs = (node for node in self.backward.graph.nodes if node.op == "placeholder")
        return [node for node in inputs if not isinstance(example(node), py_sym_types)]
