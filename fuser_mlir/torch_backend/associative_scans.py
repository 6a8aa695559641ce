"""Replaces torch's `associative_scan` by scans that fuse, where algebra shows what its body does.

This happens in the graph from Dynamo, so the gradients are those of the replacements.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.recurrence import linear_recurrence

Scan = Callable[[Sequence[Tensor]], Tensor]
"""A scan computes one of the results from all the operands, along axis 0."""


def _log_add_exp(a: Any, b: Any) -> Any:
    return sympy.log(sympy.exp(a) + sympy.exp(b))


_MEANINGS: dict[object, Callable[..., Any]] = {
    aten.add.Tensor: operator.add,
    aten.mul.Tensor: operator.mul,
    aten.addcmul.default: lambda a, b, c: a + b * c,
    aten.maximum.default: sympy.Max,
    aten.minimum.default: sympy.Min,
    aten.logaddexp.default: _log_add_exp,
    aten.clone.default: lambda a: a,
}
_PLAIN_SCANS: dict[Callable[..., Any], Callable[[Tensor], Tensor]] = {
    operator.add: lambda x: x.cumsum(0, dtype=x.dtype),
    operator.mul: lambda x: x.cumprod(0, dtype=x.dtype),
    sympy.Max: lambda x: x.cummax(0).values,
    sympy.Min: lambda x: x.cummin(0).values,
    _log_add_exp: lambda x: x.logcumsumexp(0),
}


def replace_associative_scans(module: GraphModule) -> None:
    target = torch.ops.higher_order.associative_scan
    for node in module.graph.find_nodes(op="call_function", target=target):
        body, operands, captured = node.args
        assert isinstance(body, Node) and isinstance(operands, Sequence)
        dtypes = {x.meta["example_value"].dtype for x in operands if isinstance(x, Node)}
        if captured or len(dtypes) != 1 or not dtypes.pop().is_floating_point:
            continue
        if scans := _recognize(module.get_submodule(str(body.target)), len(operands)):
            node.target, node.args = _applying(scans), (operands,)
            module.recompile()


def _applying(scans: list[Scan]) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    def run_scans(xs: Sequence[Tensor]) -> list[Tensor]:
        return [torch.empty_like(x).copy_(scan(xs)) for x, scan in zip(xs, scans, strict=True)]

    return run_scans


def _recognize(body: Callable[..., Any], width: int) -> list[Scan] | None:
    earlier, later = (sympy.symbols(f"{name}:{width}", real=True) for name in "el")
    known: dict[Any, Scan] = {}
    for own in range(width):
        for merge, scan in _PLAIN_SCANS.items():
            known[merge(earlier[own], later[own]), own] = partial(_of_one, scan, own)
        for factor in set(range(width)) - {own}:
            step = later[factor] * earlier[own] + later[own]
            known[step, own] = partial(_recurrence, factor, own)
    formulas = _formulas(body, [*earlier, *later])
    scans = [known.get((formula, own)) for own, formula in enumerate(formulas)]
    factors = (
        scan.args[0] for scan in scans if isinstance(scan, partial) and scan.func is _recurrence
    )
    if len(scans) != width or None in scans:
        return None
    if any(formulas[factor] != earlier[factor] * later[factor] for factor in factors):
        return None
    return [scan for scan in scans if scan]


def _formulas(body: Callable[..., Any], symbols: list[Any]) -> list[Any]:
    """Returns the body's results as formulas, or none if it has a number or an unlisted op."""
    graph = make_fx(body)(*(torch.zeros(()) for _ in symbols)).graph
    values = dict(zip(graph.find_nodes(op="placeholder"), symbols, strict=True))
    for node in graph.nodes:
        args: Any = torch.fx.map_arg(node.args, values.__getitem__)
        if node.op == "output":
            return list(args[0])
        has_number = not all(isinstance(x, Node) for x in node.args)
        if node.target in _MEANINGS and not has_number and node.kwargs.keys() <= {"memory_format"}:
            values[node] = _MEANINGS[node.target](*args)
        elif node.op != "placeholder":
            break
    return []


def _of_one(scan: Callable[[Tensor], Tensor], own: int, xs: Sequence[Tensor]) -> Tensor:
    return scan(xs[own])


def _recurrence(factor: int, own: int, xs: Sequence[Tensor]) -> Tensor:
    return linear_recurrence(xs[factor].expand_as(xs[own]), xs[own])
