"""Where a fusion rounds to 16 bits as eager mode does, instead of carrying on in f32.

It does so at explicit casts and at its outputs, and in all that leads to a decision: a comparison,
a rounding to an integer, or the place of a maximum. Those then fall as they do in eager mode.
"""

from collections.abc import Sequence

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from fuser_mlir.torch_backend.nodes import aten, example, is_view, readers, tensors
from fuser_mlir.torch_backend.rules import RULES, Kind

_COMPARISONS = {op.Tensor for op in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)}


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


def is_compared(node: Node) -> bool:
    """Whether a float is compared with a tensor, so that it must not be computed twice.

    The gradient of a maximum looks for the elements that equal it. Computed in another fusion, with
    other roundings and multiply-adds, none might.
    """
    value = example(node)
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_float and any(user.target in _COMPARISONS for user in readers(node))


def keep_compared(joint: Graph) -> None:
    """Forbids the backward pass to recompute such floats."""
    for node in joint.nodes:
        if node.target in RULES and not is_view(node) and is_compared(node):
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
