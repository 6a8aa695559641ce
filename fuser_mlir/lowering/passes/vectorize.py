"""Gives Vectorize loops wide memory accesses.

The loop stays, over registers. Each access to memory that is contiguous and aligned along the lanes
moves out of it, as the widest vectors that fit; any other goes by element and narrows nothing else.
A vector that is partly out of bounds takes a scalar copy of the loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, Region, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import expressions, ops_within
from fuser_mlir.dialects.syntax.attributes import Conditions
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr, expr, symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.kernel import Kernel, KernelPass, alignment_of
from fuser_mlir.lowering.kernel_edits import erase, keep_conditions
from fuser_mlir.lowering.passes.contiguous_runs import ContiguousRun, find_runs
from fuser_mlir.lowering.passes.unswitch import extreme
from fuser_mlir.lowering.value_types import dtype_of, memory_of, value_type

Access = loop.LoadOp | loop.StoreOp
A = TypeVar("A", bound=Access)


class _Vectorizer:
    def __init__(self, kernel: Kernel, op: loop.ForOp) -> None:
        self.kernel, self.facts, self.op = kernel, kernel.facts, op
        self.lane, self.lanes = op.counter.data, op.below.data.offset
        self.varying = {self.lane}
        """These symbols differ from lane to lane."""

    def run(self) -> None:
        self._lift_guard()
        self._hoist_invariants()
        loads = {load: self._width(load) for load in self._top_level(loop.LoadOp)}
        stores = {store: self._width(store) for store in self._top_level(loop.StoreOp)}
        written = {store.buffer for store in stores}
        forwarded = [s for s in stores if self._forward(s, stores[s], loads, written)]
        for store, width in stores.items():
            if (
                store not in forwarded
                and width > 1
                and (_in_memory(store) or self._fills_fragments(store))
            ):
                self._widen_store(store, width)
        for load in [load for load in loads if not load.value.first_use]:
            del loads[load]
            erase(load)
        fetches = [load for load in loads if _in_memory(load) and load.buffer not in written]
        for run in list(find_runs(fetches, self.lane, self.lanes, self.varying)):
            if any(loads[load] == 1 for load in run.loads):
                self._fetch(run)
        for load in fetches:
            if loads[load] > 1 and _in_memory(load):
                self._fetch(
                    ContiguousRun(load.buffer, self._start(load), self.lanes, load.mask, [load])
                )
        if self.op.body.first_op is None:
            erase(self.op)
        else:
            self.op.update(kind=ParallelType.UNROLL.value)

    def _fills_fragments(self, store: loop.StoreOp) -> bool:
        """The tensor cores take 16-bit values in pairs, which are also rounded faster."""
        is_rounded = isinstance(store.value.owner, arith.TruncFOp)
        return is_rounded and bool(self.kernel.ops(nv.MmaOp))

    def _top_level(self, op_type: type[A]) -> list[A]:
        return [op for op in self.op.body.ops if isinstance(op, op_type)]

    def _uniform(self, conditions: Sequence[Condition]) -> tuple[list[Condition], list[Condition]]:
        """Separates the conditions that all lanes share, with the lane removed, from the rest."""
        same, varying = [], []
        for condition in conditions:
            value = self.facts.simplify(condition.value)
            if self.lane in value.symbols and condition.relation == ">=":
                value = self.facts.simplify(value // self.lanes)  # x >= 0 just when x // n >= 0
            if self.lane in value.symbols:
                varying.append(condition)
            else:
                same.append(Condition(value, condition.relation))
        return same, varying

    def _lift_guard(self) -> None:
        """Moves the statement's guard out of the loop, with a scalar path for ragged vectors."""
        guard = self.op.body.first_op
        if not isinstance(guard, loop.IfOp) or guard.next_op is not None:
            return
        same, varying = self._uniform(guard.conditions.data)
        if same:
            self._wrap(same)
        if varying:
            extents = {self.lane: expr(self.lanes)}
            guard.update(conditions=tuple(varying))
            ragged = self.op.clone()
            ragged.update(kind=None)
            whole = [c for condition in varying for c in self._in_all_lanes(condition)]
            otherwise = Builder(self._wrap(whole).otherwise.block)
            some = [best for c in varying if (best := extreme(c, extents, self.facts, worst=False))]
            (otherwise.branch(some).then.block if some else otherwise.block).add_op(ragged)
        keep_conditions(guard, ())

    def _in_all_lanes(self, condition: Condition) -> list[Condition]:
        if worst := extreme(condition, {self.lane: expr(self.lanes)}, self.facts):
            return [worst]
        return [condition.substitute({self.lane: lane}) for lane in range(self.lanes)]

    def _wrap(self, conditions: Sequence[Condition]) -> loop.IfOp:
        branch = Builder.ahead_of(self.op).branch(self.facts.undecided(conditions))
        self.op.detach()
        branch.then.block.add_op(self.op)
        return branch

    def _hoist_invariants(self) -> None:
        """Hoists the ops that are the same in all lanes, so gathered rows can use wide loads."""
        written = {store.buffer for store in ops_within(self.op, loop.StoreOp)}
        varying = self.varying
        for op in list(self.op.body.ops):
            self._simplify(op)
            if (
                op.regions
                or isinstance(op, loop.StoreOp)
                or any(v in written or _is_in(v, self.op.body) for v in op.operands)
                or any(not varying.isdisjoint(value.symbols) for value in expressions(op))
            ):
                varying.update([op.counter.data] if isinstance(op, loop.BindOp) else ())
            else:
                op.detach()
                Builder.ahead_of(self.op).add(op)

    def _simplify(self, op: Operation) -> None:
        if isinstance(op, loop.AccessOp):
            op.update(at=tuple(map(self.facts.simplify, op.at.data)))
        for name in ("when", "conditions"):
            if isinstance(conditions := op.properties.get(name), Conditions) and not op.regions:
                same, varying = self._uniform(conditions.data)
                op.properties[name] = Conditions((*same, *varying))

    def _is_reversed(self, access: Access) -> bool:
        """Tells whether a store's addresses fall from lane to lane. Such loads form a run."""
        falling = self.lane not in (access.at.data[0] + symbol(self.lane)).symbols
        return falling and isinstance(access, loop.StoreOp)

    def _slot(self, access: Access) -> Expr:
        """Returns this lane's place within the memory that all the lanes access."""
        lane = symbol(self.lane)
        return self.lanes - 1 - lane if self._is_reversed(access) else lane

    def _start(self, access: Access) -> Expr:
        return access.at.data[0] - self._slot(access)

    def _width(self, access: Access) -> int:
        """Returns how many lanes one access can move, which is 1 unless they are adjacent."""
        if isinstance(access, loop.StoreOp) and access.combine:
            if (access.combine.data, dtype_of(access.value)) != ("add", DType.F32):
                return 1
        used = (self._start(access), *(condition.value for condition in access.mask))
        if any(not self.varying.isdisjoint(value.symbols) for value in used):
            return 1
        return self._widest(access.buffer, used[0], self.lanes)

    def _widest(self, buffer: SSAValue, start: Expr, size: int) -> int:
        """Returns the width, in elements, of the widest aligned accesses that tile a run."""
        width = alignment_of(buffer) // dtype_of(buffer).itemsize
        while width > 1 and (size % width or not self.facts.is_multiple(start, width)):
            width //= 2
        return width

    def _forward(
        self, store: loop.StoreOp, width: int, loads: dict[loop.LoadOp, int], written: set[SSAValue]
    ) -> bool:
        """Copies whole vectors, where a store merely passes on a load."""
        load = store.value.owner
        if not isinstance(load, loop.LoadOp) or load.buffer in written:
            return False
        if store.combine or self._is_reversed(store):
            return False
        if any(other.buffer is store.buffer for other in loads):  # it must not overtake them
            return False
        if (width := min(width, loads.get(load, 1))) == 1:
            return False
        builder = Builder.ahead_of(self.op)
        for first in range(0, self.lanes, width):
            vector = builder.load(load.buffer, [self._start(load) + first], load.mask, width)
            wide = builder.store(vector, store.buffer, [self._start(store) + first], store.mask)
            wide.update(asynchronous=store.asynchronous)
        erase(store)
        return True

    def _registers(self, like: SSAValue, size: int) -> SSAValue:
        return Builder.ahead_of(self.op).add(alloca(dtype_of(like), MemoryType.LOCAL, size)).memref

    def _fetch(self, run: ContiguousRun) -> None:
        """Reads a run into registers ahead of the loop, whose loads then pick from those."""
        if (width := self._widest(run.buffer, run.start, run.size)) == 1:
            return
        registers, builder = self._registers(run.buffer, run.size), Builder.ahead_of(self.op)
        for first in range(0, run.size, width):
            vector = builder.load(run.buffer, [run.start + first], run.mask, width)
            builder.store(vector, registers, [expr(first)])
        for load in run.loads:
            by_lane = tuple(condition for condition in load.mask if condition not in run.mask)
            load.operands = [registers]
            load.update(at=(load.at.data[0] - run.start,), when=by_lane or None)

    def _widen_store(self, store: loop.StoreOp, width: int) -> None:
        """A final rounding is done on the vector, since the hardware converts in pairs."""
        rounding = store.value.owner
        narrows = isinstance(rounding, arith.TruncFOp) and dtype_of(store.value).is_reduced_float
        value = rounding.operands[0] if isinstance(rounding, Operation) and narrows else store.value
        registers = self._registers(value, self.lanes)
        assert self.op.parent is not None
        builder = Builder(self.op.parent, self.op.next_op)
        for first in range(0, self.lanes, width):
            vector = builder.load(registers, [expr(first)], lanes=width)
            if narrows:
                vector = builder.op(
                    arith.TruncFOp, vector, result=value_type(dtype_of(store.value), width)
                )
            wide = builder.store(vector, store.buffer, [self._start(store) + first], store.mask)
            wide.update(combine=store.combine and store.combine.data)
        store.operands = [value, registers]
        store.update(at=(self._slot(store),), when=None, combine=None)
        if isinstance(rounding, Operation) and narrows and not rounding.results[0].first_use:
            erase(rounding)


def _in_memory(access: Access) -> bool:
    return memory_of(access.buffer) is not MemoryType.LOCAL


def _is_in(value: SSAValue, block: Block) -> bool:
    return isinstance(value.owner, Operation) and value.owner.parent is block


def _distribute(op: loop.ForOp) -> list[loop.ForOp]:
    """Distributes a loop over its guarded statements, which are independent of one another."""
    parts: list[list[Operation]] = []
    for child in op.body.ops:
        if parts and not child.regions and not parts[-1][0].regions:
            parts[-1].append(child)
        else:
            parts.append([child])
    loops = []
    for part in parts[:-1]:
        empty = loop.ForOp.create(properties=dict(op.properties), regions=[Region(Block())])
        loops.append(Builder.ahead_of(op).add(empty))
        for child in part:
            child.detach()
            loops[-1].body.add_op(child)
    return [*loops, op]


@dataclass(frozen=True)
class VectorizePass(KernelPass):
    """Access memory up to 16 bytes at a time in Vectorize loops."""

    name = "vectorize"

    def run(self, kernel: Kernel) -> None:
        vectors = [
            op for op in kernel.ops(loop.ForOp) if op.parallel_type is ParallelType.VECTORIZE
        ]
        for op in vectors:  # alignment depends on what divides the sizes and strides in an offset
            lanes = op.below.data.offset
            terms = (t for a in ops_within(op, loop.AccessOp) for t in a.at.data[0].terms)
            used = (({n for a in atoms for n in a.symbols}, factor) for atoms, factor in terms)
            names = {n for s, factor in used if factor % lanes or op.counter.data in s for n in s}
            for name in sorted(names - kernel.facts.index_extents.keys()):
                kernel.sizes.divisor(symbol(name), lanes & -lanes)
        kernel.refresh_facts()
        for op in vectors:
            for part in _distribute(op):
                _Vectorizer(kernel, part).run()
