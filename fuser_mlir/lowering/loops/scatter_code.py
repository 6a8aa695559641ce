"""Emits the stages that write each value to the element that an index names."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import mul

from xdsl.dialects import gpu
from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import ScatterIntoOp, UpdateAtOp
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType
from fuser_mlir.domain.symbolic.conditions import equal, less
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, ceildiv, expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.lowering.loops.elements import operand_element
from fuser_mlir.lowering.loops.stage_code import StageCode
from fuser_mlir.lowering.loops.statements import Statement, Statements
from fuser_mlir.lowering.loops.storage import Storage
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.value_types import buffer_type


class ScatterCode(StageCode):
    """A scatter combines each value atomically with its element.

    With bins, a block combines its values in shared memory, and then each bin with its element.
    """

    def __init__(self, stage: Stage, storage: Storage, statements: Statements) -> None:
        super().__init__(stage, storage, statements)
        assert isinstance(stage.op, ScatterIntoOp)
        self.op, self.shape = stage.op, stage.op.operand_type().shape
        self.bins: SSAValue | None = None

    def start(self) -> None:
        if self.op.bins is None:
            return
        types, shape = [buffer_type(DType.I32, MemoryType.SHARED)], (expr(self.op.bins.data),)
        self.bins = self.builder.add(loop.BufferOp.of((), types, shape=shape, at=(ZERO,))).buffer
        (start,) = identity(self.op.combiner.data, [DType.I32])
        with self._each_bin() as number:
            self.builder.store(self.builder.constant(start, DType.I32), self.bins, [number])
        self.builder.add(gpu.BarrierOp())

    def emit(self, statement: Statement, pass_number: int) -> None:
        op, element, dim = self.op, statement.element, self.op.axis.data
        coordinates, size = list(element.at[len(self.shape) :]), self.shape[dim]
        with self.statements.predicated(self.stage, statement.predicate) as evaluator:
            index, value = (evaluator.evaluate(operand_element(op, i, element)[0]) for i in (1, 2))
            coordinates[dim] = position = self.kernel.new_symbol("g", size)
            self.builder.add(
                loop.BindOp.of([index], counter=position.text, below=size, site=index_site(op))
            )
            if self.bins:
                coordinates = [sum(map(mul, coordinates, self._strides()), ZERO)]
            buffer = self.bins or self.storage.buffers[0]
            store = self.builder.store(value, buffer, coordinates, self.only_once())
            store.update(combine=op.combiner.data)

    def finish(self) -> None:
        if self.bins is None:
            return
        self.builder.add(gpu.BarrierOp())
        with self._each_bin() as number:
            at = [number // s % size for s, size in zip(self._strides(), self.shape, strict=True)]
            total = self.builder.load(self.bins, [number])
            store = self.builder.store(total, self.storage.buffers[0], at)
            store.update(combine=self.op.combiner.data)

    def _strides(self) -> list[Expr]:
        return [product(self.shape[dim + 1 :]) for dim in range(len(self.shape))]

    @contextmanager
    def _each_bin(self) -> Iterator[Expr]:
        """Shares the bins that stand for elements among the threads of a block."""
        place, threads = ZERO, ONE
        for kind in (kind for kind in THREAD_TYPES if kind in self.kernel.geometry):
            place += HARDWARE_IDS[kind] * threads
            threads *= self.kernel.geometry[kind]
        count = product(self.shape)
        step = self.kernel.counter(steps := ceildiv(count, threads))
        number = step * threads + place
        with self.builder.loop(step, steps), self.statements.code.when(less(number, count)):
            yield number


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
