"""The random ops in a graph's fusions share one seed, which torch draws on the device.

That follows torch's generator and works under CUDA graph capture. Each op gets its own offset at
run time, so that the layers of a model still share their kernels.
"""

from collections.abc import Container

import torch
from torch.fx import Graph, Node

from fuser_mlir.torch_backend.nodes import aten, tensors
from fuser_mlir.torch_backend.rules import RULES, Kind


def add_seeds(graph: Graph, refused: Container[Node]) -> list[Node]:
    """Returns the new calls, which run in torch."""
    rules = ((node, RULES.get(node.target)) for node in graph.nodes if node not in refused)
    draws = [node for node, rule in rules if rule and rule.kind is Kind.RANDOM]
    start = next(node for node in graph.nodes if node.op != "placeholder")
    seeds: dict[torch.device, Node] = {}
    offsets: list[Node] = []
    with graph.inserting_before(start):
        for number, node in enumerate(draws):
            result = tensors(node)[0]
            if result.device not in seeds:
                seed = graph.call_function(
                    aten.randint.default, (1 << 62, []), {"device": result.device}
                )
                seed.meta["val"] = result.new_empty((), dtype=torch.int64)
                seeds[result.device] = seed
            offsets.append(graph.call_function(int, (number,)))
            offsets[-1].meta["val"] = number
            node.kwargs = {**node.kwargs, "seed": seeds[result.device], "offset": offsets[-1]}
    return [*seeds.values(), *offsets]
