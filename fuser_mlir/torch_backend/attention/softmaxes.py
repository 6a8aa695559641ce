"""Matches what a softmax along the last axis is decomposed into.

terms = exp(scores - shift)        shift is the rows' maximum, with a guard or a sink
weights = terms / divisor          divisor is any function of the rows' sums and maxima
"""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fuser_mlir.torch_backend.attention.formulas import is_elementwise
from fuser_mlir.torch_backend.graph_edits import same_sizes
from fuser_mlir.torch_backend.nodes import aten, example, operand


class Softmax(NamedTuple):
    scores: Node
    shift: Node
    terms: Node
    divisor: Node
    weights: Node
    inner: set[Node]
    """These lie between the scores and the weights."""

    def readers(self, node: Node) -> list[Node]:
        """Returns the users of an inner node that are no part of the softmax."""
        return [user for user in node.users if user not in self.inner and user is not self.weights]

    @property
    def statistics(self) -> list[Node]:
        """Returns the values for each row that others read too, as for a log-sum-exp."""
        return sorted(filter(self.readers, self.inner))


def softmax_from(peak: Node) -> Softmax | None:
    if not is_along_keys(peak, aten.amax.default) or example(peak).dtype is not torch.float32:
        return None
    scores = operand(peak)
    shift = _guarded(peak) or _only_user(peak, aten.maximum.default) or peak
    shifted = next((n for n in shift.users if n.args == (scores, shift) and not n.kwargs), None)
    if not shifted or shifted.target is not aten.sub.Tensor or len(shifted.users) != 1:
        return None
    terms = _only_user(shifted, aten.exp.default)
    total, weights = (_only_user(terms, op) for op in (aten.sum.dim_IntList, aten.div.Tensor))
    if not (terms and total and weights and is_along_keys(total, aten.sum.dim_IntList)):
        return None
    rows = _row_values([peak, total], weights)
    dividend, divisor = operand(weights), weights.all_input_nodes[-1]
    if dividend is not terms or len(terms.users) != 2 or not rows >= {shift, divisor}:
        return None
    return Softmax(scores, shift, terms, divisor, weights, {*rows, shifted, terms})


def is_along_keys(node: Node, op: Any) -> bool:
    if node.target is not op or node.kwargs:
        return False
    return node.args[1:] in (([-1], True), ([example(node).ndim - 1], True))


def _only_user(node: Node | None, op: Any) -> Node | None:
    found = [user for user in node.users if user.target is op] if node else []
    return found[0] if len(found) == 1 else None


def _guarded(peak: Node) -> Node | None:
    """Matches `peak.masked_fill(peak == -inf, 0)`."""
    test, fill = _only_user(peak, aten.eq.Scalar), _only_user(peak, aten.masked_fill.Scalar)
    is_guard = test and fill and (test.args, fill.args) == ((peak, -math.inf), (peak, test, 0))
    return fill if is_guard else None


def _row_values(reductions: list[Node], end: Node) -> set[Node]:
    """Returns the reductions and the elementwise math on them, as far as it comes before `end`."""
    shape, found = example(reductions[0]).shape, set(reductions)
    pending = list(reductions)
    while pending:
        for user in pending.pop().users.keys() - found:
            if user < end and is_elementwise(user) and same_sizes(example(user).shape, shape):
                found.add(user)
                pending.append(user)
    return found
