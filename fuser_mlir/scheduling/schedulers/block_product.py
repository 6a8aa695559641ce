"""Schedules any product, on any GPU: a block stages tiles of its operands in shared memory.

The operands may have any strides and be computed by any math. Types that the tensor cores take use
`mma.sync`, and the others multiply-adds. The loads of later steps overlap the work on this one.
"""

from dataclasses import dataclass

from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.dialects.fuser import ContractOp, LibraryProductOp, type_of
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.scheduling.common.cost_model import Launch, microseconds
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.scheduling.products.epilogue import Epilogue
from fuser_mlir.scheduling.products.frame import Axes, Product, ProductFrame, product_frame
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
"""A step sums so many bytes. A block has so many warps, and a thread so many bytes of sums."""
_STAGES, _BLOCKS = 4, 2
"""It has up to so many stages, as long as a multiprocessor holds so many blocks."""
_LADDER = (64, 1024)
_MMA_SLOWDOWN = 2.5
"""These kernels take this many times as long as the best ones on the tensor cores."""
_BARRIERS, _BARRIERS_AND_LOADS = 0.15, 0.3
"""A step waits so many microseconds, if its loads were prefetched and if they were not."""
_COPY = 0.25
"""An asynchronous copy takes so many instructions for each byte."""
_STORE, _IN_TURN = 7, 2
"""A sum's store takes so many instructions, and those of an epilogue overlap little else."""


@dataclass(frozen=True)
class BlockProductParameters:
    rows: int
    columns: int
    warps: int
    depth: int
    """One step sums this many terms."""
    stages: int = 1
    """An operand in memory has this many tiles in flight or in use. With 1, none is prefetched."""


class BlockProductScheduler(Scheduler[BlockProductParameters]):
    name = "block_product"
    parameter_type = BlockProductParameters
    special_ops = (LibraryProductOp, ContractOp)

    def propose(self, candidate: Candidate) -> list[BlockProductParameters] | Refusal:
        frame = candidate.analysis(product_frame)
        if isinstance(frame, Refusal):
            return frame
        first = frame.products[0]
        itemsize = max(type_of(v).dtype.itemsize for p in frame.products for v in p.op.operands[:2])
        depth = frame.extent("terms").offset if first.total else _STEP_BYTES // itemsize
        copies = len(frame.products) + bool(first.total)
        held = _SUM_BYTES // (first.op.type.dtype.for_math.itemsize * copies)
        is_tall = candidate.sizes.round_up(frame.extent("rows"), _LADDER) > _LADDER[0]
        rows = _WARPS * WARP_ROWS * (2 if is_tall and held >= 64 else 1)
        columns = max(held * _WARPS * WARP // rows // COLUMNS, 1) * COLUMNS
        columns = min(1 << (columns.bit_length() - 1), 64)
        if frame.period > columns or (
            frame.period not in (1, columns) and frame.extent("columns") % columns != 0
        ):
            return Refusal("the epilogue reads columns that are too far apart")
        if not all(product.has_the_extents_of_its_operands for product in frame.products):
            return Refusal("it cannot tell that the sizes of its operands are equal")
        for stages in range(_STAGES, 0, -1):
            p = BlockProductParameters(rows, columns, _WARPS, depth, stages)
            share = _BLOCKS if stages > 1 else 2
            if _shared_bytes(p, candidate) * share <= candidate.device.shared_bytes:
                return [p]
        return Refusal("its tiles do not fit shared memory")

    def estimate(self, candidate: Candidate, parameters: BlockProductParameters) -> float:
        frame, p = candidate.analysis(product_frame), parameters
        assert isinstance(frame, ProductFrame)
        batch, rows, columns, terms, blocks = (
            candidate.size(frame.extent(n)) for n in Axes._fields
        )
        tiles = batch * ceil_div(rows, p.rows) * ceil_div(columns, p.columns)
        steps = ceil_div(terms, p.depth) * blocks * len(frame.products)
        staged, sums = (
            tiles * steps * p.depth * n for n in (p.rows + p.columns, p.rows * p.columns)
        )
        first, work = frame.products[0], candidate.analysis(workload)
        stages = (stage for stage in candidate.stages if stage.op is first.op)
        prologue = sum(instructions(op) for stage in stages for op, _ in stage.evaluations[1:])
        math = {op for stage in frame.epilogue for op, _ in stage.evaluations}
        epilogue = tiles * p.rows * p.columns * (_STORE + sum(map(instructions, math)))
        itemsize = first.op.operand_type().dtype.itemsize
        on_cores = _instruction(first, candidate) is not None
        operands = candidate.analysis(staged_operands) if p.stages > 1 else []
        lines = sum(p.rows if o.axes.rows else p.columns for o in operands if o.is_in_memory)
        copied = min(tiles * steps * p.depth * lines / len(frame.products), staged)
        prefetches = bool(operands) and all(o.is_in_memory or o.sources for o in operands)
        launch = Launch(
            work.read + work.written,
            _IN_TURN * epilogue
            + (staged - copied) * (1 + prologue)
            + copied * itemsize * _COPY
            + (0 if on_cores else 1.4 * sums * max(itemsize // 4, 1) ** 2),
            tiles,
            p.warps * WARP,
            registers=128,
            cached_bytes=staged * itemsize,
            flops=_MMA_SLOWDOWN * sums * itemsize * on_cores,
            steps=steps,
            stall=_BARRIERS if prefetches else _BARRIERS_AND_LOADS,
            shared_bytes=_shared_bytes(p, candidate),
            prefetches=prefetches,
        )
        return microseconds(launch, candidate.device)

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


def _shared_bytes(p: BlockProductParameters, candidate: Candidate) -> int:
    operands = candidate.analysis(staged_operands)
    return sum(each.shared_bytes(p.rows, p.columns, p.depth, p.stages) for each in operands)


def _instruction(product: Product, candidate: Candidate) -> ParallelType | None:
    op = product.op
    left, right = (type_of(operand).dtype for operand in op.operands[:2])
    is_exact = left is not DType.F32 or op.tf32
    obstacle = INSTRUCTIONS[ParallelType.MMA].obstacle(left, right, candidate.device)
    return ParallelType.MMA if is_exact and not obstacle else None
