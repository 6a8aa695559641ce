"""Schedules the stages that hold a product's sums."""

from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph, function_of
from fuser_mlir.dialects.fuser import ContractOp, LibraryProductOp
from fuser_mlir.domain.axes.iter_domain import bases
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.loads import find_loads
from fuser_mlir.scheduling.common.memory_order import read_order
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.products.frame import ProductFrame, product_frame
from fuser_mlir.scheduling.products.product_axes import Axes, Product
from fuser_mlir.scheduling.products.tiling import Tiling
from fuser_mlir.target.instructions import INSTRUCTIONS, SUM_BYTES, WARP_ROWS


def with_exposed_sums(candidate: Candidate) -> tuple[Candidate, ProductFrame]:
    """Turns each `matmul` and `linear` into a contraction, and analyses the fusion anew."""
    function = function_of(candidate.fusion.outputs[0])
    for op in candidate.fusion.ops:
        if isinstance(op, LibraryProductOp):
            schedule.cache_before(op.result)
    exposed = Candidate(Subgraph.of(function), candidate.sizes, candidate.device)
    frame = product_frame(exposed)
    assert isinstance(frame, ProductFrame), frame
    return exposed, frame


def tile_sums(
    tiler: Tiler, tiling: Tiling, instruction: ParallelType | None, by_band: bool = False
) -> int:
    """Arranges a contraction whose tiles are dealt out. Returns the position behind its steps.

    With `by_band`, a band of rows finishes a step before the next starts, and counts as a step.
    """
    op = tiler.tensor.owner
    assert isinstance(op, ContractOp)
    outer = tiling.outer | {"terms": ParallelType.SERIAL}
    if instruction is None:
        tiling.spread(tiler)
        inner = tiling.in_registers(ParallelType.SERIAL)
        tiler.arrange(
            outer | {"k": ParallelType.SERIAL} | {n: inner[n] for n in inner if n not in outer}
        )
        return tiler.after("terms")
    tiler.split("k", term=SUM_BYTES // op.operand_type().dtype.itemsize)
    tiler.split("m", height=tiling.warps * WARP_ROWS)
    tiler.split("n", width=min(tiling.columns, INSTRUCTIONS[instruction].max_columns))
    unrolled = ("m", "k", "n") if by_band else ("k", "m", "n")
    tile = dict.fromkeys(("height", "width", "term"), ParallelType.SERIAL)
    tiler.arrange(outer | dict.fromkeys(unrolled, ParallelType.UNROLL) | tile)
    if by_band:
        schedule.parallelize(tiler.tensor, tiler.names.index("m"), ParallelType.SERIAL)
    tiler.move_unnamed_before("k")
    schedule.use_instruction(tiler.tensor, instruction)
    return tiler.after("m") if by_band else tiler.after_all(list(outer))


def add_blocks(product: Product, tiling: Tiling, candidate: Candidate) -> dict[SSAValue, int]:
    """Schedules the reduction that scales and adds blocks. Returns the positions to inline at."""
    assert product.total is not None
    total, axes = product.total
    positions: dict[SSAValue, int] = {}
    scales = find_loads(candidate.fusion, {total.op: axes})
    caches = [
        (schedule.cache_after(s.tensor, s.users), Axes(*s.walk))
        for s in scales
        if s.walk[-1] and any(s.walk[:3])
    ]
    for tensor, own in (*caches, (total.op.result, axes)):
        tiler = tiling.cut(tensor, own)
        tiling.cut_terms(tiler, 1)
        tiling.deal(tiler)
        tiling.spread(tiler)
        loops = tiling.in_registers(ParallelType.SERIAL)
        tiler.arrange(tiling.outer | dict.fromkeys(("terms", "band"), ParallelType.SERIAL) | loops)
        positions[tensor] = tiler.after("tile" if tensor is total.op.result else "terms")
    return positions


def has_terms_inside(product: Product, position: int, candidate: Candidate) -> bool:
    """Returns whether what an operand is read from has the terms innermost in memory."""
    own = product.axes.rows if position == product.left else product.axes.columns
    stage = next(stage for stage in candidate.stages if stage.op is product.op)
    terms = bases([product.axes.terms] if product.axes.terms else [])
    spanned = [axis.position for axis in (*bases([own] if own else []), *terms)]
    for read in stage.reads:
        if not any(read.axes[n].is_broadcast for n in spanned):
            return [axis for axis in read_order(stage, read) if axis.position in spanned][
                -1
            ] in terms
    return True
