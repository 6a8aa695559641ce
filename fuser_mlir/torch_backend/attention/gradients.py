"""Replaces a chain's part of the backward pass by one call, which computes the scores again.

p = exp(f(q @ k.T) - lse)
ds = f'(p * (dout @ v.T - sum(dout * out)))
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch.fx import Node

from fuser_mlir.torch_backend.attention.calls import move_readers, wide_product
from fuser_mlir.torch_backend.attention.matching import SUMS, summed_axes
from fuser_mlir.torch_backend.attention.operands import Destination, last_two_swapped, reshaped
from fuser_mlir.torch_backend.attention.scores import Scores, Shared
from fuser_mlir.torch_backend.graph_edits import add_call, size_arguments
from fuser_mlir.torch_backend.nodes import aten, example, operand

_NARROWEST = 8
"""A product in a chain has at least this many columns."""


class _Gradient(NamedTuple):
    """A value in the body, the layout in which the call returns it, and what puts that to use."""

    value: Node
    layout: torch.Tensor
    replace: Callable[[Node], None]


def replace_row_sum(shared: Shared, result: Node) -> None:
    """Replaces `sum(p * (dout @ v.T))` by `sum(dout * out)`, which needs no scores."""
    row_sum, product = shared.chain.row_sum, shared.chain.weights_gradient
    if not row_sum or not product:
        return
    call, dout = partial(add_call, result.graph, row_sum), operand(product)
    with result.graph.inserting_before(max(dout.next, result.next)):
        pair = shared.unfolded(dout, row_sum), result
        factors = (call(aten._to_copy.default, x, dtype=torch.float32) for x in pair)
        total = call(aten.sum.dim_IntList, call(aten.mul.Tensor, *factors), [-1], True)
    row_sum.replace_all_uses_with(total)
    result.graph.erase_node(row_sum)


def replace_gradients(shared: Shared, saved: Sequence[Node]) -> None:
    """`saved` has each row's log-sum-exp, or its shift and its factor, if there is a softmax."""
    chain, graph = shared.chain, shared.chain.first.graph
    start, last = min(chain.gradients).prev, max(chain.gradients)
    with graph.inserting_after(last):
        end = graph.call_function(operator.pos, ())
    with graph.inserting_before(end):
        scores = Scores(shared, last)
        _recompute_weights(scores, saved)
        gradients = [_gradient(scores, node) for node in chain.gradients]
        results = scores.results([g.value for g in gradients], [g.layout for g in gradients])
        for gradient, result in zip(gradients, results, strict=True):
            gradient.replace(result)
    move_readers(start, end)
    graph.erase_node(end)


def _recompute_weights(scores: Scores, saved: Sequence[Node]) -> None:
    chain, b = scores.chain, scores.body
    if chain.softmax is None:
        return
    shift, *factors = map(scores.input, saved)
    weights = b(aten.exp.default, b(aten.sub.Tensor, scores.wide(chain.softmax.scores), shift))
    for factor in factors:
        weights = b(aten.mul.Tensor, weights, factor)
    scores.known[chain.softmax.weights] = weights


def _gradient(scores: Scores, node: Node) -> _Gradient:
    chain = scores.chain
    if node not in chain.scores and node.target not in SUMS:
        place = Destination(node, scores.shared.batch, node.args[1] in chain.scores)
        return _Gradient(scores.product(node), place.example, place.replace_with)
    if node in chain.scores:
        value = scores.reshaped(scores.value(node), chain.shape)
    elif summed := {-2, -1}.intersection(summed_axes(node)):
        return _partial_sums(scores, node, is_along_keys=-1 in summed)
    else:
        terms = scores.reshaped(scores.wide(operand(node)), chain.shape)
        value = scores.body(aten.sum.dim_IntList, terms, *node.args[1:])
    value = scores.cast(value, example(node).dtype)
    layout = example(value).new_empty(example(value).shape)
    return _Gradient(value, layout, partial(_replace, scores, node))


def _partial_sums(scores: Scores, node: Node, is_along_keys: bool) -> _Gradient:
    """A product with ones sums the keys or the rows, and unlike a sum it joins a chain."""
    like, (*batch, rows, keys) = scores.like, scores.chain.shape
    kept, summed = (rows, keys) if is_along_keys else (keys, rows)
    dtype = torch.float16 if example(node).dtype is torch.float16 else torch.bfloat16
    call, shape = partial(add_call, like.graph, like), [1] * len(batch) + [summed, _NARROWEST]
    options = {"dtype": dtype, "device": example(node).device}
    ones = scores.input(call(aten.full.default, size_arguments(shape, like), 1, **options))
    terms = scores.cast(scores.value(operand(node)), dtype)
    sums = scores.body(wide_product, terms if is_along_keys else scores.transposed(terms), ones)

    def replace(result: Node) -> None:
        result = call(aten.slice.Tensor, result, -1, 0, 1)
        if not is_along_keys:
            result = call(aten.permute.default, result, last_two_swapped(len(batch) + 2))
        result = call(aten.sum.dim_IntList, result, summed_axes(node), True)
        result = call(aten._to_copy.default, result, dtype=example(node).dtype)
        _replace(scores, node, result)

    return _Gradient(sums, example(sums).new_empty(*batch, kept, _NARROWEST), replace)


def _replace(scores: Scores, old: Node, new: Node) -> None:
    new = reshaped(new, example(old).shape, scores.like)
    old.replace_all_uses_with(new, lambda user: user not in scores.chain.scores)
    if old not in scores.chain.scores:
        old.graph.erase_node(old)
