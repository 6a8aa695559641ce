"""Compiles the graphs that a graph calls: branches of `cond`, loop bodies and nested regions."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from torch.fx import Graph, GraphModule, Node

from fuser_mlir.torch_backend.nodes import op_name

_CALLERS = ("cond", "while_loop", "while_loop_stack_output", "invoke_subgraph")
"""These ops only call their graphs. Others, such as flex attention, trace or vectorize theirs."""

Boxed = Callable[[list[Any]], Any]


def compile_bodies(
    module: GraphModule, graph: Graph, compile_: Callable[[GraphModule], Boxed]
) -> tuple[dict[str, Any], list[Node]]:
    """Returns the attributes that a graph reads, with its bodies compiled, and their callers."""
    users: dict[str, list[Node]] = {}
    for node in graph.find_nodes(op="get_attr"):
        users.setdefault(str(node.target), []).extend(node.users)
    attributes = {name: attrgetter(name)(module) for name in users}
    callers: list[Node] = []
    for name, value in attributes.items():
        if _has_examples(value) and all(op_name(user) in _CALLERS for user in users[name]):
            attributes[name] = partial(_unboxed, compile_(value))
            callers += users[name]
    return attributes, callers


def _has_examples(value: object) -> bool:
    return isinstance(value, GraphModule) and all(
        "val" in node.meta for node in value.graph.find_nodes(op="placeholder") if node.users
    )


def _unboxed(function: Boxed, *inputs: Any) -> Any:
    return function(list(inputs))
