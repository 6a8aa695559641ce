"""A scatter combines each value atomically with the element that its index names."""

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import ScatterIntoOp
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.lowering.loops.evaluation import operand_element
from fuser_mlir.lowering.loops.stage_code import StageCode
from fuser_mlir.lowering.loops.statements import Statement


class ScatterCode(StageCode):
    def emit(self, statement: Statement, pass_number: int) -> None:
        op, element = self.stage.op, statement.element
        assert isinstance(op, ScatterIntoOp)
        target, dim = op.operand_type().visible, op.axis.data
        coordinates = list(element.at[len(target) :])
        # Threads that differ only in an id that the loops do not use would repeat the update.
        used = self.storage.counters.values()
        idle = (name for kind, name in HARDWARE_IDS.items() if kind in self.kernel.geometry)
        once = [equal(name, 0) for name in idle if name not in used]
        with self.statements.predicated(self.stage, statement.predicate) as evaluator:
            index, value = (evaluator.evaluate(operand_element(op, i, element)[0]) for i in (1, 2))
            size = target[dim].size
            coordinates[dim] = position = self.kernel.new_symbol("g", size)
            self.builder.add(
                loop.BindOp.of([index], counter=position.text, below=size, site=index_site(op))
            )
            store = self.builder.store(value, self.storage.buffers[0], coordinates, once)
            store.update(combine=op.combiner.data)
