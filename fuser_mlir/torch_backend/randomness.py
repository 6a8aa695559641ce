"""Finds the calls that draw random values."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.nodes import example

_TORCH_NAMESPACES = ("aten", "prim", "prims", "_c10d_functional", "_dtensor")
_REPLAYS = {"run_with_rng_state": 1, "graphsafe_run_with_rng_state": 0}
"""torch repeats a random op in a checkpoint with these calls. Each has the op at this position."""


def may_draw(op: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Returns whether an op may draw. torch tags attention as random even without dropout.

    A custom op need not carry the tag, and nothing tells what it does.
    """
    if not isinstance(op, OpOverload):
        return False
    if op.namespace not in _TORCH_NAMESPACES:
        return True
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    formals = op._schema.arguments
    defaults = {formal.name: formal.default_value for formal in formals}
    given = defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)
    return given.get("dropout_p") != 0


def is_random(module: GraphModule, node: Node) -> bool:
    """Returns whether a node's op may draw, or one in a body that it calls."""
    if isinstance(node.target, OpOverload):
        return may_draw(node.target, node.args, node.kwargs)
    return any(
        is_random(body, inner) for body in bodies_of(module, node) for inner in body.graph.nodes
    )


def bodies_of(module: GraphModule, node: Node) -> list[GraphModule]:
    names = [str(source.target) for source in node.all_input_nodes if source.op == "get_attr"]
    values = [attrgetter(name)(module) for name in names]
    return [value for value in values if isinstance(value, GraphModule)]


def describe_replays(graph: Graph) -> None:
    """Gives torch's replays of random ops the example values that it leaves out."""
    for node in graph.nodes:
        position = _REPLAYS.get(getattr(node.target, "__name__", ""))
        if position is not None and "val" not in node.meta:
            (op, *args), kwargs = map_arg((node.args[position:], node.kwargs), example)
            with detect_fake_mode():  # pyright: ignore[reportOptionalContextManager]
                node.meta["val"] = op(*args, **{k: kwargs[k] for k in kwargs if k != "rng_state"})
