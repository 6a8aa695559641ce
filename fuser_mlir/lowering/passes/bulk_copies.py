"""Turns a Bulk loop that copies one contiguous run into one `cp.async.bulk`.

Each buffer that is loaded so has an mbarrier for each of its slots. A thread that starts a copy
announces its bytes there. Then all threads arrive, so a phase ends when they have all started
their copies and the bytes have landed. No thread needs to know how many copies there are.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from xdsl.dialects import gpu
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.tensor_domain import (
    THREAD_TYPES,
    MemoryType,
    ParallelType,
)
from fuser_mlir.domain.symbolic.conditions import Condition, equal
from fuser_mlir.domain.symbolic.expr import (
    ONE,
    ZERO,
    Expr,
    Monomial,
    minimum,
    of_atom,
    product,
    symbol,
)
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.kernel import Kernel, KernelPass, alignment_of
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.lowering.value_types import dtype_of, memory_of
from fuser_mlir.target.device import BULK_COPY_GRANULE


class _Barriers:
    """Holds the mbarriers of one buffer, and a register with a phase bit for each of them."""

    def __init__(self, kernel: Kernel, commits: Sequence[loop.CommitOp]) -> None:
        slots = int(max(kernel.facts.bounds(commit.slot.data)[1] for commit in commits)) + 1
        threads = prod(kernel.geometry.get(kind, ONE).offset for kind in THREAD_TYPES)
        top = Builder(kernel.body, kernel.body.first_op)
        self.memory = top.add(alloca(DType.I64, MemoryType.SHARED, slots)).memref
        self.phases = top.add(alloca(DType.I32, MemoryType.LOCAL, 1)).memref
        top.store(top.constant(0, DType.I32), self.phases, [ZERO])
        counts = [top.constant(count, DType.I32) for count in (slots, threads)]
        top.add(nv.MBarrierInitOp.of([self.memory, *counts]))
        top.add(gpu.BarrierOp())


class _Copy:
    """Holds the load and the store in a Bulk loop, and the conditions that they run under."""

    def __init__(self, kernel: Kernel, op: loop.ForOp) -> None:
        self.kernel, self.op, self.lane = kernel, op, op.counter.data
        self.count = kernel.sizes.fix(op.below.data)
        guards = ops_within(op, loop.IfOp)
        match [inner for inner in op.body.walk() if inner not in guards]:
            case [loop.LoadOp(mask=()) as load, loop.StoreOp() as store]:
                self.load, self.store = load, store
            case _:
                raise self._refusal("a bulk copy cannot compute, convert or pad")
        self.conditions = [*(c for guard in guards for c in guard.conditions.data), *store.mask]

    def emit(self, completion: tuple[_Barriers, Expr] | None) -> None:
        builder = Builder.ahead_of(self.op)
        limits = [self._limit(condition) for condition in self.conditions]
        if conditions := self.kernel.facts.undecided(condition for condition, _ in limits):
            builder = Builder(builder.branch(conditions).then.block)
        operands: list[SSAValue] = []
        for access in (self.load, self.store):
            operands += [access.buffer, builder.index(self._start(access))]
        if rooms := [room for _, room in limits if room is not None]:
            operands.append(builder.index(minimum(self.count, *rooms), DType.I32))
        else:
            operands.append(builder.constant(self.count, DType.I32))
        if completion:
            barriers, slot = completion
            operands += [barriers.memory, builder.index(slot, DType.I32)]
        builder.add((nv.BulkLoadOp if completion else nv.BulkStoreOp).of(operands))

    def _limit(self, condition: Condition) -> tuple[Condition, Expr | None]:
        """Turns a bounds check into one for the whole run, and the length that it may cut it to."""
        value = self.kernel.facts.simplify(condition.value)
        if self.lane not in value.symbols:
            return Condition(value, condition.relation), None
        room = value + symbol(self.lane) + 1
        granule = BULK_COPY_GRANULE // dtype_of(self.load.buffer).itemsize
        if condition.relation != ">=" or not self._is_multiple(room, granule):
            raise self._refusal(
                f"a bulk copy can end early only by {BULK_COPY_GRANULE} bytes at a time"
            )
        is_whole = self.kernel.facts.is_multiple(room, self.count)
        return Condition(room - 1), None if is_whole else room

    def _start(self, access: loop.LoadOp | loop.StoreOp) -> Expr:
        start = self.kernel.facts.simplify(access.at.data[0]) - symbol(self.lane)
        where = f"in {memory_of(access.buffer).value} memory"
        if self.lane in start.symbols:
            raise self._refusal(f"a bulk copy must be contiguous {where}")
        elements = BULK_COPY_GRANULE // dtype_of(access.buffer).itemsize
        if alignment_of(access.buffer) % BULK_COPY_GRANULE or not self._is_multiple(
            start, elements
        ):
            raise self._refusal(
                f"a bulk copy must start at a multiple of {BULK_COPY_GRANULE} bytes {where}"
            )
        return start

    def _is_multiple(self, value: Expr, divisor: int) -> bool:
        """Returns whether `divisor` divides the value at every index, guarding sizes if needed."""
        if self.lane in value.symbols:
            return False
        if self.kernel.facts.is_multiple(value, divisor):
            return True
        counters = self.kernel.facts.index_extents
        factors: dict[Monomial, Expr] = defaultdict(lambda: ZERO, {(): ZERO + value.offset})
        for monomial, coefficient in value.terms:
            varying = tuple(atom for atom in monomial if not atom.symbols.isdisjoint(counters))
            sizes = (of_atom(atom) for atom in monomial if atom not in varying)
            factors[varying] += product(sizes) * coefficient
        holds = self.kernel.sizes.holds
        return all(holds(equal(f % divisor, 0), if_unknown=True) for f in factors.values())

    def _refusal(self, problem: str) -> ScheduleError:
        return ScheduleError(f"axis Bulk:i{self.count}: {problem}")


@dataclass(frozen=True)
class LowerBulkCopiesPass(KernelPass):
    """Turn Bulk loops into asynchronous copies, and await the loads on mbarriers."""

    name = "lower-bulk-copies"

    def run(self, kernel: Kernel) -> None:
        commits: dict[SSAValue, list[loop.CommitOp]] = defaultdict(list)
        for commit in kernel.ops(loop.CommitOp):
            commits[commit.buffer].append(commit)
        barriers = {buffer: _Barriers(kernel, entry) for buffer, entry in commits.items()}
        upcoming: dict[SSAValue, tuple[_Barriers, Expr]] = {}  # by buffer: its next commit
        for op in reversed(ops_within(kernel.body, Operation)):
            if isinstance(op, loop.CommitOp | loop.WaitOp):
                builder, entry = Builder.ahead_of(op), barriers[op.buffer]
                operands = [entry.memory, builder.index(op.slot.data, DType.I32)]
                if isinstance(op, loop.CommitOp):
                    builder.add(nv.MBarrierArriveOp.of(operands))
                    upcoming[op.buffer] = entry, op.slot.data
                else:
                    builder.add(nv.MBarrierWaitOp.of([*operands, entry.phases]))
                erase(op)
            elif isinstance(op, loop.ForOp) and op.parallel_type is ParallelType.BULK:
                for store in ops_within(op, loop.StoreOp)[:1]:
                    with blame(store.buffer):
                        if (copy := _Copy(kernel, op)).count:
                            copy.emit(upcoming.get(store.buffer))
                erase(op)
