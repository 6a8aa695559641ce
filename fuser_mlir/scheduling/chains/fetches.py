"""Finds what a producer warp can fetch for a chain, and schedules the tile copies."""

from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.chains.frame import ChainFrame
from fuser_mlir.scheduling.chains.tiling import ChainTiling
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.loads import Load, find_loads
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.products.layouts import contiguous_axis
from fuser_mlir.scheduling.products.product_axes import Axes
from fuser_mlir.scheduling.products.shared_tiles import LINE_BYTES, allocate_panels, panel_width

_NARROWEST_PANEL = 32


class Fetch(NamedTuple):
    """The `columns` of its axes are the keys, and its `terms` are the width of a head."""

    tensor: SSAValue
    axes: Axes

    def order(self, candidate: Candidate) -> list[str] | None:
        """Names the axes of a tile from the outer to the inner one, if a tile copy can move it."""
        named = {"k": self.axes.terms, "n": self.axes.columns, "m": self.axes.rows}
        present = {name: axis for name, axis in named.items() if axis}
        inner = contiguous_axis(self.tensor, list(present.values()), candidate)
        return inner and sorted(present, key=lambda name: present[name] == inner)

    def tile_bytes(self, rows: int, keys: int, candidate: Candidate) -> int:
        width = padded_width(self.axes.terms, candidate) if self.axes.terms else 1
        elements = (rows if self.axes.rows else 1) * (keys if self.axes.columns else 1) * width
        return elements * type_of(self.tensor).dtype.itemsize


Fetches = dict[Fetch, list[TensorOp]]
"""Each tensor comes with the ops that read it."""


def padded_width(axis: IterDomain | None, candidate: Candidate) -> int:
    assert axis is not None
    return ceil_div(candidate.sizes.fix(axis.extent), _NARROWEST_PANEL) * _NARROWEST_PANEL


def operands_of(frame: ChainFrame) -> Fetches:
    users: Fetches = {}
    for first in frame.firsts:
        for n in (0, 1):
            users.setdefault(Fetch(first.op.operands[n], first.operand_axes(n)), []).append(
                first.op
            )
    for second in frame.seconds:
        batch, _, width, keys, _ = second.operand_axes(1 - second.left)
        operand = Fetch(second.op.operands[1 - second.left], Axes(batch, None, keys, width))
        users.setdefault(operand, []).append(second.op)
    return users


def loads_of(frame: ChainFrame, candidate: Candidate) -> list[Load]:
    """Returns the inputs of the math on the scores, such as a bias or a saved log-sum-exp."""
    walks = {op: axes[:3] for op, axes in frame.on_scores.items()}
    loads = find_loads(candidate.fusion, walks, batched=True)
    products = set(candidate.fusion.products)
    return [load for load in loads if products.isdisjoint(load.users)]


def streamed_loads(loads: list[Load], keys: int, candidate: Candidate) -> Fetches:
    """Returns those that change with the keys, and whose tiles fill whole lines."""
    tiled = (load for load in loads if load.walk[2] and has_tiles(load))
    fetches = {Fetch(load.tensor, Axes(*load.walk)): load.users for load in tiled}
    return {
        fetch: users
        for fetch, users in fetches.items()
        if fetch.tile_bytes(1, keys, candidate) % LINE_BYTES == 0 and fetch.order(candidate)
    }


def has_tiles(load: Load) -> bool:
    """Returns whether a cache would have an axis by which to share the loop over the tiles."""
    return any(load.walk[:2]) or any(axis.is_broadcast for axis in type_of(load.tensor).visible)


def schedule_fetch(
    fetch: Fetch, users: list[TensorOp], tiling: ChainTiling, depth: int, candidate: Candidate
) -> dict[SSAValue, int]:
    """Returns the position at which to inline the cache."""
    order, cache = fetch.order(candidate), schedule.cache_after(fetch.tensor, users)
    assert order is not None and isinstance(copy := cache.owner, TensorOp)
    copy.detach()  # the producer then fetches the tiles in the order in which they are needed
    Rewriter.insert_op(copy, InsertPoint.before(min(users, key=candidate.fusion.ops.index)))
    tiler, extents = tiling.cut(cache, fetch.axes), {"m": tiling.rows, "n": tiling.columns}
    if fetch.axes.terms:
        extents["k"] = padded_width(fetch.axes.terms, candidate)
        tiling.cut_terms(tiler, extents["k"])
    if len(order) == 1:
        tiler.allocate_in_shared_memory()
    else:
        line, inner = order
        tiler.split(inner, element=panel_width(extents[inner], type_of(cache).dtype.itemsize))
        tiler.rename(inner, "panel")
        allocate_panels(tiler, line, "element")
        order = [line, "element"]
    tiling.deal(tiler)
    within = {"terms": ParallelType.SERIAL, "panel": ParallelType.UNROLL}
    tiler.arrange(tiling.outer | within | dict.fromkeys(order, ParallelType.BULK))
    schedule.circular_buffer(cache, depth, specialized=True)
    return {cache: tiler.after_all(list(tiling.outer))}
