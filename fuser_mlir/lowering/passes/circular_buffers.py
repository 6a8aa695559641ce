"""A loop with a circular buffer prefetches for iteration `i + depth - 1`, then works on `i`.

    for i < N:                     fetch(0)
      fetch(i)            ->       for i < N:
      work(i)                        if i + 1 < N: fetch(i + 1)
                                     work(i)

Shared memory holds iteration `i` in slot `i % depth`. Registers have no run-time addresses, so
each slot is a buffer of its own, and every iteration moves the contents up by one.

A fetch takes along the stages in the loop that keep values in registers for it alone.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile

from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.axes.verify import MAX_VECTOR_LANES
from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr, symbol
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel, KernelPass, accesses_of, enclosing_loops
from fuser_mlir.lowering.kernel_edits import (
    clone_only,
    erase,
    move_ops,
    needed_for,
    substitute_counters,
)
from fuser_mlir.lowering.passes.async_copies import is_filled_asynchronously
from fuser_mlir.lowering.passes.copy_groups import CopyGroups, await_at_once
from fuser_mlir.lowering.passes.store_buffers import feeds_bulk_stores, rotate_store_buffer
from fuser_mlir.lowering.value_types import dtype_of, memory_of


class _Ring:
    """A ring is one circular buffer, with the loop in which it is prefetched."""

    def __init__(
        self,
        kernel: Kernel,
        declaration: loop.BufferOp,
        outer: loop.ForOp,
        depth: int,
        groups: CopyGroups | None,
    ) -> None:
        self.groups = groups
        self.kernel, self.declaration, self.outer, self.depth = kernel, declaration, outer, depth
        self.buffer, self.counter = declaration.buffer, symbol(outer.counter.data)
        filled = _fetched_buffers(self.buffer, outer)
        fetching = needed_for(outer.body, lambda op: _fills(op, filled))
        self._fetch_loop = clone_only(outer, {declaration, *fetching}, copies := {})
        self._fetched = copies[self.buffer]
        working = needed_for(outer.body, lambda op: not _fills(op, filled))
        for op in reversed(ops_within(outer.body, Operation)):
            if op not in working:
                erase(op)
        self._prologue = Builder.ahead_of(outer)
        declaration.detach()
        (groups.builder(0) if groups else self._prologue).add(declaration)
        self._top = Builder(Block())
        self._inner_counters = {op.counter.data for op in ops_within(self._fetch_loop, loop.ForOp)}
        self._drop_loop_axis(declaration, self._fetched)
        for helper in ops_within(self._fetch_loop, loop.BufferOp):
            if helper.buffer is not self._fetched:
                self._drop_loop_axis(helper)

    def build(self) -> None:
        if memory_of(self.buffer) is MemoryType.LOCAL:
            self._rotate_registers()
        else:
            self._cycle_shared_memory()
        self._fetch_loop.erase()
        assert self.outer.body.first_op is not None
        move_ops(self._top.block, self.outer.body.first_op)

    def _rotate_registers(self) -> None:
        slots = [self.buffer]
        for _ in range(1, self.depth):
            slots.append(self._prologue.add(self.declaration.clone()).buffer)
            with self._each_element(self._prologue) as indices:  # holes are moved like the rest
                self._prologue.store(
                    self._prologue.constant(0, dtype_of(slots[-1])), slots[-1], indices
                )
        for iteration, slot in enumerate(slots[1:]):
            self._prefetch(self._prologue, self.outer.first + iteration, slot)
        for target, source in zip(slots, slots[1:], strict=False):
            with self._each_element(self._top) as indices:
                self._top.store(self._top.load(source, indices), target, indices)
        self._prefetch(self._top, self.counter + (self.depth - 1), slots[-1])

    def _cycle_shared_memory(self) -> None:
        declaration, slot = self.declaration, self.counter % self.depth
        declaration.update(
            shape=(expr(self.depth), *declaration.shape.data), at=(ZERO, *declaration.at.data)
        )
        for access in (*accesses_of(self.buffer), *accesses_of(self._fetched)):
            access.update(at=(slot, *access.at.data))
        if marks := [op for op in ops_within(self.outer, loop.PhaseOp) if op.buffer is self.buffer]:
            for mark in marks:  # one group of bulk loads fills a slot, whatever loops lie within
                erase(mark)
            self._fetch_loop.body.add_op(loop.CommitOp.of([self._fetched], slot=slot))
        for iteration in range(self.depth - 1):
            builder = self.groups.builder(iteration) if self.groups else self._prologue
            self._prefetch(builder, self.outer.first + iteration, self.buffer)
        self._prefetch(self._top, self.counter + (self.depth - 1), self.buffer)
        if marks:
            self._top.add(loop.WaitOp.of([self.buffer], slot=slot))

    def _drop_loop_axis(self, declaration: loop.BufferOp, *copies: SSAValue) -> None:
        """The slots take the place of the axis that the loop walks."""
        kept = [axis for axis, index in enumerate(declaration.at.data) if index != self.counter]

        def without(indices: Sequence[Expr]) -> tuple[Expr, ...]:
            return tuple(indices[axis] for axis in kept)

        declaration.update(shape=without(declaration.shape.data), at=without(declaration.at.data))
        for access in (a for buffer in (declaration.buffer, *copies) for a in accesses_of(buffer)):
            access.update(at=without(access.at.data))

    def _prefetch(self, builder: Builder, iteration: Expr, target: SSAValue) -> None:
        exists = self.kernel.facts.undecided([less(iteration, self.outer.below.data)])
        if exists and self.kernel.facts.decide(exists[0]) is False:
            return
        copy = self._fetch_loop.clone(values := {})
        substitute_counters(copy, {self.outer.counter.data: iteration})
        (fetched := values[self._fetched]).replace_all_uses_with(target)
        erase(next(op for op in ops_within(copy, loop.BufferOp) if op.buffer is fetched))
        (Builder(builder.branch(exists).then.block) if exists else builder).add(copy)
        move_ops(copy.body, copy)
        erase(copy)

    @contextmanager
    def _each_element(self, builder: Builder) -> Iterator[list[Expr]]:
        """Loops over one slot. The innermost is a vector, so that 16-bit values move in pairs."""
        shape, indices = self.declaration.shape.data, list(self.declaration.at.data)
        free = [
            axis
            for axis, index in enumerate(indices)
            if index == 0 or index.name in self._inner_counters
        ]
        free.sort(key=lambda axis: shape[axis] != 1)
        with ExitStack() as loops:
            for axis in free:
                indices[axis] = self.kernel.counter(shape[axis])
                is_vector = axis == free[-1] and 1 < (shape[axis].constant or 0) <= MAX_VECTOR_LANES
                kind = ParallelType.VECTORIZE if is_vector else ParallelType.SERIAL
                loops.enter_context(builder.loop(indices[axis], shape[axis], kind))
            yield indices


def _fills(op: Operation, buffers: Collection[SSAValue]) -> bool:
    return isinstance(op, loop.StoreOp) and op.buffer in buffers


def _fetched_buffers(buffer: SSAValue, outer: loop.ForOp) -> set[SSAValue]:
    """Returns the buffer, and all that the loop writes on the way to it."""
    targets = [store.buffer for store in ops_within(outer, loop.StoreOp)]
    written, found = set(dropwhile(lambda each: each is not buffer, reversed(targets))), {buffer}
    while True:
        needed = needed_for(outer.body, partial(_fills, buffers=found))
        read = {op.buffer for op in needed if isinstance(op, loop.LoadOp)}
        if (read & written) <= found:
            return found
        found |= read & written


def _can_fetch_ahead(buffer: SSAValue, outer: loop.ForOp) -> bool:
    """A fetch can take along only such registers as nothing else in the loop uses."""
    filled = _fetched_buffers(buffer, outer)
    if not (helpers := filled - {buffer}):
        return True
    working = needed_for(outer.body, lambda op: not _fills(op, filled))
    return all(
        isinstance(declaration := helper.owner, loop.BufferOp)
        and memory_of(helper) is MemoryType.LOCAL
        and outer.is_ancestor(declaration)
        and declaration not in working
        and declaration.copies is None
        for helper in helpers
    )


def _serial_loop(declaration: loop.BufferOp) -> loop.ForOp | None:
    loops = enclosing_loops(declaration)
    return next((op for op in loops if op.parallel_type is ParallelType.SERIAL), None)


def _least_depth(declarations: Sequence[loop.BufferOp], outer: loop.ForOp) -> int:
    own = (op for op in declarations if _serial_loop(op) is outer)
    return min(op.copies.data for op in own if op.copies and is_filled_asynchronously(op.buffer))


@dataclass(frozen=True)
class CircularBuffersPass(KernelPass):
    """Fill circular buffers ahead of the iterations that read them."""

    name = "circular-buffers"

    def run(self, kernel: Kernel) -> None:
        circular = [op for op in kernel.ops(loop.BufferOp) if op.copies]
        groups: dict[loop.ForOp, CopyGroups] = {}
        # Each fetch goes to the top of its loop, so the last one has to go first.
        for declaration in reversed(circular):
            assert declaration.copies is not None
            depth, buffer, outer = (
                declaration.copies.data,
                declaration.buffer,
                _serial_loop(declaration),
            )
            is_async, feeds_stores = (
                is_filled_asynchronously(buffer),
                feeds_bulk_stores(declaration),
            )
            # A loop of one iteration is not emitted, so `outer` may be another, or none.
            if outer and buffer.first_use and not feeds_stores and _can_fetch_ahead(buffer, outer):
                if is_async and outer not in groups:
                    groups[outer] = CopyGroups(outer, _least_depth(circular, outer))
                declaration.update(copies=None)
                _Ring(
                    kernel, declaration, outer, depth, groups[outer] if is_async else None
                ).build()
                continue
            declaration.update(copies=None)
            if is_async:
                await_at_once(declaration)
            if feeds_stores:
                rotate_store_buffer(kernel, declaration, depth)
