"""Orders accesses by vector clocks, in kernels whose threads and copies do not run in lock step.

An *agent* is whatever accesses memory: a thread, one of its queues of asynchronous operations, or
the loads that one mbarrier awaits. Its number is its kind times the grid's threads, plus the id of
its thread. A thread's clock says up to what time it is ordered after each agent of its cluster.
"""

from enum import IntEnum

import numpy as np

from fuser_mlir.simulator.threads import Array


class Kind(IntEnum):
    THREAD = 0
    FENCE = 1
    """This agent's time is that of the thread's last proxy fence."""
    PRODUCT = 2
    STORE = 3
    COPY = 4
    LOAD = 5
    """The mbarriers of a block take the ids of its threads, in this kind and any further ones."""


class Clocks:
    """Holds the clocks of a batch of threads. Threads with equal clocks share a row of a table."""

    def __init__(self, threads: range, cluster: int, grid: int, kinds: int, time: int) -> None:
        """`cluster` and `grid` count threads."""
        self.first, self.cluster, self.grid = threads.start, cluster, grid
        self.width, self.time, self.grid_barrier = kinds * cluster, time, 0
        self.own = np.zeros((kinds, len(threads)), np.int32)
        """A thread knows this of its own agents, whatever its row says."""
        self._rows = np.zeros(len(threads), np.int64)
        self._table, self._used = np.zeros((1, self.width), np.int32), 1

    def tick(self) -> int:
        self.time += 1
        return self.time

    def agents(self, kind: Kind, ids: Array) -> Array:
        return ids + int(kind) * self.grid

    def column(self, agents: Array) -> Array:
        return agents // self.grid * self.cluster + agents % self.cluster

    def happens_before(self, agents: Array, times: Array, ids: Array) -> Array:
        """Returns whether each agent's access is ordered before what a thread does now."""
        # Neighbouring cells mostly ask the same question, which is answered once.
        is_new = np.ones(len(ids), bool)
        is_new[1:] = (agents[1:] != agents[:-1]) | (times[1:] != times[:-1]) | (ids[1:] != ids[:-1])
        starts = np.flatnonzero(is_new)
        agents, times, ids = agents[starts], times[starts], ids[starts]
        kinds, owners = np.divmod(np.maximum(agents, 0), self.grid)
        local = ids - self.first
        known = self._table[self._rows[local], kinds * self.cluster + owners % self.cluster]
        ordered = (
            (agents < 0)
            | (agents == ids)
            | (times < self.grid_barrier)
            | ((owners // self.cluster == ids // self.cluster) & (times <= known))
            | ((owners == ids) & (times <= self.own[kinds, local]))
        )
        if ordered.all():
            return np.ones(len(is_new), bool)
        return ordered[np.cumsum(is_new) - 1]

    def release(self, ids: Array, groups: Array) -> tuple[Array, Array]:
        """Returns the distinct groups, and for each the join of the clocks of its threads."""
        local = ids - self.first
        self.own[Kind.THREAD, local] = self.tick()
        members, rows = np.divmod(np.unique(groups * self._used + self._rows[local]), self._used)
        distinct, starts = np.unique(members, return_index=True)
        joined = self._table[rows[starts]]
        for member, row in zip(*(np.delete(x, starts) for x in (members, rows)), strict=True):
            clock = joined[np.searchsorted(distinct, member)]
            np.maximum(clock, self._table[row], out=clock)
        columns = np.arange(Kind.LOAD)[:, None] * self.cluster + ids % self.cluster
        joined[np.searchsorted(distinct, groups), columns] = self.own[: Kind.LOAD, local]
        return distinct, joined

    def acquire(self, ids: Array, groups: Array, clocks: Array) -> None:
        """Joins the clock of each thread with its group's row of `clocks`."""
        local = ids - self.first
        pairs, inverse = np.unique(groups * self._used + self._rows[local], return_inverse=True)
        joined = np.maximum(clocks[pairs // self._used], self._table[pairs % self._used])
        if self._used + len(joined) > len(self._table):
            live, self._rows = np.unique(self._rows, return_inverse=True)
            table = np.empty((4 * (len(live) + len(joined)) + 64, self.width), np.int32)
            table[: len(live)] = self._table[live]
            self._table, self._used = table, len(live)
        self._table[self._used : self._used + len(joined)] = joined
        self._rows[local] = self._used + inverse
        self._used += len(joined)
        self.tick()
