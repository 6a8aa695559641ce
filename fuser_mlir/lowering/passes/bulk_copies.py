"""Turns each nest of Bulk loops into one `cp.async.bulk`, of a contiguous run or of a tile.

Each buffer that is loaded so has an mbarrier for each of its slots. A thread that starts a copy
announces its bytes there. Then all threads arrive, so a phase ends when they have all started
their copies and the bytes have landed. No thread needs to know how many copies there are.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

from xdsl.dialects import gpu
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import expressions, ops_within
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.tensor_domain import (
    MemoryType,
    ParallelType,
)
from fuser_mlir.domain.symbolic.conditions import Condition, equal
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, Monomial, minimum, of_atom, product, symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.kernel import Kernel, KernelPass, alignment_of, enclosing_loops
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.lowering.passes.swizzles import unswizzle, unswizzled_lanes
from fuser_mlir.lowering.passes.tensor_maps import TileCopy
from fuser_mlir.lowering.value_types import dtype_of, memory_of
from fuser_mlir.target.device import BULK_COPY_GRANULE
from fuser_mlir.target.instructions import ROUND_TO_TF32


class _Barriers:
    """Holds the mbarriers of one buffer, and a register with a phase bit for each of them."""

    def __init__(self, kernel: Kernel, commits: Sequence[loop.CommitOp]) -> None:
        slots = int(max(kernel.facts.bounds(commit.slot.data)[1] for commit in commits)) + 1
        top = Builder(kernel.body, kernel.body.first_op)
        self.memory = top.add(alloca(DType.I64, MemoryType.SHARED, slots)).memref
        self.phases = top.add(alloca(DType.I32, MemoryType.LOCAL, 1)).memref
        top.store(top.constant(0, DType.I32), self.phases, [ZERO])
        counts = [top.constant(count, DType.I32) for count in (slots, kernel.threads)]
        top.add(nv.MBarrierInitOp.of([self.memory, *counts]))
        top.add(gpu.BarrierOp())

    def slot(self, slot: Expr, builder: Builder) -> list[SSAValue]:
        return [self.memory, builder.index(slot, DType.I32)]


Completion = Callable[[Builder], list[SSAValue]]
"""Such a function returns the mbarriers and the slot that await a load."""


class _Copy:
    """Holds the load and the store in a nest of Bulk loops, and the conditions they run under."""

    def __init__(self, kernel: Kernel, op: loop.ForOp) -> None:
        self.kernel, self.op, self.lane = kernel, op, op.counter.data
        loops, guards = ops_within(op, loop.ForOp), ops_within(op, loop.IfOp)
        self.lanes = {each.counter.data: kernel.sizes.fix(each.below.data) for each in loops}
        self.count = prod(self.lanes.values())
        self._hoist_starts()
        match [inner for inner in op.body.walk() if not inner.regions]:
            case [loop.LoadOp() as load, loop.StoreOp() as store]:
                self.load, self.store, self.rounds = load, store, False
            case [loop.LoadOp() as load, nv.IntrinsicOp() as call, loop.StoreOp() as store] if (
                call.function.data == ROUND_TO_TF32
            ):
                self.load, self.store, self.rounds = load, store, True
            case _:
                raise self._refusal("a bulk copy cannot compute, convert or pad")
        self.conditions = [*(c for guard in guards for c in guard.conditions.data), *store.mask]

    def _hoist_starts(self) -> None:
        """Moves out what finds the start of a slice in the data. It is safe under no condition."""
        inner = [op for op in self.op.body.walk() if not op.regions]
        binds = [n for n, op in enumerate(inner) if isinstance(op, loop.BindOp)]
        ahead = inner[: max(binds, default=-1) + 1]
        used = {name for op in ahead for value in expressions(op) for name in value.symbols}
        if used.isdisjoint(self.lanes) and all(
            op.in_range for op in ahead if isinstance(op, loop.BindOp)
        ):
            for op in ahead:
                op.detach()
                Builder.ahead_of(self.op).add(op)

    def emit(self, completion: Completion | None) -> None:
        """Copies a run if it can, since that needs no tensor map."""
        if len(self.lanes) > 1 or self.load.mask or self.rounds:
            return self._emit_tile(completion)
        try:
            limits = list(map(self._limit, self.conditions))
            starts = [self._start(access) for access in (self.load, self.store)]
        except ScheduleError as refusal:
            try:
                return self._emit_tile(completion)
            except ScheduleError:
                raise refusal from None
        builder = self._guarded([condition for condition, _ in limits])
        operands = [self.load.buffer, builder.index(starts[0]), self.store.buffer]
        operands.append(builder.index(starts[1]))
        if rooms := [room for _, room in limits if room is not None]:
            operands.append(builder.index(minimum(self.count, *rooms), DType.I32))
        else:
            operands.append(builder.constant(self.count, DType.I32))
        if completion:
            builder.add(nv.BulkLoadOp.of([*operands, *completion(builder)]))
        else:
            builder.add(nv.BulkStoreOp.of(operands))

    def _emit_tile(self, completion: Completion | None) -> None:
        near, far = (self.store, self.load) if completion else (self.load, self.store)
        kernel, itemsize = self.kernel, dtype_of(far.buffer).itemsize
        renaming = unswizzled_lanes(far.at.data[0], self.lanes)
        near_index, far_index = (access.at.data[0].substitute(renaming) for access in (near, far))
        conditions, mask = (
            kernel.facts.undecided(condition.substitute(renaming) for condition in each)
            for each in (self.conditions, self.load.mask)
        )
        edges = [c for c in conditions if not c.value.symbols.isdisjoint(self.lanes)]
        try:
            if alignment_of(far.buffer) % BULK_COPY_GRANULE:
                raise ScheduleError(
                    f"the tensor must start at a multiple of {BULK_COPY_GRANULE} bytes"
                )
            tile = TileCopy(kernel, self.lanes, itemsize)
            layout = unswizzle(near_index, itemsize, kernel.facts)
            start, order = tile.order_in_shared_memory(layout)
            offset, axes = tile.axes(far_index, order, [*edges, *mask], layout.swizzle)
            if not completion and not tile.ends_evenly(axes[0]):
                raise ScheduleError(
                    f"a stored row must end at a multiple of {BULK_COPY_GRANULE} bytes"
                )
        except ScheduleError as refusal:
            raise self._refusal(refusal.message) from None
        described = nv.TensorMapOp.of([far.buffer], [nv.TensorMapType()], offset=offset)
        sizes, strides, box = zip(*((a.size, a.stride, a.box) for a in axes), strict=True)
        described.update(
            sizes=sizes, strides=strides, box=box, swizzle=layout.swizzle, tf32=self.rounds
        )
        twins = (op for op in kernel.ops(nv.TensorMapOp) if op.buffer is far.buffer)
        twin = next((op for op in twins if op.properties == described.properties), None)
        if twin:
            described.erase()
        tensor_map = twin or Builder(kernel.body, kernel.body.first_op).add(described)
        builder = self._guarded([c for c in conditions if c not in edges])
        operands = [tensor_map.map, near.buffer, builder.index(start, DType.I32)]
        operands += completion(builder) if completion else []
        operands += [builder.index(axis.origin, DType.I32) for axis in axes]
        builder.add((nv.TileLoadOp if completion else nv.TileStoreOp).of(operands))

    def _guarded(self, conditions: Sequence[Condition]) -> Builder:
        builder = Builder.ahead_of(self.op)
        conditions = self.kernel.facts.undecided(conditions)
        return Builder(builder.branch(conditions).then.block) if conditions else builder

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
        axes = ", ".join(f"Bulk:i{extent}" for extent in self.lanes.values())
        return ScheduleError(f"{'axes' if len(self.lanes) > 1 else 'axis'} {axes}: {problem}")


@dataclass(frozen=True)
class LowerBulkCopiesPass(KernelPass):
    """Turn Bulk loops into asynchronous copies, and await the loads on mbarriers."""

    name = "lower-bulk-copies"

    def run(self, kernel: Kernel) -> None:
        commits: dict[SSAValue, list[loop.CommitOp]] = defaultdict(list)
        for commit in kernel.ops(loop.CommitOp):
            commits[commit.buffer].append(commit)
        barriers = {buffer: _Barriers(kernel, entry) for buffer, entry in commits.items()}
        upcoming: dict[SSAValue, Completion] = {}  # by buffer: its next commit
        arrival: Completion | None = None  # the next one of a producer warp
        for op in reversed(ops_within(kernel.body, Operation)):
            if isinstance(op, loop.CommitOp | loop.WaitOp):
                builder, entry = Builder.ahead_of(op), barriers[op.buffer]
                operands = entry.slot(op.slot.data, builder)
                if isinstance(op, loop.CommitOp):
                    builder.add(nv.MBarrierArriveOp.of(operands))
                    upcoming[op.buffer] = partial(entry.slot, op.slot.data)
                else:
                    builder.add(nv.MBarrierWaitOp.of([*operands, entry.phases]))
                erase(op)
            elif isinstance(op, nv.MBarrierArriveOp):
                arrival = lambda builder, operands=list(op.operands): operands  # noqa: E731
            elif _is_bulk(op) and not any(map(_is_bulk, enclosing_loops(op))):
                assert isinstance(op, loop.ForOp)
                for store in ops_within(op, loop.StoreOp)[:1]:
                    loads = memory_of(store.buffer) is MemoryType.SHARED
                    with blame(store.buffer):
                        if (copy := _Copy(kernel, op)).count:
                            copy.emit(upcoming.get(store.buffer, arrival) if loads else None)
                erase(op)


def _is_bulk(op: Operation) -> bool:
    return isinstance(op, loop.ForOp) and op.parallel_type is ParallelType.BULK
