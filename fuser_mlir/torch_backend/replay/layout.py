"""Gathers a recording's launches into series, and decides where and how long each tensor lives."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fuser_mlir.runtime.arrays.array_info import span_of
from fuser_mlir.torch_backend.replay.recording import (
    Allocation,
    Event,
    KernelCall,
    Place,
    Recording,
    TorchCall,
)

_MAX_LAUNCHES = 24
"""A changed address spoils the graph of one series, so that should not be all of a model."""
_MAX_BYTES = 32 << 20
"""A series holds all that it allocates until it ends, so it ends once that is this much."""
_ALIGNMENT = 512


class Series(NamedTuple):
    launches: list[KernelCall]
    allocations: list[Allocation]
    """These outlive the series."""
    arena: dict[int, int]
    """The bases that only this series uses have these offsets in one allocation."""
    arena_bytes: int


class Stage(NamedTuple):
    work: Series | TorchCall
    dead: list[int]
    """These bases are freed afterwards."""


def places_in(value: Any) -> Iterator[Place]:
    if isinstance(value, Place):
        yield value
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from places_in(each)


def _bases(event: Event) -> list[int]:
    values = event.arguments if isinstance(event, KernelCall) else event
    return [place.base for place in places_in(values)]


def _nbytes(place: Place) -> int:
    size = span_of(place.shape, place.strides) * place.dtype.itemsize
    return size + -size % _ALIGNMENT


def lay_out(recording: Recording) -> list[Stage]:
    groups = list(_groups(recording.events))
    last_group = {base: n for n, group in enumerate(groups) for e in group for base in _bases(e)}
    last_group |= {place.base: len(groups) for place in places_in(recording.outputs)}
    stages: list[Stage] = []
    for position, group in enumerate(groups):
        dead = {base for event in group for base in _bases(event) if last_group[base] == position}
        work = group[0] if isinstance(group[0], TorchCall) else _series(group, dead)
        stages.append(Stage(work, sorted(dead.difference(getattr(work, "arena", ())))))
    return stages


def _groups(events: Sequence[Event]) -> Iterator[list[Event]]:
    """Yields each call of torch alone, and the allocations and launches between them in series."""
    group: list[Event] = []
    launches = size = 0
    for event in events:
        is_full = launches >= _MAX_LAUNCHES or size >= _MAX_BYTES
        if group and (
            isinstance(event, TorchCall) or (is_full and isinstance(group[-1], KernelCall))
        ):
            yield group
            group, launches, size = [], 0, 0
        if isinstance(event, TorchCall):
            yield [event]
            continue
        group.append(event)
        launches += isinstance(event, KernelCall)
        size += _nbytes(event.place) if isinstance(event, Allocation) else 0
    if group:
        yield group


def _series(events: Sequence[Event], dead: set[int]) -> Series:
    """Gives each temporary the lowest offset that is free while it lives."""
    last_use = {base: n for n, event in enumerate(events) for base in _bases(event)}
    kept: list[Allocation] = []
    spans: dict[int, tuple[int, int]] = {}
    for position, event in enumerate(events):
        if isinstance(event, Allocation) and event.place.base in dead:
            start, size = 0, _nbytes(event.place)
            for low, high in sorted(span for b, span in spans.items() if last_use[b] > position):
                start = max(start, high) if low < start + size else start
            spans[event.place.base] = start, start + size
        elif isinstance(event, Allocation):
            kept.append(event)
    launches = [event for event in events if isinstance(event, KernelCall)]
    offsets = {base: start for base, (start, _) in spans.items()}
    return Series(launches, kept, offsets, max((end for _, end in spans.values()), default=0))
