"""Follows the scores of a `bmm` through both passes, to the products that sum them."""

import heapq
import math
import operator
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch.fx import Node

from fuser_mlir.rewrites.presegment.chain_products import MAX_WIDTH, MIN_KEYS
from fuser_mlir.target.device import BULK_COPY_GRANULE
from fuser_mlir.torch_backend.attention.formulas import is_elementwise
from fuser_mlir.torch_backend.attention.operands import RESHAPES, axis_order, last_two_swapped
from fuser_mlir.torch_backend.attention.softmaxes import Softmax, is_along_keys, softmax_from
from fuser_mlir.torch_backend.graph_edits import same_sizes
from fuser_mlir.torch_backend.nodes import (
    aten,
    example,
    has_data_dependent_shape,
    hint,
    operand,
    storage_of,
    tensors,
)
from fuser_mlir.torch_backend.rules import RULES, RuleKind
from fuser_mlir.torch_backend.rules.contractions import has_warpgroups

_RESTATEMENTS = (*RESHAPES, aten.alias.default, aten.clone.default, aten.expand.default)
_RESTATEMENTS += (aten.unsqueeze.default, aten.squeeze.dim, aten.permute.default)
SUMS = (aten.sum.dim_IntList, aten.sum.default)


@dataclass
class Chain:
    first: Node
    scores: dict[Node, bool] = field(default_factory=dict)
    """These have an element for each score. Each comes with whether it is transposed."""
    second: Node | None = None
    softmax: Softmax | None = None
    dropout: Node | None = None
    weights_gradient: Node | None = None
    """This is the product of the result's gradient and the values."""
    row_sum: Node | None = None
    """The softmax's gradient has this sum of the weights times their gradient."""
    gradients: list[Node] = field(default_factory=list)
    """The backward pass needs these products, sums and, as for a bias, tensors of scores."""

    @property
    def shape(self) -> torch.Size:
        """The scores' shape has the batch axes that the math on them sees."""
        math_nodes = (n for n in self.scores if not is_restatement(n) and n is not self.dropout)
        return max((example(node).shape for node in math_nodes), key=len)


def chain_obstacle(
    dtype: torch.dtype, device: torch.device, sizes: tuple[Any, ...], trains: bool
) -> str | None:
    """Tells why no kernel would run a chain, given its batch, rows, keys and two head sizes."""
    batch, rows, keys, *widths = map(hint, sizes)
    if dtype not in (torch.float16, torch.bfloat16):
        return "its operands do not have 16 bits"
    if not has_warpgroups(device, batch * rows * keys * max(widths)):
        return "this device has no kernel for a chain of this size"
    if any(not 0 < width <= MAX_WIDTH or width * 2 % BULK_COPY_GRANULE for width in widths):
        return f"its head size is not a multiple of 8 up to {MAX_WIDTH}"
    if not batch or keys < MIN_KEYS or rows < (MIN_KEYS if trains else 1):
        return "it has too few queries or keys for a chain"
    return None


def find_chain(first: Node, backward: Container[Node]) -> Chain | None:
    chain = Chain(first, {first: False})
    if not _is_suitable(first, first, False) or not _Walk(chain, backward).finishes():
        return None
    trains = bool(chain.gradients or chain.dropout)  # a checkpoint needs one mask in both modes
    if chain.second is None or not _is_suitable(first, chain.second, trains):
        return None
    if chain.softmax:
        is_weighted = _has_plain_weights(chain) and _can_defer_statistics(chain, backward)
    else:
        is_weighted = _outgrows_operands(chain)
    return chain if is_weighted and _has_one_shape(chain) and _is_convex(chain) else None


def _is_suitable(first: Node, second: Node, trains: bool) -> bool:
    scores, queries = example(first), example(operand(first))
    width = queries.size(-1) if second is first else example(second).size(-1)
    operands = [example(x) for product in (first, second) for x in product.all_input_nodes]
    return not any(map(has_data_dependent_shape, operands)) and not chain_obstacle(
        scores.dtype, scores.device, (*scores.shape, queries.size(-1), width), trains
    )


def is_restatement(node: Node) -> bool:
    return node.target in _RESTATEMENTS


def summed_axes(total: Node) -> list[int]:
    """Counts them from the end."""
    rank, given = example(operand(total)).ndim, cast(Any, total.args[1:2])
    return [axis % rank - rank for axis in (given and given[0]) or range(rank)]


class _Walk:
    """Visits the readers of the scores in the graph's order, so the forward pass comes first."""

    def __init__(self, chain: Chain, backward: Container[Node]) -> None:
        self.chain, self.backward = chain, backward
        self.waiting, self.seen = sorted(chain.first.users), {*chain.first.users}

    def finishes(self) -> bool:
        while self.waiting:
            node, softmax = heapq.heappop(self.waiting), self.chain.softmax
            if not (softmax and node in softmax.inner) and not self._takes(node):
                return False
        return True

    def _add(self, node: Node, is_transposed: bool = False) -> bool:
        self.chain.scores[node] = is_transposed
        for user in node.users.keys() - self.seen:
            self.seen.add(user)
            heapq.heappush(self.waiting, user)
        return True

    def _takes(self, node: Node) -> bool:
        chain, is_forward = self.chain, node not in self.backward
        read = [source for source in node.all_input_nodes if source in chain.scores]
        is_upright = all(self._is_upright(source) for source in read)
        if node.target is operator.getitem:
            return self._add(node)
        if is_restatement(node) and (turned := self._orientation(node)) is not None:
            return self._add(node, turned)
        if node.target is aten.bmm.default and len(read) == 1 and len(node.all_input_nodes) == 2:
            if is_upright or chain.scores[read[0]]:
                return self._takes_product(node, is_upright and operand(node) in read)
        if is_upright and is_elementwise(node) and self._is_upright(node):
            is_smooth = (
                example(node).is_floating_point() and RULES[node.target].kind is RuleKind.PLAIN
            )
            is_exact = example(node).dtype is torch.float64 or example(node).element_size() == 1
            if not is_forward or (is_smooth and not is_exact):
                return self._add(node)
        if is_forward:
            return is_upright and self._takes_softmax_or_dropout(node)
        if is_upright and node.target in SUMS:
            if chain.row_sum is None and _is_row_sum(chain, node):
                chain.row_sum = node
            else:
                chain.gradients.append(node)
            return True
        chain.gradients += (source for source in read if source not in chain.gradients)
        return all(not chain.scores[x] and tensors(x)[0].is_contiguous() for x in read)

    def _is_upright(self, node: Node) -> bool:
        """Returns whether a tensor has all scores, with the rows and the keys as its last axes."""
        own, scores = tensors(node)[0], example(self.chain.first)
        return not self.chain.scores.get(node) and same_sizes(
            (own.numel(), *own.shape[-2:]), (scores.numel(), *scores.shape[-2:])
        )

    def _orientation(self, view: Node) -> bool | None:
        """Returns whether a view has the scores transposed, or `None` if it has another order."""
        source, is_transposed = operand(view), self.chain.scores.get(operand(view))
        if not same_sizes([example(view).numel()], [example(source).numel()]):
            return None
        if view.target is not aten.permute.default:
            keeps_shape = same_sizes(example(view).shape, example(source).shape)
            return is_transposed if keeps_shape or not is_transposed else None
        order = axis_order(view)
        moved = [axis for axis in order if hint(example(source).size(axis)) != 1]
        if moved == sorted(moved) and not is_transposed:
            return False
        return True if order == last_two_swapped(len(order)) and self._is_upright(source) else None

    def _takes_product(self, node: Node, sums_keys: bool) -> bool:
        chain = self.chain
        if node in self.backward:
            chain.gradients.append(node)
            return True
        if chain.second or not sums_keys:
            return False
        chain.second, values = node, node.all_input_nodes[1]
        products = node.graph.find_nodes(op="call_function", target=aten.bmm.default)
        # Other chains may have the same values, so the product's own derivatives come first.
        products.sort(key=lambda other: other.meta.get("seq_nr") != node.meta.get("seq_nr"))
        for product in products:
            if product in self.backward and _is_transpose(product.args[1], values):
                if self._is_upright(product) and product not in self.seen:
                    chain.weights_gradient = product
                    self.seen.add(product)
                    return self._add(product)
        return True

    def _takes_softmax_or_dropout(self, node: Node) -> bool:
        chain = self.chain
        if node.target is aten.native_dropout.default and not chain.dropout:
            chain.dropout, (_, p, is_training) = node, node.args
            is_plain = isinstance(p, float) and 0 < p < 1 and is_training is not False
            return is_plain and self._add(node)
        if chain.softmax or chain.dropout or not (softmax := softmax_from(node)):
            return False
        chain.softmax = softmax
        return self._add(softmax.weights)


def _is_transpose(a: Node, b: Node) -> bool:
    x, y = example(a), example(b).mT
    return storage_of(a) is storage_of(b) and same_sizes(
        *((*each.shape, *each.stride(), each.storage_offset()) for each in (x, y))
    )


def _uncast(node: Any, chain: Chain) -> Any:
    """Looks through the casts and the views of scores."""
    while node in chain.scores and (is_restatement(node) or node.target is aten._to_copy.default):
        node = operand(node)
    return node


def _is_dropouts(node: Any, chain: Chain, position: int) -> bool:
    node = _uncast(node, chain)
    is_item = isinstance(node, Node) and node.target is operator.getitem
    return is_item and node.args == (chain.dropout, position)


def _has_plain_weights(chain: Chain) -> bool:
    """Returns whether at most a dropout lies between the softmax and the second product."""
    assert chain.second is not None and chain.softmax is not None
    weights = operand(chain.second)
    if chain.dropout:
        if not _is_dropouts(weights, chain, 0):
            return False
        weights = operand(chain.dropout)
    return _uncast(weights, chain) is chain.softmax.weights


def _can_defer_statistics(chain: Chain, backward: Container[Node]) -> bool:
    """Returns whether the readers of the softmax's statistics can wait for the chain's result."""
    softmax = chain.softmax
    assert chain.second is not None and softmax is not None
    readers = (reader for node in softmax.inner for reader in softmax.readers(node))
    return all(reader in backward or reader > chain.second for reader in readers)


def _factors(node: Any, chain: Chain) -> tuple[Any, Any]:
    node = _uncast(node, chain)
    is_product = node in chain.scores and node.target is aten.mul.Tensor
    return (node.args[0], node.args[1]) if is_product else (None, None)


def _is_row_sum(chain: Chain, node: Node) -> bool:
    """Matches `sum(P * (dOut @ V.T))`, with the dropout's factor if the result had it too."""
    if not chain.softmax or not is_along_keys(node, aten.sum.dim_IntList):
        return False
    gradient, weights = _factors(operand(node), chain)
    if chain.dropout:
        gradient, factor = _factors(gradient, chain)
        mask, scale = _factors(factor, chain)
        p: Any = chain.dropout.args[1]
        is_scaled = isinstance(scale, float) and math.isclose(scale * (1 - p), 1)
        if not is_scaled or not _is_dropouts(mask, chain, 1):
            return False
    is_gradient = gradient is not None and _uncast(gradient, chain) is chain.weights_gradient
    return is_gradient and _uncast(weights, chain) is chain.softmax.weights


def _outgrows_operands(chain: Chain) -> bool:
    """Without a softmax to fuse, a chain pays only if the scores are its largest tensor."""
    assert chain.second is not None
    widths = (example(node).size(-1) for node in (operand(chain.first), chain.second))
    return min(map(hint, example(chain.first).shape[1:])) > max(map(hint, widths))


def _has_one_shape(chain: Chain) -> bool:
    """Math on scores with other batch axes than the chain's must not tell those axes apart."""
    others = [n for n in chain.gradients if n.target in SUMS] + [chain.row_sum]
    along_keys = [operand(node) for node in others if node]
    along_keys += [chain.softmax.weights] if chain.softmax else []
    shape = chain.shape
    return all(same_sizes(example(node).shape, shape) for node in along_keys) and all(
        same_sizes(example(node).shape, shape)
        or all(
            x.ndim <= 2 for n in node.all_input_nodes if n not in chain.scores for x in tensors(n)
        )
        for node in chain.scores
        if is_elementwise(node)
    )


def _is_convex(chain: Chain) -> bool:
    """Returns whether one call can give all gradients, since none is needed for another."""
    members = {*chain.scores, *chain.gradients}
    last = max(members)
    outside = {
        u for n in chain.gradients for u in n.users if n not in chain.scores or u not in members
    }
    pending = list(outside)
    while pending:
        if (node := pending.pop()) in members:
            return False
        if node < last:
            pending += (found := node.users.keys() - outside)
            outside |= found
    return True
