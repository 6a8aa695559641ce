"""Moves the waits for asynchronous products down a loop, as far as their registers allow.

The slots that a product reads are released behind its wait, so the releases move along. A wait at
the end of a loop joins the first one of the next iteration, which keeps the tensor cores fed:

    for k < N:                          for k < N:
      first; wait                         first; wait
      math                        ->      if k > 0: arrive at empty(held)
      second; wait                        math
      arrive at empty(slot)               second; held = slot
                                        wait; arrive at empty(held)
"""

from collections.abc import Sequence

from xdsl.dialects import gpu, memref
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.symbolic.conditions import Condition, less
from fuser_mlir.domain.symbolic.expr import ZERO, symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.lowering.value_types import dtype_of, lanes_of, memory_of

_MAX_HELD_BYTES = 200 * 4
"""With more registers in flight at once, ptxas would run the products one after another."""


def defer_waits(outer: loop.ForOp) -> None:
    waits = [op for op in outer.body.ops if isinstance(op, nv.WgmmaWaitOp)]
    if len(waits) < 2 or any(wait.pending.data for wait in waits):
        return
    for wait, following in zip(waits, waits[1:], strict=False):
        between = _ops_from(wait.next_op, following)
        if all(_can_pass(op, wait.operands) for op in between):
            for op in reversed([op for op in between if _is_release(op)]):
                op.detach()
                Builder(outer.body, following.next_op).add(op)
            _join(wait, following)
    first, *_, last = (*(kept := [wait for wait in waits if wait.parent]), kept[-1])
    between = [*_ops_from(last.next_op, None), *_ops_from(outer.body.first_op, first)]
    if _has_room(outer, first, last) and all(_can_pass(op, last.operands) for op in between):
        for declaration in (each.owner for each in last.operands):
            if isinstance(declaration, memref.AllocaOp) and outer.is_ancestor(declaration):
                declaration.detach()
                Builder.ahead_of(outer).add(declaration)
        releases = [op for op in _ops_from(last.next_op, None) if isinstance(op, loop.IfOp)]
        finish_after(outer, list(last.operands), list(filter(_is_release, releases)), first.next_op)
        _join(last, first)


def _has_room(outer: loop.ForOp, first: nv.WgmmaWaitOp, last: nv.WgmmaWaitOp) -> bool:
    """If both products read one ring, they hold two of its slots, and a third must be filling."""
    held = sum(
        lanes_of(each) * dtype_of(each).itemsize for each in {*first.operands, *last.operands}
    )
    rings = [lanes_of(op.barriers) for op in ops_within(outer, nv.MBarrierArriveOp)]
    return first is not last and held <= _MAX_HELD_BYTES and rings != [2]


def _ops_from(start: Operation | None, stop: Operation | None) -> list[Operation]:
    ops: list[Operation] = []
    while start is not None and start is not stop:
        ops.append(start)
        start = start.next_op
    return ops


def _is_release(op: Operation) -> bool:
    return isinstance(op, nv.WarpBarrierOp) or bool(ops_within(op, nv.MBarrierArriveOp))


def _can_pass(op: Operation, registers: Sequence[SSAValue]) -> bool:
    """A ring of one slot cannot wait for its release, and shared memory may hold an operand."""
    for inner in ops_within(op, Operation):
        if any(operand in registers for operand in inner.operands):
            return False
        if isinstance(inner, loop.StoreOp) and memory_of(inner.buffer) is MemoryType.SHARED:
            return False
        if isinstance(inner, nv.MBarrierArriveOp):
            if lanes_of(inner.barriers) == 1 or not isinstance(op, loop.IfOp):
                return False
        if isinstance(inner, gpu.BarrierOp | nv.BulkLoadOp | nv.TileLoadOp):
            return False
    return True


def _join(wait: nv.WgmmaWaitOp, other: nv.WgmmaWaitOp) -> None:
    other.operands = list(dict.fromkeys((*other.operands, *wait.operands)))
    erase(wait)


def finish_after(
    outer: loop.ForOp,
    registers: Sequence[SSAValue],
    releases: Sequence[loop.IfOp],
    place: Operation | None = None,
) -> None:
    """Delays releases by one iteration, to `place`. A turn is handed over before the last wait."""
    assert outer.parent is not None
    following = outer.next_op
    while isinstance(following, loop.IfOp) and ops_within(following, nv.NamedArriveOp):
        following = following.next_op
    after = Builder(outer.parent, following)
    after.add(nv.WgmmaWaitOp.of(registers, pending=0))
    for guard in releases:
        (release,), lane = ops_within(guard, nv.MBarrierArriveOp), guard.conditions.data
        held = Builder.ahead_of(outer).add(alloca(DType.I32, MemoryType.LOCAL, 1)).memref
        within = Builder.ahead_of(place or guard)
        if place:
            within.add(nv.WarpBarrierOp.of())
        _release(within, release, held, [*lane, less(outer.first, symbol(outer.counter.data))])
        Builder.ahead_of(guard).store(release.slot, held, [ZERO])
        after.add(nv.WarpBarrierOp.of())
        _release(after, release, held, [*lane, less(outer.first, outer.below.data)])
        erase(guard)


def _release(
    builder: Builder, like: nv.MBarrierArriveOp, held: SSAValue, when: Sequence[Condition]
) -> None:
    guarded = Builder(builder.branch([c for c in when if not c.constant]).then.block)
    guarded.add(nv.MBarrierArriveOp.of([like.barriers, guarded.load(held, [ZERO])]))
