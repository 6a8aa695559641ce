"""What reductions and scans across threads share: the lanes of a warp, and scratch memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, less
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, ceildiv, expr, symbol
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.exchange.workspace import add_workspace
from fuser_mlir.lowering.kernel import Kernel, enclosing_loops
from fuser_mlir.lowering.scalar.combiners import State
from fuser_mlir.lowering.thread_index import ThreadIndex, linearize, thread_index
from fuser_mlir.lowering.value_types import dtype_of, lanes_of
from fuser_mlir.target.device import WARP

CombiningExchange = loop.AllReduceOp | loop.ScanAcrossOp
Slot = Callable[[Expr, Expr], Expr]
"""Given an element and who wrote it, such a function returns its place in scratch memory."""
NO_TURNS = ThreadIndex(ZERO, ONE)


class Exchange:
    """Lowers ops that combine states over some parallel types, ahead of the first of them."""

    def __init__(self, kernel: Kernel, first: CombiningExchange) -> None:
        self.kernel, self.builder = kernel, Builder.ahead_of(first)
        self.loops = list(enclosing_loops(first))
        self.over = {ParallelType(word) for word in first.over.data} & kernel.geometry.keys()
        self.kept = thread_index(kernel, (k for k in THREAD_TYPES if k not in self.over))
        """This index tells apart the threads of a block that have different states to combine."""
        for roles in (op for op in kernel.body.ops if isinstance(op, loop.RolesOp)):
            self.kept = linearize([self.kept, (symbol(roles.team.data), roles.teams.data)])
        self.combined = thread_index(kernel, (k for k in THREAD_TYPES if k in self.over))
        self.flips: list[int] = []
        """These are the bits of the lane id along which states combine."""
        self.lane, self.group = self._plan_warp()

    def _plan_warp(self) -> tuple[ThreadIndex, ThreadIndex]:
        """Splits the combined index into a lane that shuffles reach, and a group of such lanes."""
        sizes = {kind: self.kernel.geometry.get(kind, ONE).offset for kind in THREAD_TYPES}
        whole_warps = prod(sizes.values()) % WARP == 0
        lanes, groups, stride = [], [], 1
        for kind, size in sizes.items():
            if kind in self.over:
                fits_warps = size.bit_count() == 1 or size * stride % WARP == 0
                is_regular = whole_warps and fits_warps and stride.bit_count() == 1
                width = min(size, max(WARP // stride, 1)) if is_regular else 1
                self.flips += [stride << bit for bit in range(width.bit_length() - 1)]
                lanes.append((HARDWARE_IDS[kind] % width, width))
                groups.append((HARDWARE_IDS[kind] // width, size // width))
            stride *= size
        return linearize(lanes), linearize(groups)

    def scratch(self, like: SSAValue, size: Expr, memory: MemoryType) -> SSAValue:
        if memory is MemoryType.GLOBAL:
            return add_workspace(self.kernel, size, dtype_of(like))
        return self.builder.add(alloca(dtype_of(like), memory, size.offset)).memref

    def turn(self) -> ThreadIndex:
        """Returns the half of its scratch memory that an exchange in a single loop uses.

        Two halves used in turn save the barrier that would protect the readers.
        """
        if len(self.loops) != 1 or self.loops[0].parent is not self.kernel.body:
            return NO_TURNS
        return ThreadIndex(symbol(self.loops[0].counter.data) % 2, expr(2))

    def share_with_cluster(
        self, parts: Sequence[tuple[State, State]], is_first: bool, turn: ThreadIndex = NO_TURNS
    ) -> Slot:
        """Each block writes its registers into all the others, and then reads only its own.

        `parts` pairs register buffers with their scratch memory. If no exchange across the cluster
        comes before this one, a block can say as it starts that it is ready to be written to.
        """
        rank = thread_index(self.kernel, [ParallelType.CLUSTER])

        def slot(element: Expr, block: Expr) -> Expr:
            whole = linearize([self.kept, (block, rank.extent), turn])
            return element * whole.extent + whole.place

        # The peers must have started, and be done with what an earlier round wrote.
        ready = self.builder if turn is NO_TURNS else Builder.ahead_of(self.loops[0])
        at_entry = Builder(self.kernel.body, self.kernel.body.first_op)
        (at_entry if is_first else ready).add(nv.ClusterArriveOp.of(relaxed=is_first))
        ready.add(nv.ClusterWaitOp.of())
        for registers, scratch in parts:
            with self.each(lanes_of(registers[0])) as element:
                with self.rounds(rank.extent, self.combined) as peer:
                    for value, buffer in zip(self.load(registers, element), scratch, strict=True):
                        place, exists = [slot(element, rank.place)], [less(peer, rank.extent)]
                        self.builder.store(value, buffer, place, exists).update(in_block=peer)
        self.builder.add(nv.ClusterArriveOp.of())
        self.builder.add(nv.ClusterWaitOp.of())
        return slot

    @contextmanager
    def each(self, count: int) -> Iterator[Expr]:
        counter = self.kernel.counter(count)
        with self.builder.loop(counter, count):
            yield counter

    @contextmanager
    def rounds(self, count: Expr, workers: ThreadIndex) -> Iterator[Expr]:
        """Opens a loop in which the workers visit `count` items between them, and perhaps more."""
        rounds = ceildiv(count, workers.extent)
        turn = self.kernel.counter(rounds)
        short = rounds.constant is not None and rounds.offset <= 8
        with self.builder.loop(turn, rounds, ParallelType.UNROLL if short else ParallelType.SERIAL):
            yield turn * workers.extent + workers.place

    def load(self, buffers: State, index: Expr) -> State:
        return [self.builder.load(buffer, [index]) for buffer in buffers]

    def store(
        self, state: State, buffers: State, index: Expr, when: Sequence[Condition] = ()
    ) -> None:
        for value, buffer in zip(state, buffers, strict=True):
            self.builder.store(value, buffer, [index], when)
