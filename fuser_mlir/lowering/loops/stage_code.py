"""Emits what a stage does before, in and after its loops. By default it stores each element."""

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.loops.statements import Statement, Statements
from fuser_mlir.lowering.loops.storage import Storage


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
        storage, point = self.storage, statement.point
        indices = point.of(storage.axes())
        with self.statements.predicated(self.stage, statement.predicate) as evaluator:
            value = evaluator.evaluate(statement.element, compute=True)
            once = () if storage.on_chip else point.first_repeat
            self.builder.store(value, storage.buffers[0], indices, once)

    def finish(self) -> None:
        """Runs behind those loops, in each thread alone."""

    def exchange(self) -> None:
        """Combines the results of the threads."""
