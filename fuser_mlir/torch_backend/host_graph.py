"""Writes the steps as a Python function, by way of a new FX graph."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.nodes import aten, is_mutation, operand
from fuser_mlir.torch_backend.regions import Step
from fuser_mlir.torch_backend.translation import Region

_METHODS = {
    aten.view.default: "view",
    aten.permute.default: "permute",
    aten.unsqueeze.default: "unsqueeze",
    aten.mm.default: "mm",
    aten.addmm.default: "addmm",
    aten.bmm.default: "bmm",
}
"""These are the commonest calls, which take microseconds less as methods of a tensor."""


_STEP = "step"


def step_of(node: Node) -> Step:
    """Returns the region, or the traced node, that a node of a host function stands for."""
    return node.meta[_STEP]


def unbox(graph: Graph, inputs: Sequence[Node]) -> dict[Node, Node]:
    """Starts a function that takes these nodes' values as a list, which it empties."""
    boxed = graph.placeholder("inputs")
    items = {
        node: graph.create_node("call_function", operator.getitem, (boxed, index), name=node.name)
        for index, node in enumerate(inputs)
    }
    graph.call_method("clear", (boxed,))
    return items


def inputs_and_body(host: GraphModule) -> tuple[list[Node], list[Node]]:
    """The body of a host function ends in its output."""
    boxed, *nodes = host.graph.nodes
    return nodes[: len(boxed.users) - 1], nodes[len(boxed.users) :]


def host_function(
    attributes: dict[str, Any],
    traced: Graph,
    steps: Sequence[Step],
    calls: Mapping[int, Callable[..., Any]],
) -> GraphModule:
    """Builds the function that runs the steps.

    `calls` has the function for each region, by its place among the steps.

    The result takes a list of inputs and empties it, so that each is freed after its last use.
    """
    graph = Graph()
    copies = unbox(graph, traced.find_nodes(op="placeholder"))
    for node, item in copies.items():
        item.meta[_STEP] = node

    def copy(node: Node) -> Node:
        """Copies a node after its missing operands, so that a view is taken at its first use."""
        stack = [node]
        while node not in copies:
            last = stack[-1]
            if missing := next(
                (source for source in last.all_input_nodes if source not in copies), None
            ):
                stack.append(missing)
                continue
            op, target = last.op, last.target
            if target in _METHODS:
                op, target = "call_method", _METHODS[target]
            args, kwargs = map_arg((last.args, last.kwargs), copies.__getitem__)
            copies[stack.pop()] = graph.create_node(op, target, args, kwargs, last.name)
            copies[last].meta[_STEP] = last
        return copies[node]

    for index, step in enumerate(steps):
        if not isinstance(step, Region):
            copy(step)
            continue
        results = graph.call_function(calls[index], tuple(map(copy, step.inputs)))
        results.meta[_STEP] = step
        for position, node in enumerate(step.outputs):
            item = (results, position)
            copies[node] = graph.create_node(
                "call_function", operator.getitem, item, name=node.name
            )
            copies[node].meta[_STEP] = node
        copies.update({node: copy(operand(node)) for node in step.nodes if is_mutation(node)})
    return GraphModule(attributes, graph)
