"""The random ops in a graph's fusions share one seed, which torch draws on the device.

That follows torch's generator and works under CUDA graph capture. Each op gets its own offset at
run time, so that the layers of a model still share their kernels. A backward pass that repeats a
draw receives the seed that the forward pass used.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from fuser_mlir.errors import FuserError
from fuser_mlir.torch_backend.nodes import aten, is_checkpointed, op_name, source_of, tensors
from fuser_mlir.torch_backend.random_bodies import FORK
from fuser_mlir.torch_backend.rules import RULES, Kind
from fuser_mlir.torch_backend.saved_values import SavedValues, by_origin
from fuser_mlir.torch_backend.support import refusals
from fuser_mlir.torch_backend.symbols import input_symbols


def add_seeds(graph: Graph, refused: Mapping[Node, str]) -> list[Node]:
    """Seeds each draw that has no seed yet. Returns the seeds and offsets, which torch computes."""
    draws = [node for node in graph.nodes if _is_draw(node)]
    for node in draws:
        if node in refused and "seed" in node.kwargs:
            problem = f"{op_name(node)} cannot be repeated in the backward pass: {refused[node]}"
            raise FuserError(problem, source_of(node))
    fused = [node for node in draws if node not in refused]
    forks = graph.find_nodes(op="call_function", target=FORK)
    seeds: dict[torch.device, Node] = {}
    for number, node in enumerate(node for node in fused if "seed" not in node.kwargs):
        _seed(node, forks[0] if forks else _seed_for(node, seeds), number)
    given: Any = (node.kwargs[name] for node in fused for name in ("seed", "offset"))
    return [node for node in given if node.op != "placeholder"]


def hide_draws(joint: Graph, origins: Container[str]) -> set[str]:
    """Returns those of the nodes named that fusions will draw, so that a seed can repeat them.

    Within a checkpoint they are wrapped, or torch would repeat them by its own means.
    """
    draws = [node for node in joint.nodes if node.name in origins and _is_draw(node)]
    refused = refusals(joint, input_symbols(joint), among=draws)
    fused = [node for node in draws if node not in refused]
    for node in fused:
        node.meta["is_fused_draw"] = True
        if is_checkpointed(node):
            node.target, node.args = _hidden, (node.target, *node.args)  # pyright: ignore
    return {node.name for node in fused}


def _hidden(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs)


def share_seeds(saved: SavedValues) -> None:
    """Gives each draw that both passes make the same seed and offset in both."""
    for module in (saved.forward, saved.backward):
        _reveal(module.graph.nodes)
    firsts = by_origin(saved.forward.graph)
    seeds: dict[torch.device, Node] = {}
    received: dict[Node, Node] = {}
    for number, (name, second) in enumerate(by_origin(saved.backward.graph).items()):
        if second.op == "call_function" and second.meta.get("is_fused_draw"):
            seed = _seed_for(firsts[name], seeds)
            if seed not in received:
                received[seed] = saved.add(seed)
            _seed(firsts[name], seed, number)
            _seed(second, received[seed], number)


def _reveal(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.target is _hidden:
            node.target, node.args = node.args[0], node.args[1:]  # pyright: ignore


def _is_draw(node: Node) -> bool:
    return node.target in RULES and RULES[node.target].kind is Kind.RANDOM


def _seed_for(draw: Node, seeds: dict[torch.device, Node]) -> Node:
    """Returns the seed for a draw's device, and adds it to `seeds` if it is the first there."""
    result = tensors(draw)[0]
    if result.device not in seeds:
        seed = _first_call(draw.graph, aten.randint.default, 1 << 62, [], device=result.device)
        seed.meta["val"] = result.new_empty((), dtype=torch.int64)
        seeds[result.device] = seed
    return seeds[result.device]


def _seed(draw: Node, seed: Node, number: int) -> None:
    offset = _first_call(draw.graph, int, number)
    offset.meta["val"] = number
    draw.kwargs = {**draw.kwargs, "seed": seed, "offset": offset}


def _first_call(graph: Graph, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    """Adds a call ahead of all others, where it divides no fusion."""
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        return graph.call_function(target, args, kwargs)
