"""Emits the stages that write each value to the element that an index names."""

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import ScatterIntoOp, UpdateAtOp
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.expr import expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.loops.evaluation import operand_element
from fuser_mlir.lowering.loops.stage_code import StageCode
from fuser_mlir.lowering.loops.statements import Statement
from fuser_mlir.lowering.scalar.scalar_math import Math


class ScatterCode(StageCode):
    """A scatter combines each value atomically with its element."""

    def emit(self, statement: Statement, pass_number: int) -> None:
        op, element = self.stage.op, statement.element
        assert isinstance(op, ScatterIntoOp)
        target, dim = op.operand_type().visible, op.axis.data
        coordinates = list(element.at[len(target) :])
        with self.statements.predicated(self.stage, statement.predicate) as evaluator:
            index, value = (evaluator.evaluate(operand_element(op, i, element)[0]) for i in (1, 2))
            size = target[dim].size
            coordinates[dim] = position = self.kernel.new_symbol("g", size)
            self.builder.add(
                loop.BindOp.of([index], counter=position.text, below=size, site=index_site(op))
            )
            store = self.builder.store(
                value, self.storage.buffers[0], coordinates, self.only_once()
            )
            store.update(combine=op.combiner.data)


class UpdateAtCode(StageCode):
    """An update of a part of an input skips the values whose positions lie outside it."""

    def emit(self, statement: Statement, pass_number: int) -> None:
        op, element, m = self.stage.op, statement.element, Math(self.builder)
        assert isinstance(op, UpdateAtOp)
        coordinates, when, bind = list(element.at), self.only_once(), self.statements.code.bind
        with self.statements.predicated(self.stage, statement.predicate) as evaluator:
            value, *indices = (
                evaluator.evaluate(operand_element(op, i, element)[0]) for i in op.positions_read
            )
            for dim, index in zip(op.axes.data, indices, strict=True):
                size = op.operand_type(1).shape[dim]
                is_below = m("lt", index, self.builder.index(size))
                is_inside = m("bitwise_and", m("ge", index, 0), is_below)
                coordinates[dim] = bind(m("where", is_inside, index, 0), size)
                when.append(equal(bind(m.cast(is_inside, DType.I32), expr(2)), 1))
            store = self.builder.store(value, self.storage.buffers[0], coordinates, when)
            store.update(combine=op.adds and "add")
