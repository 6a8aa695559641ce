"""Lets all threads of a block bring the tiles of a product's operands to shared memory.

An operand in memory arrives by `cp.async`, several steps ahead. For one that is computed, what it
is computed from is loaded into registers one step ahead, and so travels during the multiplications.
"""

from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import TensorOp, domain_of, type_of
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.expr import ONE
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.loads import Load, find_loads
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.products.frame import ProductFrame, product_frame
from fuser_mlir.scheduling.products.layouts import contiguous_axis, views_of
from fuser_mlir.scheduling.products.product_axes import Axes
from fuser_mlir.scheduling.products.sums import has_terms_inside
from fuser_mlir.scheduling.products.tiling import THREADS, Tiling
from fuser_mlir.target.device import VECTOR_BYTES
from fuser_mlir.target.instructions import QUAD, ROWS

_WORD = 4
_MAX_PREFETCHED = 2
"""The registers have room for so many times the bytes of a tile."""


class StagedOperand(NamedTuple):
    tensor: SSAValue
    axes: Axes
    readers: list[TensorOp]
    has_terms_inside: bool
    is_in_memory: bool
    """Its lines then start at multiples of 16 bytes."""
    sources: list[Load]
    """These inputs, which it is computed from, are worth loading ahead."""

    def shared_bytes(self, rows: int, columns: int, depth: int, stages: int) -> int:
        own = rows if self.axes.rows else columns
        lines, length = (own, depth) if self.has_terms_inside else (depth, own)
        tile = lines * (length * type_of(self.tensor).dtype.itemsize + VECTOR_BYTES)
        return tile * (stages if self.is_in_memory else 1)


def staged_operands(candidate: Candidate) -> list[StagedOperand]:
    """Ask for this through `candidate.analysis`."""
    frame, found = candidate.analysis(product_frame), dict[tuple[SSAValue, Axes], StagedOperand]()
    assert isinstance(frame, ProductFrame)
    for product in frame.products:
        for position, tensor in enumerate(product.op.operands[:2]):
            axes = product.operand_axes(position)
            own = axes.rows or axes.columns
            if not (own and axes.terms) or product.op.operands[0] is product.op.operands[1]:
                continue
            if (tensor, axes) not in found:
                inner = contiguous_axis(tensor, (axes.terms, own), candidate)
                is_inside = has_terms_inside(product, position, candidate)
                is_inside = inner == axes.terms if inner else is_inside
                found[tensor, axes] = StagedOperand(tensor, axes, [], is_inside, bool(inner), [])
            found[tensor, axes].readers.append(product.op)
    if computed := [operand for operand in found.values() if not operand.is_in_memory]:
        loads = find_loads(candidate.fusion, {each.op: each.axes for each in frame.products})
        for operand in computed:
            room = _MAX_PREFETCHED * type_of(operand.tensor).dtype.itemsize
            for load in (load for load in loads if _is_source(load, operand, candidate)):
                if (room := room - type_of(load.tensor).dtype.itemsize) >= 0:
                    operand.sources.append(load)
    return list(found.values())


def _is_source(load: Load, operand: StagedOperand, candidate: Candidate) -> bool:
    """Narrow elements must come in whole words, or a thread would wait for them to pack them."""
    axes = Axes(*load.walk)
    own = axes.rows if operand.axes.rows else axes.columns
    if not (own and axes.terms) or load.readers != set(operand.readers):
        return False
    views = views_of(load.tensor, candidate, _WORD)
    itemsize, sizes = type_of(load.tensor).dtype.itemsize, candidate.sizes
    return views is not None and all(
        sizes.are_equal(step, ONE) or sizes.is_multiple(step * itemsize, _WORD)
        for view in views
        for step in view.strides
    )


def stage_operand(
    operand: StagedOperand, tiling: Tiling, depth: int, stages: int
) -> dict[SSAValue, int]:
    """Returns the positions to inline at. Padding spreads a tile's lines over the banks."""
    cache = schedule.cache_after(operand.tensor, operand.readers)
    own = "m" if operand.axes.rows else "n"
    box = (own, "k") if operand.has_terms_inside else ("k", own)
    lanes = VECTOR_BYTES // type_of(cache).dtype.itemsize

    def cut(tensor: SSAValue, axes: Axes) -> Tiler:
        tiler = tiling.cut(tensor, axes)
        tiling.cut_terms(tiler, depth)
        return tiler

    def spread(tiler: Tiler, vector: ParallelType) -> int:
        tiling.deal(tiler)
        tiler.split(box[1], lane=lanes)
        flat = tiler.merge(*box)
        tiler.split(flat, quad=QUAD, row=ROWS, warp=tiling.warps)
        loops = {"terms": ParallelType.SERIAL, flat: ParallelType.UNROLL}
        tiler.arrange(tiling.outer | loops | THREADS | {"lane": vector})
        return tiler.after("terms")

    tiler = cut(cache, operand.axes)
    loop, last = domain_of(cache).loop, tiler.positions(box)
    schedule.set_memory(cache, MemoryType.SHARED)
    schedule.set_allocation(
        cache, [*(a for n, a in enumerate(loop) if n not in last), *(loop[n] for n in last)]
    )
    schedule.resize(cache, -1, 0, lanes, allocation=True)
    is_copied = operand.is_in_memory and stages > 1
    positions = {cache: spread(tiler, ParallelType.ASYNC if is_copied else ParallelType.VECTORIZE)}
    if is_copied:
        schedule.circular_buffer(cache, stages)
    elif stages > 1 and isinstance(copy := cache.owner, TensorOp):
        for load in operand.sources:
            users = [copy] if load.tensor is operand.tensor else load.users
            held = schedule.cache_after(load.tensor, users)
            positions[held] = spread(cut(held, Axes(*load.walk)), ParallelType.VECTORIZE)
            schedule.circular_buffer(held, 2)
    return positions
