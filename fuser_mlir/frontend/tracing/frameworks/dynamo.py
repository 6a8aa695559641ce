"""Puts a call of a `jit` function into the graph that `torch.compile` captures.

Dynamo reads `call_in_graph` as it reads a user's code, but does not look into `_flat_call`. That
runs on fake tensors, and so gives `torch.ops.fuser_mlir.call`. Dynamo then has not seen what the
function reads, so a guard asks the function whether any of that has changed.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.variables import UserDefinedObjectVariable

from fuser_mlir.frontend.tracing.trees import Tree, flatten

_GRAPH_TYPES = (torch.Tensor, int, float, complex, str, type(None), torch.dtype, tuple, list, dict)
"""A graph can hold arguments of these types. It refers to any other by a number."""
_OBJECTS: dict[int, Callable[[], Any]] = {}
_NAMED_TUPLES = ModuleType("named_tuples")
_LATEST = threading.local()
"""This has what the latest step at compile time has found, which Dynamo asks for next."""


class _Watch:
    def __init__(self, is_unchanged: Callable[[], bool]) -> None:
        self._is_unchanged = is_unchanged

    @property
    def holds(self) -> bool:
        return self._is_unchanged()


def call_in_graph(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    values = [function, *args, *kwargs.values()]
    numbers = {}
    for position, value in enumerate(values):
        if not isinstance(value, _GRAPH_TYPES):
            comptime(_hold)
            numbers[position], values[position] = _next_token(), None
    outputs = _flat_call(values, tuple(numbers.items()), tuple(kwargs))
    comptime(_guard_captures)
    return _result(list(reversed(outputs)))


def _hold(context: Any) -> None:
    """Gives the local `value` a number, which stands for that very object."""
    variable = context.get_local("value")._i_will_not_complain_if_bc_breaks_VariableTracker()
    variable = variable.realize()
    is_object = variable.source is not None and isinstance(variable, UserDefinedObjectVariable)
    held = variable.value if is_object else variable.as_python_constant()
    if variable.source is not None:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
    _LATEST.tokens = iter([number := id(held)])
    if variable.source is None or not type(held).__weakrefoffset__:
        _OBJECTS[number] = lambda: held
    else:
        _OBJECTS[number] = weakref.ref(held, lambda _: _OBJECTS.pop(number, None))


def _guard_captures(context: Any) -> None:
    output = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    name = output.install_global_by_id("__fuser_mlir_watch", vars(_LATEST).pop("watch"))
    install_guard(AttrSource(GlobalSource(name), "holds").make_guard(GuardBuilder.CONSTANT_MATCH))


@torch.compiler.assume_constant_result
def _next_token() -> Any:
    return next(_LATEST.tokens)


@torch.compiler.allow_in_graph
def _flat_call(values: Any, numbers: Any, keywords: tuple[str, ...]) -> list[torch.Tensor]:
    function, *args = (
        dict(enumerate(_plain(values))) | {n: _OBJECTS[key]() for n, key in numbers}
    ).values()
    count = len(args) - len(keywords)
    args, kwargs = args[:count], dict(zip(keywords, args[count:], strict=True))
    leaves: list[Any] = []
    tree = flatten(function(*args, **kwargs), leaves)
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
        _LATEST.watch = _Watch(function._watch(args, kwargs))
        _LATEST.tokens = iter(list(_tokens(tree, iter(leaves))))
    return [y for y in leaves if isinstance(y, torch.Tensor)]


def _plain(value: Any) -> Any:
    """Turns a graph's immutable lists and dicts back into ordinary ones."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_plain, value))
    return value


def _tokens(tree: Tree, leaves: Iterator[Any]) -> Iterator[Any]:
    """Spells a result out in constants, since Dynamo would want guards for a container."""
    if tree is None:
        leaf = next(leaves)
        yield from ["tensor"] if isinstance(leaf, torch.Tensor) else ["constant", leaf]
        return
    kind, keys, children = tree
    name = kind.__name__
    if kind not in (dict, list, tuple):
        setattr(_NAMED_TUPLES, name := f"{name}_{id(kind)}", kind)
    yield name
    yield len(children)
    for position, child in enumerate(children):
        yield from [keys[position][1]] if keys else []
        yield from _tokens(child, leaves)


def _result(remaining: list[torch.Tensor]) -> Any:
    """Reads the tokens of a result, and takes its tensors off the end of the list."""
    token = _next_token()
    if token in ("tensor", "constant"):
        return remaining.pop() if token == "tensor" else _next_token()
    if token == "dict":
        return {_next_token(): _result(remaining) for _ in range(_next_token())}
    items = [_result(remaining) for _ in range(_next_token())]
    if token in ("list", "tuple"):
        return items if token == "list" else tuple(items)
    return getattr(_NAMED_TUPLES, token)(*items)
