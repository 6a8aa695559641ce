"""Repeats a chain's math on its scores in the body of a call.

The scores stay in f32 in both passes, so that the passes agree on them.
"""

import math
import operator
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.attention.calls import Body, wide_product
from fuser_mlir.torch_backend.attention.formulas import Formulas
from fuser_mlir.torch_backend.attention.groups import find_groups
from fuser_mlir.torch_backend.attention.matching import Chain, is_restatement
from fuser_mlir.torch_backend.attention.operands import (
    along_keys,
    last_two_swapped,
    reshaped,
    unfolded,
)
from fuser_mlir.torch_backend.graph_edits import add_call, same_sizes, size_arguments
from fuser_mlir.torch_backend.nodes import aten, example, operand, tensors

_F32, _HALVES = torch.float32, (torch.float16, torch.bfloat16)
_MIXERS = (-2048144789, -1028477387)
"""These odd factors, 0x85EBCA6B and 0xC2B2AE35, spread each bit over the higher ones."""


class Shared:
    """Holds what the calls of both passes have in common. It adds nodes for the forward one."""

    def __init__(self, chain: Chain, backward: Container[Node]) -> None:
        assert chain.second is not None
        self.chain, self.backward, self.batch = chain, backward, chain.shape[:-2]
        self.drop_rate: Any = chain.dropout.args[1] if chain.dropout else 0.0
        self.draws = self._draw(chain.second) if chain.dropout else []
        self._unfolded: dict[Node, Node] = {}
        products = chain.first, chain.second
        keys_and_values = [self.unfolded(n.all_input_nodes[-1], n) for n in products]
        self.groups = find_groups(keys_and_values, self.batch)

    def unfolded(self, node: Node, like: Node) -> Node:
        if node not in self._unfolded:
            self._unfolded[node] = unfolded(node, self.batch, like)
        return self._unfolded[node]

    def split(self, shape: Sequence[Any]) -> Sequence[Any]:
        return self.groups.split(shape) if self.groups else shape

    def _draw(self, like: Node) -> list[Node]:
        """Draws an integer for each row and for each key of each head."""
        *batch, rows, keys = size_arguments(self.chain.shape, like)
        options = {"dtype": torch.float64, "device": example(like).device}

        def call(op: Any, *args: Any, **kwargs: Any) -> Node:
            node = add_call(like.graph, like, op, *args, **kwargs)
            node.meta.pop("recompute", None)
            return node

        def words(*shape: Any) -> Node:
            centred = call(
                aten.sub.Tensor, call(aten.rand.default, [*batch, *shape], **options), 0.5
            )
            return call(
                aten._to_copy.default, call(aten.mul.Tensor, centred, 2.0**32), dtype=torch.int32
            )

        return [words(rows, 1), words(1, keys)]


class Scores:
    """Repeats a chain's math in the body of a call, in f32 and with all its batch axes."""

    def __init__(self, shared: Shared, like: Node) -> None:
        self.shared, self.chain, self.like = shared, shared.chain, like
        self.body = Body(like)
        self.known: dict[Node, Node] = {}
        self.formulas = Formulas(example(like).device)
        self._matrices: dict[Node, Node] = {}
        self._formulas: dict[Node, Node] = {}
        self._kept: Node | None = None

    def cast(self, value: Node, dtype: torch.dtype) -> Node:
        is_done = example(value).dtype is dtype
        return value if is_done else self.body(aten._to_copy.default, value, dtype=dtype)

    def wide(self, node: Node) -> Node:
        value = self.value(node)
        is_narrow = any(tensor.dtype in _HALVES for tensor in tensors(value))
        return self.cast(value, torch.float32) if is_narrow else value

    def transposed(self, value: Node) -> Node:
        return self.body(aten.permute.default, value, last_two_swapped(example(value).ndim))

    def matrices(self, node: Any) -> Node:
        """Returns an operand of a `bmm`. One that is read both ways is still one input."""
        while node.target is aten.alias.default:
            node = operand(node)
        if node.target is aten.permute.default and list(node.args[1]) == [0, 2, 1]:
            return self.transposed(self.matrices(operand(node)))
        if node not in self._matrices:
            whole, groups = self.shared.unfolded(node, self.like), self.shared.groups
            self._matrices[node] = groups.matrices(whole, self.like) if groups else whole
        return self.body.input(self._matrices[node])

    def input(self, node: Node) -> Node:
        """Returns an outer value that broadcasts to the scores, with their groups of heads."""
        if tensors(node):
            node = reshaped(node, self.shared.split(example(node).shape), self.like)
        return self.body.input(node)

    def reshaped(self, value: Node, shape: Sequence[Any]) -> Node:
        if same_sizes(example(value).shape, shape):
            return value
        sizes = map_arg(size_arguments(shape, self.like), self.body.input)
        return self.body(aten.view.default, value, sizes)

    def value(self, node: Node) -> Node:
        if node not in self.known:
            self.known[node] = self._score(node) if node in self.chain.scores else self._other(node)
        return self.known[node]

    def _other(self, node: Node) -> Node:
        if self.chain.softmax and node in self.chain.softmax.inner:
            return self._repeat(node, self.value)
        if not tensors(node) or node not in self.formulas:
            return self.input(along_keys(node, self.like))
        return self.reshaped(self._formula(node), self.shared.split(example(node).shape))

    def _formula(self, node: Node) -> Node:
        if not tensors(node) or node not in self.formulas:
            return self.body.input(along_keys(node, self.like))
        if node not in self._formulas:
            self._formulas[node] = self._repeat(node, self._formula)
        return self._formulas[node]

    def _repeat(self, node: Node, value_of: Callable[[Node], Node]) -> Node:
        op: Any = node.target
        args, kwargs = map_arg((node.args, node.kwargs), value_of)
        return self.body(op, *args, **kwargs)

    def _score(self, node: Node) -> Node:
        if node.target is aten.bmm.default:
            return self.body(wide_product, *map(self.matrices, node.args))
        if is_restatement(node):
            return self.value(operand(node))
        if node.target is operator.getitem:
            if node.args[1] == 1:
                return self.kept()
            scaled = self.body(aten.mul.Tensor, self.wide(operand(operand(node))), self.gain)
            return self.dropped(scaled)
        if node.target is aten._to_copy.default and example(node).dtype in _HALVES:
            is_asked_for = node not in self.shared.backward and not self._follows_softmax(node)
            return self.cast(
                self.value(operand(node)), example(node).dtype if is_asked_for else _F32
            )
        if node.target is aten._to_copy.default:
            return self.cast(self.value(operand(node)), example(node).dtype)
        if node.target is aten.where.self and example(node).is_floating_point():
            test, chosen, other = cast(Sequence[Node], node.args)
            if chosen in self.chain.scores and number_in(other) in (0, -math.inf):
                return self.hidden(self.wide(chosen), self.value(test), number_in(other))
            if other in self.chain.scores and number_in(chosen) in (0, -math.inf):
                operands = self.wide(other), self.value(test), number_in(chosen)
                return self.body(aten.masked_fill.Scalar, *operands)
        return self._repeat(node, self.wide)

    def _follows_softmax(self, node: Node) -> bool:
        return self.chain.softmax is not None and node > self.chain.softmax.weights

    @property
    def gain(self) -> float:
        return 1 / (1 - self.shared.drop_rate)

    def kept(self) -> Node:
        """Hashes a row's random number and a key's, which takes a tenth of Philox's work."""
        if self._kept is None:
            b = self.body
            bits = b(aten.bitwise_xor.Tensor, *map(self.input, self.shared.draws))
            bits = b(aten.mul.Tensor, bits, _MIXERS[0])
            shifted = b(aten.bitwise_right_shift.Tensor_Scalar, bits, 15)
            bits = b(aten.mul.Tensor, b(aten.bitwise_xor.Tensor, bits, shifted), _MIXERS[1])
            self._kept = b(aten.ge.Scalar, bits, int(self.shared.drop_rate * 2**32) - 2**31)
        return self._kept

    def dropped(self, weights: Node) -> Node:
        return self.hidden(weights, self.kept(), 0)

    def hidden(self, scores: Node, visible: Node, number: float) -> Node:
        """The compiler follows a mask through a number, but not through a tensor of rank 0."""
        mask = self.body(aten.bitwise_not.default, visible)
        return self.body(aten.masked_fill.Scalar, scores, mask, number)

    def product(self, node: Node) -> Node:
        """Repeats a product that sums the scores, with those as its left operand."""
        position = int(node.args[1] in self.chain.scores)
        source = node.all_input_nodes[position]
        scores = self.cast(self.value(source), example(source).dtype)
        other = self.matrices(node.args[1 - position])
        if self.chain.scores[source] != bool(position):
            scores = self.transposed(scores)
        sums = self.body(wide_product, scores, self.transposed(other) if position else other)
        sums = self.cast(sums, example(node).dtype)
        return self.transposed(sums) if position else sums

    def results(self, values: Sequence[Node], examples: Sequence[torch.Tensor]) -> list[Node]:
        """Adds the call. The examples have the layouts that its readers want, and no groups."""
        pairs = zip(examples, values, strict=True)
        call = self.body.call(values, [x.view(example(value).shape) for x, value in pairs])
        item = partial(add_call, call.graph, self.like, operator.getitem, call)
        return [reshaped(item(n), x.shape, self.like) for n, x in enumerate(examples)]


def number_in(value: Any) -> Any:
    """Looks through the tensor of rank 0 in which `where` receives a number."""
    is_wrapped = isinstance(value, Node) and value.target is aten.scalar_tensor.default
    return value.args[0] if is_wrapped else value
