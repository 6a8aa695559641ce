"""Times the steps of whole models by the wall clock, so that the host's share counts."""

import time
from functools import cache, partial
from typing import Any

import torch

from benchmarks.measures import Figures
from benchmarks.models import MODELS, Step
from benchmarks.results import OURS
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
_STEPS, _WARM_UPS = 8, 4


@cache
def _step(model: str, setting: str) -> Step:
    torch.manual_seed(0)
    with torch.device("cuda"):
        return MODELS[model](partial(torch.compile, dynamic=False, **SETTINGS[setting]))


def _seconds(step: Step, count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        torch.compiler.cudagraph_mark_step_begin()  # Inductor's graphs need this
        step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def first_step(system: System, model: str, setting: str) -> Figures:
    """Times the first step of a new process, which includes loading the backend."""
    step = _step(model, setting)
    yield {"device": torch.cuda.get_device_name(), "first_step_s": _seconds(step, 1)}
    _seconds(step, _WARM_UPS)
    held = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    _seconds(step, 1)
    yield {"peak_bytes": torch.cuda.max_memory_allocated() - held}


def later_steps(system: System, model: str, setting: str) -> Figures:
    yield {"ms": _seconds(_step(model, setting), _STEPS) / _STEPS * 1e3}
