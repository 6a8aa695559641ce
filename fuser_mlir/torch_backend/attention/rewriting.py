"""Replaces a chain by one call in each pass. Only a number or two for each row goes between them.

    forward:   out, lse = softmax(f(q @ k.T)) @ v, logsumexp(f(q @ k.T))
    backward:  p = exp(f(q @ k.T) - lse)
               ds = f'(p * (dout @ v.T - sum(dout * out)))

The scores stay in f32 in both passes, so that the passes agree on them.
"""

import math
import operator
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from fuser_mlir.torch_backend.attention.calls import Body, add_call, wide_product
from fuser_mlir.torch_backend.attention.formulas import Formulas
from fuser_mlir.torch_backend.attention.groups import find_groups
from fuser_mlir.torch_backend.attention.matching import SUMS, Chain, find_chain, is_restatement
from fuser_mlir.torch_backend.attention.operands import (
    Destination,
    last_two_swapped,
    reshaped,
    same_sizes,
    size_arguments,
    unfolded,
)
from fuser_mlir.torch_backend.nodes import aten, example, operand, tensors

_F32, _HALVES = torch.float32, (torch.float16, torch.bfloat16)
_FIRSTS = (aten.bmm.default, aten.baddbmm.default)
_NARROWEST = 8
"""A product in a chain has at least this many columns."""
_MIXERS = (-2048144789, -1028477387)
"""These odd factors, 0x85EBCA6B and 0xC2B2AE35, spread each bit over the higher ones."""


def keep_chains(graph: Graph, backward: Container[Node] = ()) -> None:
    """Rewrites an inference graph, or a joint one in which these nodes are the backward pass."""
    has_chains = False
    for node in [n for n in graph.nodes if n.target in _FIRSTS and n not in backward]:
        if node._erased:
            continue
        with (
            example(node).fake_mode,
            enable_python_dispatcher(),
            torch.autocast(example(node).device.type, enabled=False),
        ):
            if chain := _chain_from(node, backward):
                _Rewrite(chain, backward).run()
                has_chains = True
    if has_chains:
        graph.eliminate_dead_code()


def _chain_from(product: Node, backward: Container[Node]) -> Chain | None:
    """Takes a `baddbmm` apart, but only if its product then starts a chain."""
    if product.target is aten.bmm.default:
        return find_chain(product, backward)
    graph, (addend, *factors) = product.graph, product.args
    alpha, beta = (product.kwargs.get(name, 1) for name in ("alpha", "beta"))
    if not all(isinstance(number, int | float) for number in (alpha, beta)) or alpha == 0:
        return None
    call, before = partial(add_call, graph, product), product.prev
    with graph.inserting_before(product):
        scores = first = call(aten.bmm.default, *factors)
        scores = scores if alpha == 1 else call(aten.mul.Tensor, scores, alpha)
        if beta != 0:  # which ignores even a NaN in the addend
            addend = addend if beta == 1 else call(aten.mul.Tensor, addend, beta)
            scores = call(aten.add.Tensor, scores, addend)
    product.replace_all_uses_with(scores)
    if chain := find_chain(first, backward):
        graph.erase_node(product)
        return chain
    scores.replace_all_uses_with(product)
    while product.prev is not before:
        graph.erase_node(product.prev)
    return None


class _Scores:
    """Repeats a chain's math in the body of a call, in f32 and with all its batch axes."""

    def __init__(self, rewrite: "_Rewrite", like: Node) -> None:
        self.rewrite, self.chain, self.like = rewrite, rewrite.chain, like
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
            whole, groups = self.rewrite.unfolded(node, self.like), self.rewrite.groups
            self._matrices[node] = groups.matrices(whole, self.like) if groups else whole
        return self.body.input(self._matrices[node])

    def input(self, node: Node) -> Node:
        """Returns an outer value that broadcasts to the scores, with their groups of heads."""
        if tensors(node):
            node = reshaped(node, self.rewrite.split(example(node).shape), self.like)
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
            return self.input(node)
        return self.reshaped(self._formula(node), self.rewrite.split(example(node).shape))

    def _formula(self, node: Node) -> Node:
        if not tensors(node) or node not in self.formulas:
            return self.body.input(node)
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
        return self._repeat(node, self.wide)

    def _follows_softmax(self, node: Node) -> bool:
        return self.chain.softmax is not None and node > self.chain.softmax.weights

    @property
    def gain(self) -> float:
        return 1 / (1 - self.rewrite.drop_rate)

    def kept(self) -> Node:
        """Hashes a row's random number and a key's, which takes a tenth of Philox's work."""
        if self._kept is None:
            b = self.body
            bits = b(aten.bitwise_xor.Tensor, *map(self.input, self.rewrite.draws))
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


class _Gradient(NamedTuple):
    """A value in the body, the layout in which the call returns it, and what puts that to use."""

    value: Node
    layout: torch.Tensor
    replace: Callable[[Node], None]


class _Rewrite:
    def __init__(self, chain: Chain, backward: Container[Node]) -> None:
        assert chain.second is not None
        self.chain, self.backward, self.second = chain, backward, chain.second
        self.graph, self.batch = chain.first.graph, chain.shape[:-2]
        self.drop_rate: Any = chain.dropout.args[1] if chain.dropout else 0.0
        self.draws: list[Node] = []
        self._unfolded: dict[Node, Node] = {}
        with self.graph.inserting_before(self.second):
            shared = (self.unfolded(n.all_input_nodes[-1], n) for n in (chain.first, self.second))
            self.groups = find_groups(list(shared), self.batch)

    def unfolded(self, node: Node, like: Node) -> Node:
        if node not in self._unfolded:
            self._unfolded[node] = unfolded(node, self.batch, like)
        return self._unfolded[node]

    def split(self, shape: Sequence[Any]) -> Sequence[Any]:
        return self.groups.split(shape) if self.groups else shape

    def run(self) -> None:
        chain = self.chain
        with self.graph.inserting_before(self.second):
            self.draws = self._draw() if chain.dropout else []
            destination = Destination(self.second, self.batch, is_transposed=False)
            result, *saved = self._forward(destination.example)
        _move_readers(chain.first, self.second)
        if chain.gradients:
            self._backward(result, saved)
        with self.graph.inserting_before(self.second):
            destination.replace_with(result)
        inner = chain.softmax.inner if chain.softmax else ()
        for node in sorted({*chain.scores, *inner}, reverse=True):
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
        """The examples have the layouts that the readers want, and no groups of heads."""
        pairs = zip(examples, values, strict=True)
        call = body.call(values, [wanted.view(example(value).shape) for wanted, value in pairs])
        item = partial(add_call, self.graph, body.like, operator.getitem, call)
        return [reshaped(item(n), wanted.shape, body.like) for n, wanted in enumerate(examples)]

    def _forward(self, layout: torch.Tensor) -> list[Node]:
        scores, softmax = _Scores(self, self.second), self.chain.softmax
        b = scores.body
        if softmax is None:
            return self._results(b, [scores.product(self.second)], [layout])
        scores.known[softmax.scores] = scores.wide(softmax.scores)
        shift, terms, divisor = map(scores.value, (softmax.shift, softmax.terms, softmax.divisor))
        terms = scores.cast(scores.dropped(terms) if self.draws else terms, layout.dtype)
        sums = b(wide_product, terms, scores.matrices(self.second.args[1]))
        factor = b(aten.reciprocal.default, divisor)
        gain = b(aten.mul.Tensor, factor, scores.gain) if self.draws else factor
        result, saved = scores.cast(b(aten.mul.Tensor, sums, gain), layout.dtype), []
        if self.chain.gradients and self._may_absorb_logarithm():
            saved = [shift, factor]
        elif self.chain.gradients:
            saved = [b(aten.add.Tensor, shift, b(aten.log.default, divisor))]
        shared = {node: scores.value(node) for node in softmax.statistics}
        rows = list(dict.fromkeys([*saved, *shared.values()]))
        layouts = [example(node).new_empty(*self.chain.shape[:-1], 1) for node in rows]
        result, *items = self._results(b, [result, *rows], [layout, *layouts])
        outer = dict(zip(rows, items, strict=True))
        for node, value in shared.items():
            for reader in softmax.readers(node):
                reader.replace_input_with(node, outer[value])
        return [result, *(outer[value] for value in saved)]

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
        last = max(chain.gradients)
        self._sum_rows_of_result(result)
        start = min(chain.gradients).prev
        with graph.inserting_after(last):
            end = graph.call_function(operator.pos, ())
        with graph.inserting_before(end):
            scores = _Scores(self, last)
            self._recompute_weights(scores, statistics)
            self._replace_gradients(scores)
        _move_readers(start, end)
        graph.erase_node(end)

    def _recompute_weights(self, scores: _Scores, statistics: Sequence[Node]) -> None:
        chain, b = self.chain, scores.body
        if chain.softmax is None:
            return
        shift, *factors = map(scores.input, statistics)
        weights = b(aten.exp.default, b(aten.sub.Tensor, scores.wide(chain.softmax.scores), shift))
        for factor in factors:
            weights = b(aten.mul.Tensor, weights, factor)
        scores.known[chain.softmax.weights] = weights

    def _sum_rows_of_result(self, result: Node) -> None:
        """Replaces `sum(p * (dout @ v.T))` by `sum(dout * out)`, which needs no scores."""
        row_sum, product = self.chain.row_sum, self.chain.weights_gradient
        if not row_sum or not product:
            return
        call = partial(add_call, self.graph, row_sum)
        with self.graph.inserting_before(row_sum):
            gradient = self.unfolded(operand(product), row_sum)
            pair = (call(aten._to_copy.default, x, dtype=_F32) for x in (gradient, result))
            total = call(aten.sum.dim_IntList, call(aten.mul.Tensor, *pair), [-1], True)
        row_sum.replace_all_uses_with(total)
        self.graph.erase_node(row_sum)

    def _replace_gradients(self, scores: _Scores) -> None:
        gradients = [self._gradient(scores, node) for node in self.chain.gradients]
        values, layouts, replacers = zip(*gradients, strict=True)
        results = self._results(scores.body, values, layouts)
        for replace, result in zip(replacers, results, strict=True):
            replace(result)

    def _gradient(self, scores: _Scores, node: Node) -> _Gradient:
        chain = self.chain
        if node not in chain.scores and node.target not in SUMS:
            place = Destination(node, self.batch, node.args[1] in chain.scores)
            return _Gradient(scores.product(node), place.example, place.replace_with)
        if node in chain.scores:
            value = scores.reshaped(scores.value(node), chain.shape)
        elif summed := {-2, -1}.intersection(_summed_axes(node)):
            return self._partial_sums(scores, node, is_along_keys=-1 in summed)
        else:
            terms = scores.reshaped(scores.wide(operand(node)), chain.shape)
            value = scores.body(aten.sum.dim_IntList, terms, *node.args[1:])
        value = scores.cast(value, example(node).dtype)
        layout = example(value).new_empty(example(value).shape)
        return _Gradient(value, layout, partial(self._replace, node, scores.like))

    def _partial_sums(self, scores: _Scores, node: Node, is_along_keys: bool) -> _Gradient:
        """A product with ones sums the keys or the rows, and unlike a sum it joins a chain."""
        like, (*batch, rows, keys) = scores.like, self.chain.shape
        kept, summed = (rows, keys) if is_along_keys else (keys, rows)
        dtype = torch.float16 if example(node).dtype is torch.float16 else torch.bfloat16
        call, shape = partial(add_call, self.graph, like), [1] * len(batch) + [summed, _NARROWEST]
        options = {"dtype": dtype, "device": example(node).device}
        ones = scores.input(call(aten.full.default, size_arguments(shape, like), 1, **options))
        terms = scores.cast(scores.value(operand(node)), dtype)
        sums = scores.body(wide_product, terms if is_along_keys else scores.transposed(terms), ones)

        def replace(result: Node) -> None:
            result = call(aten.slice.Tensor, result, -1, 0, 1)
            if not is_along_keys:
                result = call(aten.permute.default, result, last_two_swapped(len(batch) + 2))
            result = call(aten.sum.dim_IntList, result, _summed_axes(node), True)
            result = call(aten._to_copy.default, result, dtype=example(node).dtype)
            self._replace(node, like, result)

        return _Gradient(sums, example(sums).new_empty(*batch, kept, _NARROWEST), replace)

    def _replace(self, old: Node, like: Node, new: Node) -> None:
        new = reshaped(new, example(old).shape, like)
        old.replace_all_uses_with(new, lambda user: user not in self.chain.scores)
        if old not in self.chain.scores:
            self.graph.erase_node(old)


def _summed_axes(total: Node) -> list[int]:
    """Counts them from the end."""
    rank, given = example(operand(total)).ndim, cast(Any, total.args[1:2])
    return [axis % rank - rank for axis in (given and given[0]) or range(rank)]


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
