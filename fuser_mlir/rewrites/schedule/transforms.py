"""These primitives change one tensor's domain."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import function_of
from fuser_mlir.dialects.fuser import definition, domain_of, set_domain
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import RESIDENT_BLOCKS
from fuser_mlir.dialects.syntax.attributes import Int
from fuser_mlir.domain.axes.iter_domain import IterDomain, Split
from fuser_mlir.domain.axes.replay import adopt_loop
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType, TensorDomain, dense
from fuser_mlir.domain.axes.verify import MAX_BUFFERS, verify_cover
from fuser_mlir.domain.symbolic.expr import IntLike
from fuser_mlir.errors import ScheduleError

Edit = Callable[[TensorDomain], TensorDomain]


def split(
    tensor: SSAValue, axis: int, factor: IntLike, *, outer: bool = False, allocation: bool = False
) -> None:
    edit_domain(tensor, lambda domain: domain.split(axis, factor, outer), allocation)


def merge(tensor: SSAValue, outer: int, inner: int, *, allocation: bool = False) -> None:
    edit_domain(tensor, lambda domain: domain.merge(outer, inner), allocation)


def reorder(tensor: SSAValue, old_to_new: Mapping[int, int], *, allocation: bool = False) -> None:
    edit_domain(tensor, lambda domain: domain.reorder(old_to_new), allocation)


def resize(
    tensor: SSAValue, axis: int, left: IntLike, right: IntLike, *, allocation: bool = False
) -> None:
    edit_domain(tensor, lambda domain: domain.resize(axis, left, right), allocation)


def fold(tensor: SSAValue, axis: int, *, allocation: bool = False) -> None:
    edit_domain(tensor, lambda domain: domain.fold(axis), allocation)


def swizzle(tensor: SSAValue, row: int, axis: int, *, allocation: bool = False) -> None:
    edit_domain(tensor, lambda domain: domain.swizzle(row, axis), allocation)


def skew(
    tensor: SSAValue, row: int, axis: int, stride: IntLike, width: int, *, allocation: bool = False
) -> None:
    edit_domain(tensor, lambda domain: domain.skew(row, axis, stride, width), allocation)


def parallelize(tensor: SSAValue, axis: int, kind: ParallelType) -> None:
    edit_domain(tensor, lambda domain: domain.parallelize(axis, kind))


def set_loop(tensor: SSAValue, leading: Sequence[IterDomain]) -> None:
    """Starts the loop domain afresh with the given axes. What they do not cover follows."""

    def restart(domain: TensorDomain) -> TensorDomain:
        afresh = adopt_loop(replace(domain, loop=domain.logical, parallel={}, inline=0), leading)
        verify_cover(domain, afresh.loop, domain.logical, "loop")
        return afresh

    edit_domain(tensor, restart)


def set_allocation(tensor: SSAValue, axes: Sequence[IterDomain], contiguous: bool = True) -> None:
    def lay_out(domain: TensorDomain) -> TensorDomain:
        verify_cover(domain, axes, domain.logical, "allocation")
        return domain.with_allocation(axes, dense(axes, contiguous))

    edit_domain(tensor, lay_out)


def set_memory(tensor: SSAValue, memory: MemoryType) -> None:
    def place(domain: TensorDomain) -> TensorDomain:
        if definition(tensor) is None:
            if memory is not MemoryType.GLOBAL:
                raise ScheduleError("an input is in global memory: cache it with cache_after")
            return domain
        return replace(domain, memory=memory)

    edit_domain(tensor, place)


def circular_buffer(tensor: SSAValue, depth: int, specialized: bool = False) -> None:
    """Fetches a cache `depth - 1` iterations ahead in its last inlined serial loop.

    If `specialized`, a warp of its own does that. A buffer that bulk stores read is instead written
    while the stores of the `depth - 1` iterations before are under way.
    """

    def deepen(domain: TensorDomain) -> TensorDomain:
        if definition(tensor) is None:
            raise ScheduleError("an input has no buffer: cache it with cache_after")
        if not 1 <= depth <= MAX_BUFFERS:
            raise ScheduleError(f"a circular buffer has 1 to {MAX_BUFFERS} slots, not {depth}")
        return replace(domain, buffers=depth, specialized=specialized)

    edit_domain(tensor, deepen)


def edit_domain(tensor: SSAValue, edit: Edit, allocation: bool = False) -> None:
    """Applies an edit of the loop domain, to it or to the allocation domain."""
    with blame(tensor):
        domain = domain_of(tensor)
        set_domain(tensor, _edit_allocation(domain, edit) if allocation else edit(domain))


def _edit_allocation(domain: TensorDomain, edit: Edit) -> TensorDomain:
    old = domain.memory_order
    new = edit(replace(domain, loop=old, parallel={}, inline=0)).loop
    flags = dict(zip(old, domain.contiguity, strict=True))

    def contiguous(axis: IterDomain) -> bool:
        if axis in flags:
            return flags[axis] is not False
        if isinstance(axis, Split) and not axis.is_inner:
            return True
        *outer, inner = [source for source in axis.inputs if flags[source] is not None] or [None]
        if any(flags[source] is False for source in outer if source):
            raise ScheduleError(f"cannot merge axis {outer[0]} in memory: it is not contiguous")
        return inner is None or flags[inner] is True

    return domain.with_allocation(new, tuple(dense([axis], contiguous(axis))[0] for axis in new))


def keep_resident(tensor: SSAValue, blocks: int) -> None:
    """Bounds the first kernel's registers, so that a multiprocessor holds so many blocks."""
    function_of(tensor).attributes[RESIDENT_BLOCKS] = Int(blocks)
