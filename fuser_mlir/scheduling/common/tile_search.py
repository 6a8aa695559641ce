"""Chooses the tile of results that a thread computes.

A larger tile shares more loads and more math, and takes more registers, which leaves fewer threads
in flight. Costs are in issue slots of one thread. The constants are fitted to a sweep of tiles over
pools, filters, interpolations and stencils on an H200.
"""

from math import gcd, inf, prod

from fuser_mlir.analysis.joins import find_joins
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.scheduling.common.footprints import Footprints
from fuser_mlir.scheduling.common.heuristics import MAX_LANES, ceil_div
from fuser_mlir.scheduling.common.scheduler import Candidate

Tile = tuple[int, ...]
"""A tile has a side for each logical axis of the outputs."""

PER_BYTE = 7
"""Moving a byte to or from device memory takes this long."""
_SETUP, _PER_LOAD, _PER_STORE = 48, 8, 4
_CROWDED_WORDS, _CROWDED_INSTRUCTIONS = 400, 8192
"""A tile with this many loaded words and results, or this much code, runs half as fast."""

_SIDES = (1, 2, 3, 4, 5, 7, 8)
_RESULTS = (8, 16, 32, 64)
MAX_INSTRUCTIONS = 4096
"""This bounds a tile's code, and so the time to compile it."""
_VAST = 48
"""With this side, a tile's halo no longer counts."""


class TileSearch:
    """From each vector width, the search changes one side at a time for as long as that pays."""

    def __init__(self, candidate: Candidate, footprints: Footprints, order: list[Base]) -> None:
        """`order` has the outputs' axes, outermost in memory first."""
        fusion, sizes, device = candidate.fusion, candidate.sizes, candidate.device
        self._order, self._footprints = order, footprints
        self._traffic = 2 * sum(type_of(output).dtype.itemsize for output in fusion.outputs)
        # Larger tiles would leave too few threads to fill the device.
        threads = device.multiprocessors * device.resident_threads // 2
        self._limit = sizes.round_up(product(axis.extent for axis in order) // threads, _RESULTS)
        self.joins = find_joins(candidate.stages[0].op, set(fusion.ops))
        self._sides = {axis.position: self._possible_sides(axis, sizes) for axis in order[:-1]}
        self._unit = (1,) * len(candidate.stages[0].domain.logical)
        lanes = gcd(sizes.divisor(order[-1].extent, MAX_LANES), *self._seams(order[-1]))
        starts = (_with(self._unit, order[-1].position, n) for n in (1, 2, 4, 8) if n <= lanes)
        self.best = min(map(self._improve, starts), key=self._time)

    def fits(self, tile: Tile) -> bool:
        is_small = prod(tile) <= self._limit
        return is_small and self._footprints.cost(tile).instructions <= MAX_INSTRUCTIONS

    def instructions(self, tile: Tile) -> float:
        """Returns the instructions for each result."""
        return self._footprints.cost(tile).instructions / prod(tile)

    def repeated_work(self) -> float:
        """Returns the time for each result that the best tile spends on its halo.

        What hides behind the tile's memory traffic does not count.
        """
        vast = self._unit
        for axis in self._order:
            vast = _with(vast, axis.position, min(axis.extent.constant or _VAST, _VAST))
        best, ideal = map(self.instructions, (self.best, vast))
        moved = 4 * self._footprints.cost(vast).words / prod(vast) + self._traffic / 2
        return best - max(ideal, PER_BYTE * moved)

    def _seams(self, axis: Base) -> list[int]:
        return [s for join in self.joins.values() if join.axis == axis.position for s in join.seams]

    def _possible_sides(self, axis: Base, sizes: Sizes) -> list[int]:
        """No tile is longer than its axis, or lies across the seam of a cat."""
        longest = axis.extent.constant or sizes.round_up(axis.extent // 4, (2, _SIDES[-1]))
        return [side for side in _SIDES if side <= longest and gcd(*self._seams(axis)) % side == 0]

    def _improve(self, tile: Tile) -> Tile:
        nearby = (_with(tile, axis, side) for axis, sides in self._sides.items() for side in sides)
        best = min([tile, *nearby], key=self._time)
        return tile if best == tile else self._improve(best)

    def _time(self, tile: Tile) -> float:
        """Estimates the time for each result. A tile that overhangs an axis wastes that part."""
        if not self.fits(tile):
            return inf
        cost, results = self._footprints.cost(tile), prod(tile)
        stores = results // tile[self._order[-1].position]
        work = _SETUP + cost.instructions + cost.cache_cycles
        work += _PER_LOAD * cost.loads + _PER_STORE * stores
        for axis in self._order:
            if extent := axis.extent.constant:
                work *= ceil_div(extent, tile[axis.position]) * tile[axis.position] / extent
        crowding = (cost.words + results) / _CROWDED_WORDS
        crowding += cost.instructions / _CROWDED_INSTRUCTIONS
        return (work / results + PER_BYTE * self._traffic) * (1 + crowding)


def _with(tile: Tile, position: int, side: int) -> Tile:
    return (*tile[:position], side, *tile[position + 1 :])
