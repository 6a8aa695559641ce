"""The kernels of an argsort: a merge sort of (value, position) pairs, none of which are equal.

Lines are padded to a power of two with pairs that come last. The first launch sorts runs of up to a
block's length with a bitonic network, and each further one merges pairs of runs. A run never keeps
more pairs than the result has room for, so a top-k has little to merge.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects import arith, gpu
from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import ArgsortOp
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, ceildiv
from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.lowering.builder import alloca
from fuser_mlir.lowering.host.segment_program import SegmentProgram
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.standalone.lines import Lines
from fuser_mlir.lowering.value_types import dtype_of
from fuser_mlir.scheduling.common.heuristics import POWERS_OF_TWO, floor_power_of_two

_THREADS = 128
_THREAD = HARDWARE_IDS[ParallelType.TIDX]


class _Pair(NamedTuple):
    """One pair, or the two buffers that hold many."""

    key: SSAValue
    position: SSAValue


class _Runs(NamedTuple):
    """Sorted runs. A single one for each line is the result, and has no `memory`."""

    per_line: int
    length: int
    memory: Sequence[SSAValue]


def lower_argsort(program: SegmentProgram, op: ArgsortOp) -> None:
    sort = _Sort(program, op)
    runs = sort.sort_tiles()
    while runs.per_line > 1:
        runs = sort.merge(runs)


class _Sort:
    def __init__(self, program: SegmentProgram, op: ArgsortOp) -> None:
        self._program, self._op, self._lines = program, op, Lines(op.result, op.axis.data)
        self._length = op.operand_type().shape[op.axis.data]
        self._kept = op.type.shape[op.axis.data]
        self._padded = program.sizes.round_up(self._length, POWERS_OF_TWO)
        self._longest = program.sizes.round_up(self._kept, POWERS_OF_TWO)
        dtype = op.operand_type().dtype
        widened = DType.I32 if dtype is DType.BOOL else dtype.for_math
        self._types = widened, DType.I32 if self._padded < 1 << 30 else DType.I64

    def sort_tiles(self) -> _Runs:
        tile = min(self._padded, floor_power_of_two(self._program.device.max_threads))
        runs, threads = self._runs(self._padded // tile, tile), max(tile, _THREADS)
        with self._launch(runs, tile, threads, self._program.segment.args) as (code, line, run, at):
            builder, place = code.builder, run * tile + at
            own = self._variables(
                code,
                builder.constant(self._padding(), self._types[0]),
                builder.index(place, self._types[1]),
            )
            real = [less(line, self._lines.count), less(place, self._length)]
            with code.when(*real):
                value = code.evaluate(self._op.operands[0], self._lines.at(line, place))
                builder.store(Math(builder).cast(value, self._types[0]), own[0], [ZERO])
            if tile > 1:
                self._bitonic(code, own, tile, threads)
            self._store(code, _Pair(*_load(code, own, [ZERO])), runs, line, run, at)
        return runs

    def merge(self, old: _Runs) -> _Runs:
        """Each thread finds one pair of a new run, by bisecting how many before it are `left`'s."""
        runs, size = self._runs(old.per_line // 2, old.length * 2), old.length
        with self._launch(runs, runs.length, _THREADS, old.memory) as (code, line, run, at):
            builder, m = code.builder, Math(code.builder)

            def pair(side: int, index: SSAValue) -> _Pair:
                inside = code.bind(m("minimum", m("maximum", index, 0), size - 1), size)
                views = [code.external[tensor] for tensor in old.memory]
                return _Pair(*_load(code, views, [line, run * 2 + side, inside]))

            with code.when(less(line, self._lines.count)):
                rank = builder.index(at, self._types[1])
                bounds = self._variables(
                    code, m("maximum", m("sub", rank, size), 0), m("minimum", rank, size)
                )
                with code.loop(size.bit_length()):
                    low, high = _load(code, bounds, [ZERO])
                    middle = _halved(code, m("add", low, high))
                    left, right = pair(0, middle), pair(1, m("sub", m("sub", rank, middle), 1))
                    more = m("bitwise_and", m("lt", low, high), self._precedes(m, left, right))
                    builder.store(m("where", more, m("add", middle, 1), low), bounds[0], [ZERO])
                    builder.store(m("where", more, high, middle), bounds[1], [ZERO])
                taken = builder.load(bounds[0], [ZERO])
                others = m("sub", rank, taken)
                left, right = pair(0, taken), pair(1, others)
                wins = m("bitwise_or", m("ge", others, size), self._precedes(m, left, right))
                chosen = _select(m, m("bitwise_and", m("lt", taken, size), wins), left, right)
                self._store(code, chosen, runs, line, run, at)
        return runs

    def _bitonic(self, code: OpenKernel, own: Sequence[SSAValue], tile: int, threads: int) -> None:
        """Each thread holds a pair, and keeps the earlier or the later of it and its partner's."""
        builder, m, levels = code.builder, Math(code.builder), tile.bit_length() - 1
        shared = [
            builder.add(alloca(t, MemoryType.SHARED, 2 * threads)).memref for t in self._types
        ]
        state = self._variables(code, *(builder.constant(start, DType.I32) for start in (2, 1)))
        thread, place = (builder.index(index, DType.I32) for index in (_THREAD, _THREAD % tile))
        with code.loop(levels * (levels + 1) // 2) as step:
            half = step % 2 * threads  # two halves used in turn save a barrier
            span, distance = _load(code, state, [ZERO])
            mine = _Pair(*_load(code, own, [ZERO]))
            for value, buffer in zip(mine, shared, strict=True):
                builder.store(value, buffer, [half + _THREAD])
            builder.add(gpu.BarrierOp())
            partner = code.bind(m("bitwise_xor", thread, distance), threads)
            theirs = _Pair(*_load(code, shared, [half + partner]))
            rising, is_lower = (
                m("eq", m("bitwise_and", place, bit), 0) for bit in (span, distance)
            )
            stays = m(
                "bitwise_xor", m("bitwise_xor", rising, is_lower), self._precedes(m, mine, theirs)
            )
            for value, buffer in zip(_select(m, stays, mine, theirs), own, strict=True):
                builder.store(value, buffer, [ZERO])
            merged = m("eq", distance, 1)
            builder.store(m("where", merged, m("mul", span, 2), span), state[0], [ZERO])
            builder.store(m("where", merged, span, _halved(code, distance)), state[1], [ZERO])

    def _precedes(self, m: Math, first: _Pair, second: _Pair) -> SSAValue:
        def below(a: SSAValue, b: SSAValue) -> SSAValue:
            if not dtype_of(a).is_float:
                return m("lt", a, b)
            return m("bitwise_or", m("lt", a, b), m("bitwise_and", m("eq", a, a), m("ne", b, b)))

        a, b = (second.key, first.key) if self._op.descending else (first.key, second.key)
        return m(
            "where",
            m("lt", first.position, second.position),
            m("bitwise_not", below(b, a)),
            below(a, b),
        )

    def _padding(self) -> Number:
        dtype = self._types[0]
        last, first = (math.nan, -math.inf) if dtype.is_float else (dtype.highest, dtype.lowest)
        return first if self._op.descending else last

    def _runs(self, count: int, length: int) -> _Runs:
        shape = [self._lines.count, count, length := min(length, self._longest)]
        memory = [self._program.workspace(shape, dtype) for dtype in self._types if count > 1]
        return _Runs(count, length, memory)

    @contextmanager
    def _launch(
        self, runs: _Runs, each: int, threads: int, reads: Sequence[SSAValue]
    ) -> Iterator[tuple[OpenKernel, Expr, Expr, Expr]]:
        """A launch with `each` threads for a run. Gives a thread's line, run and place."""
        blocks = ceildiv(self._lines.count * runs.per_line * each, threads)
        geometry = {ParallelType.BIDX: blocks, ParallelType.TIDX: threads}
        flat = HARDWARE_IDS[ParallelType.BIDX] * threads + _THREAD
        with self._program.launch(geometry, [*reads, *(runs.memory or [self._op.result])]) as code:
            yield code, flat // (each * runs.per_line), flat // each % runs.per_line, flat % each

    def _store(
        self, code: OpenKernel, pair: _Pair, runs: _Runs, line: Expr, run: Expr, at: Expr
    ) -> None:
        wanted = [
            less(line, self._lines.count),
            less(at, runs.length if runs.memory else self._kept),
        ]
        with code.when(*wanted):
            for value, tensor in zip(pair, runs.memory, strict=False):
                code.store(value, tensor, [line, run, at])
            if not runs.memory:
                position = Math(code.builder).cast(pair.position, DType.I64)
                code.store(position, self._op.result, self._lines.at(line, at))

    def _variables(self, code: OpenKernel, *starts: SSAValue) -> Sequence[SSAValue]:
        """A register for each value, which starts out with it."""
        registers = [
            code.builder.add(alloca(dtype_of(v), MemoryType.LOCAL, 1)).memref for v in starts
        ]
        for start, register in zip(starts, registers, strict=True):
            code.builder.store(start, register, [ZERO])
        return registers


def _load(code: OpenKernel, buffers: Sequence[SSAValue], at: Sequence[Expr]) -> list[SSAValue]:
    return [code.builder.load(buffer, at) for buffer in buffers]


def _select(m: Math, condition: SSAValue, first: _Pair, second: _Pair) -> _Pair:
    return _Pair(*(m("where", condition, a, b) for a, b in zip(first, second, strict=True)))


def _halved(code: OpenKernel, value: SSAValue) -> SSAValue:
    return code.builder.op(arith.DivUIOp, value, code.builder.constant(2, dtype_of(value)))
