"""Emits what a stage does before, in and after its loops. By default it stores each element."""

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, equal
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.loops.copy_rules import check_matrix_holes
from fuser_mlir.lowering.loops.statements import Statement, Statements
from fuser_mlir.lowering.loops.storage import Storage
from fuser_mlir.target.instructions import ROUND_TO_TF32


class StageCode:
    passes = 1
    """The stage runs this many times through the loops that it does not share."""

    def __init__(self, stage: Stage, storage: Storage, statements: Statements) -> None:
        self.stage, self.storage, self.statements = stage, storage, statements
        self.kernel, self.builder = statements.kernel, statements.builder

    def buffer_types(self) -> list[DType]:
        return [type_of(result).dtype for result in self.stage.op.results]

    def start(self) -> None:
        """Runs once the buffers exist, ahead of the loops that the stage does not share."""

    def emit(self, statement: Statement, pass_number: int) -> None:
        storage, point, domain = self.storage, statement.point, self.stage.domain
        if storage.memory is MemoryType.SHARED and domain.axes_on(ParallelType.MATRIX):
            check_matrix_holes(storage, point, self.kernel.facts)
        indices = point.of(storage.axes())
        padded = [] if storage.padding is None else point.bounds
        predicate = [condition for condition in statement.predicate if condition not in padded]
        with self.statements.predicated(self.stage, predicate) as evaluator:
            value = evaluator.evaluate_or_pad(statement.element, padded, storage.padding or 0, True)
            if storage.is_read_as_tf32:
                value = self.builder.intrinsic(ROUND_TO_TF32, value)
            once = () if storage.on_chip else point.first_repeat
            store = self.builder.store(value, storage.buffers[0], indices, once)
            store.update(asynchronous=bool(domain.axes_on(ParallelType.ASYNC)))

    def finish(self) -> None:
        """Runs behind those loops, in each thread alone."""

    def exchange(self) -> None:
        """Combines the results of the threads."""

    def only_once(self) -> list[Condition]:
        """Returns what picks one of the threads that differ only in ids that no loop uses."""
        used = self.storage.counters.values()
        idle = (name for kind, name in HARDWARE_IDS.items() if kind in self.kernel.geometry)
        return [equal(name, 0) for name in idle if name not in used]


class UpdateCode(StageCode):
    """Only the thread that overwrites an element computes it, since it may read the old one."""

    def emit(self, statement: Statement, pass_number: int) -> None:
        predicate = [*statement.predicate, *statement.point.first_repeat, *self.only_once()]
        super().emit(statement._replace(predicate=predicate), pass_number)
