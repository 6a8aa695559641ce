"""Sorts across threads with a bitonic network.

Each level merges two sorted blocks. Its first step compares each element with its mirror image,
which leaves two bitonic halves, all of the first below all of the second. Steps at ever shorter
distances then sort those. A step runs within a thread's registers, by shuffles within a warp, or
through shared memory. The steps across threads are loops, which keeps the code short.

To keep only the first K elements, blocks of K are sorted. Then the mirror step keeps only the lower
half of two blocks, until one block is left.
"""

from collections.abc import Iterator

from xdsl.dialects import arith, gpu
from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.expr import Expr, IntLike, expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.scalar.combiners import State
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.thread_index import thread_index
from fuser_mlir.lowering.value_types import dtype_of, lanes_of
from fuser_mlir.target.device import WARP


class Sort:
    def __init__(self, kernel: Kernel, op: loop.SortAcrossOp) -> None:
        self.kernel, self.op, self.builder = kernel, op, Builder.ahead_of(op)
        self.math, self.buffers = Math(self.builder), list(op.buffers)
        self.thread = thread_index(kernel, THREAD_TYPES)
        self.threads = thread_index(kernel, map(ParallelType, op.over.data)).extent.offset
        self.count = lanes_of(self.buffers[0])
        """A thread holds this many elements that still matter."""
        kept = min(
            op.keep.data if op.keep else self.threads * self.count, self.threads * op.run.data
        )
        self.run = min(op.run.data, kept)
        self.block_bits = _log2(kept // self.run)
        """The sorted blocks span this many bits of the thread index."""
        whole_warps = self.thread.extent.offset % WARP == 0
        self.lane_bits = _log2(min(self.threads, WARP)) if whole_warps else 0
        self.theirs = self._allocate(MemoryType.LOCAL, self.count)
        self.shared: State = []

    def lower(self) -> None:
        if self.op.bitonic:
            return self._sort_bitonic(self.block_bits)
        for level in range(_log2(self.run)):
            self._register_step(1 << level, is_mirrored=True)
            self._register_steps(1 << level)
        for bit, is_shuffle in self._each_bit(0, self.block_bits):
            distance = self._power_of_two(bit)
            mirror = self.math("sub", self.math("add", distance, distance), 1)
            self._thread_step(mirror, distance, is_shuffle, is_mirrored=True)
            self._sort_bitonic(bit, is_shuffle)
        self._drop_upper_halves()

    def _drop_upper_halves(self) -> None:
        """Registers go first, since dropping those halves the work."""
        mirror = self.builder.constant((1 << self.block_bits) - 1, DType.I32)
        while self.count > self.run:
            self.count //= 2
            self._fetch(mirror, self.count, self.block_bits <= self.lane_bits, is_mirrored=True)
            self._keep(None)
            self._sort_bitonic(self.block_bits)
        for bit, is_shuffle in self._each_bit(self.block_bits, _log2(self.threads)):
            partner = self.math("bitwise_or", self._power_of_two(bit), mirror)
            self._thread_step(partner, None, is_shuffle, is_mirrored=True)
            self._sort_bitonic(self.block_bits)

    def _sort_bitonic(self, bits: IntLike, within_warp: bool | None = None) -> None:
        """Sorts bitonic blocks that span so many bits of the thread index.

        If that is a loop's counter, `within_warp` says on which side of the lane bits it lies.
        """
        if within_warp is None:
            within_warp = expr(bits).offset <= self.lane_bits
        spans = (
            [(0, bits, True)]
            if within_warp
            else [(self.lane_bits, bits, False), (0, self.lane_bits, True)]
        )
        for low, high, is_shuffle in spans:
            for step in self._count(expr(high) - low):
                distance = self._power_of_two(high - 1 - step)
                self._thread_step(distance, distance, is_shuffle, is_mirrored=False)
        self._register_steps(self.run)

    def _register_steps(self, length: int) -> None:
        for bit in reversed(range(_log2(length))):
            self._register_step(1 << bit, is_mirrored=False)

    def _register_step(self, distance: int, is_mirrored: bool) -> None:
        for pair in self._count(self.count // 2):
            start, offset = pair // distance * 2 * distance, pair % distance
            low = start + offset
            high = start + 2 * distance - 1 - offset if is_mirrored else low + distance
            a, b = self._load(self.buffers, low), self._load(self.buffers, high)
            first, second = self._in_order(a, b)
            self._store(first, self.buffers, low)
            self._store(second, self.buffers, high)

    def _thread_step(
        self, partner: SSAValue, upper: SSAValue | None, is_shuffle: bool, is_mirrored: bool
    ) -> None:
        """Compares with the thread whose index differs in the bits of `partner`."""
        self._fetch(partner, 0, is_shuffle, is_mirrored)
        self._keep(upper)

    def _fetch(self, partner: SSAValue, first: int, is_shuffle: bool, is_mirrored: bool) -> None:
        """Fills `theirs` with the partner's elements, from the register `first` on."""
        source = self.math("bitwise_xor", self._thread_id(), partner)

        def own(element: Expr) -> State:
            mirrored = element // self.run * self.run + self.run - 1 - element % self.run
            return self._load(self.buffers, first + (mirrored if is_mirrored else element))

        if is_shuffle:
            is_own = isinstance(partner.owner, arith.ConstantOp) and not self.block_bits
            for element in self._count(self.count):
                state = own(element)
                if not is_own:
                    state = [
                        self.builder.op(nv.ShuffleFromOp, v, source, result=v.type) for v in state
                    ]
                self._store(state, self.theirs, element)
            return
        threads = self.thread.extent
        for element in self._count(self.count):
            self._store(own(element), self._shared(), element * threads + self.thread.place)
        self.builder.add(gpu.BarrierOp())
        place = self.kernel.new_symbol("g", threads)
        self.builder.add(loop.BindOp.of([source], counter=place.text, below=threads, in_range=True))
        for element in self._count(self.count):
            self._store(self._load(self._shared(), element * threads + place), self.theirs, element)
        self.builder.add(gpu.BarrierOp())

    def _keep(self, upper: SSAValue | None) -> None:
        """Keeps the lesser of each pair, or the greater in threads that have the bit `upper`."""
        m = self.math
        is_upper = upper and m("ne", m("bitwise_and", self._thread_id(), upper), 0)
        for element in self._count(self.count):
            own, theirs = self._load(self.buffers, element), self._load(self.theirs, element)
            lesser, greater = self._in_order(own, theirs)
            if not is_upper:
                kept = lesser
            elif _has_extremes(own):
                kept = self._select(is_upper, greater, lesser)
            else:
                kept = self._select(
                    m("bitwise_xor", self._less(theirs, own), is_upper), theirs, own
                )
            self._store(kept, self.buffers, element)

    def _in_order(self, a: State, b: State) -> tuple[State, State]:
        if _has_extremes(a):
            return [self.math("minimum", *a, *b)], [self.math("maximum", *a, *b)]
        swaps = self._less(b, a)
        return self._select(swaps, b, a), self._select(swaps, a, b)

    def _each_bit(self, low: int, high: int) -> Iterator[tuple[Expr, bool]]:
        """Loops over bits of the thread index, and says whether shuffles reach across each."""
        middle = max(low, min(high, self.lane_bits))
        for first, end, is_shuffle in ((low, middle, True), (middle, high, False)):
            for step in self._count(end - first):
                yield first + step, is_shuffle

    def _count(self, count: IntLike) -> Iterator[Expr]:
        """Yields the counter of a new loop, unless the loop would be empty."""
        if self.kernel.facts.simplify(expr(count)) != 0:
            counter = self.kernel.counter(count)
            with self.builder.loop(counter, count):
                yield counter

    def _less(self, a: State, b: State) -> SSAValue:
        m = self.math
        if len(a) == 1:
            return m("lt", a[0], b[0])
        return m("where", m("eq", a[0], b[0]), self._less(a[1:], b[1:]), m("lt", a[0], b[0]))

    def _select(self, test: SSAValue, chosen: State, otherwise: State) -> State:
        return [self.math("where", test, a, b) for a, b in zip(chosen, otherwise, strict=True)]

    def _power_of_two(self, bit: Expr) -> SSAValue:
        one = self.builder.constant(1, DType.I32)
        return self.builder.op(arith.ShLIOp, one, self.builder.index(bit, DType.I32))

    def _thread_id(self) -> SSAValue:
        return self.builder.index(self.thread.place, DType.I32)

    def _shared(self) -> State:
        if not self.shared:
            size = lanes_of(self.buffers[0]) * self.thread.extent.offset
            self.shared = self._allocate(MemoryType.SHARED, size)
        return self.shared

    def _allocate(self, memory: MemoryType, size: int) -> State:
        at_entry = Builder(self.kernel.body, self.kernel.body.first_op)
        return [at_entry.add(alloca(dtype_of(b), memory, size)).memref for b in self.buffers]

    def _load(self, buffers: State, index: Expr) -> State:
        return [self.builder.load(buffer, [index]) for buffer in buffers]

    def _store(self, state: State, buffers: State, index: Expr) -> None:
        for value, buffer in zip(state, buffers, strict=True):
            self.builder.store(value, buffer, [index])


def _has_extremes(state: State) -> bool:
    """Returns whether one instruction gives the lesser or the greater of two such states."""
    return [dtype_of(value) for value in state] == [DType.I32]


def _log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1
