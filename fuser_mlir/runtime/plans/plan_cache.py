"""Compiles equal definitions once, by sharing plans within the process and through the disk."""

from __future__ import annotations

import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from fuser_mlir.errors import FuserError
from fuser_mlir.pipeline import pass_progress
from fuser_mlir.runtime.cuda import nvrtc
from fuser_mlir.runtime.plans import disk_cache
from fuser_mlir.runtime.plans.gc_pause import without_garbage_collection
from fuser_mlir.runtime.plans.plan import Plan
from fuser_mlir.target.device import Device

_MAX_PROGRAMS, _MAX_PLANS = 256, 64


class Target(NamedTuple):
    device: Device
    is_simulated: bool
    """The simulator runs a kernel's IR, and a GPU its binary."""


class _PlanList:
    """Holds the plans of one program for one target."""

    def __init__(self) -> None:
        self.plans: deque[Plan] = deque(maxlen=_MAX_PLANS)
        self.lock = threading.Lock()


@lru_cache(_MAX_PROGRAMS)
def _plan_list(cache_key: str, target: Target) -> _PlanList:
    return _PlanList()


_LOOKUP_LOCK = threading.Lock()


def plan_for(
    cache_key: str, target: Target, sizes: Mapping[str, int], build: Callable[[], Plan]
) -> Plan:
    """Returns a plan that accepts the sizes. `cache_key` stands for all else that `build` uses.

    Failures are not kept, so each definition gets errors that point at its own lines.
    """
    with _LOOKUP_LOCK:
        cached = _plan_list(cache_key, target)
    with cached.lock:
        for plan in cached.plans:
            if plan.accept(sizes) is not None:
                return plan
        with without_garbage_collection():
            disk_key = repr((cache_key, target, None if target.is_simulated else nvrtc.identity()))
            if (plan := disk_cache.load(disk_key, sizes)) is None:
                plan = build()
                disk_cache.store(disk_key, plan if target.is_simulated else plan.sources_only())
            elif not target.is_simulated:
                plan = _with_binaries(plan, target)
        cached.plans.append(plan)
        return plan


def forget_plans() -> None:
    """Empties what the process shares. Each definition keeps the plans that it has used."""
    _plan_list.cache_clear()


def compile_plan(target: Target, sizes: Mapping[str, int], lower: Callable[[], Plan]) -> Plan:
    """Compiles a plan without consulting any cache of plans."""
    if not target.is_simulated:
        nvrtc.warm_up(target.device.arch)
    with pass_progress("compiling") as task:
        plan = lower()
        if plan.accept(sizes) is None:
            raise FuserError("the inputs do not pass the guards that the module was lowered with")
        if target.is_simulated:
            return plan
        task.detail = "NVRTC"
        return _with_binaries(plan, target)


def _with_binaries(plan: Plan, target: Target) -> Plan:
    binaries = nvrtc.compile_cubins([k.source for k in plan.kernels], target.device.arch)
    return plan.map_kernels(lambda k: dataclasses.replace(k, binary=binaries[k.source]))
