"""Tracks the asynchronous operations that a thread ends in groups, and then waits for."""

from typing import ClassVar

import numpy as np

from fuser_mlir.simulator.clocks import Kind
from fuser_mlir.simulator.strands import Strand, Unit
from fuser_mlir.simulator.threads import Array, SimulationError

_DEPTH = 64
"""The hardware counts no more groups than this."""


class Queue(Unit):
    KIND: ClassVar[Kind]
    OPERATION: ClassVar[str]

    def __init__(self, strand: Strand) -> None:
        super().__init__(strand)
        self._done = self.clocks.own[self.KIND]
        self._started = np.zeros_like(self._done)
        self._groups = np.zeros(len(self._done), np.int64)
        self._ends = np.zeros((len(self._done), _DEPTH), np.int32)

    def start(self, ids: Array) -> Array:
        """Returns the agents that do what the threads start."""
        self._started[ids - self.clocks.first] = self.clocks.tick()
        return self.clocks.agents(self.KIND, ids)

    def commit(self, ids: Array) -> None:
        local = ids - self.clocks.first
        self._groups[local] += 1
        self._ends[local, self._groups[local] % _DEPTH] = self.clocks.tick()

    def wait(self, ids: Array, pending: int) -> None:
        local = ids - self.clocks.first
        group = self._groups[local] - min(pending, _DEPTH - 1)
        self._done[local] = np.maximum(self._done[local], self._ends[local, group % _DEPTH])

    def finish(self) -> None:
        if (self._started > self._done).any():
            raise SimulationError(f"the kernel ends with {self.OPERATION} in flight")
