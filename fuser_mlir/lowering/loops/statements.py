"""A statement computes one element of a stage, under the predicate that the element exists."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from xdsl.ir import OpResult, SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import (
    ELEMENTWISE_OPS,
    CastOp,
    CopyOp,
    ReduceOp,
    SliceOp,
    TensorOp,
    ViewOp,
    type_of,
)
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.indexing import Indexer, Point
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.symbolic.conditions import Condition, equal, less
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.loops.elements import Element, operand_element
from fuser_mlir.lowering.loops.evaluation import Evaluator, Override
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.loops.storage import Storage


class Statement(NamedTuple):
    """A statement is one iteration of a stage's loops."""

    element: Element
    point: Point
    predicate: list[Condition]

    @staticmethod
    def at(stage: Stage, counters: Sequence[Expr], indexer: Indexer) -> "Statement":
        domain = stage.domain
        simplified = map(indexer.facts.simplify, counters)
        point = indexer.backward(dict(zip(domain.loop, simplified, strict=True)))
        element = Element(stage.op.result, point.of(domain.logical), (), indexer)
        return Statement(element, point, [*_loop_predicates(stage, counters), *point.bounds])

    def also_in_holes(self) -> "Statement":
        """Runs beyond the edges of the axes that are not reduced, where only loads are skipped."""
        holes = [c for c in self.point.bounds if not self.point.checked[c].is_reduction]
        predicate = [condition for condition in self.predicate if condition not in holes]
        return Statement(self.element._replace(mask=tuple(holes)), self.point, predicate)


def _loop_predicates(stage: Stage, counters: Sequence[Expr]) -> Iterator[Condition]:
    for position, (axis, counter) in enumerate(zip(stage.domain.loop, counters, strict=True)):
        is_hardware = counter in HARDWARE_IDS.values()
        if not axis.is_broadcast:
            if is_hardware:
                yield less(counter, axis.extent)
        elif position >= stage.domain.inline and counter != 0 and not is_hardware:
            yield equal(counter, 0)  # it merely shares this loop with a sibling


def _serves_products(stage: Stage) -> bool:
    """A sum of products of integer weights counts, although it runs on no tensor cores."""
    if stage.instructions_fed or any(source.domain.instruction for source, _ in stage.producers):
        return True
    is_dot = isinstance(stage.op, ReduceOp) and isinstance(
        stage.op.operands[0].owner, ELEMENTWISE_OPS["mul"]
    )
    return is_dot and any(type_of(read.source).dtype.is_narrow_integer for read in stage.reads)


class Statements:
    """Emits statements. Neighbours with one predicate share a `loop.if`, and what they evaluate."""

    def __init__(self, code: OpenKernel) -> None:
        self.code, self.kernel, self.builder = code, code.kernel, code.builder
        self.storage: dict[object, Storage] = {}
        """This maps the op of each stage that has begun to its storage."""
        self._open: tuple[loop.IfOp, Evaluator] | None = None
        self._reader: Stage
        self.granted: set[Condition] = set()
        """The bounds of the loops see to these conditions."""
        self.overrides: dict[TensorOp, Override] = {}
        """The loops that are open evaluate these ops in their own ways."""

    def at(self, stage: Stage, counters: Sequence[Expr]) -> Statement:
        statement = Statement.at(stage, counters, Indexer(self.kernel.facts))
        for conditions in (statement.predicate, statement.point.bounds):
            conditions[:] = [each for each in conditions if each not in self.granted]
        return statement

    def reads_padding(self, element: Element, padding: float) -> bool:
        """Returns whether an element is this number beyond its tensor's edges."""
        while (op := element.tensor.owner) not in self.storage:
            if not isinstance(op, CastOp | CopyOp | ViewOp) or isinstance(op, SliceOp):
                return False
            element, _ = operand_element(op, 0, element)
        storage = self.storage[element.tensor.owner]
        return storage.padding == padding and storage.holds_padding_of(element)

    @contextmanager
    def predicated(self, stage: Stage, predicate: Sequence[Condition]) -> Iterator[Evaluator]:
        is_prefetched = stage.domain.buffers > 1 or stage.domain.specialized  # it will be moved
        conditions = tuple(dict.fromkeys(predicate))
        if is_prefetched or not (last := self._joinable()) or last.conditions.data != conditions:
            evaluator = Evaluator(
                self.kernel, self.builder, self._read, _serves_products(stage), self.overrides
            )
            self._open = self.builder.branch(conditions), evaluator
        assert self._open is not None
        branch, evaluator = self._open
        self._reader = stage
        with self.builder.inside(branch.then.block):
            yield evaluator
        is_private = self.storage[stage.op].memory is MemoryType.LOCAL or not stage.consumers
        if is_prefetched or not is_private:
            self._open = None  # a barrier may have to come between this and its readers

    def declare(self, declaration: loop.BufferOp) -> None:
        """Adds a buffer where it does not part two statements that could share a predicate."""
        last = self._joinable()
        (Builder.ahead_of(last) if last else self.builder).add(declaration)

    @contextmanager
    def each_element(self, storage: Storage) -> Iterator[list[Expr]]:
        """Loops over the part of a buffer that this thread holds at this point."""
        with ExitStack() as loops:
            indices: list[Expr] = []
            for axis, index in zip(storage.axes(), storage.index_per_axis(), strict=True):
                if index == 0:
                    index = self.kernel.counter(axis.extent)
                    loops.enter_context(self.builder.loop(index, axis.extent))
                indices.append(index)
            yield indices

    def _joinable(self) -> loop.IfOp | None:
        """Returns the latest statement's branch, if nothing has been emitted since."""
        is_last = self._open is not None and self.builder.block.last_op is self._open[0]
        return self._open[0] if self._open and is_last else None

    def _read(self, element: Element) -> SSAValue | None:
        tensor = element.tensor
        if storage := self.storage.get(tensor.owner):
            assert isinstance(tensor, OpResult)
            indices, scope = storage.locate(element, self._reader, self.kernel)
            buffer = storage.buffers[tensor.index]
            is_safe = element.mask and storage.fills_holes and storage.holds_padding_of(element)
            mask = () if is_safe else element.mask
            return self.builder.load(buffer, indices, mask, written_in=scope)
        return self.code.read(element)
