"""A contraction without an instruction adds one product at a time to its sums."""

from fuser_mlir.dialects import loop
from fuser_mlir.lowering.loops.elements import operand_element
from fuser_mlir.lowering.loops.reduction_code import reduced_across
from fuser_mlir.lowering.loops.stage_code import StageCode
from fuser_mlir.lowering.loops.statements import Statement
from fuser_mlir.lowering.scalar.scalar_math import Math


class ContractionCode(StageCode):
    def start(self) -> None:
        with self.statements.each_element(self.storage) as indices:
            zero = self.builder.constant(0, self.stage.op.type.dtype)
            self.builder.store(zero, self.storage.buffers[0], indices)

    def emit(self, statement: Statement, pass_number: int) -> None:
        op, math, (sums,) = self.stage.op, Math(self.builder), self.storage.buffers
        operands = [operand_element(op, position, statement.element) for position in (0, 1)]
        indices, dtype = statement.point.of(self.storage.axes()), op.type.dtype
        predicate = [*statement.predicate, *operands[0][1], *operands[1][1]]
        with self.statements.predicated(self.stage, predicate) as evaluator:
            left, right = (math.cast(evaluator.evaluate(each), dtype) for each, _ in operands)
            old = self.builder.load(sums, indices)
            if dtype.is_float:
                new = math("fma", left, right, old)
            else:
                new = math("add", math("mul", left, right), old)
            self.builder.store(new, sums, indices)

    def exchange(self) -> None:
        if over := reduced_across(self.storage):
            self.builder.add(loop.AllReduceOp.of(self.storage.buffers, combiner="add", over=over))
