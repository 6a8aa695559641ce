"""Makes one call of a chain's math, which neither the partitioner nor the regions can divide.

The call's body is a small graph of ATen ops. Its rule translates that body op by op.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from fuser_mlir.frontend.values import TensorView
from fuser_mlir.runtime.cache_files import digest
from fuser_mlir.torch_backend.graph_edits import add_call
from fuser_mlir.torch_backend.nodes import example
from fuser_mlir.torch_backend.rounding import mark_roundings
from fuser_mlir.torch_backend.rules.contractions import contract
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule
from fuser_mlir.torch_backend.translation import translate

_BODIES: dict[str, GraphModule] = {}
"""A call names its body by a digest, which equal layers share. torch runs these copies."""


def chain_of_products(name: str, *inputs: Any) -> Sequence[Tensor]:
    return _BODIES[name](*inputs)


def register_chains(graph: Graph) -> None:
    """Lets torch run the chains in a graph that another process has made."""
    for node in graph.find_nodes(op="call_function", target=chain_of_products):
        _register(node)


def _register(call: Node) -> None:
    if (name := str(call.args[0])) not in _BODIES:
        _BODIES[name] = _without_examples(call.meta["chain"])


def wide_product(a: Tensor, b: Tensor) -> Tensor:
    """Multiplies 16-bit matrices of equal rank, and leaves the sums in f32."""
    return a.float() @ b.float()


def move_readers(start: Node, end: Node) -> None:
    """Moves to the end of a stretch the nodes that now come before one of their operands."""
    between = [start.next]
    while between[-1] is not end:
        between.append(between[-1].next)
    for node in between[:-1]:
        if any(source > node for source in node.all_input_nodes):
            end.prepend(node)


class Body:
    """Records the ops of a call. `like` gives them their source line."""

    def __init__(self, like: Node) -> None:
        self.graph, self.like = Graph(), like
        self._inputs: dict[Node, Node] = {}

    def input(self, outer: Node) -> Node:
        if outer not in self._inputs:
            self._inputs[outer] = self.graph.placeholder(f"input{len(self._inputs)}")
            self._inputs[outer].meta["val"] = example(outer)
        return self._inputs[outer]

    def __call__(self, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        return add_call(self.graph, self.like, op, *args, **kwargs)

    def call(self, results: Sequence[Node], examples: Sequence[Tensor]) -> Node:
        """Adds the call to the outer graph. The examples give the results' types and strides."""
        self.graph.output(tuple(results))
        mark_roundings(self.graph, ())
        name = digest(str(self.graph).encode())
        node = self.like.graph.call_function(chain_of_products, (name, *self._inputs))
        node.meta = self.like.meta | {"val": tuple(examples), "custom": {}, "chain": self.graph}
        _register(node)
        return node


def _without_examples(graph: Graph) -> GraphModule:
    copy = Graph()
    copy.output(copy.graph_copy(graph, {}))
    for node in copy.nodes:
        node.meta = {}
    return GraphModule(torch.nn.Module(), copy)


@rule(wide_product, kind=RuleKind.COSTLY)
def _wide_product(site: CallSite, a: TensorView, b: TensorView) -> Any:
    *batch, rows, columns, terms = range(a.ndim + 1)
    return contract(a, b, (*batch, rows, terms), (*batch, terms, columns))


@rule(chain_of_products, kind=RuleKind.COSTLY)
def _chain(site: CallSite, name: str, *inputs: Any) -> Any:
    *body, output = site.node.meta["chain"].nodes
    values = dict(zip((node for node in body if node.op == "placeholder"), inputs, strict=True))
    for node in body:
        if node not in values:
            values[node] = translate(node, values)
    return [values[node] for node in output.args[0]]
