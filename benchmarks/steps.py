"""Times the steps of whole models by the wall clock, so that the host's share counts."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from benchmarks.accuracy import PROGRAM_TOLERANCE
from benchmarks.measures import Figures
from benchmarks.models import MODELS, Step
from benchmarks.more_models import MORE_MODELS
from benchmarks.results import OURS, Row
from benchmarks.systems import System

SETTINGS: dict[str, dict[str, Any]] = {
    OURS: {"backend": OURS},
    f"{OURS}_graphs": {"backend": OURS, "mode": "reduce-overhead"},
    "inductor": {},
    "inductor_graphs": {"mode": "reduce-overhead"},
    "eager": {"disable": True},
}
"""These are the arguments of `torch.compile` for each system."""
ROUNDS = 5
SUITES = {"models": MODELS, "more_models": MORE_MODELS}
_STEPS, _WARM_UPS = 12, 4


@cache
def _step(model: str, setting: str) -> Step:
    torch.manual_seed(0)
    with torch.device("cuda"):
        make = (MODELS | MORE_MODELS)[model]
        return make(partial(torch.compile, dynamic=False, **SETTINGS[setting]))


def _seconds(step: Callable[[], object], count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        torch.compiler.cudagraph_mark_step_begin()  # Inductor's graphs need this
        step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def first_step(system: System, model: str, setting: str) -> Figures:
    """Times the first step of a new process, which includes loading the backend."""
    step, results = _step(model, setting), list[torch.Tensor]()
    seconds = _seconds(lambda: results.append(step()), 1)
    norm = results.pop().float().norm().item()
    yield {"device": torch.cuda.get_device_name(), "first_step_s": seconds, "norm": norm}
    _seconds(step, _WARM_UPS)
    held = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    _seconds(step, 1)
    yield {"peak_bytes": torch.cuda.max_memory_allocated() - held}


def later_steps(system: System, model: str, setting: str) -> Figures:
    _seconds(step := _step(model, setting), _WARM_UPS)
    yield {"ms": _seconds(step, _STEPS) / _STEPS * 1e3}


def compared(row: Row, eager: Row) -> Row:
    """Marks a result as wrong by its norm alone, since the systems' dropouts draw other masks."""
    if "norm" in row and "norm" in eager:
        if not math.isclose(row["norm"], eager["norm"], rel_tol=PROGRAM_TOLERANCE):
            return {"failed": "the result differs from eager mode's"}
    return {}
