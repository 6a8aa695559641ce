"""Schedules a chain on Hopper: warpgroups keep their rows, and a producer streams the keys past."""

from collections import Counter
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.axis_mapping.read_map import ReadMap
from fuser_mlir.analysis.online import weights_of
from fuser_mlir.analysis.stages import Stage, find_stages
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import CastOp, CopyOp, ElementwiseOp, TensorOp, ViewOp
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.chains.fetches import (
    Fetch,
    has_tiles,
    loads_of,
    operands_of,
    padded_width,
    schedule_fetch,
    streamed_loads,
)
from fuser_mlir.scheduling.chains.frame import ChainFrame
from fuser_mlir.scheduling.chains.tiling import ChainTiling
from fuser_mlir.scheduling.common.loads import is_whole, uncovered_axes
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.products.epilogue import Epilogue
from fuser_mlir.scheduling.products.epilogue_values import staged_outputs
from fuser_mlir.scheduling.products.frame import ProductFrame
from fuser_mlir.scheduling.products.product_axes import Axes, Product
from fuser_mlir.scheduling.products.shared_tiles import panel_width
from fuser_mlir.scheduling.products.sums import tile_sums
from fuser_mlir.target.instructions import COLUMNS, WARP_ROWS


@dataclass(frozen=True)
class ChainParameters:
    warps: int
    """This many warps share a tile, and each has 16 of its rows."""
    keys: int
    """A step takes this many keys."""
    stages: int
    """The producer runs up to this many steps ahead."""
    tiles: int
    """It runs up to this many tiles ahead with the operands that have rows."""
    blocks: int
    """This many blocks take the tiles in turn."""
    slabs: int = 0
    """A warp has this many slabs of each output in shared memory. With none, it stores directly."""
    streams_loads: bool = False
    """The producer then also fetches the inputs of the math on the scores."""
    prefetches: bool = False
    """A step then loads the other inputs that have only keys before it multiplies."""
    folds: bool = False
    """The long and the short tiles of a triangular mask then go in pairs."""


def schedule_chain(frame: ChainFrame, candidate: Candidate, p: ChainParameters) -> None:
    rows = p.warps * WARP_ROWS
    scores = ChainTiling(
        rows, p.keys, p.warps, COLUMNS, p.blocks, folds=p.folds, column_loop=ParallelType.BOUNDED
    )
    epilogues = {stage: _epilogue_frame(stage, frame) for stage in frame.epilogue}
    staged = [s for own in epilogues.values() if p.slabs for s in staged_outputs(own, candidate)]
    middle = _middle_stages(frame, candidate.fusion)
    positions: dict[SSAValue, int] = {}
    loads = loads_of(frame, candidate)
    streamed = streamed_loads(loads, p.keys, candidate) if p.streams_loads else {}
    for fetch, users in (operands_of(frame) | streamed).items():
        depth = p.stages if fetch.axes.columns else p.tiles
        positions |= schedule_fetch(fetch, users, scores, depth, candidate)
    for load in loads:
        axes = Axes(*load.walk)
        is_early = p.prefetches and not axes.rows and Fetch(load.tensor, axes) not in streamed
        if (is_early and has_tiles(load)) if axes.columns else axes.rows:
            tiler = scores.cut(schedule.cache_after(load.tensor, load.users), axes)
            scores.deal(tiler)
            scores.spread(tiler)
            tiler.arrange(scores.in_registers() | {"slab": ParallelType.UNSWITCH})
            positions[tiler.tensor] = tiler.after_all(list(scores.outer))
    for first in frame.firsts:
        tiler = scores.cut(first.op.result, first.axes)
        scores.cut_terms(tiler, padded_width(first.axes.terms, candidate))
        scores.deal(tiler)
        tile_sums(tiler, scores, ParallelType.WGMMA)
        positions[tiler.tensor] = tiler.after("columns")
    for op, axes in (middle | {stage.op: axes for stage, axes in frame.statistics.items()}).items():
        tiler = scores.cut(op.result, axes)
        scores.deal(tiler)
        scores.spread(tiler)
        if op in middle:
            tiler.arrange(scores.in_registers() | {"slab": ParallelType.UNSWITCH})
        else:
            is_peak = any((w := weights_of(each)) and w.peak is op for each in middle)
            online = {"columns": ParallelType.ONLINE} if is_peak else {}
            tiler.arrange(scores.in_registers(ParallelType.SERIAL) | online)
        positions[op.result] = tiler.after_all(
            list(scores.outer if op in middle else scores.per_tile)
        )
    for second in frame.seconds:
        positions |= _multiply(second, _tiling_of(second.axes, scores, candidate), p)
    for stage, axes in frame.epilogue.items():
        epilogue = Epilogue(epilogues[stage], candidate, _tiling_of(axes, scores, candidate))
        epilogue.schedule(staged, p.slabs, ())
        positions |= epilogue.positions
    if len(frame.seconds) > 1:
        _multiply_last(frame)
    schedule.inline(positions)


def _epilogue_frame(stage: Stage, frame: ChainFrame) -> ProductFrame:
    """The second products may differ in width, so a stage is measured against its own."""
    axes = frame.epilogue[stage]
    width = axes.columns and axes.columns.extent
    own = [each for each in frame.seconds if (c := each.axes.columns) and c.extent == width]
    return ProductFrame(own or frame.seconds, {stage: axes}, [], 1)


def _multiply_last(frame: ChainFrame) -> None:
    """A mask's branch between two products in flight would make ptxas run all products in turn."""
    fusion = Subgraph.around(frame.seconds[0].op.result)
    late, end = fusion.downstream_of(second.op for second in frame.seconds), fusion.ops[-1].next_op
    assert end is not None
    for op in (op for op in fusion.ops if op in late):
        op.detach()
        Rewriter.insert_op(op, InsertPoint.before(end))


def _tiling_of(axes: Axes, scores: ChainTiling, candidate: Candidate) -> ChainTiling:
    """Returns the tiling of a second product, or of what is computed from it."""
    width = padded_width(axes.columns, candidate) if axes.columns else COLUMNS
    return replace(
        scores, columns=width, slab=panel_width(width, 2), column_loop=ParallelType.SERIAL
    )


def _multiply(second: Product, tiling: ChainTiling, p: ChainParameters) -> dict[SSAValue, int]:
    """The steps along the keys come before the one tile of columns."""
    tiler = tiling.cut(second.op.result, second.axes)
    tiling.cut_terms(tiler, p.keys)
    tiling.deal(tiler)
    tiler.rename("columns", "whole")
    tiler.rename("terms", "columns")
    tile_sums(tiler, replace(tiling, column_loop=ParallelType.BOUNDED), ParallelType.WGMMA)
    return {tiler.tensor: tiler.after_all(list(tiling.per_tile))}


def _middle_stages(frame: ChainFrame, fusion: Subgraph) -> dict[TensorOp, Axes]:
    """Returns the tiles to keep in registers: what is summed, and what several stages need."""
    axes = frame.on_scores
    summed = [stage.op.operands[0].owner for stage in frame.statistics]
    summed += [_behind_views(op.operands[left]).owner for op, _, left, _ in frame.seconds]
    kept = {op for op in summed if isinstance(op, TensorOp)} - set(fusion.products)
    found: dict[TensorOp, Axes] = {}
    for stage in find_stages(fusion, fork_outputs=True):
        for op, terms in stage.evaluations[1:] if stage.op in axes else ():
            carry = ReadMap(stage.domain.logical, terms).carry
            own = Axes(*(axis and canonical(carry(axis)) for axis in axes[stage.op][:3]))
            if all(a is None or is_whole(a, a.extent) for a in own) and not uncovered_axes(
                op.result, own
            ):
                found[op] = own
    stages = [stage for stage in find_stages(fusion, kept) if stage.op in kept]
    counts = Counter[object](op for stage in stages for op in {op for op, _ in stage.evaluations})
    for op in found:
        is_last = any(counts[use.operation] < counts[op] for use in op.result.uses)
        if (
            counts[op] > 1
            and is_last
            and isinstance(source := _behind_views(op.result).owner, ElementwiseOp)
        ):
            kept.add(source)
    return {op: found[op] for op in fusion.ops if op in kept and op in found}


def _behind_views(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, CastOp | CopyOp | ViewOp):
        value = value.owner.operands[0]
    return value
