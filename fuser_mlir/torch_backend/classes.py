"""Makes `one_hot` check its classes, since torch may drop that check while it traces."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn.functional import one_hot


def check_classes(module: GraphModule) -> None:
    """Replaces the calls of `one_hot` in a graph from Dynamo."""
    for submodule in module.modules():
        if isinstance(submodule, GraphModule):
            for node in submodule.graph.find_nodes(op="call_function", target=one_hot):
                node.target = _checked_one_hot
                submodule.recompile()


def _checked_one_hot(tensor: Tensor, num_classes: Any = -1) -> Tensor:
    """A lookup in the list of classes fails for any other number."""
    if isinstance(num_classes, int) and num_classes < 0:
        return one_hot(tensor)
    classes = torch.arange(num_classes, device=tensor.device)
    found = classes.index_select(0, tensor.flatten()).view(*tensor.shape, 1)
    return (found == classes).long()
