"""The kernels of a scan.

A block walks along its lines a tile at a time: each thread scans a few neighbours in registers, the
threads scan their totals in shared memory, and a carry joins the tiles. If there are too few lines
to fill the device they are cut into chunks, whose totals two earlier launches find and scan.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects import gpu
from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import ScanOp, type_of
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, ceildiv, expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.lowering.builder import alloca
from fuser_mlir.lowering.host.segment_program import SegmentProgram
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.scalar.combiners import BINARY_OPS
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.standalone.lines import Lines
from fuser_mlir.lowering.value_types import lanes_of
from fuser_mlir.scheduling.common.heuristics import POWERS_OF_TWO, clamp, floor_power_of_two
from fuser_mlir.target.device import WARP

_THREADS = 128
_BATCH = 8
_MAX_CHUNKS = 1024
_BLOCK, _CHUNK = HARDWARE_IDS[ParallelType.BIDX], HARDWARE_IDS[ParallelType.BIDY]


class _Source(NamedTuple):
    """What is scanned, and where the result goes."""

    tensor: SSAValue
    result: SSAValue
    at: Callable[[Expr, Expr], Sequence[Expr]]
    """The coordinates for a line and a position on it."""
    length: Expr
    is_innermost: bool


class _Tiling(NamedTuple):
    batch: int
    """Neighbouring elements for each thread."""
    lanes: int
    """Threads for each line."""
    lines: int
    """Lines for each block."""
    chunks: int = 1


def lower_scan(program: SegmentProgram, op: ScanOp) -> None:
    lines, length = Lines(op.result, op.axis.data), op.type.shape[op.axis.data]
    source = _Source(op.operands[0], op.result, lines.at, length, lines.are_innermost)
    dtype = op.type.dtype.for_math
    scan = _Scan(program, op.combiner.data, dtype, lines.count)
    tiling, inputs = scan.tiling(source), program.segment.args
    if tiling.chunks == 1:
        return scan.launch(source, tiling, [*inputs, op.result])
    totals, running = (program.workspace([lines.count, tiling.chunks], dtype) for _ in range(2))
    scan.launch(source, tiling, [*inputs, totals], totals=totals)
    across = _Source(totals, running, lambda *at: at, expr(tiling.chunks), True)
    scan.launch(across, scan.tiling(across)._replace(chunks=1), [totals, running])
    scan.launch(source, tiling, [*inputs, running, op.result], earlier=running)


class _Scan:
    def __init__(self, program: SegmentProgram, combiner: str, dtype: DType, count: Expr) -> None:
        self._program, self._dtype, self._count = program, dtype, count
        self._combine, (self._identity,) = BINARY_OPS[combiner], identity(combiner, dtype)

    def tiling(self, source: _Source) -> _Tiling:
        sizes, device = self._program.sizes, self._program.device
        wanted = floor_power_of_two(device.multiprocessors * device.resident_threads)
        count = sizes.round_up(self._count, POWERS_OF_TWO[: wanted.bit_length()])
        # Past this length the choice is the same, so all such lines share their kernels.
        enough = _BATCH * max(wanted // count, _THREADS)
        length = sizes.round_up(source.length, POWERS_OF_TWO[: enough.bit_length()])
        batch = min(_BATCH, length)
        most = (
            _THREADS if source.is_innermost else min(_THREADS // min(count, WARP), wanted // count)
        )
        lanes = min(length // batch, most)
        chunks = clamp(min(wanted // (count * lanes), length // (batch * lanes)), 1, _MAX_CHUNKS)
        worthwhile = chunks > 4  # chunks cost two more launches, and a second read
        return _Tiling(batch, lanes, _THREADS // lanes, chunks if worthwhile else 1)

    def launch(
        self,
        source: _Source,
        tiling: _Tiling,
        tensors: Sequence[SSAValue],
        totals: SSAValue | None = None,
        earlier: SSAValue | None = None,
    ) -> None:
        """With `totals` it stores only each chunk's total. `earlier` is the scan of those."""
        batch, lanes, lines, chunks = tiling
        geometry = {
            ParallelType.BIDX: ceildiv(self._count, lines),
            ParallelType.BIDY: chunks,
            ParallelType.TIDX: _THREADS,
        }
        thread = HARDWARE_IDS[ParallelType.TIDX]
        tiles = ceildiv(source.length, batch * lanes * chunks)
        if source.is_innermost:  # neighbouring threads read neighbouring memory either way
            lane, line, stride = thread % lanes, _BLOCK * lines + thread // lanes, 1
        else:
            lane, line, stride = thread // lines, _BLOCK * lines + thread % lines, lines
        exists = less(line, self._count)
        with self._program.launch(geometry, tensors) as code:
            builder, m = code.builder, Math(code.builder)
            carry, own = self._registers(code, 1), self._registers(code, batch)
            self._clear(code, carry)
            if earlier is not None:
                with code.when(exists, at_most(1, _CHUNK)):
                    builder.store(code.evaluate(earlier, [line, _CHUNK - 1]), carry, [ZERO])
            with code.loop(tiles) as tile:
                first = ((_CHUNK * tiles + tile) * lanes + lane) * batch
                self._clear(code, own)
                with _each_element(code, source, line, first, batch, exists) as (i, at):
                    builder.store(m.cast(code.evaluate(source.tensor, at), self._dtype), own, [i])
                total = self._in_thread(code, own, batch)
                before, whole = self._across_lanes(code, total, lane, lanes, stride)
                carried = builder.load(carry, [ZERO])
                builder.store(m(self._combine, carried, whole), carry, [ZERO])
                if totals is None:
                    start, dtype = m(self._combine, carried, before), type_of(source.result).dtype
                    with _each_element(code, source, line, first, batch, exists) as (i, at):
                        value = m(self._combine, start, builder.load(own, [i]))
                        code.store(m.cast(value, dtype), source.result, at)
            if totals is not None:
                with code.when(exists, less(lane, 1)):
                    code.store(builder.load(carry, [ZERO]), totals, [line, _CHUNK])

    def _clear(self, code: OpenKernel, registers: SSAValue) -> None:
        with code.loop(lanes_of(registers), ParallelType.UNROLL) as i:
            code.builder.store(code.builder.constant(self._identity, self._dtype), registers, [i])

    def _registers(self, code: OpenKernel, size: int) -> SSAValue:
        return code.builder.add(alloca(self._dtype, MemoryType.LOCAL, size)).memref

    def _in_thread(self, code: OpenKernel, own: SSAValue, batch: int) -> SSAValue:
        """Scans the registers in place, and returns their total."""
        builder = code.builder
        running = builder.load(own, [ZERO])
        for at in map(expr, range(1, batch)):
            running = Math(builder)(self._combine, running, builder.load(own, [at]))
            builder.store(running, own, [at])
        return running

    def _across_lanes(
        self, code: OpenKernel, value: SSAValue, lane: Expr, lanes: int, stride: int
    ) -> tuple[SSAValue, SSAValue]:
        """The total of the lanes before this one, and that of all. They are `stride` threads apart.

        Each doubling has a row of shared memory to itself, so that it needs just one barrier.
        """
        builder, m, thread = code.builder, Math(code.builder), HARDWARE_IDS[ParallelType.TIDX]
        nothing = builder.constant(self._identity, self._dtype)
        if lanes == 1:
            return nothing, value
        steps = lanes.bit_length()
        shared = builder.add(alloca(self._dtype, MemoryType.SHARED, steps * _THREADS)).memref

        def exchange(step: int, value: SSAValue, distance: int) -> SSAValue:
            place, present = thread + step * _THREADS, [at_most(distance, lane)]
            builder.store(value, shared, [place])
            builder.add(gpu.BarrierOp())
            other = builder.load(shared, [place - distance * stride], present)
            return m("where", builder.test(present), other, nothing)

        for step in range(steps - 1):
            value = m(self._combine, exchange(step, value, 1 << step), value)
        before = exchange(steps - 1, value, 1)
        last = thread + (steps - 1) * _THREADS + (lanes - 1 - lane) * stride
        return before, builder.load(shared, [last])


@contextmanager
def _each_element(
    code: OpenKernel, source: _Source, line: Expr, first: Expr, batch: int, exists: Condition
) -> Iterator[tuple[Expr, Sequence[Expr]]]:
    """Loops over a thread's elements, with each one's place among them and its coordinates."""
    with code.loop(batch, ParallelType.VECTORIZE) as i:
        with code.when(exists, less(first + i, source.length)):
            yield i, source.at(line, first + i)
