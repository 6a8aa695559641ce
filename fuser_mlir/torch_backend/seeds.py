"""The random ops in a graph's fusions share one seed, which torch draws on the device.

That follows torch's generator and works under CUDA graph capture. Each op gets its own offset at
run time, so that the layers of a model still share their kernels. A backward pass that repeats a
draw receives the seed that the forward pass used.
"""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import has_side_effect

from fuser_mlir.errors import FuserError
from fuser_mlir.torch_backend.nodes import aten, is_checkpointed, op_name, source_of, tensors
from fuser_mlir.torch_backend.random_bodies import FORK
from fuser_mlir.torch_backend.rules import RULES, RuleKind
from fuser_mlir.torch_backend.saved_values import SavedValues, by_origin
from fuser_mlir.torch_backend.support import refusals
from fuser_mlir.torch_backend.symbols import input_symbols


@torch.library.custom_op("fuser_mlir::seed_next_draw", mutates_args=())
def _seed_next_draw(seed: torch.Tensor, offset: int) -> None:
    """Marks a draw that both passes make. As an op, it survives compiled autograd's tracing."""
    raise FuserError("this backward pass repeats a fusion's random values, so it needs fuser_mlir")


_seed_next_draw.register_fake(lambda seed, offset: None)
_MARKER: Any = has_side_effect(torch.ops.fuser_mlir.seed_next_draw.default)


def add_seeds(graph: Graph, refused: Mapping[Node, str]) -> list[Node]:
    """Seeds each draw of a fusion. Returns the seeds and offsets, which torch computes."""
    forks = graph.find_nodes(op="call_function", target=FORK)
    seeds: dict[torch.device, Node] = {}
    added: list[Node] = []
    marked: Any = None
    numbers = itertools.count()
    for node in list(graph.nodes):
        if node.target is _MARKER:
            marked = node.args
            graph.erase_node(node)
        elif _is_draw(node) and node not in refused:
            seed, number = marked or (forks[0] if forks else _seed_for(node, seeds), next(numbers))
            added.append(offset := _first_call(graph, int, number))
            offset.meta["val"], marked = number, None
            node.kwargs = {**node.kwargs, "seed": seed, "offset": offset}
        elif _is_draw(node) and marked:
            problem = f"{op_name(node)} cannot be repeated in the backward pass: {refused[node]}"
            raise FuserError(problem, source_of(node))
    return [*seeds.values(), *added]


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
    """Gives each draw that both passes make the same seed and offset in both.

    They are those that it gets without gradients, as in the first run of a reentrant checkpoint.
    """
    for module in (saved.forward, saved.backward):
        _reveal(module.graph.nodes)
    draws, repeats = (
        {name: node for name, node in by_origin(module.graph).items() if _is_fused_draw(node)}
        for module in (saved.forward, saved.backward)
    )
    seeds: dict[torch.device, Node] = {}
    received: dict[Node, Node] = {}
    for number, (name, draw) in enumerate(draws.items() if repeats else ()):
        _mark(draw, seed := _seed_for(draw, seeds), number)
        if name in repeats:
            if seed not in received:
                received[seed] = saved.add(seed)
            _mark(repeats[name], received[seed], number)


def _is_fused_draw(node: Node) -> bool:
    return node.op == "call_function" and bool(node.meta.get("is_fused_draw"))


def _reveal(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.target is _hidden:
            node.target, node.args = node.args[0], node.args[1:]  # pyright: ignore


def _is_draw(node: Node) -> bool:
    return node.target in RULES and RULES[node.target].kind is RuleKind.RANDOM


def _seed_for(draw: Node, seeds: dict[torch.device, Node]) -> Node:
    """Returns the seed for a draw's device, and adds it to `seeds` if it is the first there."""
    result = tensors(draw)[0]
    if result.device not in seeds:
        seed = _first_call(draw.graph, aten.randint.default, 1 << 62, [], device=result.device)
        seed.meta["val"] = result.new_empty((), dtype=torch.int64)
        seeds[result.device] = seed
    return seeds[result.device]


def _mark(draw: Node, seed: Node, number: int) -> None:
    with draw.graph.inserting_before(draw):
        draw.graph.call_function(_MARKER, (seed, number))


def _first_call(graph: Graph, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    """Adds a call ahead of all others, where it divides no fusion."""
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        return graph.call_function(target, args, kwargs)
