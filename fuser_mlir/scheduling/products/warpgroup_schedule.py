"""Schedules a product on Hopper: a producer warp fetches tiles, and warpgroups multiply them."""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.partial_results import finish_partials
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.products.epilogue import (
    Epilogue,
    epilogue_loads,
    is_matrix,
    staged_outputs,
    store_partials,
)
from fuser_mlir.scheduling.products.frame import Axes, Product, ProductFrame
from fuser_mlir.scheduling.products.layouts import contiguous_axis
from fuser_mlir.scheduling.products.shared_tiles import LINE_BYTES, allocate_panels, panel_width
from fuser_mlir.scheduling.products.sums import add_blocks, tile_sums
from fuser_mlir.scheduling.products.tiling import Tiling


@dataclass(frozen=True)
class WarpgroupParameters:
    rows: int
    columns: int
    warps: int
    """This many warps share a tile."""
    stages: int
    """The producer runs up to this many steps of 128 bytes ahead."""
    blocks: int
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


class Operand(NamedTuple):
    tensor: SSAValue
    axes: Axes
    is_transposed: bool
    """Its rows or columns then lie next to each other in memory, and not its terms."""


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


def tiling_of(parameters: WarpgroupParameters) -> Tiling:
    p = parameters
    loop = ParallelType.PING_PONG if p.ping_pong else ParallelType.SERIAL
    return Tiling(p.rows, p.columns, p.warps, panel_width(p.columns, 2), p.blocks, p.group, loop)


def schedule_warpgroups(frame: ProductFrame, candidate: Candidate, p: WarpgroupParameters) -> None:
    tiling, operands = tiling_of(p), fetched_operands(frame, candidate)
    assert operands is not None
    epilogue = Epilogue(frame, candidate, tiling)
    loads, staged = epilogue_loads(frame, candidate.fusion), staged_outputs(frame, candidate)
    fetches = [
        _fetch(schedule.cache_after(operand.tensor, users), operand, tiling, p)
        for operand, users in operands.items()
    ]
    epilogue.positions |= {tiler.tensor: tiler.after("terms") for tiler in fetches}
    if p.splits > 1:
        partials = _split_sums(frame.products[0], tiling, p.splits, epilogue.positions)
        schedule.inline(epilogue.positions)
        return finish_partials(candidate, partials, [stage.op.result for stage in frame.epilogue])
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
        tiler.split(own, element=panel_width(p.rows if own == "m" else p.columns, itemsize))
        tiler.rename(own, "panel")
    box = ("k", "element") if operand.is_transposed else (own, "k")
    allocate_panels(tiler, *box)
    tiling.deal(tiler)
    inner = {"terms": ParallelType.SERIAL, "panel": ParallelType.UNROLL}
    tiler.arrange(tiling.outer | inner | dict.fromkeys(box, ParallelType.BULK))
    schedule.circular_buffer(cache, p.stages, specialized=True)
    return tiler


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
