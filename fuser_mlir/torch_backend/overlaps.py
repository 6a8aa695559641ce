"""Keeps a graph that writes to an input right when its inputs overlap in memory.

torch traces for the overlaps of the first call, and does not look for new ones. So each call of
such a graph compares its inputs' addresses, and runs in eager mode if they overlap in another way.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._guards import TracingContext
from torch._subclasses import FakeTensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fuser_mlir.runtime.arrays.array_info import span_of

_MAX_CACHED_PLACEMENTS = 64
"""This many placements are remembered. An allocator soon hands out the same addresses again."""


def guard_overlaps(
    compiled: Callable[..., Any], module: GraphModule, examples: Sequence[Any]
) -> Callable[..., Any]:
    """Wraps a compiled graph in a check of its inputs' overlaps.

    `module` is the graph from Dynamo, which AOTAutograd has just turned into `compiled`.
    """
    context = TracingContext.try_get()
    described = context.fw_metadata.input_info if context and context.fw_metadata else []
    written = {position for position, info in enumerate(described) if info.mutates_data}
    watched = [position for position, value in enumerate(examples) if _has_an_address(value)]
    if not written or len(watched) < 2:
        return compiled
    if len(described) == len(examples):
        overlaps = partial(_overlaps, watched, written, _span_of_elements)
    else:  # AOTAutograd has merged views of one storage, and has fixed their places within it
        overlaps = partial(_overlaps, watched, range(len(examples)), _span_of_storage)
    inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
    resized = [
        position for position in watched if has_free_symbols(inputs[position].meta["example_value"])
    ]
    if any(isinstance(examples[position], FakeTensor) for position in watched):
        # A part of a DDP model, or a graph from a file, has examples without addresses.
        traced = set[_Overlap]()
        is_known_to_torch = len(described) == len(examples) and _are_apart(
            examples, watched, written
        )
    else:
        traced = overlaps(examples)
        is_known_to_torch = all(group.shares_storage for group in traced)
    known_disjoint: set[Hashable] = set()
    is_rehearsal = bool(context and context.fakify_first_call)  # DDP's first call is with fakes

    def call(*arguments: Any) -> Any:
        nonlocal is_rehearsal
        if is_rehearsal:
            is_rehearsal = False
            return compiled(*arguments)
        placement: list[Hashable] = [arguments[position].data_ptr() for position in watched]
        for position in resized:
            placement += arguments[position].shape, arguments[position].stride()
        if (key := tuple(placement)) not in known_disjoint:
            if not is_known_to_torch or overlaps(arguments) != traced:
                return module(*arguments)
            if len(known_disjoint) >= _MAX_CACHED_PLACEMENTS:
                known_disjoint.clear()
            if not traced:
                known_disjoint.add(key)
        return compiled(*arguments)

    return call


def _are_apart(examples: Sequence[Any], watched: Sequence[int], written: Container[int]) -> bool:
    """Returns whether each written input has a storage to itself."""
    storages = {position: examples[position].untyped_storage()._cdata for position in watched}
    users = Counter(storages.values())
    return all(users[storages[position]] == 1 for position in watched if position in written)


def _has_an_address(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.layout is torch.strided
        and not is_traceable_wrapper_subclass(value)
    )


class _Overlap(NamedTuple):
    """Describes inputs whose memory overlaps."""

    positions: tuple[int, ...]
    places: tuple[Hashable, ...]
    shares_storage: bool
    """Unless they share a storage, torch takes the inputs for unrelated."""


def _overlaps(
    watched: Sequence[int],
    written: Container[int],
    span: Callable[[torch.Tensor], tuple[int, int]],
    arguments: Sequence[Any],
) -> set[_Overlap]:
    """Returns the groups among the watched arguments in which one is written to."""
    groups: list[list[int]] = []
    reached = 0
    for start, length, position in sorted(
        (*span(arguments[position]), position) for position in watched
    ):
        if not length:
            continue
        if start >= reached:
            groups.append([])
        groups[-1].append(position)
        reached = max(reached, start + length)
    found: set[_Overlap] = set()
    for group in groups:
        if len(group) > 1 and any(position in written for position in group):
            views = [arguments[position] for position in group]
            places = tuple((x.storage_offset(), x.shape, x.stride()) for x in views)
            shares_storage = len({x.untyped_storage()._cdata for x in views}) == 1
            found.add(_Overlap(tuple(group), places, shares_storage))
    return found


def _span_of_elements(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns the first address and the number of bytes."""
    if tensor.is_contiguous():
        return tensor.data_ptr(), tensor.nbytes
    return tensor.data_ptr(), span_of(tuple(tensor.shape), tensor.stride()) * tensor.element_size()


def _span_of_storage(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()
