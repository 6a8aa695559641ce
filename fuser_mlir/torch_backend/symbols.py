"""Converts torch's symbolic sizes to the compiler's symbolic integers."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._sympy import functions as torch_functions

from fuser_mlir.domain.symbolic.expr import Expr, expr, maximum, minimum, product, symbol, total
from fuser_mlir.errors import FuserError
from fuser_mlir.torch_backend.nodes import aten, example, tensors


def size_expr(size: Any) -> Expr:
    """Converts an int or a `SymInt`. Symbols keep their names."""
    if _is_derived_one(size):
        return expr(1)
    try:
        return _convert(size.node.expr) if isinstance(size, torch.SymInt) else expr(size)
    except NotImplementedError:
        raise FuserError(f"the size {size} is not integer arithmetic") from None


def _is_derived_one(size: Any) -> bool:
    """Returns whether a size such as `s // 3` is 1, which broadcasts. If so, torch guards on that.

    A plain symbol never is, because torch traces anew with the number 1 in its place.
    """
    is_derived = isinstance(size, torch.SymInt) and not size.node.expr.is_Symbol
    return is_derived and size.node.hint == 1 and bool(size == 1)


def guard_unit_sizes(joint: Graph) -> None:
    """Guards on sizes of 1 for the backward graph, which compiles too late to do so itself."""
    for node in joint.nodes:
        for size in _sizes(node):
            _is_derived_one(size)


def _convert(value: Any) -> Expr:
    if value.is_Integer:
        return expr(int(value))
    if value.is_Symbol:
        return symbol(value.name)
    parts = [_convert(part) for part in value.args]
    match value:
        case sympy.Add():
            return total(parts)
        case sympy.Mul():
            return product(parts)
        case sympy.Pow() if parts[1].constant is not None and parts[1].constant >= 0:
            return product([parts[0]] * parts[1].constant)
        case torch_functions.FloorDiv() if value.args[1].is_nonnegative:
            return parts[0] // parts[1]
        case torch_functions.Mod() | torch_functions.PythonMod() if value.args[1].is_nonnegative:
            return parts[0] % parts[1]
        case torch_functions.Max() | sympy.Max():
            return reduce(maximum, parts)
        case torch_functions.Min() | sympy.Min():
            return reduce(minimum, parts)
    raise NotImplementedError


def is_size(node: Node) -> bool:
    return isinstance(example(node), torch.SymInt)


def symbols_of(node: Node) -> set[str]:
    """Returns the symbols in a node's size arguments, and in its tensors' shapes."""
    return {name for size in _sizes(node) for name in size_expr(size).symbols}


def _sizes(node: Node) -> Iterator[torch.SymInt]:
    for neighbour in (node, *node.all_input_nodes):
        sizes = (
            [example(neighbour)]
            if is_size(neighbour)
            else [n for t in tensors(neighbour) for n in t.shape]
        )
        yield from (size for size in sizes if isinstance(size, torch.SymInt))


def input_symbols(graph: Graph) -> set[str]:
    """Returns the symbols that the inputs give."""
    sizes = (size for node in graph.find_nodes(op="placeholder") for size in _sizes(node))
    return set(filter(None, map(_name, sizes)))


def bind_symbols(graph: Graph) -> Mapping[str, Node]:
    """Returns a node for each symbol that the inputs give, and adds any that is missing."""
    inputs = graph.find_nodes(op="placeholder")
    bound = {name: node for node in inputs if is_size(node) and (name := _name(example(node)))}
    for node in inputs:
        for axis, size in enumerate(size for tensor in tensors(node) for size in tensor.shape):
            if (name := _name(size)) and name not in bound:
                with graph.inserting_after(inputs[-1]):
                    bound[name] = graph.call_function(aten.sym_size.int, (node, axis))
                bound[name].meta["val"] = size
    return bound


def _name(size: Any) -> str | None:
    is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
    return size.node.expr.name if is_symbol else None
