"""Holds the plans of one fusion, and gets another when the sizes pass the guards of none.

A plan is as fast as can be for its sizes, and so serves few others: a row of 100 elements gets
other vectors than one of 101, and fewer threads than one of 120. A table that *widens* stops paying
for that once it has had to compile twice. It then tells the compiler which sizes vary, and gets
plans that each serve all lengths between two powers of two.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import gcd
from typing import Protocol

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.runtime.plans.plan import NO_HINTS, Hints, Plan
from fuser_mlir.runtime.plans.plan_cache import Target, compile_plan, plan_for
from fuser_mlir.target.device import Device

_NARROW_PLANS = 2
"""Two sets of sizes are common and worth their own plans, such as a last batch that is shorter."""
_MAX_STEP = 16
"""No access is wider than this many elements."""

Found = tuple[Plan, dict[str, int]]
"""This is a plan whose guards some sizes pass, and all the sizes that its steps need."""


class Lowering(Protocol):
    def __call__(self, device: Device, sizes: Mapping[str, int], *, hints: Hints) -> ModuleOp: ...


Delegate = Callable[[Device, Mapping[str, int], Hints], Plan]
"""Such a function lowers for a GPU. Its plans may lack the IR, which only the simulator runs."""


class PlanTable:
    def __init__(
        self, lower: Lowering, cache_key: str | None, delegate: Delegate | None = None
    ) -> None:
        """`cache_key` identifies what `lower` produces. Without one, no plan is shared."""
        self._lower, self._cache_key, self._delegate = lower, cache_key, delegate
        self.widens = False
        """If this is true, which plan some sizes get depends on the sizes before them."""
        self._plans: dict[Target, list[Plan]] = {}
        self._examples: dict[Target, list[Mapping[str, int]]] = {}
        """These are the sizes that have needed a new plan."""
        self._lock = threading.Lock()

    def __len__(self) -> int:
        """Counts the plans. One that was tuned does not count apart from its first version."""
        return sum(map(len, self._examples.values()))

    def find(self, target: Target, sizes: Mapping[str, int]) -> Found | None:
        return next(self._accepting(target, sizes), None)

    def find_or_compile(self, target: Target, sizes: Mapping[str, int]) -> Found:
        with self._lock:
            while not (found := self.find(target, sizes)):
                hints = self._new_hints(target, sizes)
                build = partial(self.compile, target, sizes, hints)
                self._plans.setdefault(target, []).append(self._shared(target, sizes, hints, build))
                self._examples.setdefault(target, []).append(sizes)
        return found

    def find_or_tune(
        self, target: Target, sizes: Mapping[str, int], tune: Callable[[], Hints]
    ) -> Found:
        """Gives the sizes, which have a plan, one whose schedules were timed by `tune`."""
        with self._lock:
            while (found := next(self._accepting(target, sizes)))[0].hints.winners is None:
                hints = found[0].hints._replace(winners=())
                tuned = self._shared(
                    target, sizes, hints, lambda: self.compile(target, sizes, tune())
                )
                plans = [*self._plans[target], tuned]
                self._plans[target] = sorted(plans, key=lambda plan: plan.hints.winners is None)
        return found

    def hints_for(self, device: Device, sizes: Mapping[str, int]) -> Hints:
        """Returns the hints of the plan that serves these sizes, if one does."""
        for target, plans in list(self._plans.items()):
            # The simulator's target limits the products that it is given, and is otherwise equal.
            unlimited = target.device._replace(max_multiplications=device.max_multiplications)
            if unlimited == device and any(plan.hints != NO_HINTS for plan in plans):
                if found := self.find(target, sizes):
                    return found[0].hints
        return NO_HINTS

    def compile(self, target: Target, sizes: Mapping[str, int], hints: Hints) -> Plan:
        """Compiles a plan that no table or cache holds."""

        def lower() -> Plan:
            if self._delegate and not target.is_simulated:
                return self._delegate(target.device, sizes, hints)
            return Plan.of(self._lower(target.device, sizes, hints=hints))

        return replace(compile_plan(target, sizes, lower), hints=hints)

    def _accepting(self, target: Target, sizes: Mapping[str, int]) -> Iterator[Found]:
        accepted = ((plan, plan.accept(sizes)) for plan in self._plans.get(target, ()))
        return ((plan, values) for plan, values in accepted if values is not None)

    def _new_hints(self, target: Target, sizes: Mapping[str, int]) -> Hints:
        earlier = self._examples.get(target, ())
        if not self.widens or len(earlier) < _NARROW_PLANS:
            return NO_HINTS
        seen = {name: {each[name] for each in (*earlier, sizes)} for name in sorted(sizes)}
        steps = (
            (name, gcd(*values, _MAX_STEP)) for name, values in seen.items() if len(values) > 1
        )
        return Hints(varying=tuple(steps))

    def _shared(
        self, target: Target, sizes: Mapping[str, int], hints: Hints, build: Callable[[], Plan]
    ) -> Plan:
        if self._cache_key is None:
            return build()
        return plan_for(f"{self._cache_key} {hints}", target, sizes, build)
