"""Reductions across threads: by shuffles in a warp, then through shared memory in a block,
distributed shared memory in a cluster and global memory in a grid.

States always merge in a fixed order, and every thread ends up with the same bits.
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects import gpu
from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import GRID_TYPES, THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import equal, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.lowering.exchange.across_threads import NO_TURNS, Exchange, Slot
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.scalar.combiners import COMBINER_CODE, Lanes, State
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.thread_index import ThreadIndex, linearize, thread_index
from fuser_mlir.lowering.value_types import dtype_of, lanes_of
from fuser_mlir.target.device import WARP

_CLUSTER = ParallelType.CLUSTER
_MANY_FLIPS = 2
"""From this many steps on, a butterfly costs more than a merge of all its lanes at once."""


class Reduction(Exchange):
    """Lowers neighbouring `loop.all_reduce` ops over the same threads, with shared barriers."""

    def __init__(self, kernel: Kernel, ops: Sequence[loop.AllReduceOp]) -> None:
        super().__init__(kernel, ops[0])
        self.ops = ops
        self.first, self.batch = ZERO, 0
        """A round starts at the element `first` and takes `batch` elements, or all if that is 0."""

    def run(self, is_first_in_cluster: bool) -> None:
        slots = (self.group.extent * self.kept.extent).offset
        needed = (
            sum(lanes_of(b) * dtype_of(b).itemsize for op in self.ops for b in op.buffers) * slots
        )
        if needed <= self.kernel.device.shared_bytes // 3 or self.group.extent == 1:
            self._across_block()
        else:  # one element at a time
            everything = self.ops
            for op in everything:
                self.ops, self.batch = [op], 1
                self.first = self.kernel.counter(lanes_of(op.buffers[0]))
                with self.builder.loop(self.first, lanes_of(op.buffers[0])):
                    self._across_block()
            self.ops, self.first, self.batch = everything, ZERO, 0
        if _CLUSTER in self.over:
            self._across_cluster(is_first_in_cluster)
        if not self.over.isdisjoint(GRID_TYPES):
            self._across_grid()

    def _across_block(self) -> None:
        if self.group.extent == 1:
            for op, element in self._elements() if self.flips else ():
                state = self._butterfly(op, self.load(op.buffers, element), self.flips)
                self.store(state, op.buffers, element)
            return
        turn = NO_TURNS if self.batch else self.turn()
        scratch = self._scratch(
            self.kept.extent * self.group.extent * turn.extent, MemoryType.SHARED
        )

        def slot(element: Expr, group: Expr) -> Expr:
            whole = linearize([self.kept, (group, self.group.extent), turn])
            return (element - self.first) * whole.extent + whole.place

        for op, element in self._elements():
            state = self._butterfly(op, self.load(op.buffers, element), self.flips, agree=False)
            for value, buffer in zip(state, scratch[op], strict=True):
                self.builder.store(
                    value, buffer, [slot(element, self.group.place)], [equal(self.lane.place, 0)]
                )
        self.builder.add(gpu.BarrierOp())
        self._collect(scratch, slot, self.group.extent)
        if (self.loops or self.batch) and turn is NO_TURNS:
            self.builder.add(gpu.BarrierOp())

    def _across_cluster(self, is_first: bool) -> None:
        blocks, turn = self.kernel.geometry[_CLUSTER], self.turn()
        scratch = self._scratch(self.kept.extent * blocks * turn.extent, MemoryType.SHARED)
        parts = [(op.buffers, scratch[op]) for op in self.ops]
        slot = self.share_with_cluster(parts, is_first, turn)
        self._collect(scratch, slot, blocks)

    def _across_grid(self) -> None:
        block = thread_index(self.kernel, (k for k in GRID_TYPES if k in self.over))
        others = thread_index(
            self.kernel, (k for k in (_CLUSTER, *GRID_TYPES) if k not in self.over)
        )
        kept = linearize([self.kept, others])
        scratch = self._scratch(kept.extent * block.extent, MemoryType.GLOBAL)
        leader = [equal(HARDWARE_IDS[k], 0) for k in (*THREAD_TYPES, _CLUSTER) if k in self.over]

        def slot(element: Expr, writer: Expr) -> Expr:
            return (element * block.extent + writer) * kept.extent + kept.place

        for op, element in self._elements():
            for value, buffer in zip(self.load(op.buffers, element), scratch[op], strict=True):
                self.builder.store(value, buffer, [slot(element, block.place)], leader)
        self.builder.add(nv.GridBarrierOp.of())
        self._collect(scratch, slot, block.extent)
        if self.loops:
            self.builder.add(nv.GridBarrierOp.of())

    def _collect(
        self,
        scratch: dict[loop.AllReduceOp, list[SSAValue]],
        slot: Slot,
        count: Expr,
    ) -> None:
        """Merges `count` stored states. The reduced lanes of each warp share the reading."""
        bits = (
            len(self.flips)
            if count.terms
            else min(len(self.flips), (count.offset - 1).bit_length())
        )
        readers = ThreadIndex(self.lane.place % (1 << bits), expr(1 << bits))

        def read(op: loop.AllReduceOp, element: Expr, which: Expr) -> State:
            inside = self.kernel.facts.undecided([less(which, count)])
            state = [self.builder.load(b, [slot(element, which)], inside) for b in scratch[op]]
            if not inside:
                return state
            test, math = self.builder.test(inside), self._math(op)
            starts = identity(op.combiner.data, list(map(dtype_of, state)))
            return [math("where", test, v, start) for v, start in zip(state, starts, strict=True)]

        for op, element in self._elements():
            self.store(read(op, element, readers.place), op.buffers, element)
            if (rest := count - readers.extent).terms or rest.offset > 0:
                with self.rounds(rest, readers) as which:
                    states = (
                        self.load(op.buffers, element),
                        read(op, element, which + readers.extent),
                    )
                    merged = COMBINER_CODE[op.combiner.data].merge(self._math(op), *states)
                    self.store(merged, op.buffers, element)
            if bits:
                state = self._butterfly(op, self.load(op.buffers, element), self.flips[:bits])
                self.store(state, op.buffers, element)

    def _butterfly(
        self, op: loop.AllReduceOp, state: State, flips: Sequence[int], agree: bool = True
    ) -> State:
        code = COMBINER_CODE[op.combiner.data]
        if code.merge_lanes and len(flips) >= _MANY_FLIPS:
            return code.merge_lanes(self._math(op), state, self._lanes(op, flips))
        for flip in flips:
            state = code.merge(self._math(op), state, self._shuffle(state, WARP - 1, flip))
        if flips and agree and not code.commutes:
            return self._shuffle(state, WARP - 1 - sum(flips), 0)
        return state

    def _lanes(self, op: loop.AllReduceOp, flips: Sequence[int]) -> Lanes:
        def total(value: SSAValue) -> SSAValue:
            for flip in flips:
                value = self._math(op)("add", value, *self._shuffle([value], WARP - 1, flip))
            return value

        return Lanes(lambda value: self._shuffle([value], WARP - 1 - sum(flips), 0)[0], total)

    def _shuffle(self, state: State, keep: int, flip: int) -> State:
        return [
            self.builder.add(nv.ShuffleOp.of([v], [v.type], keep=keep, flip=flip)).result
            for v in state
        ]

    def _elements(self) -> Iterator[tuple[loop.AllReduceOp, Expr]]:
        """Each op, inside a loop over the elements that this round takes."""
        for op in self.ops:
            with self.each(self.batch or lanes_of(op.buffers[0])) as element:
                yield op, self.first + element

    def _scratch(self, slots: Expr, memory: MemoryType) -> dict[loop.AllReduceOp, list[SSAValue]]:
        return {
            op: [self.scratch(b, slots * (self.batch or lanes_of(b)), memory) for b in op.buffers]
            for op in self.ops
        }

    def _math(self, op: loop.AllReduceOp) -> Math:
        return Math(self.builder, op.approx is not None)
