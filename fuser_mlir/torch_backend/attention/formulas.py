"""Finds the masks and biases that a chain computes itself, from positions and small tensors.

Each layer then has the formula, even if the model builds one mask for all of them.
"""

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils.checkpoint import CheckpointPolicy

from fuser_mlir.torch_backend.dtypes import is_supported
from fuser_mlir.torch_backend.nodes import aten, example, is_view, nbytes, tensors
from fuser_mlir.torch_backend.rounding import is_written
from fuser_mlir.torch_backend.rules import RULES, RuleKind

_MAX_OPS = 64
_ELEMENTWISE = {aten._to_copy, aten.masked_fill, aten.rsub, aten.floor_divide, aten.where}
"""These lack torch's tag for elementwise ops, at least in some overloads."""
_FILLS = {aten.full_like, aten.ones_like, aten.zeros_like}
_FACTORIES = {aten.arange, aten.full, aten.ones, aten.zeros, aten.scalar_tensor}
_FACTORIES |= {aten.new_full, aten.new_ones, aten.new_zeros}
_LOOKUPS = {aten.index, aten.embedding}
_MIN_REUSE = 8
"""A lookup is repeated if it gives this many times what it reads, and finds no index by floats."""
_DIVISIONS = {aten.div, aten.floor_divide, aten.remainder, aten.fmod}


def is_elementwise(node: Node) -> bool:
    op, value = node.target, example(node)
    if not isinstance(op, OpOverload) or op not in RULES or not isinstance(value, torch.Tensor):
        return False
    is_tagged = torch.Tag.pointwise in op.tags and not op._schema.is_mutable
    return (
        (is_tagged or op.overloadpacket in _ELEMENTWISE or op.overloadpacket in _FILLS)
        and RULES[op].kind in (RuleKind.PLAIN, RuleKind.DISCONTINUOUS)
        and is_supported(value.dtype, value.device)
        and all(x.device == value.device or not x.ndim for x in _operands(node))
    )


def _operands(node: Node) -> list[torch.Tensor]:
    return [tensor for source in node.all_input_nodes for tensor in tensors(source)]


class Formulas:
    """Tells which values are cheaper to compute for each score than to load."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._parts: dict[Node, tuple[set[Node], set[Node]]] = {}

    def __contains__(self, node: Node) -> bool:
        return bool(self._split(node, 0)[0])

    def _split(self, node: Node, depth: int) -> tuple[set[Node], set[Node]]:
        """Returns the ops that compute a value, and the tensors that they load."""
        if node not in self._parts:
            self._parts[node] = set(), {node}
            if depth < _MAX_OPS and self._can_repeat(node):
                parts = [self._split(x, depth + 1) for x in node.all_input_nodes if tensors(x)]
                ops = {node}.union(*(part[0] for part in parts))
                loaded = set[Node]().union(*(part[1] for part in parts))
                if _is_cheap(node, ops, loaded) and len(ops) <= _MAX_OPS:
                    self._parts[node] = ops, loaded
        return self._parts[node]

    def _can_repeat(self, node: Node) -> bool:
        op, value = node.target, example(node)
        if not isinstance(op, OpOverload) or op not in RULES or not isinstance(value, torch.Tensor):
            return False
        is_kept = node.meta.get("recompute") is CheckpointPolicy.MUST_SAVE or is_written(node)
        may_raise = op.overloadpacket in _DIVISIONS and isinstance(node.args[1], Node)
        if is_kept or (may_raise and value.is_cpu and not value.is_floating_point()):
            return False
        is_here = all(x.device == self._device for x in (value, *_operands(node)))
        return is_here and (
            is_view(node) or op.overloadpacket in (*_FACTORIES, *_LOOKUPS) or is_elementwise(node)
        )


def _is_cheap(node: Node, ops: set[Node], loaded: set[Node]) -> bool:
    if is_view(node):
        return len(ops) > 1
    size = sum(map(nbytes, loaded))
    if getattr(node.target, "overloadpacket", None) not in _LOOKUPS:
        return size <= nbytes(node)
    in_floats = (op for op in ops - {node} if example(op).is_floating_point() and not is_view(op))
    return size * _MIN_REUSE <= nbytes(node) and not any(in_floats)
