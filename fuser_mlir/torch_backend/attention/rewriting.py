"""Replaces a chain by one call in each pass. Only a number or two for each row goes between them.

    forward:   out, lse = softmax(f(q @ k.T)) @ v, logsumexp(f(q @ k.T))
    backward:  p = exp(f(q @ k.T) - lse)
               ds = f'(p * (dout @ v.T - sum(dout * out)))

The scores stay in f32 in both passes, so that the passes agree on them.
"""

import math
import operator
from collections.abc import Container, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.attention.calls import Body, add_call, wide_product
from fuser_mlir.torch_backend.attention.formulas import Formulas
from fuser_mlir.torch_backend.attention.matching import SUMS, Chain, find_chain, is_restatement
from fuser_mlir.torch_backend.attention.operands import (
    Destination,
    last_two_swapped,
    reshaped,
    size_arguments,
    unfolded,
)
from fuser_mlir.torch_backend.nodes import aten, example, operand, tensors

_F32, _HALVES = torch.float32, (torch.float16, torch.bfloat16)
_MIXERS = (-2048144789, -1028477387)
"""These odd factors, 0x85EBCA6B and 0xC2B2AE35, spread each bit over the higher ones."""


def keep_chains(graph: Graph, backward: Container[Node] = ()) -> None:
    """Rewrites an inference graph, or a joint one in which these nodes are the backward pass."""
    products = graph.find_nodes(op="call_function", target=aten.bmm.default)
    has_chains = False
    for first in products:
        if not first._erased and first not in backward and (chain := find_chain(first, backward)):
            with ExitStack() as stack:
                for mode in example(first).fake_mode, enable_python_dispatcher():
                    stack.enter_context(mode)
                stack.enter_context(torch.autocast(example(first).device.type, enabled=False))
                _Rewrite(chain, backward).run()
            has_chains = True
    if has_chains:
        graph.eliminate_dead_code()


class _Scores:
    """Repeats a chain's math in the body of a call, in f32 and with all its batch axes."""

    def __init__(self, rewrite: "_Rewrite", like: Node) -> None:
        self.rewrite, self.chain, self.like = rewrite, rewrite.chain, like
        self.body = Body(like)
        self.known: dict[Node, Node] = {}
        self.formulas = Formulas(example(like).device)
        self._matrices: dict[Node, Node] = {}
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
            self._matrices[node] = unfolded(node, self.rewrite.batch, self.like)
        return self.body.input(self._matrices[node])

    def value(self, node: Node) -> Node:
        if node not in self.known:
            self.known[node] = self._score(node) if node in self.chain.scores else self._other(node)
        return self.known[node]

    def _other(self, node: Node) -> Node:
        if not tensors(node) or node not in self.formulas:
            return self.body.input(node)
        args, kwargs = map_arg((node.args, node.kwargs), self.value)
        return self.body(node.target, *args, **kwargs)  # pyright: ignore[reportArgumentType]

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
            is_asked_for = node not in self.rewrite.backward and not self._follows_softmax(node)
            return self.cast(
                self.value(operand(node)), example(node).dtype if is_asked_for else _F32
            )
        if node.target is aten._to_copy.default:
            return self.cast(self.value(operand(node)), example(node).dtype)
        if node.target is aten.where.self and example(node).is_floating_point():
            test, chosen, other = cast(Sequence[Node], node.args)
            if chosen in self.chain.scores and _number(other) in (0, -math.inf):
                return self.hidden(self.wide(chosen), self.value(test), _number(other))
            if other in self.chain.scores and _number(chosen) in (0, -math.inf):
                operands = self.wide(other), self.value(test), _number(chosen)
                return self.body(aten.masked_fill.Scalar, *operands)
        args, kwargs = map_arg((node.args, node.kwargs), self.wide)
        return self.body(node.target, *args, **kwargs)  # pyright: ignore[reportArgumentType]

    def _follows_softmax(self, node: Node) -> bool:
        return self.chain.softmax is not None and node > self.chain.softmax.weights

    @property
    def gain(self) -> float:
        return 1 / (1 - self.rewrite.drop_rate)

    def kept(self) -> Node:
        """Hashes a row's random number and a key's, which takes a tenth of Philox's work."""
        if self._kept is None:
            b = self.body
            bits = b(aten.bitwise_xor.Tensor, *map(b.input, self.rewrite.draws))
            bits = b(aten.mul.Tensor, bits, _MIXERS[0])
            shifted = b(aten.bitwise_right_shift.Tensor_Scalar, bits, 15)
            bits = b(aten.mul.Tensor, b(aten.bitwise_xor.Tensor, bits, shifted), _MIXERS[1])
            self._kept = b(aten.ge.Scalar, bits, int(self.rewrite.drop_rate * 2**32) - 2**31)
        return self._kept

    def dropped(self, weights: Node) -> Node:
        return self.hidden(weights, self.kept(), 0)

    def hidden(self, scores: Node, visible: Node, number: float) -> Node:
        """The compiler follows a mask through a number, but not through a tensor of rank 0."""
        mask = self.body(aten.bitwise_not.default, visible)
        return self.body(aten.masked_fill.Scalar, scores, mask, number)

    def guarded(self, value: Node, hidden: float, instead: float) -> Node:
        if not (self.chain.softmax and self.chain.softmax.is_guarded):
            return value
        test = self.body(aten.eq.Scalar, value, hidden)
        return self.body(aten.masked_fill.Scalar, value, test, instead)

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


class _Rewrite:
    def __init__(self, chain: Chain, backward: Container[Node]) -> None:
        assert chain.second is not None
        self.chain, self.backward, self.second = chain, backward, chain.second
        self.graph, self.batch = chain.first.graph, chain.shape[:-2]
        self.drop_rate: Any = chain.dropout.args[1] if chain.dropout else 0.0
        self.draws: list[Node] = []

    def run(self) -> None:
        chain = self.chain
        with self.graph.inserting_before(self.second):
            self.draws = self._draw() if chain.dropout else []
            destination = Destination(self.second, self.batch, is_transposed=False)
            result, *statistics = self._forward(destination.example)
        if chain.gradients:
            self._backward(result, statistics)
        with self.graph.inserting_before(self.second):
            destination.replace_with(result)
        inner = chain.softmax.inner if chain.softmax else ()
        for node in sorted({*chain.scores, *inner, *filter(None, [chain.row_sum])}, reverse=True):
            self.graph.erase_node(node)

    def _draw(self) -> list[Node]:
        """Has torch draw an integer for each row and for each key of each head."""
        *batch, rows, keys = size_arguments(self.chain.shape, self.second)
        options = {"dtype": torch.int32, "device": example(self.second).device}
        draw = partial(add_call, self.graph, self.second, aten.randint.low, -(2**31), 2**31)
        draws = [draw([*batch, *shape], **options) for shape in ((rows, 1), (1, keys))]
        for node in draws:
            node.meta.pop("recompute", None)
        return draws

    def _results(self, body: Body, values: Sequence[Node], examples: Sequence[Any]) -> list[Node]:
        call = body.call(values, examples)
        item = partial(add_call, self.graph, body.like, operator.getitem, call)
        return list(map(item, range(len(values))))

    def _forward(self, layout: torch.Tensor) -> list[Node]:
        scores, softmax = _Scores(self, self.second), self.chain.softmax
        b = scores.body
        if softmax is None:
            return self._results(b, [scores.product(self.second)], [layout])
        x = scores.wide(softmax.scores)
        peak = scores.guarded(b(aten.amax.default, x, [-1], True), -math.inf, 0)
        weights = b(aten.exp.default, b(aten.sub.Tensor, x, peak))
        total = scores.guarded(b(aten.sum.dim_IntList, weights, [-1], True), 0, 1)
        weights = scores.cast(scores.dropped(weights) if self.draws else weights, layout.dtype)
        sums = b(wide_product, weights, scores.matrices(self.second.args[1]))
        factor = b(aten.reciprocal.default, total)
        gain = b(aten.mul.Tensor, factor, scores.gain) if self.draws else factor
        result, statistics = scores.cast(b(aten.mul.Tensor, sums, gain), layout.dtype), []
        if self.chain.gradients and self._may_absorb_logarithm():
            statistics = [peak, factor]
        elif self.chain.gradients:
            statistics = [b(aten.add.Tensor, peak, b(aten.log.default, total))]
        layouts = [example(node).new_empty(example(node).shape) for node in statistics]
        return self._results(b, [result, *statistics], [layout, *layouts])

    def _may_absorb_logarithm(self) -> bool:
        """Returns whether a row's peak may be like -1e9, to which `log(sum)` would add nothing."""
        assert self.chain.softmax is not None
        return not all(
            is_restatement(node) or _keeps_magnitude(node)
            for node in self.chain.scores
            if node < self.chain.softmax.weights and node is not self.chain.first
        )

    def _backward(self, result: Node, statistics: Sequence[Node]) -> None:
        chain, graph = self.chain, self.graph
        start, last = min(chain.gradients).prev, max(chain.gradients)
        with graph.inserting_after(last):
            end = graph.call_function(operator.pos, ())
        with graph.inserting_before(end):
            scores = _Scores(self, last)
            self._recompute_weights(scores, result, statistics)
            products = [
                n for n in chain.gradients if n not in chain.scores and n.target not in SUMS
            ]
            others = [node for node in chain.gradients if node not in products]
            places = [Destination(n, self.batch, n.args[1] in chain.scores) for n in products]
            values = [*map(scores.product, products), *(self._other(scores, n) for n in others)]
            layouts = [example(v).new_empty(example(v).shape) for v in values[len(products) :]]
            results = self._results(scores.body, values, [*(p.example for p in places), *layouts])
            for node, new in zip(others, results[len(products) :], strict=True):
                new = reshaped(new, example(node).shape, last)
                node.replace_all_uses_with(new, lambda user: user not in chain.scores)
            for place, new in zip(places, results, strict=False):
                place.replace_with(new)
            for node in (node for node in others if node not in chain.scores):
                graph.erase_node(node)
        _move_readers(start, end)
        graph.erase_node(end)

    def _recompute_weights(self, scores: _Scores, result: Node, statistics: Sequence[Node]) -> None:
        chain, b = self.chain, scores.body
        if chain.softmax is None:
            return
        shift, *factors = map(b.input, statistics)
        weights = b(aten.exp.default, b(aten.sub.Tensor, scores.wide(chain.softmax.scores), shift))
        for factor in factors:
            weights = b(aten.mul.Tensor, weights, factor)
        scores.known[chain.softmax.weights] = weights
        if chain.row_sum and chain.weights_gradient:
            outer = partial(add_call, self.graph, scores.like)
            gradient = unfolded(operand(chain.weights_gradient), self.batch, scores.like)
            pair = (outer(aten._to_copy.default, x, dtype=_F32) for x in (gradient, result))
            total = outer(aten.sum.dim_IntList, outer(aten.mul.Tensor, *pair), [-1], True)
            scores.known[chain.row_sum] = b.input(total)

    def _other(self, scores: _Scores, node: Node) -> Node:
        if node in self.chain.scores:
            return scores.cast(scores.value(node), example(node).dtype)
        op: Any = node.target
        total = scores.body(op, scores.wide(operand(node)), *node.args[1:])
        return scores.cast(total, example(node).dtype)


def _keeps_magnitude(node: Node) -> bool:
    """Matches casts, `tanh`, constant factors and masks that hide with -inf."""
    if node.target in (aten.mul.Tensor, aten.div.Tensor):
        return not isinstance(example(node.args[1]), torch.Tensor)
    if node.target in (aten.masked_fill.Scalar, aten.where.self):
        return -math.inf in map(_number, node.args[1:])
    return node.target in (aten._to_copy.default, aten.tanh.default)


def _number(value: Any) -> Any:
    """Looks through the tensor of rank 0 in which `where` receives a number."""
    is_wrapped = isinstance(value, Node) and value.target is aten.scalar_tensor.default
    return value.args[0] if is_wrapped else value


def _move_readers(start: Node, end: Node) -> None:
    """Moves to the end of a stretch the nodes that now come before one of their operands."""
    between = [start.next]
    while between[-1] is not end:
        between.append(between[-1].next)
    for node in between[:-1]:
        if any(source > node for source in node.all_input_nodes):
            end.prepend(node)
