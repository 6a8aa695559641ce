"""A reduction folds its elements into accumulators, which the threads then combine."""

from xdsl.dialects import arith

from fuser_mlir.analysis.scaled_blocks import adds_blocks
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import ReduceOp
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.lowering.loops.elements import operand_element
from fuser_mlir.lowering.loops.stage_code import StageCode
from fuser_mlir.lowering.loops.statements import Statement, Statements
from fuser_mlir.lowering.loops.storage import Storage
from fuser_mlir.lowering.scalar.combiners import COMBINER_CODE, Fold
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.value_types import dtype_of


def multi_pass_depth(stage: Stage) -> int | None:
    """Returns the depth from which a reduction of several passes has its loops to itself.

    Such a reduction takes the maximum, say, and then the sum of exponentials. Others give `None`.
    """
    op, domain = stage.op, stage.domain
    if not isinstance(op, ReduceOp) or len(op.operands) > 1:
        return None
    depth = max([domain.inline, *(producer.domain.inline for producer, _ in stage.producers)])
    serial = (a for a in domain.loop[:depth] if domain.parallel_type(a) not in LAUNCH_TYPES)
    chunked = COMBINER_CODE[op.combiner.data].chunk_fold and not any(a.is_reduction for a in serial)
    return depth if chunked else None


class ReductionCode(StageCode):
    def __init__(self, stage: Stage, storage: Storage, statements: Statements) -> None:
        super().__init__(stage, storage, statements)
        assert isinstance(stage.op, ReduceOp)
        self.op, code = stage.op, COMBINER_CODE[stage.op.combiner.data]
        self.math = Math(self.builder, self.op.approx is not None)
        if len(self.op.operands) > 1:
            self.fold = Fold([code.merge])
        else:
            self.fold = (multi_pass_depth(stage) is not None and code.chunk_fold) or code.fold
        self.passes = len(self.fold.passes)
        self._adds_blocks = adds_blocks(self.op)

    def buffer_types(self) -> list[DType]:
        return [*super().buffer_types(), *[self.op.type.dtype] * self.fold.scratch]

    def start(self) -> None:
        starts = [*identity(self.op.combiner.data, self.op.dtypes), *[0.0] * self.fold.scratch]
        with self.statements.each_element(self.storage) as indices:
            for buffer, start in zip(self.storage.buffers, starts, strict=True):
                self.builder.store(self.builder.constant(start, dtype_of(buffer)), buffer, indices)

    def emit(self, statement: Statement, pass_number: int) -> None:
        op, buffers = self.op, self.storage.buffers[: len(self.op.results) + self.fold.scratch]
        if self._adds_blocks:
            statement = statement.also_in_holes()
        operands = [operand_element(op, i, statement.element) for i in range(len(op.operands))]
        indices = statement.point.of(self.storage.axes())
        predicate = [*statement.predicate, *operands[0][1]]
        start, *others = identity(op.combiner.data, op.dtypes)
        if not others and self.statements.reads_padding(operands[0][0], start.real):
            predicate = [each for each in predicate if each not in statement.point.bounds]
        with self.statements.predicated(self.stage, predicate) as evaluator:
            values = [evaluator.evaluate(operand) for operand, _ in operands]
            old = [self.builder.load(buffer, indices) for buffer in buffers]
            if self._adds_blocks and isinstance(scaled := values[0].owner, arith.MulfOp):
                new = [self.math("fma", *scaled.operands, old[0])]
            else:
                new = self.fold.passes[pass_number](self.math, old, values)
            for before, after, buffer in zip(old, new, buffers, strict=True):
                if after is not before:
                    self.builder.store(after, buffer, indices)

    def finish(self) -> None:
        if self.fold.finish is None:
            return
        buffers = self.storage.buffers
        with self.statements.each_element(self.storage) as indices:
            accumulators = [self.builder.load(buffer, indices) for buffer in buffers]
            for value, buffer in zip(
                self.fold.finish(self.math, accumulators), buffers, strict=False
            ):
                self.builder.store(value, buffer, indices)

    def exchange(self) -> None:
        if over := reduced_across(self.storage):
            op, buffers = self.op, self.storage.buffers[: len(self.op.results)]
            self.builder.add(
                loop.AllReduceOp.of(buffers, combiner=op.combiner.data, over=over, approx=op.approx)
            )


def reduced_across(storage: Storage) -> tuple[str, ...]:
    """Names the parallel types of the threads and blocks that share each of a stage's sums."""
    axes, counters = storage.stage.domain.loop, storage.counters
    reduced = [counter for position, counter in counters.items() if axes[position].is_reduction]
    return tuple(kind.value for kind, name in HARDWARE_IDS.items() if name in reduced)
