"""Schedules what a kernel computes from the sums that its threads hold in registers."""

from collections.abc import Collection, Sequence

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import ReadMap
from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    CastOp,
    CopyOp,
    ElementwiseOp,
    ReduceOp,
    TensorOp,
    ViewOp,
    domain_of,
    type_of,
)
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.loads import Load, find_loads, is_whole
from fuser_mlir.scheduling.common.partial_results import finish_partials
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.products.frame import Axes, Product, ProductFrame
from fuser_mlir.scheduling.products.layouts import contiguous_axis
from fuser_mlir.scheduling.products.shared_tiles import allocate_panels
from fuser_mlir.scheduling.products.tiling import Tiling
from fuser_mlir.target.device import BULK_COPY_GRANULE
from fuser_mlir.target.instructions import SUM_BYTES, WARP_ROWS

_MIN_SHARED_INSTRUCTIONS = 4


def staged_outputs(frame: ProductFrame, candidate: Candidate) -> list[Stage]:
    """Returns the outputs that go through shared memory. A quad's wider ones fill a sector."""
    return [
        stage
        for stage, (_, rows, columns, *_) in frame.epilogue.items()
        if stage not in frame.reductions
        and stage.op.type.dtype.itemsize <= 2
        and rows
        and columns
        and contiguous_axis(stage.op.result, [columns, rows], candidate) == columns
        and candidate.sizes.holds(
            equal(columns.extent * stage.op.type.dtype.itemsize % BULK_COPY_GRANULE, 0)
        )
    ]


def epilogue_loads(frame: ProductFrame, fusion: Subgraph) -> list[Load]:
    walks = {s.op: axes[:3] for s, axes in frame.epilogue.items() if s.op not in fusion.products}
    loads = find_loads(fusion, walks)
    return [
        load for load in loads if load.tensor.owner not in fusion.products and any(load.walk[1:])
    ]


def shared_values(frame: ProductFrame, least: int) -> dict[TensorOp, Axes]:
    """Returns the last ops that all the epilogue's stages compute, from `least` instructions on."""
    users: dict[TensorOp, list[tuple[Stage, Axes]]] = {}
    for stage, axes in frame.epilogue.items() if frame.period == 1 else ():
        for op, terms in stage.evaluations[1:]:
            carry = ReadMap(stage.domain.logical, terms).carry
            own = Axes(*(axis and canonical(carry(axis)) for axis in axes))
            if all(a is None or is_whole(a, a.extent) for a in own):
                users.setdefault(op, []).append((stage, own))
    everywhere = {
        op: uses[0][1] for op, uses in users.items() if len(uses) == len(frame.epilogue) > 1
    }
    if sum(map(instructions, everywhere)) < least:
        return {}

    def is_needed_further(op: TensorOp) -> bool:
        """Casts and views cost nothing, and are better left to each stage."""
        users = (use.operation for use in op.result.uses)
        return any(
            user not in everywhere
            or (isinstance(user, CastOp | CopyOp | ViewOp) and is_needed_further(user))
            for user in users
        )

    return {
        op: axes
        for op, axes in everywhere.items()
        if isinstance(op, ElementwiseOp) and is_needed_further(op)
    }


def is_matrix(load: Load) -> bool:
    return all(load.walk[1:])


class Epilogue:
    """`positions` collects how far each new or scheduled tensor is to be inlined."""

    def __init__(self, frame: ProductFrame, candidate: Candidate, tiling: Tiling) -> None:
        self.frame, self.candidate, self.tiling = frame, candidate, tiling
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
        for op, axes in shared.items():
            self.positions[op.result] = self._spread(op.result, axes).after_all(self._per_slab)
        for product in self.frame.short_products:
            self._multiply_by_slab(product)
        for stage, axes in self.frame.epilogue.items():
            if isinstance(stage.op, ReduceOp):
                self._leave_partials(
                    stage.op, axes, is_alone=not shared and not self.frame.short_products
                )
            elif stage in staged:
                self._store_by_slab(stage.op.result, axes, slots)
            else:
                self._spread(stage.op.result, axes)

    def finish(self) -> None:
        schedule.inline(self.positions)
        if self.partials:
            outputs = [stage.op.result for stage in self.frame.tail]
            finish_partials(self.candidate, self.partials, outputs)

    def _spread(self, tensor: SSAValue, axes: Axes) -> Tiler:
        tiler = self.tiling.cut(tensor, axes)
        self.tiling.deal(tiler)
        self.tiling.spread(tiler)
        tiler.arrange(self.tiling.in_registers())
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

    def _store_by_slab(self, output: SSAValue, axes: Axes, slots: int) -> None:
        """Each warp fills slabs of its own, so it waits for no other warp."""
        tiling, (slab, copy) = self.tiling, schedule.cache_before(output)
        tilers = [tiling.cut(tensor, axes) for tensor in (slab, copy)]
        for tiler in tilers:
            tiling.deal(tiler)
            tiler.split("m", line=WARP_ROWS, warp=tiling.warps)
            tiler.split("n", element=tiling.slab)
            tiler.rename("m", "band")
            tiler.rename("n", "slab")
        loops = tiling.in_registers()
        by_slab = {name: loops[name] for name in self._per_slab}
        filled, stored = tilers
        stored.arrange(by_slab | dict.fromkeys(("line", "element"), ParallelType.BULK))
        allocate_panels(filled, "line", "element")
        filled.split("line", row=8)
        filled.split("element", pair=2, quad=4)
        filled.rename("line", "half")
        filled.rename("element", "octet")
        if type_of(output).dtype.is_half_width_float:  # a pair is a lane's part of a matrix
            loops = {**loops, **dict.fromkeys(("octet", "half", "pair"), ParallelType.MATRIX)}
        filled.arrange(loops)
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
    total = next(iter(partial.result.uses)).operation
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
