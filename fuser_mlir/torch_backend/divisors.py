"""Raises where integers on the CPU are divided by zero, as eager mode does.

On a GPU eager mode does not raise, and the quotient has no defined value.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from fuser_mlir.errors import Location
from fuser_mlir.torch_backend.nodes import aten, hint, source_of, tensors

_DIVISIONS = (aten.div, aten.floor_divide, aten.fmod, aten.remainder)


def check_divisors(graph: Graph) -> None:
    for node in list(graph.nodes):
        if getattr(node.target, "overloadpacket", None) not in _DIVISIONS:
            continue
        result, divisor = tensors(node)[0], node.args[1]
        is_inexact = result.is_floating_point() or result.is_complex()
        has_integers = not is_inexact and all(map(hint, result.shape))
        if result.is_cpu and has_integers and isinstance(divisor, Node):
            place = source_of(node) or Location("<unknown>", 0, 1)
            with graph.inserting_before(node):
                graph.call_function(_require_nonzero, (divisor, f"{place.file}:{place.line}"))


def _require_nonzero(divisor: Any, place: str) -> None:
    if not torch.as_tensor(divisor).all():
        raise RuntimeError(f"ZeroDivisionError: integers are divided by zero at {place}")
