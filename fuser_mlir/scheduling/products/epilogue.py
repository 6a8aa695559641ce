"""Schedules what a kernel computes from the sums that its threads hold in registers."""

from collections.abc import Collection, Sequence

from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import (
    ReduceOp,
    TensorOp,
    domain_of,
    type_of,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.loads import Load
from fuser_mlir.scheduling.common.partial_results import finish_partials
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.products.epilogue_values import run_values, shared_values
from fuser_mlir.scheduling.products.frame import ProductFrame
from fuser_mlir.scheduling.products.product_axes import Axes, Product
from fuser_mlir.scheduling.products.shared_tiles import LINE_BYTES, allocate_panels
from fuser_mlir.scheduling.products.tiling import Tiling
from fuser_mlir.target.device import BULK_COPY_GRANULE
from fuser_mlir.target.instructions import PAIR, QUAD, SUM_BYTES

_MIN_SHARED_INSTRUCTIONS = 4


class Epilogue:
    """`positions` collects how far each new or scheduled tensor is to be inlined."""

    def __init__(self, frame: ProductFrame, candidate: Candidate, tiling: Tiling) -> None:
        self.frame, self.candidate = frame, candidate
        self.tiling = (
            tiling.in_runs(frame.run, frame.extent("columns").offset) if frame.run > 1 else tiling
        )
        self.positions: dict[SSAValue, int] = {}
        self.partials: list[TensorOp] = []
        self._per_tile = list(tiling.per_tile)
        self._per_slab = [*tiling.outer, "warp", "slab", "band"]

    def schedule(self, staged: Collection[Stage], slots: int, early: Sequence[Load]) -> None:
        """The `early` loads start before the products, and each staged output has `slots` slabs."""
        for load in early:
            tiler = self._spread(schedule.cache_after(load.tensor, load.users), Axes(*load.walk))
            self.positions[tiler.tensor] = tiler.after_all(self._per_tile)
        least = 0 if staged else _MIN_SHARED_INSTRUCTIONS  # a sum then dies with its slab
        shared = shared_values(self.frame, least)
        for op, axes in (shared | run_values(self.frame, self.candidate.fusion)).items():
            self.positions[op.result] = self._spread(op.result, axes).after_all(self._per_slab)
        for short in self.frame.short_products:
            self._multiply_by_slab(short)
        for stage, axes in self.frame.epilogue.items():
            if stage in self.frame.run_reductions:
                tiler = self._spread(stage.op.result, axes, ParallelType.SERIAL)
                self.positions[tiler.tensor] = tiler.after_all(self._per_slab)
            elif isinstance(stage.op, ReduceOp):
                self._leave_partials(
                    stage.op, axes, is_alone=not shared and not self.frame.short_products
                )
            elif stage in staged and self._line_bytes(stage.op.result, axes) >= BULK_COPY_GRANULE:
                self._store_by_slab(stage.op.result, axes, slots)
            else:
                self._spread(stage.op.result, axes)

    def finish(self) -> None:
        schedule.inline(self.positions)
        if self.partials:
            outputs = [stage.op.result for stage in self.frame.tail]
            finish_partials(self.candidate, self.partials, outputs)

    def _spread(
        self, tensor: SSAValue, axes: Axes, lanes: ParallelType = ParallelType.VECTORIZE
    ) -> Tiler:
        tiler = self.tiling.cut(tensor, axes)
        self.tiling.deal(tiler)
        self.tiling.spread(tiler)
        tiler.arrange(self.tiling.in_registers(lanes))
        return tiler

    def _multiply_by_slab(self, product: Product) -> None:
        """The fragments come straight from global memory."""
        tiler = self.tiling.cut(product.op.result, product.axes)
        self.tiling.deal(tiler)
        self.tiling.spread(tiler)
        tiler.split("terms", term=SUM_BYTES // product.op.operand_type().dtype.itemsize)
        loops = self.tiling.in_registers()
        outer = {
            name: kind for name, kind in loops.items() if name not in ("octet", "half", "pair")
        }
        unrolled = dict.fromkeys(("terms", "octet"), ParallelType.UNROLL)
        tiler.arrange(outer | unrolled | dict.fromkeys(("half", "pair", "term"), ParallelType.MMA))
        tiler.move_unnamed_before("half")
        self.positions[tiler.tensor] = tiler.after_all(self._per_slab)

    def _line_bytes(self, output: SSAValue, axes: Axes) -> int:
        """Returns the bytes in a row of a slab."""
        return self.tiling.slab // self.frame.grain(axes) * type_of(output).dtype.itemsize

    def _store_by_slab(self, output: SSAValue, axes: Axes, slots: int) -> None:
        """Each warp fills slabs of its own, so it waits for no other warp."""
        tiling, (slab, copy) = self.tiling, schedule.cache_before(output)
        tilers = [tiling.cut(tensor, axes) for tensor in (slab, copy)]
        for tiler in tilers:
            tiling.deal(tiler)
            tiling.cut_slabs(tiler)
            if self._line_bytes(output, axes) > LINE_BYTES:
                tiler.rename("element", "panel")
                tiler.split("panel", element=LINE_BYTES // type_of(output).dtype.itemsize)
        loops = tiling.in_registers()
        by_slab = {name: loops[name] for name in self._per_slab} | {"panel": ParallelType.UNROLL}
        filled, stored = tilers
        stored.arrange(by_slab | dict.fromkeys(("line", "element"), ParallelType.BULK))
        allocate_panels(filled, "line", "element")
        filled.split("line", row=8)
        filled.split("element", pair=PAIR // self.frame.grain(axes), quad=QUAD)
        filled.rename("line", "half")
        filled.rename("element", "octet")
        if type_of(output).dtype.is_half_width_float and "pair" in filled.names:  # a lane's word
            loops = {**loops, **dict.fromkeys(("octet", "half", "pair"), ParallelType.MATRIX)}
        filled.arrange(by_slab | loops)
        schedule.circular_buffer(slab, slots)
        self.positions[slab] = filled.after_all(self._per_slab)

    def _leave_partials(self, op: ReduceOp, axes: Axes, is_alone: bool) -> None:
        """Reduces a warp's part of each tile into a workspace, so that warps need not meet.

        A reduction with loops of its own tests its bounds once, for the tiles that have no holes.
        """
        tiler = self.tiling.cut(op.result, axes)
        self.tiling.spread(tiler)
        loop, loops = domain_of(op.result).loop, self.tiling.in_registers(ParallelType.SERIAL)
        within = tiler.positions([name for name in loops if name != "warp"])
        partial = schedule.rfactor(op.result, [n for n in within if loop[n].is_reduction])
        tiler.tensor = partial.result
        self.tiling.deal(tiler)
        tiler.arrange(loops | {"slab": ParallelType.UNROLL} if is_alone else loops)
        self.partials += store_partials(partial)
        self.positions[partial.result] = tiler.after_all(self._per_tile)


def store_partials(partial: TensorOp) -> list[TensorOp]:
    """Copies an rfactor's results to workspaces, with the axes that are yet to be reduced first."""
    total = users_of(partial.result)[0]
    assert isinstance(total, ReduceOp)
    schedule.cache_before(partial.result)
    copies = [operand.owner for operand in total.operands if isinstance(operand.owner, TensorOp)]
    for copy in copies:
        pairs = sorted(
            zip(copy.type.logical, total.type.logical, strict=True),
            key=lambda p: not p[1].is_reduction,
        )
        schedule.set_allocation(copy.result, [axis for axis, _ in pairs])
        schedule.set_memory(copy.result, MemoryType.WORKSPACE)
    return copies
