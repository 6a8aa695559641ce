"""Adds nodes to a traced graph, with the example values that later steps read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.nodes import aten, example, tensors
from fuser_mlir.torch_backend.symbols import is_size


@contextmanager
def faking(node: Node) -> Iterator[None]:
    """Lets ops run on the examples of a node's graph, as they did while it was traced."""
    sample: Any = tensors(node)[0]
    with (
        sample.fake_mode,
        enable_python_dispatcher(),
        torch.autocast(sample.device.type, enabled=False),
    ):
        yield


def add_call(graph: Graph, like: Node, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    """Adds a node with its example value. It takes its source line and its tags from `like`."""
    node = graph.call_function(op, args, kwargs)
    values, options = map_arg((args, kwargs), example)
    node.meta = like.meta | {"val": op(*values, **options), "custom": {}}
    return node


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and statically_known_true(sym_eq(tuple(a), tuple(b)))


def size_arguments(shape: Sequence[Any], like: Node) -> list[Any]:
    """Returns a number or a node for each size, from the first node in the graph that has it."""

    def argument(size: Any) -> Any:
        for node in like.graph.nodes:
            if is_size(node) and same_sizes([example(node)], [size]):
                return node
            for axis, own in enumerate(getattr(example(node), "shape", ())):
                if same_sizes([own], [size]):
                    return add_call(like.graph, like, aten.sym_size.int, node, axis)
        raise AssertionError(f"no tensor has the size {size}")

    return [size if isinstance(size, int) else argument(size) for size in shape]
