"""Schedules a product of a few tokens by a large matrix, whose time is that of reading the matrix.

The matrix has the instruction's rows, and the tokens its columns. The order of a sum's terms is
free, so each lane multiplies the 16 bytes that it loaded, and takes the tokens at the same terms.
Nothing passes through shared memory until the warps, which divide the terms, add their sums.
"""

from dataclasses import dataclass
from math import prod

from xdsl.ir import SSAValue

from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.analysis.traffic import stored_bytes
from fuser_mlir.dialects.fuser import ContractOp, LibraryProductOp, TensorOp, type_of
from fuser_mlir.domain.axes.iter_domain import bases
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.cost_model import Launch, microseconds
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.scheduling.products.epilogue import Epilogue
from fuser_mlir.scheduling.products.frame import ProductFrame, product_frame
from fuser_mlir.scheduling.products.product_axes import Axes, Product
from fuser_mlir.scheduling.products.sums import has_terms_inside, with_exposed_sums
from fuser_mlir.scheduling.products.tiling import THREADS, Tiling
from fuser_mlir.target.device import VECTOR_BYTES, WARP
from fuser_mlir.target.instructions import COLUMNS, INSTRUCTIONS, PAIR, QUAD, ROWS, WARP_ROWS

_TOKENS = (8, 16, 32, 64)
_HALF_LANES, _MAX_LANES = 8, 32
_MAX_WARPS, _BUSY_WARPS = 16, 20
"""A multiprocessor needs `_BUSY_WARPS` to hide the latency of memory."""
_MAX_SUMS_OF_A_WARP, _MAX_SUMS = 2048, 8192
"""The partial sums of a block's warps meet in shared memory, which has room for `_MAX_SUMS`."""
_SHORT_RUNS = 1.12
"""Memory is this much slower in runs of 64 bytes than in the tiles of a bulk copy."""
_LOADED_TOKEN_TERMS, _FEW_TOKEN_TERMS = 256, 64
"""These bound the registers that hold the tokens, with two loads at once and with four."""


@dataclass(frozen=True)
class SkinnyParameters:
    rows: int
    """A block takes this many rows of the matrix."""
    tokens: int
    """A block takes this many rows of the small operand."""
    warps: int
    """This many warps of a block divide the terms."""
    lanes: int
    """A thread loads this many neighbouring terms at once."""
    batch: int
    """It does so this many times for each row before it multiplies."""


class SkinnyProductScheduler(Scheduler[SkinnyParameters]):
    """Takes a product of up to 64 rows or columns by a large matrix, which may be quantized.

    The operands go straight to registers, through any math, so weights of 4 or 8 bits are read once
    and never stored wider.
    """

    name = "skinny_product"
    parameter_type = SkinnyParameters
    special_ops = (LibraryProductOp, ContractOp)

    def propose(self, candidate: Candidate) -> list[SkinnyParameters] | Refusal:
        frame = candidate.analysis(_skinny_frame)
        if isinstance(frame, Refusal):
            return frame
        sizes, terms = candidate.sizes, frame.extent("terms")
        tokens = sizes.round_up(frame.extent("columns"), _TOKENS)
        lanes = _lanes(frame, candidate)
        if not sizes.is_multiple(terms, lanes):
            return Refusal(f"its sums do not consist of runs of {lanes} terms")
        rows = max(
            min(2 * tokens, _MAX_SUMS_OF_A_WARP // (tokens * len(frame.products))), WARP_ROWS
        )
        rows = 1 << rows.bit_length() - 1
        batches, all_rows, all_terms = (
            candidate.size(frame.extent(name)) for name in ("batch", "rows", "terms")
        )
        tiles, steps = batches * ceil_div(all_rows, rows), ceil_div(all_terms, QUAD * lanes)
        most = min(_MAX_WARPS, _MAX_SUMS // (rows * tokens * len(frame.products)))
        wanted, warps = _BUSY_WARPS * candidate.device.multiprocessors, min(4, most)
        while warps < most and tiles * warps < wanted and steps >= 4 * warps:
            warps *= 2
        batch = 2 if steps > warps and lanes * tokens <= _LOADED_TOKEN_TERMS else 1
        if tiles * warps < wanted and steps >= 4 * warps and lanes * tokens <= _FEW_TOKEN_TERMS:
            batch = 4  # with too few warps, each must have more loads in flight
        return [SkinnyParameters(rows, tokens, max(warps, 1), lanes, batch)]

    def estimate(self, candidate: Candidate, parameters: SkinnyParameters) -> float:
        frame, p, work = candidate.analysis(_skinny_frame), parameters, candidate.analysis(workload)
        assert isinstance(frame, ProductFrame)
        batch, rows, _, terms, _ = (candidate.size(frame.extent(name)) for name in Axes._fields)
        blocks = batch * ceil_div(rows, p.rows)
        math = 0.0
        for product in frame.products:
            own = product.axes.rows
            for op, axes in _stage_of(product, candidate).evaluations[1:]:
                is_matrix = own and not all(axes[a.position].is_broadcast for a in bases([own]))
                math += instructions(op) * (p.rows if is_matrix else p.tokens)
            math += p.rows * (0.3 + p.tokens / 16)
        repeated = (
            blocks * terms * (p.tokens - COLUMNS) * 2
        )  # the L1 cache serves only a few tokens
        launch = Launch(
            (work.read + work.written) * _SHORT_RUNS + repeated,
            blocks * terms * math,
            blocks,
            p.warps * WARP,
            in_flight=VECTOR_BYTES * p.batch * p.rows // ROWS * len(frame.products),
            registers=64 + p.tokens,
        )
        return microseconds(launch, candidate.device)

    def apply(self, candidate: Candidate, parameters: SkinnyParameters) -> None:
        candidate, _ = with_exposed_sums(candidate)
        frame, p = _skinny_frame(candidate), parameters
        assert isinstance(frame, ProductFrame)
        tiling = Tiling(p.rows, p.tokens, 1, p.tokens, blocks=0)
        epilogue = Epilogue(frame, candidate, tiling)
        epilogue.schedule((), 0, ())
        users: dict[tuple[SSAValue, Axes], list[TensorOp]] = {}
        for product in frame.products:
            for position, operand in enumerate(product.op.operands):
                users.setdefault((operand, product.operand_axes(position)), []).append(product.op)
        for (operand, axes), readers in users.items():
            tiler = _cut(schedule.cache_after(operand, readers), axes, tiling, p)
            tiler.split("m", row=ROWS)
            tiler.split("n", row=COLUMNS)
            unrolled = dict.fromkeys(("run", "m", "n"), ParallelType.UNROLL)
            tiler.arrange(_outer(tiling) | unrolled | THREADS | {"lane": ParallelType.VECTORIZE})
            epilogue.positions[tiler.tensor] = tiler.after("terms")
        for product in frame.products:
            epilogue.positions[product.op.result] = _multiply(product, tiling, p).after("tile")
        epilogue.finish()


def _skinny_frame(candidate: Candidate) -> ProductFrame | Refusal:
    """Returns the frame, turned so that the tokens are its columns."""
    frame = candidate.analysis(product_frame)
    if isinstance(frame, Refusal):
        return frame
    if frame.period > 1 or frame.run > 1 or frame.short_products or frame.products[0].total:
        return Refusal("its epilogue needs whole tiles")
    if not candidate.sizes.holds(at_most(frame.extent("columns"), _TOKENS[-1])):
        frame = frame.transposed()
        if not candidate.sizes.holds(at_most(frame.extent("columns"), _TOKENS[-1])):
            return Refusal(f"it has over {_TOKENS[-1]} rows and columns")
    elif candidate.sizes.holds(at_most(frame.extent("rows"), frame.extent("columns"))):
        frame = frame.transposed()
    for product in frame.products:
        left, right = (type_of(operand).dtype for operand in product.op.operands[:2])
        if obstacle := INSTRUCTIONS[ParallelType.MMA].obstacle(left, right, candidate.device):
            return Refusal(obstacle)
        if not left.is_half_width_float or product.op.operands[0] is product.op.operands[1]:
            return Refusal("its operands are not two tensors of 16-bit floats")
        if not all(
            product.operand_axes(n).terms and has_terms_inside(product, n, candidate)
            for n in (0, 1)
        ):
            return Refusal("an operand's terms are not next to each other in memory")
    return frame


def _stage_of(product: Product, candidate: Candidate) -> Stage:
    return next(stage for stage in candidate.stages if stage.op is product.op)


def _lanes(frame: ProductFrame, candidate: Candidate) -> int:
    """Returns the terms in 16 bytes of the matrix as it is stored, which may be packed."""
    product = frame.products[0]
    matrix = type_of(product.op.operands[product.left])
    elements = max(prod(candidate.size(axis.extent) for axis in matrix.visible), 1)
    sources = (read.source for read in _stage_of(product, candidate).reads)
    largest = max((stored_bytes(source, candidate.values) for source in sources), default=0)
    lanes = VECTOR_BYTES * elements // max(largest, 1)
    return min(max(1 << (max(lanes, 1).bit_length() - 1), _HALF_LANES), _MAX_LANES)


def _outer(tiling: Tiling) -> dict[str, ParallelType]:
    return tiling.outer | {"terms": ParallelType.SERIAL, "warp": ParallelType.TIDZ}


def _cut(tensor: SSAValue, axes: Axes, tiling: Tiling, p: SkinnyParameters) -> Tiler:
    tiler = tiling.cut(tensor, axes)
    tiling.cut_terms(tiler, p.warps * p.batch * QUAD * p.lanes)
    tiling.deal(tiler)
    tiler.split("k", lane=p.lanes, quad=QUAD, warp=p.warps)
    tiler.rename("k", "run")
    return tiler


def _multiply(product: Product, tiling: Tiling, p: SkinnyParameters) -> Tiler:
    """One instruction takes four of each lane's terms, as its `[side, quad, low]`."""
    tiler = _cut(product.op.result, product.axes, tiling, p)
    tiler.rename("quad", "part")
    tiler.split("lane", low=PAIR, side=2)
    tiler.split("m", row=ROWS, half=2)
    tiler.split("n", pair=PAIR, quad=QUAD)
    unrolled = dict.fromkeys(("run", "lane", "m", "n"), ParallelType.UNROLL)
    instruction = dict.fromkeys(("half", "pair", "side", "part", "low"), ParallelType.MMA)
    tiler.arrange(_outer(tiling) | unrolled | THREADS | instruction)
    tiler.move_unnamed_before("half")
    return tiler
