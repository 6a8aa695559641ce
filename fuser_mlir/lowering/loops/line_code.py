"""A scan or a sort first gathers its operands in registers, and then works on them in place."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fuser_mlir.dialects.fuser import LineOp
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.axes.tensor_domain import GRID_TYPES, ParallelType
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.loops.elements import operand_element
from fuser_mlir.lowering.loops.registers import Registers
from fuser_mlir.lowering.loops.stage_code import StageCode
from fuser_mlir.lowering.loops.statements import Statement


class Digit(NamedTuple):
    """A digit is one of the loop axes that the op's axis is split into."""

    axis: IterDomain
    counter: Expr
    """This is a hardware id, a shared loop's counter, or 0 if a thread holds the whole axis."""

    @property
    def parallel_type(self) -> ParallelType | None:
        return next((kind for kind, name in HARDWARE_IDS.items() if name == self.counter), None)


class LineCode(StageCode):
    def padding(self) -> Sequence[Number]:
        """Returns the state for the places that the loops have beyond the line's ends."""
        raise NotImplementedError

    @property
    def registers(self) -> Registers:
        """The op works in these, which are the result's own unless those hold narrow floats."""
        return replace(self.results, buffers=self._working_buffers)

    @property
    def results(self) -> Registers:
        fixed = dict(zip(self.storage.axes(), self.storage.index_per_axis(), strict=True))
        return Registers(self.kernel, self.builder, self.storage.buffers, fixed)

    def start(self) -> None:
        is_narrow = self.stage.op.type.dtype.is_reduced_float
        self._working_buffers = (self.results.without(()) if is_narrow else self.results).buffers
        self.registers.fill(self.padding())

    def emit(self, statement: Statement, pass_number: int) -> None:
        op, axes = self.stage.op, self.storage.axes()
        operands = [operand_element(op, i, statement.element)[0] for i in range(len(op.operands))]
        indices = dict(zip(axes, statement.point.of(axes), strict=True))
        with self.statements.predicated(self.stage, statement.predicate) as evaluator:
            self.registers.store([evaluator.evaluate(operand) for operand in operands], indices)

    def digits(self) -> list[Digit]:
        """Returns the digits that have more than one value, the most significant first."""
        op, domain = self.stage.op, self.stage.domain
        assert isinstance(op, LineOp)
        if (positions := op.digits(domain)) is None:
            raise self.refusal("its axis can only be split, and must be split at any period")
        fixed, simplify = self.registers.fixed, self.kernel.facts.simplify
        axes = (domain.loop[position] for position in positions)
        found = [Digit(axis, fixed[axis]) for axis in axes if simplify(axis.extent) != 1]
        if any(digit.parallel_type in GRID_TYPES for digit in found):
            raise self.refusal("only the blocks of a cluster can share a line")
        return found

    def refusal(self, problem: str) -> ScheduleError:
        domain = self.stage.domain
        return schedule_error(self.stage.op.result, f"{domain.show(domain.loop)}: {problem}")
