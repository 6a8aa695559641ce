"""Schedules a product on Hopper: a producer warp fetches tiles, and warpgroups multiply them."""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.loads import Load
from fuser_mlir.scheduling.common.partial_results import finish_partials
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.products.epilogue import Epilogue, store_partials
from fuser_mlir.scheduling.products.epilogue_values import epilogue_loads, is_matrix, staged_outputs
from fuser_mlir.scheduling.products.frame import ProductFrame
from fuser_mlir.scheduling.products.layouts import contiguous_axis
from fuser_mlir.scheduling.products.product_axes import Axes, Product
from fuser_mlir.scheduling.products.shared_tiles import (
    LINE_BYTES,
    allocate_panels,
    cut_panels,
    panel_width,
)
from fuser_mlir.scheduling.products.sums import add_blocks, tile_sums
from fuser_mlir.scheduling.products.tiling import Tiling


@dataclass(frozen=True)
class WarpgroupParameters:
    rows: int
    """A tile has this many rows."""
    columns: int
    """A tile has this many columns."""
    warps: int
    """This many warps share a tile."""
    stages: int
    """The producer runs up to this many steps of 128 bytes ahead."""
    blocks: int
    """This many blocks take the tiles in turn."""
    ping_pong: bool = False
    """Two teams of warps then take the tiles in turn."""
    slabs: int = 0
    """A warp has this many slabs of each output in shared memory. With none, it stores directly."""
    group: int = 0
    """The blocks walk down this many rows of tiles before they move right. 0 stands for all."""
    splits: int = 1
    """This many blocks share each sum, and leave partial results for a second launch."""
    prefetch: int = 0
    """With 1 the epilogue's vectors are loaded ahead of the products, with 2 its matrices too."""
    matrix_stages: int = 0
    """The producer fetches the epilogue's matrices for this many tiles, or leaves them to loads."""


class Operand(NamedTuple):
    tensor: SSAValue
    axes: Axes
    is_transposed: bool
    """Its outer axis, of the rows, the columns and the terms, is then contiguous in memory."""


def fetched_operands(
    frame: ProductFrame, candidate: Candidate
) -> dict[Operand, list[TensorOp]] | None:
    """Maps each distinct operand to its products, if tile copies can fetch them all."""
    users: dict[Operand, list[TensorOp]] = {}
    for product in frame.products:
        for position in (0, 1):
            tensor, axes = product.op.operands[position], product.operand_axes(position)
            own = axes.rows or axes.columns
            if (
                own is None
                or axes.terms is None
                or product.op.operands[0] is product.op.operands[1]
            ):
                return None
            if (inner := contiguous_axis(tensor, [axes.terms, own], candidate)) is None:
                return None
            users.setdefault(Operand(tensor, axes, inner == own), []).append(product.op)
    return users


def fetched_matrices(frame: ProductFrame, candidate: Candidate) -> dict[Operand, Load]:
    """Returns those of the epilogue's matrices that tile copies can fetch."""
    totals = {product.total[0].op for product in frame.products if product.total}
    found: dict[Operand, Load] = {}
    for load in epilogue_loads(frame, candidate.fusion):
        _, rows, columns = load.walk
        if not (rows and columns) or load.readers & totals:
            continue
        if inner := contiguous_axis(load.tensor, [columns, rows], candidate):
            found[Operand(load.tensor, Axes(*load.walk), inner == rows)] = load
    return found


def tiling_of(parameters: WarpgroupParameters) -> Tiling:
    p = parameters
    loop = ParallelType.PING_PONG if p.ping_pong else ParallelType.SERIAL
    return Tiling(p.rows, p.columns, p.warps, panel_width(p.columns, 2), p.blocks, p.group, loop)


def schedule_warpgroups(frame: ProductFrame, candidate: Candidate, p: WarpgroupParameters) -> None:
    tiling, operands = tiling_of(p), fetched_operands(frame, candidate)
    assert operands is not None
    epilogue = Epilogue(frame, candidate, tiling)
    loads, staged = epilogue_loads(frame, candidate.fusion), staged_outputs(frame, candidate)
    matrices = fetched_matrices(frame, candidate) if p.matrix_stages else {}
    fetches = [
        _fetch(schedule.cache_after(operand.tensor, users), operand, tiling, p)
        for operand, users in operands.items()
    ]
    epilogue.positions |= {tiler.tensor: tiler.after("terms") for tiler in fetches}
    if p.splits > 1:
        partials = _split_sums(frame.products[0], tiling, p.splits, epilogue.positions)
        schedule.inline(epilogue.positions)
        outputs = [stage.op.result for stage in frame.epilogue]
        return finish_partials(candidate, partials, outputs, for_typical_rows=True)
    for matrix, load in matrices.items():
        cache = schedule.cache_after(matrix.tensor, load.users)
        _sink_behind_products(cache, frame)
        epilogue.positions[cache] = _fetch_matrix(cache, matrix, tiling, p.matrix_stages)
        loads.remove(load)
    early = [load for load in loads if p.prefetch >= 1 + is_matrix(load)]
    epilogue.schedule(staged if p.slabs else (), p.slabs, early)
    for product in frame.products:
        tiler = _cut(product, tiling)
        tiling.deal(tiler)
        end_of_step = tile_sums(tiler, tiling, ParallelType.WGMMA, by_band=bool(product.total))
        epilogue.positions[tiler.tensor] = end_of_step if product.total else tiler.after("tile")
        if product.total:
            epilogue.positions |= add_blocks(product, tiling, candidate)
    epilogue.finish()


def _fetch(cache: SSAValue, operand: Operand, tiling: Tiling, p: WarpgroupParameters) -> Tiler:
    itemsize = type_of(cache).dtype.itemsize
    tiler, own = tiling.cut(cache, operand.axes), "m" if operand.axes.rows else "n"
    tiling.cut_terms(tiler, LINE_BYTES // itemsize, p.splits)
    if operand.is_transposed:
        box = cut_panels(tiler, "k", own, p.rows if own == "m" else p.columns)
    else:
        allocate_panels(tiler, own, "k")
        box = dict.fromkeys((own, "k"), ParallelType.BULK)
    tiling.deal(tiler)
    tiler.arrange(tiling.outer | {"terms": ParallelType.SERIAL} | box)
    schedule.circular_buffer(cache, p.stages, specialized=True)
    return tiler


def _fetch_matrix(cache: SSAValue, matrix: Operand, tiling: Tiling, stages: int) -> int:
    tiler = tiling.cut(cache, matrix.axes)
    line, inner, extent = (
        ("n", "m", tiling.rows) if matrix.is_transposed else ("m", "n", tiling.columns)
    )
    box = cut_panels(tiler, line, inner, extent)
    tiling.deal(tiler)
    tiler.arrange(tiling.outer | box)
    schedule.circular_buffer(cache, stages, specialized=True)
    return tiler.after("tile")


def _sink_behind_products(cache: SSAValue, frame: ProductFrame) -> None:
    """The producer fetches in program order, and must not wait for an epilogue before it has to."""
    fusion = Subgraph.around(cache)
    sums = [product.total[0].op if product.total else product.op for product in frame.products]
    last, late = max(sums, key=fusion.ops.index), fusion.downstream_of([cache.owner])
    for op in reversed(fusion.ops[: fusion.ops.index(last)]):
        if op in late:
            op.detach()
            Rewriter.insert_op(op, InsertPoint.after(last))


def _cut(product: Product, tiling: Tiling, splits: int = 1) -> Tiler:
    tiler = tiling.cut(product.op.result, product.axes)
    tiling.cut_terms(tiler, LINE_BYTES // product.op.operand_type().dtype.itemsize, splits)
    return tiler


def _split_sums(
    product: Product, tiling: Tiling, splits: int, positions: dict[SSAValue, int]
) -> list[TensorOp]:
    """Leaves each split's sums in a workspace, and returns the copies that write it."""
    tiler = _cut(product, tiling, splits)
    partial = schedule.rfactor(tiler.tensor, tiler.positions(["terms", "k"]))
    tiler.tensor = partial.result
    tiling.deal(tiler)
    tile_sums(tiler, tiling, ParallelType.WGMMA)
    positions[partial.result] = tiler.after("tile")
    copies = store_partials(partial)
    for copy in copies:
        schedule.parallelize(copy.result, -1, ParallelType.VECTORIZE)
    return copies
