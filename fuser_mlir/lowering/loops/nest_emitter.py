"""Emits the loop tree of one launch: loops, buffers, and a guarded statement for each stage."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from xdsl.ir import Block, OpResult, SSAValue

from fuser_mlir.analysis.loop_nest import Loop
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.fuser import ReduceOp
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.indexing import Indexer
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, equal, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr
from fuser_mlir.lowering.builder import Builder, buffer_type
from fuser_mlir.lowering.host.segment_program import OpenKernel
from fuser_mlir.lowering.loops.evaluation import Element, Evaluator, operand_element
from fuser_mlir.lowering.loops.storage import Storage
from fuser_mlir.lowering.passes.bulk_copies import check_bulk_copy
from fuser_mlir.lowering.scalar.combiners import COMBINER_CODE, Fold, Step, start_values
from fuser_mlir.lowering.scalar.scalar_math import Math


class _Guarded(NamedTuple):
    """A `loop.if` that later statements with the same guard may join."""

    op: loop.IfOp
    evaluator: Evaluator


def closed_depth(stage: Stage) -> int | None:
    """The depth below which a reduction walks its loops several times, if its combiner wants to."""
    op, domain = stage.op, stage.domain
    if not isinstance(op, ReduceOp) or len(op.operands) > 1:
        return None
    depth = max([domain.inline, *(producer.domain.inline for producer, _ in stage.producers)])
    serial = (a for a in domain.loop[:depth] if domain.parallel_type(a) not in LAUNCH_TYPES)
    chunked = COMBINER_CODE[op.combiner.data].chunk_fold and not any(a.is_reduction for a in serial)
    return depth if chunked else None


class NestEmitter:
    def __init__(self, code: OpenKernel) -> None:
        self.code, self.kernel, self.builder = code, code.kernel, code.builder
        self.storage: dict[object, Storage] = {}
        self.counters: dict[Stage, dict[int, Expr]] = {}
        self._open: _Guarded | None = None
        self._reader: Stage

    def emit(self, body: Sequence[Loop | Stage], depth: int = 0) -> None:
        in_flight: list[Stage] = []
        feeds_bulk_stores = False
        for node in body:
            members = node.stages if isinstance(node, Loop) else [node]
            in_flight = self._await_loads(in_flight, members)
            starting = [stage for stage in members if stage.domain.inline == depth]
            for stage in starting:
                self._declare(stage, node)
            if isinstance(node, Loop):
                self._emit_loop(node)
            else:
                with blame(node.op):
                    self._emit_leaf(node, depth)
            reductions = [stage for stage in starting if isinstance(stage.op, ReduceOp)]
            for stage in reductions:
                self._finish(stage)
            for stage in reductions:  # side by side, so that they can share one exchange
                self._combine_across_threads(stage)
            for stage in (s for s in starting if s.domain.memory is MemoryType.SHARED):
                if stage.domain.is_bulk_copy:
                    self.builder.add(loop.CommitOp.of(self.storage[stage.op].buffers, slot=ZERO))
                    in_flight.append(stage)
                if stage.feeds_bulk_copy:
                    self.builder.add(nv.ProxyFenceOp.of())
                    feeds_bulk_stores = True
        if feeds_bulk_stores:  # before the next iteration overwrites what they read
            self.builder.add(nv.BulkStoreWaitOp.of())

    def _await_loads(self, in_flight: Sequence[Stage], readers: Sequence[Stage]) -> list[Stage]:
        """Waits for the bulk loads that the readers need. Returns the others."""
        needed = {producer for reader in readers for producer, _ in reader.producers}
        for stage in in_flight:
            if stage in needed:
                self.builder.add(loop.WaitOp.of(self.storage[stage.op].buffers, slot=ZERO))
        return [stage for stage in in_flight if stage not in needed]

    def _emit_loop(self, node: Loop) -> None:
        counter = self._counter(node.extent, node.kind)
        for stage in node.stages:
            self.counters.setdefault(stage, {})[node.depth] = counter
        with self._loop(counter, node.extent, node.kind):
            self.emit(node.body, node.depth + 1)

    def _counter(self, extent: Expr, kind: ParallelType) -> Expr:
        return HARDWARE_IDS[kind] if kind in LAUNCH_TYPES else self.kernel.counter(extent)

    @contextmanager
    def _loop(self, counter: Expr, extent: Expr, kind: ParallelType) -> Iterator[None]:
        with self.builder.loop(ZERO if kind in LAUNCH_TYPES else counter, extent, kind):
            yield

    def _declare(self, stage: Stage, node: Loop | Stage) -> None:
        op, domain = stage.op, stage.domain
        known = self.counters.setdefault(stage, {})
        counters = {at: known[at] for at in range(domain.inline)}
        for at, kind in _launch_bindings(stage, node).items():
            counters[at] = HARDWARE_IDS[kind]
        external = self.code.external
        views = [external[result] for result in op.results if result in external]
        memory = MemoryType.GLOBAL if views else domain.memory or MemoryType.LOCAL
        if domain.is_bulk_copy:
            check_bulk_copy(stage, memory, self.kernel)
        storage = self.storage[op] = Storage(stage, memory, views, counters)
        if views:
            return
        fold = _fold(stage)
        shape, walkers = tuple(axis.extent for axis in storage.axes()), tuple(storage.walkers())
        types = [buffer_type(op.type.dtype, memory)]
        copies = domain.buffers if domain.buffers > 1 else None
        declared = [
            loop.BufferOp.of((), types, shape=shape, at=walkers, copies=copies)
            for _ in range(len(op.results) + (fold.scratch if fold else 0))
        ]
        for declaration in declared:
            declaration.location, declaration.buffer.name_hint = op.location, op.result.name_hint
            self._add_ahead_of_statement(declaration)
        storage.buffers = [declaration.buffer for declaration in declared]
        if fold and isinstance(op, ReduceOp):
            starts = start_values(op.combiner.data, fold, op.type.dtype)
            with self._each_element(storage) as at:
                for buffer, start in zip(storage.buffers, starts, strict=True):
                    self.builder.store(self.builder.constant(start, op.type.dtype), buffer, at)

    def _add_ahead_of_statement(self, declaration: loop.BufferOp) -> None:
        """So that it does not come between two statements that could share a guard."""
        if self._open and self.builder.block.last_op is self._open.op:
            Builder.ahead_of(self._open.op).add(declaration)
        else:
            self.builder.add(declaration)

    @contextmanager
    def _each_element(self, storage: Storage) -> Iterator[list[Expr]]:
        """Loops over the part of a buffer that this thread holds at this point."""
        with ExitStack() as loops:
            at: list[Expr] = []
            for axis, walker in zip(storage.axes(), storage.walkers(), strict=True):
                at.append(self.kernel.counter(axis.extent) if walker == 0 else walker)
                loops.enter_context(self.builder.loop(at[-1] if walker == 0 else ZERO, axis.extent))
            yield at

    def _finish(self, stage: Stage) -> None:
        op, fold, storage = stage.op, _fold(stage), self.storage[stage.op]
        if fold and fold.finish and isinstance(op, ReduceOp):
            with self._each_element(storage) as at:
                accumulators = [self.builder.load(buffer, at) for buffer in storage.buffers]
                state = fold.finish(Math(self.builder, op.approx is not None), accumulators)
                for value, buffer in zip(state, storage.buffers, strict=False):
                    self.builder.store(value, buffer, at)

    def _combine_across_threads(self, stage: Stage) -> None:
        op, storage = stage.op, self.storage[stage.op]
        assert isinstance(op, ReduceOp)
        reduced = [c for at, c in storage.counters.items() if stage.domain.loop[at].is_reduction]
        if over := tuple(kind.value for kind, name in HARDWARE_IDS.items() if name in reduced):
            buffers, approx = storage.buffers[: len(op.results)], op.approx is not None
            self.builder.add(
                loop.AllReduceOp.of(buffers, combiner=op.combiner.data, over=over, approx=approx)
            )

    def _emit_leaf(self, stage: Stage, depth: int) -> None:
        fold, domain = _fold(stage), stage.domain
        for step in fold.passes if fold else [None]:
            with ExitStack() as loops:
                for at, axis in list(enumerate(domain.loop))[depth:]:
                    kind = ParallelType.SERIAL if axis.is_broadcast else domain.parallel_type(axis)
                    counter = ZERO if axis.is_broadcast else self._counter(axis.extent, kind)
                    self.counters[stage][at] = counter
                    loops.enter_context(self._loop(counter, axis.extent, kind))
                self._emit_statement(stage, step)

    def _emit_statement(self, stage: Stage, step: Step | None) -> None:
        op, domain, storage = stage.op, stage.domain, self.storage[stage.op]
        counters = [self.counters[stage][at] for at in range(len(domain.loop))]
        indexer = Indexer(self.kernel.facts)
        simplified = map(self.kernel.facts.simplify, counters)
        point = indexer.backward(dict(zip(domain.loop, simplified, strict=True)))
        element = Element(op.result, point.of(domain.logical), (), indexer)
        operands = [operand_element(op, i, element) for i in range(len(op.operands)) if step]
        guard = [
            *self._loop_guards(stage, counters),
            *point.bounds,
            *(operands[0][1] if step else ()),
        ]
        at = point.of(storage.axes())
        if domain.buffers > 1:
            self._open = None  # the statement will move to an earlier iteration
        block, evaluator = self._guarded(tuple(dict.fromkeys(guard)))
        with self.builder.inside(block):
            self._reader = stage
            if step and isinstance(op, ReduceOp):
                values = [evaluator.evaluate(operand) for operand, _ in operands]
                old = [self.builder.load(buffer, at) for buffer in storage.buffers]
                new = step(Math(self.builder, op.approx is not None), old, values)
                for before, after, buffer in zip(old, new, storage.buffers, strict=True):
                    if after is not before:
                        self.builder.store(after, buffer, at)
            else:
                once = () if storage.on_chip else point.first_repeat
                self.builder.store(evaluator.evaluate(element, True), storage.buffers[0], at, once)
        if domain.buffers > 1 or (storage.memory is not MemoryType.LOCAL and stage.consumers):
            self._open = None  # a barrier may have to come between this and its readers

    def _loop_guards(self, stage: Stage, counters: Sequence[Expr]) -> Iterator[Condition]:
        for at, (axis, counter) in enumerate(zip(stage.domain.loop, counters, strict=True)):
            is_hardware = counter in HARDWARE_IDS.values()
            if not axis.is_broadcast:
                if is_hardware:
                    yield less(counter, axis.extent)
            elif at >= stage.domain.inline and counter != 0 and not is_hardware:
                yield equal(counter, 0)  # it merely shares this loop with a sibling

    def _guarded(self, guard: tuple[Condition, ...]) -> tuple[Block, Evaluator]:
        last = self._open
        if (
            last is None
            or self.builder.block.last_op is not last.op
            or last.op.conditions.data != guard
        ):
            evaluator = Evaluator(self.kernel, self.builder, self._read)
            last = self._open = _Guarded(self.builder.branch(guard), evaluator)
        return last.op.then.block, last.evaluator

    def _read(self, element: Element) -> SSAValue | None:
        tensor = element.tensor
        if storage := self.storage.get(tensor.owner):
            assert isinstance(tensor, OpResult)
            at, scope = storage.locate(element, self._reader, self.kernel)
            return self.builder.load(
                storage.buffers[tensor.index], at, element.mask, written_in=scope
            )
        return self.code.read(element)


def _fold(stage: Stage) -> Fold | None:
    op = stage.op
    if not isinstance(op, ReduceOp):
        return None
    code = COMBINER_CODE[op.combiner.data]
    if len(op.operands) > 1:
        return Fold([code.merge])
    return code.fold if closed_depth(stage) is None else code.chunk_fold


def _launch_bindings(stage: Stage, node: Loop | Stage) -> dict[int, ParallelType]:
    """The stage's axes, from this node inwards, that run on hardware ids."""
    domain = stage.domain
    kinds = {at: domain.parallel_type(axis) for at, axis in enumerate(domain.loop)}
    while isinstance(node, Loop):
        kinds[node.depth] = node.kind
        node = next(
            n for n in node.body if n is stage or (isinstance(n, Loop) and stage in n.stages)
        )
    return {
        at: kind
        for at, kind in kinds.items()
        if at >= domain.inline and kind in LAUNCH_TYPES and not domain.loop[at].is_broadcast
    }
