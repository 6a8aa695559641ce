"""Simulates the barriers at which strands wait, and the registers that they hand one another."""

from typing import Any

import numpy as np

from fuser_mlir.simulator.clocks import Clocks
from fuser_mlir.simulator.strands import Steps, Strand, Unit, Wait
from fuser_mlir.simulator.threads import Array, Mask, SimulationError
from fuser_mlir.target.device import DEFAULT_DEVICE, WARP

_NAMED_BARRIERS = 16
_PARTITIONS = 4
"""A multiprocessor's registers lie in this many parts, one for each warp of a warpgroup."""


class Counters:
    """Holds barriers that count arrivals. The last one ends a phase, and releases their clocks."""

    def __init__(self, clocks: Clocks, count: int, description: str) -> None:
        self._clocks, self._description = clocks, description
        self.expected, self.arrived, self.phase = (np.zeros(count, np.int64) for _ in range(3))
        self._pending, self.released = (np.zeros((count, clocks.width), np.int32) for _ in range(2))

    def arrive(self, ids: Array, barriers: Array, publishes: bool = True) -> Array:
        """Returns the barriers whose phase ends."""
        self.arrived += np.bincount(barriers, minlength=len(self.arrived))
        if (self.arrived > self.expected).any():
            raise SimulationError(f"more threads arrive at {self._description} than it expects")
        distinct, clocks = self._clocks.release(ids, barriers)
        if publishes:
            self._pending[distinct] = np.maximum(self._pending[distinct], clocks)
        ended = distinct[self.arrived[distinct] == self.expected[distinct]]
        self.released[ended] = self._pending[ended]
        self._pending[ended] = self.arrived[ended] = 0
        self.phase[ended] += 1
        return ended

    def wait(self, ids: Array, barriers: Array, phases: Array) -> Steps:
        while (waiting := self.phase[barriers] <= phases).any():
            yield Wait(ids[waiting], self._description)
        self._clocks.acquire(ids, barriers, self.released)


class _Barriers(Unit):
    def __init__(self, strand: Strand) -> None:
        super().__init__(strand)
        clocks, threads = self.clocks, self.blocks * strand.block_size
        self.block = Counters(clocks, self.blocks, "a block barrier")
        self.block.expected[:] = strand.block_size
        self.cluster = Counters(clocks, self.blocks // strand.cluster, "a cluster barrier")
        self.cluster.expected[:] = clocks.cluster
        self.named = Counters(clocks, self.blocks * _NAMED_BARRIERS, "a named barrier")
        self.cluster_phase = np.full(threads, -1)
        """Each thread has arrived in this phase, and has yet to wait for its end."""
        self.named_phase = np.full((threads, _NAMED_BARRIERS), -1)
        self.grid_arrivals = 0


def block_barrier(strand: Strand, mask: Mask) -> Steps:
    strand.converged(mask, strand.count // len(strand.blocks), "a block barrier")
    ids, blocks = strand.active(mask, strand.ids, strand.block_of)
    counters = strand.unit(_Barriers).block
    phases = counters.phase[blocks]
    counters.arrive(ids, blocks)
    yield
    yield from counters.wait(ids, blocks, phases)


def warp_barrier(strand: Strand, mask: Mask) -> None:
    strand.whole_warps(mask, "a warp barrier")
    (ids,) = strand.active(mask, strand.ids)
    warps = np.arange(len(ids)) // WARP
    strand.clocks.acquire(ids, warps, strand.clocks.release(ids, warps)[1])


def named_barrier(count: int, waits: bool, strand: Strand, mask: Mask, number: Any) -> Steps:
    strand.whole_warps(mask, "a named barrier")
    ids, blocks, number = strand.active(mask, strand.ids, strand.block_of, number)
    if number.min() < 1 or number.max() >= _NAMED_BARRIERS:
        raise SimulationError(f"a named barrier has a number from 1 to {_NAMED_BARRIERS - 1}")
    state, barriers = strand.unit(_Barriers), blocks * _NAMED_BARRIERS + number
    counters, place = state.named, (ids - strand.clocks.first, number)
    if ((counters.arrived[barriers] > 0) & (counters.expected[barriers] != count)).any():
        raise SimulationError("the threads at a named barrier disagree on how many they are")
    if (state.named_phase[place] == (phases := counters.phase[barriers])).any():
        raise SimulationError("a warp arrives twice in one phase of a named barrier")
    state.named_phase[place], counters.expected[barriers] = phases, count
    counters.arrive(ids, barriers)
    yield
    if waits:
        yield from counters.wait(ids, barriers, phases)


def cluster_arrive(is_relaxed: bool, strand: Strand, mask: Mask) -> None:
    strand.converged(mask, strand.count, "a cluster barrier")
    state, clusters = strand.unit(_Barriers), strand.block_of // strand.cluster
    local = strand.ids - strand.clocks.first
    if (state.cluster_phase[local] >= 0).any():
        raise SimulationError("a second arrival at the cluster barrier comes before the wait")
    state.cluster_phase[local] = state.cluster.phase[clusters]
    state.cluster.arrive(strand.ids, clusters, publishes=not is_relaxed)


def cluster_wait(strand: Strand, mask: Mask) -> Steps:
    strand.converged(mask, strand.count, "a cluster barrier")
    state, local = strand.unit(_Barriers), strand.ids - strand.clocks.first
    if ((phases := state.cluster_phase[local]) < 0).any():
        raise SimulationError("a wait at the cluster barrier has no arrival")
    yield from state.cluster.wait(strand.ids, strand.block_of // strand.cluster, phases)
    state.cluster_phase[local], strand.peers_started = -1, True


def grid_barrier(strand: Strand, mask: Mask) -> Steps:
    strand.converged(mask, strand.count, "a grid barrier")
    state, clocks = strand.unit(_Barriers), strand.clocks
    goal = (state.grid_arrivals // clocks.grid + 1) * clocks.grid
    state.grid_arrivals, now = state.grid_arrivals + strand.count, clocks.tick()
    if state.grid_arrivals == goal:
        clocks.grid_barrier = now
    while state.grid_arrivals < goal:
        yield Wait(strand.ids, "a grid barrier")
    yield from block_barrier(strand, mask)


class _RegisterFile(Unit):
    def __init__(self, strand: Strand) -> None:
        super().__init__(strand)
        self.changes = np.zeros(self.blocks * strand.block_size, np.int64)
        """Each thread has this many registers more than at the kernel's entry."""
        self.free = np.zeros(self.blocks * _PARTITIONS, np.int64)


def set_registers(count: int, grows: bool, resident: int, strand: Strand, mask: Mask) -> Steps:
    """A warp can grow only by what other warps of its block, in its partition, have given up."""
    strand.whole_warpgroups(mask, "a change of registers")
    ids, blocks = (x[::WARP] for x in strand.active(mask, strand.ids, strand.block_of))
    state, local = strand.unit(_RegisterFile), ids - strand.clocks.first
    warpgroups = -(-strand.block_size // (_PARTITIONS * WARP)) * resident
    at_entry = min(DEFAULT_DEVICE.registers // (warpgroups * _PARTITIONS * WARP) // 8 * 8, 256)
    gains = count - at_entry - state.changes[local]
    if (wrong := gains < 0 if grows else gains > 0).any():
        verb, held = "grow" if grows else "shrink", count - gains[wrong][0]
        raise SimulationError(f"a warp with {held} registers cannot {verb} to {count}")
    partitions = blocks * _PARTITIONS + ids % strand.block_size // WARP % _PARTITIONS
    needs = np.bincount(partitions, gains, len(state.free)).astype(np.int64)
    while (short := (needs > state.free)[partitions]).any():
        waiting = (ids[short, None] + np.arange(WARP)).ravel()
        yield Wait(waiting, f"{count} registers, which the register file lacks")
    state.free -= needs
    state.changes[local] += gains
    strand.tick()
