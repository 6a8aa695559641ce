"""Scans across threads: by shuffles in a warp, and through shared memory beyond it."""

from xdsl.dialects import gpu

from fuser_mlir.dialects import loop, nv
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, equal
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.lowering.exchange.across_threads import Exchange, Slot
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.scalar.combiners import COMBINER_CODE, State
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.thread_index import ThreadIndex, thread_index
from fuser_mlir.lowering.value_types import dtype_of, lanes_of

_MAX_FOLDED_GROUPS = 4
_MAX_UNROLLED_GROUPS = 32


class Scan(Exchange):
    def __init__(self, kernel: Kernel, op: loop.ScanAcrossOp) -> None:
        super().__init__(kernel, op)
        self.combiner, width = op.combiner.data, len(op.buffers) // 2
        self.states, self.totals = op.buffers[:width], op.buffers[width:]
        self.elements, self.math = lanes_of(op.buffers[0]), Math(self.builder)

    def run(self, is_first_in_cluster: bool) -> None:
        with self.each(self.elements) as element:
            self._across_lanes(element)
        if ParallelType.CLUSTER in self.over:
            rank = thread_index(self.kernel, [ParallelType.CLUSTER])
            scratch = self._scratch(rank)
            slot = self.share_with_cluster([(self.totals, scratch)], is_first_in_cluster)
            self._across_groups(scratch, slot, rank)
        elif self.group.extent != 1:
            self._across_block()

    def _across_lanes(self, element: Expr) -> None:
        state = self._inclusive(self.load(self.states, element), self.flips)
        before = self._identity()
        if self.flips:
            place, stride = self.lane.place, self.flips[0]
            before = self._select(at_most(1, place), self._from_lane(state, expr(-stride)), before)
            state = self._from_lane(state, (self.lane.extent - 1 - place) * stride)
        self.store(before, self.states, element)
        self.store(state, self.totals, element)

    def _inclusive(self, state: State, strides: list[int]) -> State:
        """Each step doubles the number of lanes that a state covers."""
        for step, stride in enumerate(strides):
            merged = self._merge(self._from_lane(state, expr(-stride)), state)
            state = self._select(at_most(1 << step, self.lane.place), merged, state)
        return state

    def _across_block(self) -> None:
        scratch = self._scratch(self.group)

        def slot(element: Expr, group: Expr) -> Expr:
            return (element * self.group.extent + group) * self.kept.extent + self.kept.place

        with self.each(self.elements) as element:
            total, leader = self.load(self.totals, element), [equal(self.lane.place, 0)]
            self.store(total, scratch, slot(element, self.group.place), leader)
        self.builder.add(gpu.BarrierOp())
        if _MAX_FOLDED_GROUPS < self.group.extent.offset <= self.lane.extent.offset:
            self._across_groups_by_lane(scratch, slot)
        else:
            self._across_groups(scratch, slot, self.group)
        if self.loops:
            self.builder.add(gpu.BarrierOp())

    def _across_groups_by_lane(self, scratch: State, slot: Slot) -> None:
        """Each lane takes the total of one group, and every group scans those."""
        count, place, stride = self.group.extent.offset, self.lane.place, self.flips[0]
        with self.each(self.elements) as element:
            totals = self.load(scratch, slot(element, place % count))
            totals = self._inclusive(totals, self.flips[: (count - 1).bit_length()])
            earlier = self._from_lane(totals, (self.group.place - 1 - place) * stride)
            earlier = self._select(at_most(1, self.group.place), earlier, self._identity())
            self.store(self._merge(earlier, self.load(self.states, element)), self.states, element)
            self.store(self._from_lane(totals, (count - 1 - place) * stride), self.totals, element)

    def _across_groups(self, scratch: State, slot: Slot, group: ThreadIndex) -> None:
        """Every thread folds the totals of all the groups, and notes the fold before its own."""
        count = group.extent.offset
        kind = ParallelType.UNROLL if count <= _MAX_UNROLLED_GROUPS else ParallelType.SERIAL
        earlier = [self.scratch(buffer, ONE, MemoryType.LOCAL) for buffer in self.totals]
        with self.each(self.elements) as element:
            self.store(self._identity(), self.totals, element)
            self.store(self._identity(), earlier, ZERO)
            other = self.kernel.counter(count)
            with self.builder.loop(other, count, kind):
                total = self.load(self.totals, element)
                noted = self._select(equal(other, group.place), total, self.load(earlier, ZERO))
                self.store(noted, earlier, ZERO)
                total = self._merge(total, self.load(scratch, slot(element, other)))
                self.store(total, self.totals, element)
            state = self._merge(self.load(earlier, ZERO), self.load(self.states, element))
            self.store(state, self.states, element)

    def _scratch(self, group: ThreadIndex) -> State:
        size = self.kept.extent * group.extent * self.elements
        return [self.scratch(buffer, size, MemoryType.SHARED) for buffer in self.totals]

    def _from_lane(self, state: State, distance: Expr) -> State:
        source = self.builder.index(
            thread_index(self.kernel, THREAD_TYPES).place + distance, DType.I32
        )
        return [self.builder.op(nv.ShuffleFromOp, v, source, result=v.type) for v in state]

    def _identity(self) -> State:
        dtypes = list(map(dtype_of, self.states))
        return list(map(self.builder.constant, identity(self.combiner, dtypes), dtypes))

    def _merge(self, earlier: State, later: State) -> State:
        return COMBINER_CODE[self.combiner].merge(self.math, earlier, later)

    def _select(self, condition: Condition, chosen: State, otherwise: State) -> State:
        test = self.builder.test([condition])
        return [self.math("where", test, a, b) for a, b in zip(chosen, otherwise, strict=True)]
