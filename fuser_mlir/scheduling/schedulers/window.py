"""Schedules fusions whose neighbouring results read the same elements.

Pools, depthwise convolutions, upsampling and stencils do. A thread computes a tile of results as
straight-line code, with the tile's inputs in registers. The halo that neighbouring threads have in
common comes from the L1 cache, so no shared memory and no barrier is needed.

The tile's axes are marked `Jam`, so the lowering evaluates each element of each tensor once, loads
whole vectors, and tests only the bounds that the halo can cross. The tile is chosen by its
footprints, which count the distinct elements that it needs of each tensor. The segmenter cuts where
halos would repeat more work than storing a tensor costs.
"""

from dataclasses import dataclass
from math import prod

from fuser_mlir.dialects.fuser import (
    CatOp,
    PadOp,
    ReduceTapsOp,
    ReshapeOp,
    SliceOp,
    UnfoldOp,
    UpdateOp,
)
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.scheduling.common.cost_model import microseconds
from fuser_mlir.scheduling.common.footprints import Footprints
from fuser_mlir.scheduling.common.memory_order import output_order
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tile_search import MAX_INSTRUCTIONS, PER_BYTE, Tile, TileSearch
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.window_cuts import window_operands
from fuser_mlir.scheduling.common.workload import workload


@dataclass(frozen=True)
class WindowParameters:
    tile: Tile
    """A thread computes this many results along each logical axis of the outputs."""
    threads: int


class WindowScheduler(Scheduler[WindowParameters]):
    """Takes windows whose neighbouring results read the same elements, and elementwise ops.

    Examples are pools, depthwise convolutions, upsampling and stencils.
    """

    name = "window"
    parameter_type = WindowParameters

    def propose(self, candidate: Candidate) -> list[WindowParameters] | Refusal:
        search = candidate.analysis(_search)
        if isinstance(search, Refusal):
            return search
        return [WindowParameters(search.best, min(128, candidate.device.max_threads))]

    def estimate(self, candidate: Candidate, parameters: WindowParameters) -> float:
        search = candidate.analysis(_search)
        assert isinstance(search, TileSearch)
        work, held = candidate.analysis(workload), prod(parameters.tile)
        shared = search.instructions(parameters.tile) * work.elements
        launch = work._replace(instructions=shared).launch(parameters.threads, held)
        return microseconds(launch, candidate.device)

    def check(self, candidate: Candidate, parameters: WindowParameters) -> Refusal | None:
        if isinstance(footprints := _footprints(candidate), Refusal):
            return footprints
        tile, rank = parameters.tile, len(candidate.stages[0].domain.logical)
        if len(tile) != rank:
            return Refusal(f"the tile needs a side for each of the {rank} axes of the outputs")
        if prod(tile) > MAX_INSTRUCTIONS or footprints.cost(tile).instructions > MAX_INSTRUCTIONS:
            return Refusal(f"the tile would take more than {MAX_INSTRUCTIONS} instructions")
        return None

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
    # A cut costs a read, and a write unless the tensor is an output anyway.
    traffic = [
        cut.type.dtype.itemsize * (1 if cut in candidate.fusion.output_ops else 2)
        for cut in window_operands(candidate.fusion)
    ]
    if traffic and search.repeated_work() > PER_BYTE * min(traffic):
        return "computing the windows' halos again would take longer than storing a tensor"
    return None


def _search(candidate: Candidate) -> TileSearch | Refusal:
    if isinstance(footprints := _footprints(candidate), Refusal):
        return footprints
    search = TileSearch(candidate, footprints, output_order(candidate.stages[0]))
    return search if search.fits(search.best) else Refusal("a result takes too many instructions")


def _footprints(candidate: Candidate) -> Footprints | Refusal:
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
    return footprints
