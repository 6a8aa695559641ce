"""Reductions across threads: by shuffles in a warp, then through shared memory in a block,
distributed shared memory in a cluster and global memory in a grid.

States always merge in a fixed order, and every thread ends up with the same bits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from xdsl.dialects import gpu
from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import GRID_TYPES, THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import equal, less
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, ceildiv, expr, symbol
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.exchange.thread_index import ThreadIndex, linearize, thread_index
from fuser_mlir.lowering.exchange.workspace import add_workspace
from fuser_mlir.lowering.kernel import Kernel, KernelPass, enclosing_loops
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.lowering.scalar.combiners import COMBINER_CODE, State
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.value_types import dtype_of, lanes_of
from fuser_mlir.target.device import WARP

_CLUSTER = ParallelType.CLUSTER


class _Exchange:
    """Lowers neighbouring `loop.all_reduce` ops over the same threads, with shared barriers."""

    def __init__(self, kernel: Kernel, ops: Sequence[loop.AllReduceOp]) -> None:
        self.kernel, self.ops, self.builder = kernel, ops, Builder.ahead_of(ops[0])
        self.loops = list(enclosing_loops(ops[0]))
        self.over = {ParallelType(word) for word in ops[0].over.data} & kernel.geometry.keys()
        self.first, self.batch = ZERO, 0
        """The element at which this round starts, and how many it takes, if not all."""
        self.kept = thread_index(kernel, (k for k in THREAD_TYPES if k not in self.over))
        self.reduced = thread_index(self.kernel, (k for k in THREAD_TYPES if k in self.over))
        self._plan_warp()

    def _plan_warp(self) -> None:
        """Finds the bits of the lane id that are reduced, and the groups that they leave."""
        sizes = {k: self.kernel.geometry.get(k, ONE).offset for k in THREAD_TYPES}
        self.flips: list[int] = []
        lanes, groups, stride = [], [], 1
        for kind, size in sizes.items():
            if kind in self.over:
                regular = stride.bit_count() == 1 and (
                    size.bit_count() == 1 or size * stride % WARP == 0
                )
                whole_warps = prod(sizes.values()) % WARP == 0
                width = min(size, max(WARP // stride, 1)) if regular and whole_warps else 1
                self.flips += [stride << bit for bit in range(width.bit_length() - 1)]
                lanes.append((HARDWARE_IDS[kind] % width, width))
                groups.append((HARDWARE_IDS[kind] // width, size // width))
            stride *= size
        self.lane, self.group = linearize(lanes), linearize(groups)

    def run(self, is_first_in_cluster: bool) -> None:
        """If no exchange across the cluster comes before it, a block can arrive as it starts."""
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
        for op in self.ops:
            erase(op)

    def _across_block(self) -> None:
        if self.group.extent == 1:
            for op, element in self._elements() if self.flips else ():
                self._store(op, element, self._butterfly(op, self._load(op, element), self.flips))
            return
        # In a single loop, two halves used in turn save the barrier that would protect the readers.
        alternate = (
            len(self.loops) == 1 and not self.batch and self.loops[0].parent is self.kernel.body
        )
        turn = (
            ThreadIndex(symbol(self.loops[0].counter.data) % 2, expr(2))
            if alternate
            else ThreadIndex(ZERO, ONE)
        )
        scratch = self._scratch(
            self.kept.extent * self.group.extent * turn.extent, MemoryType.SHARED
        )

        def slot(element: Expr, group: Expr) -> Expr:
            whole = linearize([self.kept, (group, self.group.extent), turn])
            return (element - self.first) * whole.extent + whole.place

        for op, element in self._elements():
            state = self._butterfly(op, self._load(op, element), self.flips, agree=False)
            for value, buffer in zip(state, scratch[op], strict=True):
                self.builder.store(
                    value, buffer, [slot(element, self.group.place)], [equal(self.lane.place, 0)]
                )
        self.builder.add(gpu.BarrierOp())
        self._collect(scratch, slot, self.group.extent)
        if (self.loops or self.batch) and not alternate:
            self.builder.add(gpu.BarrierOp())

    def _across_cluster(self, is_first: bool) -> None:
        """Each block writes its state into all the others, so that each then reads only its own."""
        rank = thread_index(self.kernel, [_CLUSTER])
        scratch = self._scratch(self.kept.extent * rank.extent, MemoryType.SHARED)

        def slot(element: Expr, block: Expr) -> Expr:
            return (element * rank.extent + block) * self.kept.extent + self.kept.place

        # The peers must have started, and be done with what an earlier round wrote.
        at_entry = Builder(self.kernel.body, self.kernel.body.first_op)
        (at_entry if is_first else self.builder).add(nv.ClusterArriveOp.of(relaxed=is_first))
        self.builder.add(nv.ClusterWaitOp.of())
        for op, element in self._elements():
            with self._rounds(rank.extent, self.reduced) as peer:
                for value, buffer in zip(self._load(op, element), scratch[op], strict=True):
                    at, exists = [slot(element, rank.place)], [less(peer, rank.extent)]
                    self.builder.store(value, buffer, at, exists).update(in_block=peer)
        self.builder.add(nv.ClusterArriveOp.of())
        self.builder.add(nv.ClusterWaitOp.of())
        self._collect(scratch, slot, rank.extent)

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
            for value, buffer in zip(self._load(op, element), scratch[op], strict=True):
                self.builder.store(value, buffer, [slot(element, block.place)], leader)
        self.builder.add(nv.GridBarrierOp.of())
        self._collect(scratch, slot, block.extent)
        if self.loops:
            self.builder.add(nv.GridBarrierOp.of())

    def _collect(
        self,
        scratch: dict[loop.AllReduceOp, list[SSAValue]],
        slot: Callable[[Expr, Expr], Expr],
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
            starts = identity(op.combiner.data, dtype_of(state[0]))
            return [math("where", test, v, start) for v, start in zip(state, starts, strict=True)]

        for op, element in self._elements():
            self._store(op, element, read(op, element, readers.place))
            if (rest := count - readers.extent).terms or rest.offset > 0:
                with self._rounds(rest, readers) as which:
                    states = self._load(op, element), read(op, element, which + readers.extent)
                    merged = COMBINER_CODE[op.combiner.data].merge(self._math(op), *states)
                    self._store(op, element, merged)
            if bits:
                state = self._butterfly(op, self._load(op, element), self.flips[:bits])
                self._store(op, element, state)

    @contextmanager
    def _rounds(self, count: Expr, workers: ThreadIndex) -> Iterator[Expr]:
        """A loop in which the workers between them visit `count` items, and perhaps a few more."""
        rounds = ceildiv(count, workers.extent)
        turn = self.kernel.counter(rounds)
        short = rounds.constant is not None and rounds.offset <= 8
        with self.builder.loop(turn, rounds, ParallelType.UNROLL if short else ParallelType.SERIAL):
            yield turn * workers.extent + workers.place

    def _butterfly(
        self, op: loop.AllReduceOp, state: State, flips: Sequence[int], agree: bool = True
    ) -> State:
        code = COMBINER_CODE[op.combiner.data]
        for flip in flips:
            state = code.merge(self._math(op), state, self._shuffle(state, WARP - 1, flip))
        if flips and agree and not code.commutes:
            return self._shuffle(state, WARP - 1 - sum(flips), 0)
        return state

    def _shuffle(self, state: State, keep: int, flip: int) -> State:
        return [
            self.builder.add(nv.ShuffleOp.of([v], [v.type], keep=keep, flip=flip)).result
            for v in state
        ]

    def _elements(self) -> Iterator[tuple[loop.AllReduceOp, Expr]]:
        """Each op, inside a loop over the elements that this round takes."""
        for op in self.ops:
            count = self.batch or lanes_of(op.buffers[0])
            counter = self.kernel.counter(count)
            with self.builder.loop(counter, count):
                yield op, self.first + counter

    def _scratch(self, slots: Expr, memory: MemoryType) -> dict[loop.AllReduceOp, list[SSAValue]]:
        def allocate(like: SSAValue) -> SSAValue:
            size = slots * (self.batch or lanes_of(like))
            if memory is MemoryType.GLOBAL:
                return add_workspace(self.kernel, size, dtype_of(like))
            return self.builder.add(alloca(dtype_of(like), memory, size.offset)).memref

        return {op: [allocate(buffer) for buffer in op.buffers] for op in self.ops}

    def _math(self, op: loop.AllReduceOp) -> Math:
        return Math(self.builder, op.approx is not None)

    def _load(self, op: loop.AllReduceOp, element: Expr) -> State:
        return [self.builder.load(buffer, [element]) for buffer in op.buffers]

    def _store(self, op: loop.AllReduceOp, element: Expr, state: State) -> None:
        for value, buffer in zip(state, op.buffers, strict=True):
            self.builder.store(value, buffer, [element])


@dataclass(frozen=True)
class LowerReductionsPass(KernelPass):
    """Combine reductions across threads with shuffles, shared memory and barriers."""

    name = "lower-reductions"

    def run(self, kernel: Kernel) -> None:
        runs: list[list[loop.AllReduceOp]] = []
        for op in kernel.ops(loop.AllReduceOp):
            if runs and runs[-1][-1] is op.prev_op and runs[-1][-1].over == op.over:
                runs[-1].append(op)
            else:
                runs.append([op])
        first_in_cluster = next((run for run in runs if _CLUSTER.value in run[0].over.data), None)
        for run in runs:
            _Exchange(kernel, run).run(run is first_in_cluster and run[0].parent is kernel.body)
