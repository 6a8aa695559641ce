"""Holds the plans of one fusion, and gets another when the sizes pass the guards of none."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.runtime.plans.plan import Plan
from fuser_mlir.runtime.plans.plan_cache import Target, compile_plan, plan_for
from fuser_mlir.target.device import Device

Lowering = Callable[[Device, Mapping[str, int]], ModuleOp]


class PlanTable:
    def __init__(self, lower: Lowering, cache_key: str | None) -> None:
        """`cache_key` identifies what `lower` produces. Without one, no plan is shared."""
        self._lower, self._cache_key = lower, cache_key
        self._plans: dict[Target, list[Plan]] = {}
        self._lock = threading.Lock()

    def find(self, target: Target, sizes: Mapping[str, int]) -> tuple[Plan, dict[str, int]] | None:
        """Returns a plan whose guards the sizes pass, and all the sizes that its steps need."""
        accepted = ((plan, plan.accept(sizes)) for plan in self._plans.get(target, ()))
        return next(((plan, values) for plan, values in accepted if values is not None), None)

    def find_or_compile(
        self, target: Target, sizes: Mapping[str, int]
    ) -> tuple[Plan, dict[str, int]]:
        with self._lock:
            while not (found := self.find(target, sizes)):
                self._plans.setdefault(target, []).append(self._new_plan(target, sizes))
        return found

    def _new_plan(self, target: Target, sizes: Mapping[str, int]) -> Plan:
        lower = partial(self._lower, target.device, sizes)
        if self._cache_key is None:
            return compile_plan(target, sizes, lower)
        return plan_for(self._cache_key, target, sizes, lower)
