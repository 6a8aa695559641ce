"""Keeps torch's merging of equal nodes away from random ops."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch._functorch.compile_utils import rand_ops
from torch._ops import OpOverload
from torch.fx import Graph


@contextmanager
def draws_kept_apart(graph: Graph) -> Iterator[None]:
    """torch goes by a list that lacks `randn_like`, `exponential` and more: two would be equal."""
    targets = {node.target for node in graph.nodes if isinstance(node.target, OpOverload)}
    draws = [op.overloadpacket for op in targets if torch.Tag.nondeterministic_seeded in op.tags]
    rand_ops.extend(draws)
    try:
        yield
    finally:
        for op in draws:
            rand_ops.remove(op)
