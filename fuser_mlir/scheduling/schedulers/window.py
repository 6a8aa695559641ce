"""Schedules fusions whose neighbouring results read the same elements: pools, depthwise
convolutions, upsampling and stencils.

A thread computes a tile of results as straight-line code, with the tile's inputs in registers. A
larger tile shares more of them, and leaves fewer threads in flight. The halo that neighbouring
threads have in common comes from the L1 cache, so no shared memory and no barrier is needed.
"""

from dataclasses import dataclass
from math import gcd, prod

from fuser_mlir.analysis.joins import find_joins
from fuser_mlir.dialects.fuser import (
    CatOp,
    PadOp,
    ReduceTapsOp,
    ReshapeOp,
    SliceOp,
    UnfoldOp,
    UpdateOp,
    type_of,
)
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.scheduling.common.footprints import Footprints
from fuser_mlir.scheduling.common.heuristics import MAX_LANES, ceil_div
from fuser_mlir.scheduling.common.memory_order import output_order
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler

Tile = tuple[int, ...]

_SIDES = (1, 2, 3, 4, 5, 7, 8)
_RESULTS = (8, 16, 32, 64)
_MAX_INSTRUCTIONS = 4096
"""This bounds a tile's code, and so the time to compile it."""

# Costs are in issue slots of one thread.
_SETUP = 48
"""A thread spends this on finding its tile."""
_PER_BYTE = 7
"""Moving a byte to or from device memory takes as long as this."""
_PER_CACHE_CYCLE = 2
_CROWDED = 400
"""A tile whose loads and results fill this many registers is taken to run half as fast."""


@dataclass(frozen=True)
class WindowParameters:
    tile: Tile
    """A thread computes this many results along each logical axis of the outputs."""
    threads: int


class WindowScheduler(Scheduler[WindowParameters]):
    name = "window"

    def choose(self, candidate: Candidate) -> WindowParameters | Refusal:
        search = candidate.analysis(_search)
        if isinstance(search, Refusal):
            return search
        return WindowParameters(search.best, min(128, candidate.device.max_threads))

    def apply(self, candidate: Candidate, parameters: WindowParameters) -> None:
        for stage in candidate.stages:
            axes = {str(axis.position): axis for axis in output_order(stage)}
            tiler = Tiler(stage.op.result, **axes)
            for name, axis in axes.items():
                tiler.split(name, **{f"own {name}": parameters.tile[axis.position]})
            tiles, *others = axes
            for name in others:
                tiler.merge(tiles, name)
            tiler.split(tiles, thread=parameters.threads)
            order = {tiles: ParallelType.BIDX, "thread": ParallelType.TIDX}
            tiler.arrange(order | {f"own {name}": ParallelType.JAM for name in axes})


def wasted_windows(candidate: Candidate) -> str | None:
    """Says why a kernel would repeat so much of its windows that it is better cut, if it would.

    Any other scheduler computes each window by itself, and so may a cat each of its pieces, unless
    the tiles lie within them. Windows over windows need ever larger halos.
    """
    windowed: set[object] = set()
    for op in candidate.fusion.ops:
        if isinstance(op, ReduceTapsOp) or any(v.owner in windowed for v in op.operands):
            windowed.add(op)
    if not windowed:
        return None
    if isinstance(search := candidate.analysis(_search), Refusal):
        return f"neighbouring results could not share their windows, because {search.reason}"
    cats = [op for op in windowed if isinstance(op, CatOp)]
    if cats and cats != list(search.joins):
        return "a cat would compute its windows for the elements of every piece"
    if search.repeated_work() > _PER_BYTE * 8:  # an f32 is written and read back
        return "computing the windows' halos again would take longer than storing a tensor"
    return None


class _Search:
    """Finds a cheap tile: from each vector width, it grows one side at a time while that pays."""

    def __init__(self, candidate: Candidate, footprints: Footprints, order: list[Base]) -> None:
        fusion, sizes, device = candidate.fusion, candidate.sizes, candidate.device
        self._order, self._rank = order, len(candidate.stages[0].domain.logical)
        self.footprints = footprints
        self._traffic = 2 * sum(type_of(output).dtype.itemsize for output in fusion.outputs)
        threads = device.multiprocessors * device.resident_threads // 4
        elements = product(axis.extent for axis in order)
        self._limit = sizes.round_up(elements // (2 * threads), _RESULTS)
        self.joins = find_joins(candidate.stages[0].op, set(fusion.ops))
        self._sides = {axis.position: self._possible_sides(axis, sizes) for axis in order[:-1]}
        self.unit = (1,) * self._rank
        lanes = gcd(sizes.divisor(order[-1].extent, MAX_LANES), *self._seams(order[-1]))
        starts = (_with(self.unit, order[-1].position, n) for n in (1, 2, 4, 8) if n <= lanes)
        self.best = min(map(self._grow, starts), key=self._time)

    def fits(self, tile: Tile) -> bool:
        is_small = prod(tile) <= self._limit
        return is_small and self.footprints.cost(tile).instructions <= _MAX_INSTRUCTIONS

    def repeated_work(self) -> float:
        """Returns the instructions for each result that a very large tile would save."""
        large = self.unit
        for axis in self._order:
            large = _with(large, axis.position, min(axis.extent.constant or 48, 48))
        best, ideal = (self.footprints.cost(t).instructions / prod(t) for t in (self.best, large))
        return best - ideal

    def _seams(self, axis: Base) -> list[int]:
        return [s for join in self.joins.values() if join.axis == axis.position for s in join.seams]

    def _possible_sides(self, axis: Base, sizes: Sizes) -> list[int]:
        """No tile is longer than its axis, or lies across the seam of a cat."""
        longest = axis.extent.constant or sizes.round_up(axis.extent // 4, (2, _SIDES[-1]))
        return [side for side in _SIDES if side <= longest and gcd(*self._seams(axis)) % side == 0]

    def _grow(self, tile: Tile) -> Tile:
        larger = (
            _with(tile, position, side)
            for position, sides in self._sides.items()
            for side in sides
            if tile[position] < side <= 4 * tile[position]
        )
        best = min([tile, *(t for t in larger if prod(t) <= self._limit)], key=self._time)
        return tile if best == tile else self._grow(best)

    def _time(self, tile: Tile) -> float:
        """Estimates the time for each result. A tile that overhangs an axis wastes that part."""
        if not self.fits(tile):
            return float("inf")
        cost, results = self.footprints.cost(tile), prod(tile)
        work = _SETUP + cost.instructions + _PER_CACHE_CYCLE * cost.cache_cycles
        for axis in self._order:
            if extent := axis.extent.constant:
                work *= ceil_div(extent, tile[axis.position]) * tile[axis.position] / extent
        crowding = 1 + (cost.words + results) / _CROWDED
        return (work / results + _PER_BYTE * self._traffic) * crowding


def _with(tile: Tile, position: int, side: int) -> Tile:
    return (*tile[:position], side, *tile[position + 1 :])


def _search(candidate: Candidate) -> _Search | Refusal:
    fusion = candidate.fusion
    has_window = any(isinstance(op, UnfoldOp | ReduceTapsOp) for op in fusion.ops)
    shifts = sum(isinstance(op, PadOp | SliceOp) for op in fusion.ops)
    if not has_window and (shifts < 2 or any(isinstance(op, ReshapeOp) for op in fusion.ops)):
        return Refusal("it has no window")
    if fusion.accumulations or any(isinstance(op, UpdateOp) for op in fusion.ops):
        return Refusal("it has a reduction, a scan, a sort, a scatter or an update")
    layouts = {(stage.domain.logical, *output_order(stage)) for stage in candidate.stages}
    if len(layouts) != 1 or not (order := output_order(candidate.stages[0])):
        return Refusal("its outputs differ in shape or layout, or have just one element")
    footprints = Footprints(fusion, candidate.sizes, order[-1].position)
    if not has_window and not footprints.overlap():
        return Refusal("neighbouring results read no common element")
    search = _Search(candidate, footprints, order)
    return search if search.fits(search.best) else Refusal("a result takes too many instructions")
