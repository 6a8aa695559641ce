"""Gives random ops a seed and an offset if the fusion has none.

After `torch.manual_seed(s)` the n-th draw is `(s, n)`. Without torch, `numpy.random.seed` decides.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from fuser_mlir.errors import FuserError

State = tuple[int, int]

_LIMIT = 1 << 62
_NUMBERED_DRAWS = 4096
_WORDS = 4
"""torch counts a CUDA generator's offset in words, of which each Philox block has four."""
_OFFSET_LOCK = threading.Lock()
"""A CUDA generator's offset is read and advanced in two steps."""
_WATCHED: ContextVar[list[State] | None] = ContextVar("watched_draws", default=None)


def draw_on_host() -> State:
    """torch's CPU generator has no offset. Its next number tells how many came before it."""
    if (torch := sys.modules.get("torch")) is None:
        return int(np.random.randint(_LIMIT, dtype=np.int64)), 0
    seed, number = torch.initial_seed(), int(torch.randint(_LIMIT, (), device="cpu"))
    return _signed(seed), _first_numbers(torch, seed).get(number, number)


def refuse_capture(is_capturing: bool) -> None:
    """A draw reaches a GPU by value, so each replay of a graph would repeat it."""
    if is_capturing:
        raise FuserError(
            "a CUDA graph cannot capture a draw from the random generator, as each replay would "
            "repeat its values: call the fusion outside the graph"
        )


def draw_on_gpu(generator: Any) -> State:
    """Draws from a CUDA generator of torch, so that torch's ops never use the same offset."""
    with _OFFSET_LOCK:
        offset = generator.get_offset()
        generator.set_offset(offset + _WORDS)
    return _signed(generator.initial_seed()), offset // _WORDS


def report(state: State) -> State:
    if (watched := _WATCHED.get()) is not None:
        watched.append(state)
    return state


@contextmanager
def watch_draws() -> Iterator[list[State]]:
    """Collects what the fusions that run inside draw, so that a reference can use the same."""
    token = _WATCHED.set(draws := [])
    try:
        yield draws
    finally:
        _WATCHED.reset(token)


@lru_cache(maxsize=4)
def _first_numbers(torch: Any, seed: int) -> dict[int, int]:
    generator = torch.Generator().manual_seed(seed)
    numbers = torch.randint(_LIMIT, (_NUMBERED_DRAWS,), generator=generator, device="cpu")
    return {number: count for count, number in enumerate(numbers.tolist())}


def _signed(seed: int) -> int:
    return seed - (seed >> 63 << 64)
