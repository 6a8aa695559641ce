"""Where a fusion rounds to 16 bits as eager mode does, instead of carrying on in f32.

It does so at explicit casts and at its outputs, and in all that leads to a decision: a comparison,
a rounding to an integer, or the place of a maximum. Those then fall as they do in eager mode.
"""

from collections.abc import Sequence

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from fuser_mlir.torch_backend.nodes import aten, example, storage_of, tensors
from fuser_mlir.torch_backend.rules import RULES, Kind


def rounded_nodes(nodes: Sequence[Node]) -> set[Node]:
    rounded: set[Node] = set()
    for node in reversed(nodes):
        if node in rounded or _decides(node):
            rounded.update(node.all_input_nodes)
    return rounded


def _decides(node: Node) -> bool:
    gives_integers = not all(tensor.is_floating_point() for tensor in tensors(node))
    kind = RULES[node.target].kind
    return kind is Kind.DECIDES or (gives_integers and kind is not Kind.RANDOM)


def keep_compared(joint: Graph) -> None:
    """Forbids the backward pass to recompute floats that are compared for equality.

    The gradient of a maximum looks for the elements that equal it. Recomputed in another fusion,
    with other multiply-adds, none might.
    """
    for target in (aten.eq.Tensor, aten.ne.Tensor):
        for node in joint.find_nodes(op="call_function", target=target):
            for source in map(storage_of, node.all_input_nodes):
                value = example(source)
                is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
                if is_float and source.target in RULES and "recompute" not in source.meta:
                    source.meta["recompute"] = CheckpointPolicy.MUST_SAVE
