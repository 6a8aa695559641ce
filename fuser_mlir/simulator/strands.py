"""Runs parts of a block as coroutines, which wait for one another.

A *strand* is the same run of threads, such as a warpgroup, in each block of a batch. Its threads
run in lock step. It yields where it must wait, and where it may have let another strand go on.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fuser_mlir.simulator.clocks import Clocks, Kind
from fuser_mlir.simulator.threads import Array, Mask, SimulationError, Threads
from fuser_mlir.target.device import WARP


class Wait(NamedTuple):
    ids: Array
    """These threads cannot go on."""
    reason: str


Steps = Generator[Wait | None, None, Any]
"""A coroutine yields what it waits for, or `None` if it merely offers its turn."""
UnitType = TypeVar("UnitType", bound="Unit")

_ACTIVITIES = {
    Kind.PRODUCT: "a wgmma",
    Kind.STORE: "a bulk store",
    Kind.COPY: "an asynchronous copy",
    Kind.LOAD: "a bulk load",
}


class DeadlockError(SimulationError):
    """No strand can go on."""


class Unit:
    """Holds the state of a piece of hardware, which all the strands of a batch share."""

    def __init__(self, strand: Strand) -> None:
        self.clocks, self.blocks = strand.clocks, len(strand.blocks)

    def finish(self) -> None:
        """Refuses the state in which the kernel has left the unit, if it must."""


class Strand(Threads):
    def __init__(
        self, batch: Threads, part: range, clocks: Clocks, units: dict[type, Unit]
    ) -> None:
        """`part` has the strand's threads, counted from the start of a block."""
        super().__init__(batch.grid, batch.block, batch.cluster, batch.blocks, batch.time, part)
        self.clocks, self.shared, self._units = clocks, batch.shared, units

    def unit(self, kind: type[UnitType]) -> UnitType:
        unit = self._units.get(kind) or self._units.setdefault(kind, kind(self))
        assert isinstance(unit, kind)
        return unit

    def tick(self) -> int:
        return self.clocks.tick()

    def happens_before(self, earlier_ids: Array, earlier_times: Array, current_ids: Array) -> Array:
        return self.clocks.happens_before(earlier_ids, earlier_times, current_ids)

    def activity(self, agent: int) -> str | None:
        return _ACTIVITIES.get(Kind(min(agent // self.clocks.grid, Kind.LOAD)))

    def whole_warpgroups(self, mask: Mask, description: str) -> None:
        self.whole_warps(mask, description)
        if mask is not None:
            group = self.block_of * self.block_size + self.ids % self.block_size // (4 * WARP)
            if np.isin(group[~mask], group[mask]).any():
                raise SimulationError(f"only some warps of a warpgroup reach {description}")


def interleave(coroutines: Sequence[Steps], clocks: Clocks, block_size: int) -> None:
    """Always runs the first coroutine that can go on, until all have ended."""
    running = list(coroutines)
    while running:
        waits, before = [], clocks.time
        for coroutine in running:
            try:
                waits.append(next(coroutine))
            except StopIteration:
                running.remove(coroutine)
                break
            if clocks.time != before:
                break
        else:
            raise DeadlockError(_deadlock_text([wait for wait in waits if wait], block_size))


def _deadlock_text(waits: Sequence[Wait], block_size: int) -> str:
    """Names the runs of waiting threads in the first block that has any."""
    block, parts = min(wait.ids[0] for wait in waits) // block_size, []
    for reason in dict.fromkeys(wait.reason for wait in waits):
        ids = np.unique(np.concatenate([wait.ids for wait in waits if wait.reason == reason]))
        threads = ids[ids // block_size == block] % block_size
        runs = np.split(threads, np.flatnonzero(np.diff(threads) > 1) + 1) if len(threads) else []
        for run in runs:
            who = (
                f"threads {run[0]} to {run[-1]} wait" if run[1:].size else f"thread {run[0]} waits"
            )
            parts.append(f"{who} for {reason}")
    return f"a deadlock: in block {block}, {'; '.join(parts)}"
