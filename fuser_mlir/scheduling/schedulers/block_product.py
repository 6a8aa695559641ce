"""Schedules any product, on any GPU: a block stages tiles of its operands in shared memory.

The operands may have any strides and be computed by any math. Types that the tensor cores take use
`mma.sync`, and the others multiply-adds. The loads of later steps overlap the work on this one.
"""

from collections.abc import Iterator
from dataclasses import replace

from fuser_mlir.dialects.fuser import ContractOp, LibraryProductOp, type_of
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.products.block_costs import (
    BlockProductParameters,
    block_microseconds,
    shared_bytes,
)
from fuser_mlir.scheduling.products.epilogue import Epilogue
from fuser_mlir.scheduling.products.frame import ProductFrame, product_frame
from fuser_mlir.scheduling.products.product_axes import Product
from fuser_mlir.scheduling.products.staging import stage_operand, staged_operands
from fuser_mlir.scheduling.products.sums import (
    add_blocks,
    tile_sums,
    with_exposed_sums,
)
from fuser_mlir.scheduling.products.tiling import Tiling
from fuser_mlir.target.device import WARP
from fuser_mlir.target.instructions import COLUMNS, INSTRUCTIONS, WARP_ROWS

_STEP_BYTES, _WARPS, _SUM_BYTES = 64, 4, 256
"""The usual tile sums so many bytes in a step, with so many warps and bytes of sums a thread."""
_STAGES, _BLOCKS = 3, 2
"""It has up to so many stages, as long as a multiprocessor holds so many blocks."""
_LADDER = (64, 1024)


class BlockProductScheduler(Scheduler[BlockProductParameters]):
    """Takes any product on any GPU, with any math on its operands.

    It uses `mma.sync` where the types allow. Aligned operands in memory arrive steps ahead by
    `cp.async`, and the inputs of computed ones a step ahead in registers.
    """

    name = "block_product"
    parameter_type = BlockProductParameters
    special_ops = (LibraryProductOp, ContractOp)

    def propose(self, candidate: Candidate) -> list[BlockProductParameters] | Refusal:
        frame = candidate.analysis(product_frame)
        if isinstance(frame, Refusal):
            return frame
        tiles = [p for p in _tiles(frame, candidate) if frame.suits(p.columns)]
        if not tiles:
            return Refusal("the epilogue reads columns that are too far apart")
        fitting = [p for tile in tiles if (p := _with_stages(tile, candidate))]
        return fitting or Refusal("its tiles do not fit shared memory")

    def estimate(self, candidate: Candidate, parameters: BlockProductParameters) -> float:
        frame = candidate.analysis(product_frame)
        assert isinstance(frame, ProductFrame)
        on_cores = _instruction(frame.products[0], candidate) is not None
        return block_microseconds(frame, parameters, on_cores, candidate)

    def apply(self, candidate: Candidate, parameters: BlockProductParameters) -> None:
        candidate, frame = with_exposed_sums(candidate)
        p = parameters
        tiling = Tiling(p.rows, p.columns, p.warps, p.columns, blocks=0)
        operands = candidate.analysis(staged_operands)
        epilogue = Epilogue(frame, candidate, tiling)
        epilogue.schedule((), 0, ())
        for operand in operands:
            epilogue.positions |= stage_operand(operand, tiling, p.depth, p.stages)
        for product in frame.products:
            tiler = tiling.cut(product.op.result, product.axes)
            tiling.cut_terms(tiler, p.depth)
            tiling.deal(tiler)
            end_of_step = tile_sums(tiler, tiling, _instruction(product, candidate))
            epilogue.positions[tiler.tensor] = end_of_step if product.total else tiler.after("tile")
            if product.total:
                epilogue.positions |= add_blocks(product, tiling, candidate)
        epilogue.finish()


def _tiles(frame: ProductFrame, candidate: Candidate) -> Iterator[BlockProductParameters]:
    """Yields the usual tile, a small one that makes more blocks, and a wide one that loads less."""
    first = frame.products[0]
    itemsize = max(type_of(v).dtype.itemsize for p in frame.products for v in p.op.operands[:2])
    depth = frame.extent("terms").offset if first.total else _STEP_BYTES // itemsize
    copies = len(frame.products) + bool(first.total)
    held = _SUM_BYTES // (first.op.type.dtype.for_math.itemsize * copies)
    is_tall = candidate.sizes.round_up(frame.extent("rows"), _LADDER) > _LADDER[0]
    band = _WARPS * WARP_ROWS
    rows = band * (2 if is_tall and held >= 64 else 1)
    columns = max(held * _WARPS * WARP // rows // COLUMNS, 1) * COLUMNS
    columns = min(1 << (columns.bit_length() - 1), 64)
    yield BlockProductParameters(rows, columns, _WARPS, depth)
    if first.total or not _instruction(first, candidate):
        return
    yield BlockProductParameters(band, columns, _WARPS, 2 * depth)
    if rows > band and not frame.short_products and not frame.reductions:
        takes_no_registers = all(each.is_in_memory for each in candidate.analysis(staged_operands))
        yield BlockProductParameters(rows, 2 * columns, _WARPS, depth * (1 + takes_no_registers))


def _with_stages(
    tile: BlockProductParameters, candidate: Candidate
) -> BlockProductParameters | None:
    deepest_first = (replace(tile, stages=stages) for stages in range(_STAGES, 0, -1))
    room = candidate.device.shared_bytes // _BLOCKS
    return next((p for p in deepest_first if shared_bytes(p, candidate) <= room), None)


def _instruction(product: Product, candidate: Candidate) -> ParallelType | None:
    op = product.op
    left, right = (type_of(operand).dtype for operand in op.operands[:2])
    is_exact = left is not DType.F32 or op.tf32
    obstacle = INSTRUCTIONS[ParallelType.MMA].obstacle(left, right, candidate.device)
    return ParallelType.MMA if is_exact and not obstacle else None
