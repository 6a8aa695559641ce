"""Replaces a chain by one call in each pass. Only a number or two for each row goes between them.

out, lse = softmax(f(q @ k.T)) @ v, logsumexp(f(q @ k.T))
"""

import math
from collections.abc import Container, Iterable
from functools import partial

import torch
from torch.fx import Graph, Node

from fuser_mlir.torch_backend.attention.batch_sums import merge_batch_sums
from fuser_mlir.torch_backend.attention.calls import move_readers, wide_product
from fuser_mlir.torch_backend.attention.gradients import replace_gradients, replace_row_sum
from fuser_mlir.torch_backend.attention.matching import Chain, find_chain, is_restatement
from fuser_mlir.torch_backend.attention.operands import RESHAPES, Destination, reshaped
from fuser_mlir.torch_backend.attention.scores import Scores, Shared, number_in
from fuser_mlir.torch_backend.graph_edits import add_call, faking
from fuser_mlir.torch_backend.nodes import ATTENTION_CALL, aten, example

_FIRSTS = (aten.bmm.default, aten.baddbmm.default)


def keep_chains(graph: Graph, backward_pass: Iterable[Node] = ()) -> None:
    """Rewrites an inference graph, or a joint one in which these nodes are the backward pass."""
    backward, is_changed = set(backward_pass), False
    for node in [n for n in graph.nodes if n.target in _FIRSTS and n not in backward]:
        if node._erased:
            continue
        with faking(node):
            chain = _chain_from(node, backward)
            if chain and merge_batch_sums(chain, backward):
                chain = find_chain(chain.first, backward)
            if chain:
                _rewrite(chain, backward)
                is_changed = True
            elif not node._erased and ATTENTION_CALL in node.meta.get("custom", ()):
                is_changed |= _leave_unrounded(node)
    if is_changed:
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


def _leave_unrounded(product: Node) -> bool:
    """torch's calls of attention keep their scores in f32, and so must those that are stored."""
    node = product
    while len(node.users) == 1 and (node is product or node.target in RESHAPES):
        (node,) = node.users
    is_widened = node.target is aten._to_copy.default and example(node).dtype is torch.float32
    if product.target is not aten.bmm.default or not is_widened:
        return False
    with product.graph.inserting_before(node):
        sums = add_call(product.graph, product, wide_product, *product.args)
        node.replace_all_uses_with(reshaped(sums, example(node).shape, product))
    return True


def _rewrite(chain: Chain, backward: Container[Node]) -> None:
    graph, second = chain.first.graph, chain.second
    assert second is not None
    with graph.inserting_before(second):
        shared = Shared(chain, backward)
        destination = Destination(second, shared.batch, is_transposed=False)
        result, *saved = _forward(Scores(shared, second), second, destination.example)
    move_readers(chain.first, second)
    replace_row_sum(shared, result)
    if chain.gradients:
        replace_gradients(shared, saved)
    with graph.inserting_before(second):
        destination.replace_with(result)
    inner = chain.softmax.inner if chain.softmax else ()
    for node in sorted({*chain.scores, *inner}, reverse=True):
        graph.erase_node(node)


def _forward(scores: Scores, second: Node, layout: torch.Tensor) -> list[Node]:
    """Adds the forward call, and returns its result and what it saves for the backward pass."""
    chain, softmax, b = scores.chain, scores.chain.softmax, scores.body
    if softmax is None:
        return scores.results([scores.product(second)], [layout])
    scores.known[softmax.scores] = scores.wide(softmax.scores)
    shift, terms, divisor = map(scores.value, (softmax.shift, softmax.terms, softmax.divisor))
    terms = scores.cast(scores.dropped(terms) if chain.dropout else terms, layout.dtype)
    sums = b(wide_product, terms, scores.matrices(second.args[1]))
    factor = b(aten.reciprocal.default, divisor)
    gain = b(aten.mul.Tensor, factor, scores.gain) if chain.dropout else factor
    result, saved = scores.cast(b(aten.mul.Tensor, sums, gain), layout.dtype), []
    if chain.gradients and _may_absorb_logarithm(chain):
        saved = [shift, factor]
    elif chain.gradients:
        saved = [b(aten.add.Tensor, shift, b(aten.log.default, divisor))]
    statistics = {node: scores.value(node) for node in softmax.statistics}
    rows = list(dict.fromkeys([*saved, *statistics.values()]))
    layouts = [example(node).new_empty(*chain.shape[:-1], 1) for node in rows]
    result, *items = scores.results([result, *rows], [layout, *layouts])
    outer = dict(zip(rows, items, strict=True))
    for node, value in statistics.items():
        for reader in softmax.readers(node):
            reader.replace_input_with(node, outer[value])
    return [result, *(outer[value] for value in saved)]


def _may_absorb_logarithm(chain: Chain) -> bool:
    """Returns whether a row's peak may be like -1e9, to which `log(sum)` would add nothing."""
    assert chain.softmax is not None
    return not all(
        is_restatement(node) or _keeps_magnitude(node)
        for node in chain.scores
        if node < chain.softmax.weights and node is not chain.first
    )


def _keeps_magnitude(node: Node) -> bool:
    """Matches casts, `tanh`, constant factors and masks that hide with -inf."""
    if node.target in (aten.mul.Tensor, aten.div.Tensor):
        return not isinstance(example(node.args[1]), torch.Tensor)
    if node.target in (aten.masked_fill.Scalar, aten.where.self):
        return -math.inf in map(number_in, node.args[1:])
    return node.target in (aten._to_copy.default, aten.tanh.default)
