"""Splits the joint graph into a forward and a backward graph.

torch's partitioner chooses what to save and what to compute again. It assumes that a second
computation gives the first one's value, which fails in three ways: an input has been overwritten,
a random op draws anew, or a float that is tested for equality is rounded differently. Checkpoints
and memory budgets override any advice to it, so its choice is corrected afterwards.

So these are saved whatever the settings ask:

- A copy of an input that the forward pass overwrites, and of a buffer or other input without a
  gradient that eager mode's backward pass would not read.
- The seed of a random op in a fusion, and one from the CPU's generator for each random body of
  `torch.cond`, `while_loop` or `map`.
- The results of a random op in torch, such as attention with dropout, or in a checkpoint the
  generator's state.
- The results of a custom op, since it may be random.
- A float that a gradient compares with a stored one, as that of `amax` does.
"""

import operator
from collections.abc import Container, Mapping
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from fuser_mlir.torch_backend.attention.rewriting import keep_chains
from fuser_mlir.torch_backend.channels_last import use_channels_last
from fuser_mlir.torch_backend.nodes import (
    example,
    is_checkpointed,
    is_mutation,
    is_view,
    tensors,
)
from fuser_mlir.torch_backend.padding import pad_products, sum_padded_columns
from fuser_mlir.torch_backend.randomness import describe_replays, is_random
from fuser_mlir.torch_backend.rounding import compares_tensors, is_compared
from fuser_mlir.torch_backend.rules import RULES
from fuser_mlir.torch_backend.saved_values import SavedValues, by_origin, mark_origins
from fuser_mlir.torch_backend.seeds import hide_draws, share_seeds
from fuser_mlir.torch_backend.simplify import simplify
from fuser_mlir.torch_backend.snapshots import changing_inputs, keep_explicit_copies, save_snapshots
from fuser_mlir.torch_backend.symbols import guard_unit_sizes
from fuser_mlir.torch_backend.window_calls import expose_windows


def partition(
    state: Container[int],
    chains: bool,
    joint: GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    **settings: Any,
) -> tuple[GraphModule, GraphModule]:
    """Returns the forward and the backward graph.

    `state` has the positions of the inputs that are neither parameters nor need a gradient.
    `chains` tells whether attention may be computed again, from scores that are not rounded.
    """
    graph = joint.graph
    guard_unit_sizes(graph)
    use_channels_last(graph)
    expose_windows(graph)
    pad_products(graph)
    forward = _forward_nodes(graph, num_fwd_outputs)
    rerun = (n for n in graph.nodes if n not in forward or is_checkpointed(n))
    read_later = {source for node in rerun if tensors(node) for source in node.all_input_nodes}
    changing = changing_inputs(joint, read_later, state)
    keep_explicit_copies(graph, forward)
    simplify(graph)
    sum_padded_columns(graph)
    if chains:
        keep_chains(graph, set(graph.nodes) - _forward_nodes(graph, num_fwd_outputs))

    forward = _forward_nodes(graph, num_fwd_outputs)
    compared = _compared_values(graph, forward)
    mark_origins(graph)
    for node in forward:
        if node.target in RULES and not is_view(node) and is_compared(node):
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    drawn = {node.name for node in forward if is_random(joint, node)}
    drawn -= hide_draws(graph, drawn)
    # The generators that torch makes for graph-safe replays do not follow `manual_seed`.
    with config.patch(cse=False, graphsafe_rng_functionalization=False):
        passes = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )

    saved = SavedValues(*passes, num_fwd_outputs)
    for module in passes:
        describe_replays(module.graph)
    saved.drop_unused()
    _save_instead(saved, drawn)
    while mismatched := _recomputed_beside_saved(saved.backward.graph, compared):
        _save_instead(saved, mismatched)
    share_seeds(saved)
    save_snapshots(saved, changing)
    saved.drop_unused()
    for module in passes:
        module.recompile()
    return passes


def _forward_nodes(joint: Graph, results: int) -> set[Node]:
    """Returns the nodes that the forward pass's results and writes are computed from."""
    outputs: Any = joint.output_node().args[0]
    found = {node for node in outputs[:results] if isinstance(node, Node)}
    for node in reversed(joint.nodes):
        is_write = is_mutation(node) and "backward" not in node.meta.get("partitioner_tag", "")
        if node in found or is_write:
            found.update([node, *node.all_input_nodes])
    return found


def _compared_values(joint: Graph, forward: Container[Node]) -> dict[str, set[str]]:
    """Marks and returns, for each comparison in the backward pass, the forward floats it needs."""
    compared: dict[str, set[str]] = {}
    sources: dict[Node, set[Node] | None] = {}  # None for what depends on a gradient
    for node in joint.nodes:
        parts = [sources[source] for source in node.all_input_nodes]
        if node.op == "placeholder":
            sources[node] = None if "tangents" in node.name else set()
        elif node in forward and not is_view(node):
            is_float = (
                isinstance(value := example(node), torch.Tensor) and value.is_floating_point()
            )
            sources[node] = {node} if is_float else set()
        else:
            found = set[Node]().union(*filter(None, parts))
            sources[node] = None if None in parts else found
            if compares_tensors(node):
                for source in found:
                    source.meta["is_compared"] = True
                compared[node.name] = {source.name for source in found}
    return compared


def _recomputed_beside_saved(backward: Graph, compared: Mapping[str, set[str]]) -> set[str]:
    """Returns the recomputed floats that are compared with a saved one, such as their maximum."""
    recomputed = {name for name, node in by_origin(backward).items() if node.op != "placeholder"}
    mixed = (
        names
        for comparison, names in compared.items()
        if comparison in recomputed and names - recomputed
    )
    return set[str]().union(*mixed) & recomputed


def _save_instead(saved: SavedValues, origins: Container[str]) -> None:
    """Has the backward pass receive these values, where it would compute them again."""
    forward_nodes = by_origin(saved.forward.graph)
    for name, recomputed in by_origin(saved.backward.graph).items():
        if name not in origins or recomputed.op == "placeholder":
            continue
        if isinstance(example(recomputed), torch.Tensor):
            recomputed.replace_all_uses_with(saved.add(forward_nodes[name]))
            continue
        for item in list(recomputed.users):
            if isinstance(example(item), torch.Tensor):
                item.replace_all_uses_with(saved.add(_same_item(forward_nodes[name], item)))
    saved.drop_unused()


def _same_item(results: Node, item: Node) -> Node:
    """Takes from a call's results the one that `item` takes from its counterpart's."""
    for user in results.users:
        if user.args[1:] == item.args[1:]:
            return user
    with results.graph.inserting_after(results):
        node = results.graph.call_function(operator.getitem, (results, item.args[1]))
    node.meta = dict(item.meta)
    return node
