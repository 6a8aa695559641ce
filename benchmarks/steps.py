"""Times the steps of whole models by the wall clock, so that the host's share counts."""

import gc
import importlib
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
from benchmarks.results import BACKEND, OURS, Row
from benchmarks.systems import System

SETTINGS: dict[str, dict[str, Any]] = {
    OURS: {"backend": OURS},
    f"{OURS}_graphs": {"backend": OURS, "mode": "reduce-overhead"},
    "inductor": {},
    "inductor_graphs": {"mode": "reduce-overhead"},
    "eager": {"disable": True},
}
"""These are the arguments of `torch.compile` for each setting."""
COMPILERS = {
    BACKEND: (OURS, f"{OURS}_graphs"),
    "inductor": ("inductor", "inductor_graphs", "eager"),
}
"""The settings of a compiler share a process, so only the first one's caches are cold."""
ROUNDS = 5
SUITES = {"models": MODELS, "more_models": MORE_MODELS}
SUITE_OF = {name: suite for suite, models in SUITES.items() for name in models}
_WARM_UPS, _FEWEST_STEPS, _MOST_STEPS = 3, 10, 30
_ROUND_SECONDS = 0.1
"""Short steps get longer rounds, in which the wait for the first launch counts for less."""


def _new_step(model: str, setting: str) -> Step:
    torch.manual_seed(0)
    with torch.device("cuda"):
        make = (MODELS | MORE_MODELS)[model]
        return make(partial(torch.compile, dynamic=False, **SETTINGS[setting]))


_step = cache(_new_step)


def _seconds(step: Callable[[], object], count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        torch.compiler.cudagraph_mark_step_begin()  # Inductor's graphs need this
        step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def import_models(system: System) -> Figures:
    importlib.import_module("transformers.modeling_utils")
    yield {}


def load_libraries(system: System, model: str) -> Figures:
    """Runs an eager step, so that no compiler pays for the start of cuBLAS or cuDNN."""
    _seconds(_new_step(model, "eager"), 1)
    gc.collect()
    yield {}


def first_step(system: System, model: str, setting: str) -> Figures:
    step, results = _step(model, setting), list[torch.Tensor]()
    seconds = _seconds(lambda: results.append(step()), 1)
    norm = results.pop().float().norm().item()
    yield {"device": torch.cuda.get_device_name(), "first_step_s": seconds, "norm": norm}
    _seconds(step, 2 * _WARM_UPS)
    held = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    _seconds(step, 1)
    yield {"peak_bytes": torch.cuda.max_memory_allocated() - held}


def later_steps(system: System, model: str, setting: str) -> Figures:
    estimate = _seconds(step := _step(model, setting), _WARM_UPS) / _WARM_UPS
    count = min(max(round(_ROUND_SECONDS / estimate), _FEWEST_STEPS), _MOST_STEPS)
    yield {"ms": _seconds(step, count) / count * 1e3}


def compared(row: Row, eager: Row) -> Row:
    """Marks a result as wrong by its norm alone, since the systems' dropouts draw other masks."""
    if "norm" in row and "norm" in eager:
        if not math.isclose(row["norm"], eager["norm"], rel_tol=PROGRAM_TOLERANCE):
            return {"failed": "the result differs from eager mode's"}
    return {}
