"""Gives the fetches of specialized circular buffers to a producer, which runs ahead on its own.

                          workers:                    producer:
    for i < N:              for i < N:                  for i < N:
      fetch(i)        ->      wait until full(slot)       wait until empty(slot)
      work(i)                 work(i)                     fetch(i)
                              arrive at empty(slot)       arrive at full(slot)

Each side counts its slots in a register, so a ring runs on across the loops around it. With a
PingPong loop there are two teams of workers, which take its iterations in turn. One starts on its
buffers when the other is done with its own, and so multiplies during the other's epilogue. What is
fetched once for that epilogue lies outside the turns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import lcm

from xdsl.dialects import gpu
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within, users_of
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import equal, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, ceildiv, expr, maximum, product, symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.kernel import Kernel, KernelPass, accesses_of, enclosing_loops
from fuser_mlir.lowering.kernel_edits import (
    add_slots,
    clone_only,
    erase,
    needed_for,
    substitute_counters,
)
from fuser_mlir.lowering.thread_index import thread_index
from fuser_mlir.lowering.value_types import lanes_of, memory_of
from fuser_mlir.target.device import WARP
from fuser_mlir.target.instructions import WARPGROUP_WARPS

TEAMS = 2
FIRST_TURN_BARRIER = 1
FIRST_TEAM_BARRIER = FIRST_TURN_BARRIER + TEAMS


@dataclass
class _Ring:
    """These buffers of one loop body are read together, and so share their barriers."""

    body: Block
    depth: int
    readers: range
    buffers: list[SSAValue] = field(default_factory=list)
    is_outside_turns: bool = False

    @property
    def full_barriers(self) -> int:
        """A team must not mistake the other's phase of a barrier for its own.

        Turns see to that. Outside them, each barrier belongs to one team.
        """
        return lcm(self.depth, TEAMS) if self.is_outside_turns else self.depth

    @property
    def period(self) -> int:
        """The slots and the phases of all barriers repeat after this many fetches."""
        return 2 * self.full_barriers


def _find_rings(declarations: Sequence[loop.BufferOp]) -> list[_Ring]:
    rings: list[_Ring] = []
    for declaration in declarations:
        body, depth = declaration.parent, declaration.copies.data if declaration.copies else 1
        assert body is not None
        ops = list(body.ops)
        readers = [ops.index(op) for op in _accessors(body, [declaration.buffer], fills=False)]
        ring = _Ring(body, depth, range(readers[0], readers[-1] + 1), [declaration.buffer])
        for other in list(rings):
            if (other.body, other.depth) == (body, depth) and set(other.readers) & set(
                ring.readers
            ):
                rings.remove(other)
                both = [*other.readers, *ring.readers]
                ring = _Ring(
                    body, depth, range(min(both), max(both) + 1), other.buffers + ring.buffers
                )
        rings.append(ring)
    return rings


def _trailing_rings(rings: Sequence[_Ring], body: Block) -> list[_Ring]:
    """Returns the rings of a block that are read behind all its inner loops that have rings."""
    holders = {
        body.find_ancestor_op_in_block(op) for ring in rings if (op := ring.body.parent_op())
    }
    loops = [position for position, op in enumerate(body.ops) if op in holders]
    return [ring for ring in rings if ring.body is body and loops and ring.readers[0] > loops[-1]]


def _accessors(body: Block, buffers: Sequence[SSAValue], fills: bool) -> list[Operation]:
    """Returns the ops of a block that fill the buffers, or that read them."""
    accesses = (a for b in buffers for a in accesses_of(b) if isinstance(a, loop.StoreOp) == fills)
    users = (users_of(a.tile)[0] if isinstance(a, loop.TileOp) else a for a in accesses)
    holders = {body.find_ancestor_op_in_block(user) for user in users}
    return [op for op in body.ops if op in holders]


def _gather_fills(body: Block, buffers: Sequence[SSAValue]) -> None:
    """Moves a ring's fetches together, since each fetch reports to the next arrival behind it."""
    *earlier, last = _accessors(body, buffers, fills=True)
    for op in earlier:
        op.detach()
        body.insert_op_before(op, last)


class _Specializer:
    def __init__(self, kernel: Kernel, declarations: Sequence[loop.BufferOp]) -> None:
        self.kernel, self.declarations = kernel, declarations
        self.buffers = {declaration.buffer for declaration in declarations}
        self.ping_pong = _ping_pong_loop(kernel)
        teams = TEAMS if self.ping_pong else 1
        self.team = kernel.new_symbol("team", teams)
        self.roles = loop.RolesOp.of(regions=[Block(), Block()], team=self.team.text, teams=teams)
        self.top = Builder(kernel.body, self.roles)
        self.copies: dict[Block, Block] = {}
        """This maps each block of the workers to the producer's copy of it."""
        self.in_turns: set[SSAValue] = set()
        """The teams take turns at these barriers."""

    def run(self) -> None:
        for mark in self.kernel.ops(loop.PhaseOp):
            if mark.buffer in self.buffers:
                erase(mark)
        workers = self.roles.workers.block
        for op in list(self.kernel.body.ops):
            if not isinstance(op, loop.ViewOp | ReturnOp):
                op.detach()
                workers.add_op(op)
        Builder(self.kernel.body, self.kernel.body.last_op).add(self.roles)
        rings = _find_rings(self.declarations)
        for ring in _trailing_rings(rings, self.ping_pong.body) if self.ping_pong else ():
            ring.is_outside_turns = True
        slots = [self._hoist(ring) for ring in rings]
        self._split_off_producer()
        for ring in rings:
            _gather_fills(self.copies[ring.body], ring.buffers)
        for ring, position in zip(rings, slots, strict=True):
            self._connect(ring, position)
        self.top.add(gpu.BarrierOp())
        if self.ping_pong:
            self._take_turns(self.ping_pong)

    def _hoist(self, ring: _Ring) -> Expr:
        """Moves the buffers out of the roles. Returns the symbol that counts slots and phases."""
        position = self.kernel.new_symbol("slot", ring.period)
        for declaration in (d for d in self.declarations if d.buffer in ring.buffers):
            counters = [outer.counter.data for outer in enclosing_loops(declaration)]
            add_slots(declaration, ring.depth, position % ring.depth, counters)
            declaration.update(copies=None, specialized=None)
            declaration.detach()
            self.top.add(declaration)
        return position

    def _split_off_producer(self) -> None:
        def fills(op: Operation) -> bool:
            return isinstance(op, loop.StoreOp) and op.buffer in self.buffers

        workers, producer = self.roles.workers.block, self.roles.producer.block
        fetching, working = (
            needed_for(workers, fills),
            needed_for(workers, lambda op: not fills(op)),
        )
        values: dict[SSAValue, SSAValue] = {}
        producer.add_ops(clone_only(op, fetching, values) for op in workers.ops if op in fetching)
        originals = [op for op in ops_within(workers, Operation) if op in fetching]
        pairs = zip(originals, ops_within(producer, Operation), strict=True)
        self.copies = {old.parent: new.parent for old, new in pairs if old.parent and new.parent}
        for op in reversed(originals):
            if op not in working:
                erase(op)
        thread_ids = {loop.HARDWARE_IDS[kind].text: 0 for kind in THREAD_TYPES}
        for store in ops_within(producer, loop.StoreOp):
            if any(not index.symbols.isdisjoint(thread_ids) for index in store.at.data):
                raise schedule_error(
                    store.buffer,
                    "one thread of the producer warp copies it, so it has no thread axis",
                )
        for op in producer.ops:
            substitute_counters(op, thread_ids)
        for store in ops_within(producer, loop.StoreOp):
            store.update(when=self.kernel.facts.undecided(store.mask) or None)

    def _connect(self, ring: _Ring, position: Expr) -> None:
        warps = self.kernel.threads // WARP
        full, empty = self._barriers(ring.full_barriers, 1), self._barriers(ring.depth, warps)
        if not ring.is_outside_turns:
            self.in_turns |= {full, empty}
        for is_producer in (True, False):
            body = self.copies[ring.body] if is_producer else ring.body
            accessors = _accessors(body, ring.buffers, fills=is_producer)
            first, last = accessors[0], accessors[-1]
            role = (self.roles.producer if is_producer else self.roles.workers).block
            start = Builder(role, role.first_op)
            cursor = start.add(alloca(DType.I32, MemoryType.LOCAL, 1)).memref
            start.store(start.constant(0, DType.I32), cursor, [ZERO])
            if self.ping_pong and not is_producer:
                self._skip_other_team(ring, cursor, self.ping_pong)
            entry = Builder(body, first if is_producer else _ahead_of_tiles(first))
            entry.add(
                loop.BindOp.of(
                    [entry.load(cursor, [ZERO])],
                    counter=position.text,
                    below=expr(ring.period),
                    in_range=True,
                )
            )
            awaited, signalled = (empty, full) if is_producer else (full, empty)
            slots = {
                n: entry.index(position % n, DType.I32)
                for n in sorted({ring.depth, ring.full_barriers})
            }
            parity = entry.index((position // lanes_of(awaited) + is_producer) % 2, DType.I32)
            entry.add(nv.MBarrierWaitParityOp.of([awaited, slots[lanes_of(awaited)], parity]))
            entry.store(entry.index((position + 1) % ring.period, DType.I32), cursor, [ZERO])
            behind = Builder(body, last.next_op)
            if not is_producer:
                behind.add(nv.WarpBarrierOp.of())
                behind = Builder(behind.branch([equal(self._lane(), 0)]).then.block)
            behind.add(nv.MBarrierArriveOp.of([signalled, slots[lanes_of(signalled)]]))

    def _barriers(self, count: int, arrivals: int) -> SSAValue:
        barriers = self.top.add(alloca(DType.I64, MemoryType.SHARED, count)).memref
        counts = [self.top.constant(each, DType.I32) for each in (count, arrivals)]
        self.top.add(nv.MBarrierInitOp.of([barriers, *counts]))
        return barriers

    def _lane(self) -> Expr:
        return thread_index(self.kernel, THREAD_TYPES).place % WARP

    def _skip_other_team(self, ring: _Ring, cursor: SSAValue, outer: loop.ForOp) -> None:
        holder = ring.body.parent_op()
        assert holder is not None
        inner = [op for op in (holder, *enclosing_loops(holder)) if isinstance(op, loop.ForOp)]
        per_turn = product(
            (maximum(op.below.data - op.first, 0) if op.start else op.below.data) - op.skipped
            for op in inner[: inner.index(outer)]
        )
        if outer.counter.data in per_turn.symbols:
            raise ScheduleError("the iterations of a PingPong loop must all fetch equally often")
        builder = Builder(outer.body, outer.body.first_op)
        done = symbol(outer.counter.data) * (per_turn % ring.period) % ring.period
        builder.store(builder.index(done, DType.I32), cursor, [ZERO])

    def _take_turns(self, outer: loop.ForOp) -> None:
        turn, count, threads = (
            symbol(outer.counter.data),
            outer.below.data,
            TEAMS * self.kernel.threads,
        )
        waits, arrivals = (
            [
                op
                for op in outer.body.ops
                if any(each.barriers in self.in_turns for each in ops_within(op, op_type))
            ]
            for op_type in (nv.MBarrierWaitParityOp, nv.MBarrierArriveOp)
        )
        for builder, exists, op_type, team in (
            (Builder.ahead_of(waits[0]), less(0, turn), nv.NamedBarrierOp, self.team),
            (
                Builder(outer.body, arrivals[-1].next_op),
                less(turn + 1, count),
                nv.NamedArriveOp,
                1 - self.team,
            ),
        ):
            guarded = Builder(builder.branch([exists]).then.block)
            guarded.add(
                op_type.of([guarded.index(team + FIRST_TURN_BARRIER, DType.I32)], threads=threads)
            )
        own = self.kernel.new_symbol("i", rounds := ceildiv(count - self.team, TEAMS))
        substitute_counters(outer, {turn.text: own * TEAMS + self.team})
        outer.update(counter=own.text, below=rounds, kind=None)
        for declaration in ops_within(outer, loop.BufferOp):
            at = (
                own if index == own * TEAMS + self.team else index for index in declaration.at.data
            )
            declaration.update(at=tuple(at))
            if memory_of(declaration.buffer) is MemoryType.SHARED:
                add_slots(declaration, TEAMS, self.team)


def _ahead_of_tiles(op: Operation) -> Operation:
    while isinstance(op.prev_op, loop.TileOp):
        op = op.prev_op
    return op


def _ping_pong_loop(kernel: Kernel) -> loop.ForOp | None:
    loops = [op for op in kernel.ops(loop.ForOp) if op.parallel_type is ParallelType.PING_PONG]
    others = [op for op in kernel.body.ops if not isinstance(op, loop.ViewOp | ReturnOp)]
    if loops and others != loops:
        raise ScheduleError(
            "a PingPong loop must be the outermost one, with every tensor inlined in it"
        )
    return loops[0] if loops else None


@dataclass(frozen=True)
class SpecializeWarpsPass(KernelPass):
    """Let a producer warp fill the specialized circular buffers, while the other warps work.

    Teams of warps take turns at a `PingPong` loop.
    """

    name = "specialize-warps"

    def run(self, kernel: Kernel) -> None:
        declarations = [op for op in kernel.ops(loop.BufferOp) if op.specialized]
        if not declarations:
            if _ping_pong_loop(kernel):
                raise ScheduleError("a PingPong loop needs a circular buffer with a producer warp")
            return
        if kernel.threads % (WARP * WARPGROUP_WARPS):
            raise ScheduleError(
                f"a producer warp serves a multiple of 128 threads, not {kernel.threads}"
            )
        exchanges = ops_within(kernel.body, (loop.AllReduceOp, loop.ScanAcrossOp))
        across = {word for op in exchanges for word in op.over.data}
        if kernel.ops(nv.GridBarrierOp) or across.difference(kind.value for kind in THREAD_TYPES):
            raise ScheduleError("beside a producer warp, blocks cannot wait for one another")
        _Specializer(kernel, declarations).run()
