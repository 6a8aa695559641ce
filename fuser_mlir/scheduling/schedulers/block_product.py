"""Schedules any product, on any GPU: a block stages tiles of its operands in shared memory.

The operands may have any strides and be computed by any math. Types that the tensor cores take use
`mma.sync`, and the others multiply-adds.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.dialects.fuser import ContractOp, LibraryProductOp, TensorOp, domain_of, type_of
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.cost_model import Launch, microseconds
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.scheduling.products.epilogue import Epilogue
from fuser_mlir.scheduling.products.frame import Axes, Product, ProductFrame, product_frame
from fuser_mlir.scheduling.products.sums import (
    add_blocks,
    has_terms_inside,
    tile_sums,
    with_exposed_sums,
)
from fuser_mlir.scheduling.products.tiling import THREADS, Tiling
from fuser_mlir.target.device import VECTOR_BYTES, WARP
from fuser_mlir.target.instructions import COLUMNS, INSTRUCTIONS, QUAD, ROWS, WARP_ROWS

_STEP_BYTES, _WARPS, _SUM_BYTES = 64, 4, 256
"""A step sums so many bytes. A block has so many warps, and a thread so many bytes of sums."""
_LADDER = (64, 1024)
_MMA_SLOWDOWN = 2.5
"""These kernels take this many times as long as the best ones on the tensor cores."""
_STORE, _IN_TURN = 7, 2
"""A sum's store takes so many instructions, and those of an epilogue overlap little else."""


@dataclass(frozen=True)
class BlockProductParameters:
    rows: int
    columns: int
    warps: int
    depth: int
    """One step sums this many terms."""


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
        needed = len(frame.products) * (rows + columns) * (depth * itemsize + VECTOR_BYTES) * 2
        if needed > candidate.device.shared_bytes:
            return Refusal("its tiles do not fit shared memory")
        return [BlockProductParameters(rows, columns, _WARPS, depth)]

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
        launch = Launch(
            work.read + work.written,
            _IN_TURN * epilogue
            + staged * (1 + prologue)
            + (0 if on_cores else 1.4 * sums * max(itemsize // 4, 1) ** 2),
            tiles,
            p.warps * WARP,
            registers=128,
            cached_bytes=staged * itemsize,
            flops=_MMA_SLOWDOWN * sums * itemsize * on_cores,
            steps=steps,
            stall=0.3,
        )
        return microseconds(launch, candidate.device)

    def apply(self, candidate: Candidate, parameters: BlockProductParameters) -> None:
        candidate, frame = with_exposed_sums(candidate)
        p = parameters
        tiling = Tiling(p.rows, p.columns, p.warps, p.columns, blocks=0)
        epilogue = Epilogue(frame, candidate, tiling)
        epilogue.schedule((), 0, ())
        users: dict[tuple[SSAValue, Axes], list[TensorOp]] = {}
        inner: dict[SSAValue, bool] = {}
        for product in frame.products:
            for position, operand in enumerate(product.op.operands):
                axes = product.operand_axes(position)
                if axes.terms and product.op.operands[0] is not product.op.operands[1]:
                    users.setdefault((operand, axes), []).append(product.op)
                    inner[operand] = has_terms_inside(product, position, candidate)
        for (operand, axes), readers in users.items():
            tiler = _stage(schedule.cache_after(operand, readers), axes, inner[operand], tiling, p)
            epilogue.positions[tiler.tensor] = tiler.after("terms")
        for product in frame.products:
            tiler = tiling.cut(product.op.result, product.axes)
            tiling.cut_terms(tiler, p.depth)
            tiling.deal(tiler)
            end_of_step = tile_sums(tiler, tiling, _instruction(product, candidate))
            epilogue.positions[tiler.tensor] = end_of_step if product.total else tiler.after("tile")
            if product.total:
                epilogue.positions |= add_blocks(product, tiling, candidate)
        epilogue.finish()


def _instruction(product: Product, candidate: Candidate) -> ParallelType | None:
    op = product.op
    left, right = (type_of(operand).dtype for operand in op.operands[:2])
    is_exact = left is not DType.F32 or op.tf32
    obstacle = INSTRUCTIONS[ParallelType.MMA].obstacle(left, right, candidate.device)
    return ParallelType.MMA if is_exact and not obstacle else None


def _stage(
    cache: SSAValue, axes: Axes, is_by_terms: bool, tiling: Tiling, p: BlockProductParameters
) -> Tiler:
    """All threads copy a tile in vectors. Padding spreads its lines over the banks."""
    tiler, own = tiling.cut(cache, axes), "m" if axes.rows else "n"
    tiling.cut_terms(tiler, p.depth)
    box, vector = (
        (own, "k") if is_by_terms else ("k", own),
        VECTOR_BYTES // type_of(cache).dtype.itemsize,
    )
    loop, last = domain_of(cache).loop, tiler.positions(box)
    schedule.set_memory(cache, MemoryType.SHARED)
    schedule.set_allocation(
        cache, [*(a for n, a in enumerate(loop) if n not in last), *(loop[n] for n in last)]
    )
    schedule.resize(cache, -1, 0, vector, allocation=True)
    tiling.deal(tiler)
    tiler.split(box[1], lane=vector)
    flat = tiler.merge(*box)
    tiler.split(flat, quad=QUAD, row=ROWS, warp=p.warps)
    loops = {"terms": ParallelType.SERIAL, flat: ParallelType.UNROLL}
    tiler.arrange(tiling.outer | loops | THREADS | {"lane": ParallelType.VECTORIZE})
    return tiler
