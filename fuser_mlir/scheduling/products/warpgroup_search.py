"""Lists the tiles, rings and splits with which Hopper's warpgroups can run a product."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.views import StridedView
from fuser_mlir.dialects.fuser import GatherOp, ReduceOp, type_of
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.loads import Load
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.scheduling.products.epilogue_values import (
    epilogue_instructions,
    epilogue_loads,
    is_matrix,
    staged_outputs,
    stray_matrices,
)
from fuser_mlir.scheduling.products.frame import ProductFrame, product_frame
from fuser_mlir.scheduling.products.layouts import tiles_slices, views_of
from fuser_mlir.scheduling.products.shared_tiles import LINE_BYTES, panel_width
from fuser_mlir.scheduling.products.warpgroup_costs import (
    CACHED_BYTES,
    ProductWork,
    warpgroup_microseconds,
)
from fuser_mlir.scheduling.products.warpgroup_schedule import (
    Operand,
    WarpgroupParameters,
    fetched_matrices,
    fetched_operands,
)
from fuser_mlir.target.device import WARP
from fuser_mlir.target.instructions import INSTRUCTIONS, PAIR, QUAD, WARP_ROWS, WARPGROUP_WARPS

_SHAPES = ((64, 4), (128, 4), (128, 8), (192, 12), (256, 8))
"""These are the rows of a tile, and the warps that share them."""
_WIDTHS = (256, 192, 160, 144, 128, 112, 96, 80, 64, 48, 32, 16)
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
_SUM_REGISTERS = {4: 192, 8: 192, 12: 96}
"""A thread has this many registers for sums, by the warps of a team."""
_SLACK = 8
"""Prefetched values may take this many more."""
_SUMS_BESIDE_MATRICES = 128
"""With more, the math on fetched matrices spills registers."""
_MAX_STAGES, _MIN_STAGES = 8, 2
_REDUCTION, _SHORT_PRODUCT, _ACCESS = 4, 4, 7
"""A reduction, a short product and each further matrix cost this many instructions for each sum."""
_BARRIER_BYTES = 256
_GROUP_ROWS = 2048
"""So many rows of an operand stay in the cache, and half as many beside an epilogue's matrices."""


def warpgroup_obstacle(frame: ProductFrame, candidate: Candidate) -> str | None:
    dtypes = [type_of(operand).dtype for p in frame.products for operand in p.op.operands[:2]]
    for left, right in zip(dtypes[::2], dtypes[1::2], strict=True):
        if obstacle := INSTRUCTIONS[ParallelType.WGMMA].obstacle(left, right, candidate.device):
            return obstacle
    first = frame.products[0]
    if first.total and frame.extent("terms") * dtypes[0].itemsize != LINE_BYTES:
        return f"its scaled blocks do not have {LINE_BYTES} bytes"
    if (
        dtypes[0].is_float
        and dtypes[0].itemsize == 1
        and not candidate.sizes.holds(at_most(frame.extent("terms"), LINE_BYTES))
    ):
        return "the tensor cores would drop bits from a long sum of 8-bit floats"
    if DType.F32 in dtypes and not all(p.op.tf32 for p in frame.products):
        return "f32 operands would lose bits on the tensor cores"
    if len({dtype.itemsize for dtype in dtypes}) > 1:
        return "its products have types of different widths"
    if (operands := fetched_operands(frame, candidate)) is None:
        return "an operand is computed, or its rows do not start at multiples of 16 bytes"
    if dtypes[0].itemsize != 2 and any(operand.is_transposed for operand in operands):
        return f"operands of {dtypes[0]} must have their terms next to each other in memory"
    return None


def product_work(candidate: Candidate) -> ProductWork:
    frame = candidate.analysis(product_frame)
    assert isinstance(frame, ProductFrame)
    batch, rows, columns, terms = (
        candidate.size(frame.extent(name)) for name in ("batch", "rows", "columns", "terms")
    )
    operands = fetched_operands(frame, candidate) or {}
    with_rows = sum(operand.axes.rows is not None for operand in operands)
    work, itemsize = (
        candidate.analysis(workload),
        frame.products[0].op.operand_type().dtype.itemsize,
    )
    math = epilogue_instructions(frame, candidate)
    math += _SHORT_PRODUCT * len(frame.short_products)
    matrices = list(filter(is_matrix, epilogue_loads(frame, candidate.fusion)))
    fetchable = fetched_matrices(frame, candidate).values()
    strays = tuple(type_of(each).dtype.itemsize for each in stray_matrices(frame, candidate))
    accesses = (
        len(matrices)
        + len(strays)
        + sum(
            not isinstance(s.op, ReduceOp) and frame.grain(axes) <= PAIR
            for s, axes in frame.epilogue.items()
        )
    )
    return ProductWork(
        batch,
        rows,
        columns,
        ceil_div(terms * itemsize, LINE_BYTES) * candidate.size(frame.extent("blocks")),
        len(frame.products),
        with_rows,
        len(operands) - with_rows,
        math
        + _REDUCTION * len([*frame.reductions, *frame.run_reductions])
        + _ACCESS * max(accesses - 1, 0),
        work.read + work.written,
        any(operand.is_transposed and operand.axes.columns for operand in operands),
        sum(_straddles_lines(operand, candidate) for operand in operands) / len(operands),
        max(sum(instructions(op) for op, _ in total[0].evaluations) - 1, 1)
        if (total := frame.products[0].total)
        else 0,
        any(isinstance(op, GatherOp) for stage in frame.epilogue for op, _ in stage.evaluations),
        _itemsizes(fetchable),
        _itemsizes(load for load in matrices if load not in fetchable) + strays,
        frame.period,
    )


def _itemsizes(loads: Iterable[Load]) -> tuple[int, ...]:
    return tuple(type_of(load.tensor).dtype.itemsize for load in loads)


def _straddles_lines(operand: Operand, candidate: Candidate) -> bool:
    """Returns whether rows start within the cache's lines. Those of unknown lengths seldom do."""
    (view, *_) = views_of(operand.tensor, candidate) or [StridedView(())]
    pitches = [stride.offset for stride in view.strides if stride.constant and stride != 1]
    return any(pitch * type_of(operand.tensor).dtype.itemsize % LINE_BYTES for pitch in pitches)


def configurations(
    frame: ProductFrame, work: ProductWork, candidate: Candidate
) -> Iterator[WarpgroupParameters]:
    loads = epilogue_loads(frame, candidate.fusion)
    vectors = sum(_itemsizes(load for load in loads if not load.walk[1]))
    outputs = sum(stage.op.type.dtype.itemsize for stage in staged_outputs(frame, candidate))
    has_blocks = frame.products[0].total is not None
    can_split = (
        not (frame.reductions or frame.short_products or has_blocks)
        and frame.period == frame.run == work.products == 1
    )
    widths = [w for w in _WIDTHS if w.bit_count() == 1 or not has_blocks]  # as are blocks of scales
    for (rows, warps), columns in product(_SHAPES, widths):
        held = rows * columns // (warps * WARP)
        sums = held * work.products + columns // 2 * has_blocks + WARP * len(frame.short_products)
        if sums > _SUM_REGISTERS[warps] or not frame.suits(columns):
            continue
        if not tiles_slices(candidate, (work.rows, rows), (work.columns, columns)):
            continue
        spare = 4 * (_SUM_REGISTERS[warps] + _SLACK - sums) - vectors * columns // QUAD
        line = max(panel_width(columns, 2), frame.run) * outputs
        tile = WarpgroupParameters(rows, columns, warps, 1, 1)
        tile = replace(tile, group=_group(work, tile, candidate))
        for dealt in _ways_to_deal(tile, work, can_split, candidate):
            for p in _ways_to_fetch(dealt, work):
                p = replace(p, prefetch=(spare >= 0) + (0 < held * sum(work.loaded(p)) <= spare))
                p = _with_buffers(p, work, line if p.splits == 1 else 0, candidate)
                if p.stages >= _MIN_STAGES:
                    yield p


def _ways_to_deal(
    p: WarpgroupParameters, work: ProductWork, can_split: bool, candidate: Candidate
) -> Iterator[WarpgroupParameters]:
    """Sums are split only to fill the device, and teams take turns only if it is more than full."""
    tiles, most = work.tiles(p.rows, p.columns), candidate.device.multiprocessors
    frame = candidate.analysis(product_frame)
    assert isinstance(frame, ProductFrame)
    are_tiles_fixed = not any(frame.extent(name).terms for name in ("batch", "rows", "columns"))
    for splits in _SPLITS if can_split and tiles < most else (1,):
        if splits == 1 or (tiles * splits <= 2 * most and work.steps >= 4 * splits):
            blocks = min(tiles * splits, most) if are_tiles_fixed else most
            yield replace(p, blocks=blocks, splits=splits)
            if p.warps == WARPGROUP_WARPS and tiles * splits > most and not work.block_instructions:
                yield replace(p, blocks=blocks, splits=splits, ping_pong=True)


def _ways_to_fetch(p: WarpgroupParameters, work: ProductWork) -> Iterator[WarpgroupParameters]:
    """Each team may have a tile of the epilogue's matrices, or both may share one."""
    has_room = p.rows * p.columns * work.products <= _SUMS_BESIDE_MATRICES * p.warps * WARP
    most = 1 + p.ping_pong if work.fetchable and has_room and p.splits == 1 else 0
    return (replace(p, matrix_stages=stages) for stages in range(most + 1))


def _with_buffers(
    p: WarpgroupParameters, work: ProductWork, line_bytes: int, candidate: Candidate
) -> WarpgroupParameters:
    """Takes two slabs for each warp, unless that costs one of few stages."""
    warps = p.warps * (1 + p.ping_pong)
    free = candidate.device.shared_bytes - _BARRIER_BYTES
    free -= p.matrix_stages * p.rows * p.columns * sum(work.fetchable)
    slab, step = warps * WARP_ROWS * line_bytes, work.step_bytes(p.rows, p.columns)
    stages = [min((free - count * slab) // step, _MAX_STAGES) for count in (0, 1, 2)]
    slabs = 0 if not slab else 2 if stages[2] >= min(stages[1], 4) else 1
    return replace(p, slabs=slabs, stages=stages[slabs])


def _group(work: ProductWork, p: WarpgroupParameters, candidate: Candidate) -> int:
    """Blocks that run together should share operands, and a small operand stay in the cache."""
    row_bytes = work.steps * LINE_BYTES
    if min(work.rows, work.columns) * row_bytes > CACHED_BYTES and candidate.is_static:
        count = ceil_div(work.rows, p.rows)
        rows = _GROUP_ROWS // 2 if work.fetchable else _GROUP_ROWS
        sizes = range(rows // p.rows, 3, -1)
        if (group := next((size for size in sizes if count % size == 0), None)) is not None:
            return group
    return 0 if work.rows < work.columns else 1


def library_microseconds(candidate: Candidate) -> float | None:
    """Estimates a library's product as our best without teams, and at any pitch."""
    frame = candidate.analysis(product_frame)
    if isinstance(frame, Refusal) or warpgroup_obstacle(frame, candidate):
        return None
    work = candidate.analysis(product_work)._replace(straddling=0)
    plain = (p for p in configurations(frame, work, candidate) if not p.ping_pong)
    return min((warpgroup_microseconds(work, p, candidate.device) for p in plain), default=None)
