"""Gives the backward pass its own copy of each input that may change before it runs.

Eager mode saves `x - center`. The partitioner would rather save `center` and subtract again, but by
then the model may have moved its center.
"""

import operator
from collections.abc import Container

import torch
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput, PlainAOTInput
from torch._prims_common import clone_preserve_strides
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from fuser_mlir.torch_backend.nodes import (
    aten,
    example,
    op_name,
    operand,
    storage_of,
    traced_shape_and_strides,
    written,
)
from fuser_mlir.torch_backend.saved_values import SavedValues


def keep_explicit_copies(joint: Graph, forward: Container[Node]) -> None:
    """Has the backward pass read a model's own copy of an input, in place of the input."""
    for node in joint.find_nodes(op="call_function", target=aten.clone.default):
        is_explicit = node.kwargs.get("memory_format") in (None, torch.preserve_format)
        if node in forward and is_explicit and storage_of(operand(node)).op == "placeholder":
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def changing_inputs(joint: GraphModule, read_later: set[Node], state: Container[int]) -> set[str]:
    """Returns the names of the inputs that the backward pass cannot rely on.

    These are the inputs that the forward pass writes to, and those at the positions `state` that
    eager mode would not read again. `read_later` has the values that it would.
    """
    effects = joint.graph.output_node().meta.get("desc") or ()
    written_outside = [e.mutated_input for e in effects if isinstance(e, InputMutationAOTOutput)]
    reread = {_owner(joint, node) for node in read_later}
    names = {storage_of(target).name for node in joint.graph.nodes for target in written(node)}
    for node in joint.graph.find_nodes(op="placeholder"):
        role = node.meta.get("desc")
        is_state = isinstance(role, PlainAOTInput) and role.idx in state
        if role in written_outside or (is_state and node not in reread):
            names.add(node.name)
    return names


def save_snapshots(saved: SavedValues, changing: Container[str]) -> None:
    """Saves a copy in place of each value that lies in one of the inputs that are named."""
    for value, received in list(saved):
        owner = _owner(saved.forward, value)
        if owner.op != "placeholder" or owner.name not in changing:
            continue
        snapshot = saved.add(_copy(value))
        for user in list(received.users):
            if received not in written(user):  # the backward pass may write to the input too
                user.replace_input_with(received, snapshot)


def _copy(value: Node) -> Node:
    """Copies a value with its strides, before anything overwrites it."""
    tensor, graph = example(value), value.graph
    is_dense = traced_shape_and_strides(tensor.clone()) == traced_shape_and_strides(tensor)
    copy = aten.clone.default if is_dense else clone_preserve_strides
    last_input = [node for node in graph.nodes if node.op == "placeholder"][-1]
    with graph.inserting_after(max(value, last_input)):
        node = graph.call_function(copy, (value,))
    node.meta["val"] = copy(tensor)
    return node


def _owner(module: GraphModule, value: Node) -> Node:
    """Returns the node whose storage a value lies in. A nested region may return its input."""
    value = storage_of(value)
    if value.target is not operator.getitem or op_name(operand(value)) != "invoke_subgraph":
        return value
    attribute, _, *arguments = operand(value).args
    assert isinstance(attribute, Node)
    region = getattr(module, str(attribute.target))
    inner = _owner(region, region.graph.output_node().args[0][value.args[1]])
    inputs = [node for node in region.graph.nodes if node.op == "placeholder"]
    passed = dict(zip(inputs, arguments, strict=True)).get(inner)
    return _owner(module, passed) if isinstance(passed, Node) else value
