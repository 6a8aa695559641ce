"""Emits the loop tree of one launch, and the buffers of its stages."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from xdsl.ir import SSAValue

from fuser_mlir.analysis.loop_nest import Loop
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import (
    ContractOp,
    ReduceOp,
    ScanOp,
    ScatterIntoOp,
    SortOp,
    UpdateAllOp,
    UpdateAtOp,
)
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.expr import ZERO, Expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.loops.bounded_loops import BoundedLoop
from fuser_mlir.lowering.loops.bulk_stages import BulkSynchronization, check_bulk_copy
from fuser_mlir.lowering.loops.contraction_code import ContractionCode
from fuser_mlir.lowering.loops.copy_rules import check_async_copy
from fuser_mlir.lowering.loops.instruction_code import InstructionCode
from fuser_mlir.lowering.loops.online_code import OnlineCode
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.loops.reduction_code import ReductionCode
from fuser_mlir.lowering.loops.scan_code import ScanCode
from fuser_mlir.lowering.loops.scatter_code import ScatterCode, UpdateAtCode
from fuser_mlir.lowering.loops.sort_code import SortCode
from fuser_mlir.lowering.loops.stage_code import StageCode, UpdateCode
from fuser_mlir.lowering.loops.statements import Statements
from fuser_mlir.lowering.loops.storage import Storage
from fuser_mlir.lowering.loops.tiles import can_jam, emit_tiles
from fuser_mlir.lowering.loops.trip_counts import busy_iterations
from fuser_mlir.lowering.value_types import buffer_type

_STAGE_CODE: dict[type, type[StageCode]] = {
    ReduceOp: ReductionCode,
    ContractOp: ContractionCode,
    ScanOp: ScanCode,
    SortOp: SortCode,
    ScatterIntoOp: ScatterCode,
    UpdateAllOp: UpdateCode,
    UpdateAtOp: UpdateAtCode,
}
_LOOP_KINDS = {
    ParallelType.JAM: ParallelType.UNROLL,
    ParallelType.ASYNC: ParallelType.VECTORIZE,
    ParallelType.ONLINE: ParallelType.SERIAL,
    ParallelType.BOUNDED: ParallelType.SERIAL,
}


class NestEmitter:
    def __init__(self, code: OpenKernel) -> None:
        self.code, self.kernel, self.builder = code, code.kernel, code.builder
        self.statements = Statements(code)
        self.counters: dict[Stage, dict[int, Expr]] = {}
        self.code_of: dict[Stage, StageCode] = {}

    def emit(
        self, body: Sequence[Loop | Stage], depth: int = 0, peaks: Sequence[OnlineCode] = ()
    ) -> None:
        bulk_copies = BulkSynchronization(self.builder)
        for node in body:
            members = node.stages if isinstance(node, Loop) else [node]
            bulk_copies.before(members)
            started = [
                self._start(stage, node) for stage in members if stage.domain.inline == depth
            ]
            if isinstance(node, Loop):
                self._emit_loop(node)
            else:
                with blame(node.op):
                    self._emit_leaf(node, depth)
            for peak in peaks:
                if peak.stage in members:
                    peak.advance()
            for code in started:
                code.finish()
            for code in started:  # side by side, so that they can share their barriers
                code.exchange()
            for code in started:
                bulk_copies.after(code.stage, code.storage.buffers)
        bulk_copies.at_end()

    def _emit_loop(self, node: Loop) -> None:
        if node.kind is ParallelType.JAM and all(can_jam(s, node.depth) for s in node.stages):
            return emit_tiles(
                self.code, {stage: self.counters[stage] for stage in node.stages}, node.depth
            )
        extent, ensured = busy_iterations(node, self.counters, self.kernel)
        counter = self._counter(extent, node.kind)
        self.statements.granted.update(ensured(counter))
        for stage in node.stages:
            self.counters.setdefault(stage, {})[node.depth] = counter
        overrides, outside = self.statements.overrides, dict(self.statements.overrides)
        opened = self._loop(counter, extent, node.kind)
        if _stages_on(ParallelType.BOUNDED, node):
            bounded = BoundedLoop(node, counter, self.counters, self.statements)
            opened = bounded.loop()
            overrides |= bounded.overrides
        codes = (self.code_of.get(stage) for stage in _stages_on(ParallelType.ONLINE, node))
        peaks = [code for code in codes if isinstance(code, OnlineCode)]
        for peak in peaks:
            overrides |= peak.enter(node)
        with opened:
            self.emit(node.body, node.depth + 1, peaks)
        self.statements.overrides = outside
        for peak in peaks:
            peak.leave()

    def _emit_leaf(self, stage: Stage, depth: int) -> None:
        code, domain, counters = self.code_of[stage], stage.domain, self.counters[stage]
        if isinstance(code, InstructionCode):
            return code.emit_instructions(counters)
        for pass_number in range(code.passes):
            with ExitStack() as loops:
                for position, axis in list(enumerate(domain.loop))[depth:]:
                    kind = ParallelType.SERIAL if axis.is_broadcast else domain.parallel_type(axis)
                    counter = ZERO if axis.is_broadcast else self._counter(axis.extent, kind)
                    counters[position] = counter
                    loops.enter_context(self._loop(counter, axis.extent, kind))
                ordered = [counters[position] for position in range(len(domain.loop))]
                code.emit(self.statements.at(stage, ordered), pass_number)

    def _counter(self, extent: Expr, kind: ParallelType) -> Expr:
        return HARDWARE_IDS[kind] if kind in LAUNCH_TYPES else self.kernel.counter(extent)

    @contextmanager
    def _loop(self, counter: Expr, extent: Expr, kind: ParallelType) -> Iterator[None]:
        kind = _LOOP_KINDS.get(kind, kind)
        with self.builder.loop(ZERO if kind in LAUNCH_TYPES else counter, extent, kind):
            yield

    def _start(self, stage: Stage, node: Loop | Stage) -> StageCode:
        """Gives a stage its storage, at the depth below which it shares no loop with consumers."""
        op, domain = stage.op, stage.domain
        known = self.counters.setdefault(stage, {})
        counters = {position: known[position] for position in range(domain.inline)}
        for position, kind in _launch_bindings(stage, node).items():
            counters[position] = HARDWARE_IDS[kind]
        external = self.code.external
        views = [external[result] for result in op.results if result in external]
        memory = MemoryType.GLOBAL if views else domain.memory or MemoryType.LOCAL
        if domain.is_bulk_copy:
            check_bulk_copy(stage, memory, self.kernel)
        if domain.axes_on(ParallelType.ASYNC):
            check_async_copy(stage, memory)
        storage = self.statements.storage[op] = Storage(stage, memory, views, counters)
        code = self.code_of[stage] = _code_type(stage)(stage, storage, self.statements)
        if not views:
            storage.buffers = [self._declare(storage, dtype) for dtype in code.buffer_types()]
        code.start()
        return code

    def _declare(self, storage: Storage, dtype: DType) -> SSAValue:
        op, copies = storage.stage.op, storage.stage.domain.buffers
        declaration = loop.BufferOp.of(
            result_types=[buffer_type(dtype, storage.memory)],
            shape=tuple(axis.extent for axis in storage.axes()),
            at=tuple(storage.index_per_axis()),
            copies=copies if copies > 1 else None,
            specialized=storage.stage.domain.specialized,
        )
        declaration.location, declaration.buffer.name_hint = op.location, op.result.name_hint
        self.statements.declare(declaration)
        return declaration.buffer


def _code_type(stage: Stage) -> type[StageCode]:
    if (depth := stage.domain.online_depth) is None:
        plain = _STAGE_CODE.get(type(stage.op), StageCode)
        return InstructionCode if stage.domain.instruction else plain
    is_peak = isinstance(stage.op, ReduceOp) and stage.op.combiner.data == "max"
    if not is_peak or not stage.domain.loop[depth].is_reduction or not stage.consumers:
        where = f"axis {depth} of {stage.domain.show(stage.domain.loop)}"
        rule = "only a reduction axis of a maximum that other ops read can run online"
        raise schedule_error(stage.op.result, f"{where}: {rule}")
    return OnlineCode


def _stages_on(kind: ParallelType, node: Loop) -> list[Stage]:
    return [s for s in node.stages if s.domain.parallel_type(s.domain.loop[node.depth]) is kind]


def _launch_bindings(stage: Stage, node: Loop | Stage) -> dict[int, ParallelType]:
    """Returns the parallel types of the stage's hardware axes, from `node` inwards."""
    domain = stage.domain
    kinds = {position: domain.parallel_type(axis) for position, axis in enumerate(domain.loop)}
    while isinstance(node, Loop):
        kinds[node.depth] = node.kind
        node = next(
            n for n in node.body if n is stage or (isinstance(n, Loop) and stage in n.stages)
        )
    return {
        position: kind
        for position, kind in kinds.items()
        if position >= domain.inline
        and kind in LAUNCH_TYPES
        and not domain.loop[position].is_broadcast
    }
