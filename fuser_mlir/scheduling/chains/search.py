"""Lists the tiles with which Hopper's warpgroups can run a chain, and estimates their times."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from fuser_mlir.analysis.axis_mapping.read_map import ReadMap
from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.masks import hiding_outcome
from fuser_mlir.analysis.matching import row_of
from fuser_mlir.analysis.traffic import varying_axes
from fuser_mlir.dialects.fuser import ElementwiseOp, IotaOp, type_of
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.scheduling.chains.fetches import (
    Fetches,
    loads_of,
    operands_of,
    padded_width,
    streamed_loads,
)
from fuser_mlir.scheduling.chains.frame import ChainFrame, chain_frame
from fuser_mlir.scheduling.chains.schedule import ChainParameters
from fuser_mlir.scheduling.common.cost_model import LAUNCH, least_microseconds
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.scheduling.products.layouts import tiles_slices
from fuser_mlir.target.device import Device
from fuser_mlir.target.instructions import QUAD, WARP_ROWS, WARPGROUP_WARPS

_KEYS = (128, 96, 64, 32)
_WARPS, _REGISTERS = (8, 4), 224
"""A thread has this many registers for sums and operands."""
_SLACK = 24
_SLAB_BYTES, _BARRIER_BYTES = 2048, 1024
_MAX_STAGES = 4
# These are the rates of one multiprocessor, for each microsecond.
_MULTIPLICATIONS, _INSTRUCTIONS = 3_500_000, 170_000
_STEP, _TILE = 0.18, 1.5
"""A block waits this long in each step, and at the ends of each tile."""
_LOAD = 0.5
"""A step waits this long for an input that no producer fetches."""
_RAGGED = 0.1
"""A step that computes a mask of data also checks bounds, unless the steps divide the keys."""
_CONTENTION = 0.25
_ORDERS = ("lt", "le", "gt", "ge")


class ChainWork(NamedTuple):
    """Describes a fusion to the estimate, at its typical sizes."""

    batch: int
    rows: int
    keys: int
    terms: list[int]
    columns: list[int]
    instructions: int
    """The math between the products takes this many for each score."""
    bytes: int
    has_loads: bool
    has_data_mask: bool
    """An input of integers or booleans then changes with the keys."""
    is_triangular: bool
    """A mask then compares the positions of rows and keys."""


def chain_work(candidate: Candidate) -> ChainWork:
    frame = candidate.analysis(chain_frame)
    assert isinstance(frame, ChainFrame)
    results = list(frame.on_scores)
    evaluated = {op for s in candidate.stages if s.op in results for op, _ in s.evaluations}
    math = (op for op in evaluated if isinstance(op, ElementwiseOp) and op.type.dtype.is_float)
    work = candidate.analysis(workload)
    batch, rows, keys = (candidate.size(frame.extent(n)) for n in ("batch", "rows", "columns"))
    loads = [load for load in loads_of(frame, candidate) if load.walk[2]]
    return ChainWork(
        batch,
        rows,
        keys,
        [padded_width(first.axes.terms, candidate) for first in frame.firsts],
        [padded_width(second.axes.columns, candidate) for second in frame.seconds],
        sum(
            instructions(op) for op in math if varying_axes(op.result) > 1 and row_of(op) != "where"
        ),
        work.read + work.written,
        bool(loads),
        not all(type_of(load.tensor).dtype.is_float for load in loads),
        2 * rows >= keys and _has_triangular_mask(frame, candidate),
    )


def _has_triangular_mask(frame: ChainFrame, candidate: Candidate) -> bool:
    fusion, results = candidate.fusion, frame.on_scores
    positional = fusion.downstream_of(op for op in fusion.ops if isinstance(op, IotaOp))
    for stage in (stage for stage in candidate.stages if stage.op in results):
        for op, terms in stage.evaluations:
            if op in positional and row_of(op) in _ORDERS:
                carry = ReadMap(stage.domain.logical, terms).carry
                varies = all(
                    a and not canonical(carry(a)).is_broadcast for a in results[stage.op][1:3]
                )
                if varies and hiding_outcome(op.result, list(results)) is not None:
                    return True
    return False


def configurations(
    frame: ChainFrame, work: ChainWork, candidate: Candidate
) -> Iterator[ChainParameters]:
    most, operands = candidate.device.multiprocessors, operands_of(frame)
    outputs = sum(axes.columns is not None for axes in frame.epilogue.values())
    outputs += sum(second.op in candidate.fusion.output_ops for second in frame.seconds)
    inputs = loads_of(frame, candidate)
    vectors = sum(not load.walk[1] and bool(load.walk[2]) for load in inputs)
    for warps, keys in product(_WARPS, _KEYS):
        held = keys * (2 * len(work.terms) + len(work.columns)) // 4 + sum(work.columns) // 2
        if held > _REGISTERS or not tiles_slices(candidate, (work.keys, keys)):
            continue
        count = work.batch * ceil_div(work.rows, warps * WARP_ROWS)
        folds = work.is_triangular and count > most
        blocks = min(most, ceil_div(count, 1 + folds)) if candidate.is_static else most
        prefetches = vectors > 0 and held + vectors * keys // QUAD <= _REGISTERS - _SLACK
        tile = ChainParameters(warps, keys, 1, 1, blocks, prefetches=prefetches, folds=folds)
        loads = streamed_loads(inputs, keys, candidate)
        streaming = replace(tile, streams_loads=bool(loads))
        p = _with_buffers(streaming, operands | loads, outputs, work, candidate)
        if p := p or _with_buffers(tile, operands, outputs, work, candidate):
            yield p


def _with_buffers(
    p: ChainParameters, fetches: Fetches, outputs: int, work: ChainWork, candidate: Candidate
) -> ChainParameters | None:
    """Few rows leave the kernel bound by its keys, which then get all the room."""
    sizes = {fetch: fetch.tile_bytes(p.warps * WARP_ROWS, p.keys, candidate) for fetch in fetches}
    step = sum(size for fetch, size in sizes.items() if fetch.axes.columns)
    for tiles, slabs in [(1, 0)] if work.rows <= WARP_ROWS else [(2, 2), (2, 1), (1, 2), (1, 1)]:
        free = candidate.device.shared_bytes - _BARRIER_BYTES
        free -= tiles * (sum(sizes.values()) - step)
        free -= slabs * p.warps * _SLAB_BYTES * outputs
        if (stages := min(free // step, _MAX_STAGES)) >= 2:
            return replace(p, stages=stages, tiles=tiles, slabs=slabs)
    return None


def chain_microseconds(work: ChainWork, p: ChainParameters, device: Device) -> float:
    """While one warpgroup multiplies, the others compute their operands."""
    rows, groups = p.warps * WARP_ROWS, p.warps // WARPGROUP_WARPS
    products = rows * p.keys * sum(work.terms + work.columns) / _MULTIPLICATIONS
    math = rows * p.keys * work.instructions / _INSTRUCTIONS
    shared = max(products, math) + _CONTENTION * min(products, math)
    step = max(shared, (products + math) / groups) + _STEP
    step += _LOAD * (work.has_loads and not p.streams_loads and not p.prefetches)
    step += _RAGGED * (work.has_data_mask and work.keys % p.keys > 0)
    tiles, steps = ceil_div(work.rows, rows), ceil_div(work.keys, p.keys)
    if work.is_triangular and p.folds:
        steps = sum(min(ceil_div(rows * n, p.keys), steps) for n in (1, tiles)) / 2
    run = 1 + p.folds
    rounds = run * ceil_div(ceil_div(work.batch * tiles, run), p.blocks)
    busy = LAUNCH + rounds * (steps * step + _TILE)
    return max(busy, least_microseconds(work.bytes, 0, 0, device)) + 0.02 * busy
