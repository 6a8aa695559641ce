"""Gives Matrix loops `ldmatrix` and `stmatrix`, by which a warp moves 8 rows of 16 bytes.

    for Matrix i < 8:                      nv.load_matrix %shared, row(lane), %registers count 4
      use(load %shared at f(i, tid))  ->   for i < 8:
                                             use(load %registers at i)

The loops stay, over registers. Each 4 bytes of consecutive iterations belong to one matrix, in
which four neighbouring lanes share a row or, transposed, a column. Loops that fill a fragment for
the tensor cores get the instruction unasked, wherever it fits.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import gcd, prod

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, at_most
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.kernel import Kernel, KernelPass, enclosing_loops
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.lowering.passes.unswitch import unswitch
from fuser_mlir.lowering.thread_index import linearize, thread_index
from fuser_mlir.lowering.value_types import dtype_of, lanes_of, memory_of, value_type
from fuser_mlir.target.device import FIRST_BULK_COPY_ARCH, WARP

_ROWS, _QUAD, _WORD_BYTES, _MAX_MATRICES = 8, 4, 4, 4

Access = loop.LoadOp | loop.StoreOp


class _MatrixAccess:
    """Proves that an access in a nest walks whole matrices, or raises the rule that it breaks."""

    def __init__(self, kernel: Kernel, nest: loop.ForOp, access: Access) -> None:
        self.kernel, self.facts, self.nest, self.access = kernel, kernel.facts, nest, access
        inner = ops_within(nest, loop.ForOp)
        self.loops = [op for op in enclosing_loops(access) if op in inner]
        """The innermost comes first."""
        self.dtype = dtype_of(access.buffer)
        self.size = prod(op.below.data.constant or 0 for op in self.loops)
        self.run = _WORD_BYTES // self.dtype.itemsize
        self._check_types()
        self.matrices = self.size // self.run
        extents = _ROWS, _QUAD * self.run, self.matrices, kernel.threads // WARP
        self.row, self.column, self.matrix, self.warp = (kernel.new_symbol("m", n) for n in extents)
        self.bound = {op.counter.data for op in ops_within(nest, loop.BindOp)}
        for is_transposed in (False, True)[: 1 + (self.run == 2)]:
            self.is_transposed = is_transposed
            self.start = self._renamed(access.at.data[0]) - self.column
            if self.start.symbols.isdisjoint({self.column.text, *self.bound}):
                break
        else:
            raise ScheduleError(
                "four neighbouring lanes must hold 16 adjacent bytes, 4 each, or else each of "
                "eight lanes that lie four apart one of 8 adjacent 16-bit values"
            )
        if not self.facts.is_multiple(self.start, _QUAD * self.run):
            raise ScheduleError("each row must start at a multiple of 16 bytes")
        last = lanes_of(access.buffer) - _QUAD * self.run
        if self.facts.undecided([at_most(0, self.start), at_most(self.start, last)]):
            raise ScheduleError(
                "a warp moves whole matrices, so the buffer must have room for them"
            )

    def _check_types(self) -> None:
        device = self.kernel.device
        if isinstance(self.access, loop.StoreOp) and device.arch < FIRST_BULK_COPY_ARCH:
            raise ScheduleError(f"stmatrix needs sm_90, and the device is sm_{device.arch}")
        if self.kernel.threads % WARP:
            raise ScheduleError(f"a block of {self.kernel.threads} threads has no whole warps")
        if not self.run or self.dtype in (DType.BOOL, DType.I16, DType.U16):
            raise ScheduleError(f"a matrix cannot hold {self.dtype}")
        if not self.size or self.size % self.run:
            moved = self.size * self.dtype.itemsize
            raise ScheduleError(f"a thread moves a multiple of {_WORD_BYTES} bytes, not {moved}")

    def _renamed(self, value: Expr) -> Expr:
        """Expresses counters and thread ids by the place in a matrix that they stand for."""
        across, down = (self.row, self.column) if self.is_transposed else (self.column, self.row)
        thread = self.warp * WARP + down * _QUAD + across // self.run
        ids = {loop.HARDWARE_IDS[k].text: self.kernel.geometry.get(k, ONE) for k in THREAD_TYPES}
        counters = {op.counter.data: op.below.data for op in self.loops}
        element = self.matrix * self.run + across % self.run
        digits = dict([*_digits(thread, ids), *_digits(element, counters)])
        return self.facts.simplify(value.substitute(digits))

    def emit(self) -> None:
        access, builder = self.access, Builder.ahead_of(self.nest)
        element = linearize((symbol(op.counter.data), op.below.data) for op in self.loops).place
        registers = builder.add(alloca(self.dtype, MemoryType.LOCAL, self.size)).memref
        if isinstance(access, loop.LoadOp):
            self._move(nv.LoadMatrixOp, builder, registers)
            access.operands = [registers]
            return access.update(at=(element,))
        assert self.nest.parent is not None
        behind = Builder(self.nest.parent, self.nest.next_op)
        if conditions := self._shared_by_warp():
            behind = Builder(behind.branch(conditions).then.block)
        value, target, rounding = access.value, registers, access.value.owner
        if isinstance(rounding, arith.TruncFOp) and self.dtype.is_reduced_float:
            value, target = rounding.input, self._round_together(builder, behind, registers)
        self._move(nv.StoreMatrixOp, behind, registers)
        access.operands = [value, target]
        access.update(at=(element,), when=None)
        if isinstance(rounding, arith.TruncFOp) and not rounding.result.first_use:
            erase(rounding)

    def _round_together(self, ahead: Builder, behind: Builder, registers: SSAValue) -> SSAValue:
        """Returns f32 registers that are rounded a word at a time, as the hardware prefers."""
        wide = ahead.add(alloca(DType.F32, MemoryType.LOCAL, self.size)).memref
        if ops_within(self.nest, loop.IfOp):  # what a guard skips is rounded with the rest
            with ahead.loop(at := self.kernel.counter(self.size), self.size):
                ahead.store(ahead.constant(0, DType.F32), wide, [at])
        with behind.loop(word := self.kernel.counter(self.matrices), self.matrices):
            values = behind.load(wide, [word * self.run], lanes=self.run)
            rounded = behind.op(arith.TruncFOp, values, result=value_type(self.dtype, self.run))
            behind.store(rounded, registers, [word * self.run])
        return wide

    def _move(self, op_type: type[nv.MatrixCopyOp], builder: Builder, registers: SSAValue) -> None:
        count, place = gcd(self.matrices, _MAX_MATRICES), self._place()
        group = self.kernel.counter(self.matrices // count)
        matrix = group * count + place // _ROWS % count
        lane = {self.row.text: place % _ROWS, self.matrix.text: matrix}
        start = self.facts.simplify(self.start.substitute({**lane, self.warp.text: place // WARP}))
        with builder.loop(group, self.matrices // count, ParallelType.UNROLL):
            at = [builder.index(index, DType.I32) for index in (start, group * count * self.run)]
            operands = [self.access.buffer, at[0], registers, at[1]]
            builder.add(op_type.of(operands, count=count, transposed=self.is_transposed))

    def _place(self) -> Expr:
        return thread_index(self.kernel, THREAD_TYPES).place

    def _shared_by_warp(self) -> list[Condition]:
        """Returns those of a store's conditions that hold for all its matrices or for none."""
        guards = (op for op in ops_within(self.nest, loop.IfOp) if op.is_ancestor(self.access))
        varying = {self.row.text, self.column.text, self.matrix.text, *self.bound}
        renamed = (
            Condition(self._renamed(condition.value), condition.relation)
            for condition in (*self.access.mask, *(c for op in guards for c in op.conditions.data))
        )
        warp = {self.warp.text: self._place() // WARP}
        return [c.substitute(warp) for c in renamed if c.value.symbols.isdisjoint(varying)]


def _digits(index: Expr, extents: Mapping[str, Expr]) -> Iterator[tuple[str, Expr]]:
    """The first digit varies fastest."""
    for name, extent in extents.items():
        yield name, ZERO if extent == 1 else index % extent
        index //= extent


def _convert(kernel: Kernel, nest: loop.ForOp) -> list[ScheduleError | None]:
    """Returns the refusal of each access to shared memory, or `None` for one that is converted."""
    outcomes: list[ScheduleError | None] = []
    for access in ops_within(nest, (loop.LoadOp, loop.StoreOp)):
        if memory_of(access.buffer) is MemoryType.SHARED:
            try:
                proved = _MatrixAccess(kernel, nest, access)
            except ScheduleError as refusal:
                outcomes.append(refusal)
            else:
                outcomes.append(proved.emit())
    return outcomes


def _is_matrix(op: Operation | None) -> bool:
    return isinstance(op, loop.ForOp) and op.parallel_type is ParallelType.MATRIX


def _lower_nest(kernel: Kernel, nest: loop.ForOp) -> None:
    loops, stores = ops_within(nest, loop.ForOp), ops_within(nest, loop.StoreOp)
    if stores and all(refusals := _convert(kernel, nest)):
        axes = ", ".join(f"Matrix:i{op.below.data}" for op in loops)
        rules = [refusal.message for refusal in refusals if refusal]
        rule = (
            rules[0] if rules else "the tensor must be in shared memory, or be computed from there"
        )
        raise schedule_error(stores[0].buffer, f"{'axes' if loops[1:] else 'axis'} {axes}: {rule}")
    for op in loops:
        op.update(kind=ParallelType.UNROLL.value)
    unswitch(kernel, nest)  # the threads need not stay together any more
    for op in loops:
        if len(ops_within(op, loop.ForOp)) == 1:
            op.update(kind=ParallelType.VECTORIZE.value)


def _fragment_loops(kernel: Kernel) -> Iterator[loop.ForOp]:
    """Yields the nests that do nothing but fill an operand's fragments."""
    operands = (v for op in kernel.ops(nv.MmaOp) for v in (op.left, op.right))
    lefts = (op.left[0] for op in kernel.ops(nv.WgmmaOp) if len(op.left) == 2)
    for buffer in dict.fromkeys((*operands, *lefts)):
        stores = [use.operation for use in buffer.uses if isinstance(use.operation, loop.StoreOp)]
        block = buffer.owner.parent if isinstance(buffer.owner, Operation) else None
        nest = block.find_ancestor_op_in_block(stores[0]) if block and len(stores) == 1 else None
        if isinstance(nest, loop.ForOp) and ops_within(nest, loop.StoreOp) == stores:
            yield nest


@dataclass(frozen=True)
class LowerMatrixCopiesPass(KernelPass):
    """Move whole matrices between shared memory and the registers of a warp in Matrix loops."""

    name = "lower-matrix-copies"

    def run(self, kernel: Kernel) -> None:
        loops = [op for op in kernel.ops(loop.ForOp) if _is_matrix(op)]
        for nest in [op for op in loops if not any(map(_is_matrix, enclosing_loops(op)))]:
            _lower_nest(kernel, nest)
        for nest in list(_fragment_loops(kernel)):
            _convert(kernel, nest)
