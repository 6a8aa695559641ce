"""A contraction on the tensor cores gathers its operands' fragments, then multiplies tiles.

An operand's *fragment* is evaluated like any other elements, at the coordinates that the
instruction asks of each thread. So it can come from any memory, and through any math. An operand of
a `wgmma` that lies in shared memory is only named, and `select-instructions` checks its layout.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import ContractOp, describe, type_of
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr, total
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.loops.contraction_code import ContractionCode
from fuser_mlir.lowering.loops.elements import Element, operand_element
from fuser_mlir.lowering.loops.instruction_axes import match_instruction, operands_along
from fuser_mlir.lowering.loops.statements import Statements
from fuser_mlir.lowering.loops.storage import Storage
from fuser_mlir.lowering.value_types import buffer_type
from fuser_mlir.target.instructions import (
    HALVES,
    PAIR,
    QUAD,
    ROUND_TO_TF32,
    SUM_BYTES,
    WARPGROUP_WARPS,
)

Counters = Mapping[int, Expr]
_QUAD, _ROW, _WARP = (HARDWARE_IDS[ParallelType(name)] for name in ("TIDx", "TIDy", "TIDz"))


def _reads_a_running_peak(stage: Stage) -> bool:
    sources = (source for source, _ in stage.producers)
    return any(s.domain.online_depth is not None or _reads_a_running_peak(s) for s in sources)


class InstructionCode(ContractionCode):
    def __init__(self, stage: Stage, storage: Storage, statements: Statements) -> None:
        super().__init__(stage, storage, statements)
        self.axes = match_instruction(stage, self.kernel)
        assert isinstance(stage.op, ContractOp) and stage.domain.instruction is not None
        self.op, self.kind, self.loop = stage.op, stage.domain.instruction, stage.domain.loop

    def start(self) -> None:
        if not self._overwrites():
            super().start()

    def _overwrites(self) -> bool:
        """The first `wgmma` of a sum can replace what the registers hold, if there is one."""
        bounded = self.stage.domain.axes_on(ParallelType.BOUNDED)
        if any(axis.is_reduction for axis in bounded) or _reads_a_running_peak(self.stage):
            return False
        summed = (axis.extent - 1 for axis in self.loop if axis.is_reduction)
        return self.kind is ParallelType.WGMMA and all(map(self.kernel.facts.nonnegative, summed))

    def emit_instructions(self, outer: Counters) -> None:
        """Emits the unrolled loops that follow the `outer` ones, first for the fragments."""
        kinds = dict(enumerate(map(self.stage.domain.parallel_type, self.loop)))
        ids = {n: HARDWARE_IDS[kind] if kind in LAUNCH_TYPES else ZERO for n, kind in kinds.items()}
        start = {**ids, **outer}
        unrolled = [
            n for n, kind in kinds.items() if kind is ParallelType.UNROLL and n not in outer
        ]
        operands = (self.axes.left, 1 - self.axes.left)
        along = {
            operand: [n for n in unrolled if self._varies(operand, self.loop[n])]
            for operand in operands
        }
        fragments = {
            operand: self._gather(operand, start, along[operand])
            for operand in operands
            if not self._stays_in_shared_memory(operand)
        }
        with self._loops(unrolled) as inner:
            counters = {**start, **inner}
            at = self.statements.at(self.stage, self._ordered(counters)).point.of(
                self.storage.axes()
            )
            tiles = [self._tile(self.storage.buffers[0], at)]
            for operand in operands:
                if operand in fragments:
                    at = [*(counters[n] for n in along[operand]), ZERO]
                    tiles.append(self._tile(fragments[operand], at))
                else:
                    tiles.append(self._shared_tile(operand, counters))
            summed = (n for n, axis in enumerate(self.loop) if axis.is_reduction)
            step = total(counters[n] for n in summed if counters[n] not in HARDWARE_IDS.values())
            op = self.builder.add(loop.MmaOp.of(tiles, instruction=self.kind.value))
            op.update(step=step if self._overwrites() else None)

    def _varies(self, operand: int, axis: IterDomain) -> bool:
        return axis.is_reduction or operand in operands_along(self.op, axis)

    def _stays_in_shared_memory(self, operand: int) -> bool:
        if self.kind is not ParallelType.WGMMA:
            return False
        storage = self.statements.storage.get(self.op.operands[operand].owner)
        is_shared = storage is not None and storage.memory is MemoryType.SHARED
        if not is_shared and operand != self.axes.left:
            raise self._refusal(operand, "must be in shared memory, since it has the columns")
        return is_shared

    def _gather(self, operand: int, start: Counters, along: Sequence[int]) -> SSAValue:
        """Returns registers with this thread's fragment for each iteration of the loops `along`."""
        dtype, axes = type_of(self.op.operands[operand]).dtype, self.axes
        run, is_left = SUM_BYTES // (2 * QUAD * dtype.itemsize), operand == axes.left
        halves = HALVES if is_left else 1
        shape = (*(self.loop[n].extent for n in along), expr(2 * halves * run))
        types = [buffer_type(dtype, MemoryType.LOCAL)]
        declared = loop.BufferOp.of((), types, shape=shape, at=(ZERO,) * len(shape))
        registers = self.builder.add(declared).buffer
        with self._loops(along) as outer, ExitStack() as loops:
            side, half, lane = (self.kernel.counter(extent) for extent in (2, halves, run))
            loops.enter_context(self.builder.loop(side, 2))
            loops.enter_context(self.builder.loop(half, halves))
            loops.enter_context(self.builder.loop(lane, run, ParallelType.VECTORIZE))
            counters = {
                **start,
                **outer,
                **self._digits(axes.terms, (side * QUAD + _QUAD) * run + lane),
            }
            if is_left:
                counters |= {axes.half: half, axes.quad: ZERO}
            else:  # the lane's row in the tile of sums names its column here
                counters |= {axes.quad: _ROW // PAIR, axes.pair: _ROW % PAIR, axes.row: ZERO}
            element, inside = self._element(operand, counters)
            with self.statements.predicated(self.stage, ()) as evaluator:
                value = evaluator.evaluate_or_pad(element, inside)
                if dtype is DType.F32:
                    value = self.builder.intrinsic(ROUND_TO_TF32, value)
                at = [*outer.values(), (side * halves + half) * run + lane]
                self.builder.store(value, registers, at)
        return registers

    def _shared_tile(self, operand: int, counters: Counters) -> SSAValue:
        axes, is_left = self.axes, operand == self.axes.left
        assert axes.warp is not None
        own = [axes.half, axes.row] if is_left else [*axes.octets, axes.quad, axes.pair]
        rows = {n: self.kernel.new_symbol("t", self.loop[n].extent) for n in own}
        terms = {n: self.kernel.new_symbol("t", self.loop[n].extent) for n in axes.terms}
        warp = self.kernel.new_symbol("t", WARPGROUP_WARPS)
        moved = {axes.warp: _WARP // WARPGROUP_WARPS * WARPGROUP_WARPS + warp, **rows, **terms}
        element, inside = self._element(operand, {**counters, **moved})
        storage = self.statements.storage[element.tensor.owner]
        if inside:
            raise self._refusal(
                operand, "must be split like the product, so that it has whole tiles"
            )
        at, _ = storage.locate(element, self.stage, self.kernel)
        if not is_left and any(warp.text in index.symbols for index in at):
            raise self._refusal(operand, "must be the same for the four warps of a warpgroup")
        extents = self.kernel.facts.index_extents
        named = (([warp] if is_left else []) + list(rows.values()), terms.values())
        row_digits, term_digits = (tuple((d.text, extents[d.text]) for d in each) for each in named)
        return self._tile(
            storage.buffers[0], at, rows=row_digits, terms=term_digits, written_in="block"
        )

    def _element(self, operand: int, counters: Counters) -> tuple[Element, Sequence[Condition]]:
        """Returns an operand's element, and the conditions without which a zero must replace it."""
        statement = self.statements.at(self.stage, self._ordered(counters))
        element, bounds = operand_element(self.op, operand, statement.element)
        spans_terms = all(operand in operands_along(self.op, axis) for axis in self.op.type.reduced)
        if spans_terms and self.statements.reads_padding(element, 0):
            return element, ()
        point = statement.point  # a fragment serves all indices of the other operand's axes
        own = [bound for bound in point.bounds if self._varies(operand, point.checked[bound])]
        return element, self.kernel.facts.undecided([*own, *bounds])

    def _tile(self, buffer: SSAValue, at: Sequence[Expr], **properties: Any) -> SSAValue:
        op = loop.TileOp.of([buffer], [buffer.type], at=tuple(at), **properties)
        return self.builder.add(op).tile

    def _digits(self, positions: Sequence[int], index: Expr) -> dict[int, Expr]:
        extents = [self.loop[position].extent.offset for position in positions]
        return {
            position: index // prod(extents[n + 1 :]) % extents[n]
            for n, position in enumerate(positions)
        }

    def _ordered(self, counters: Counters) -> list[Expr]:
        return [counters[position] for position in range(len(self.loop))]

    @contextmanager
    def _loops(self, positions: Sequence[int]) -> Iterator[dict[int, Expr]]:
        with ExitStack() as loops:
            counters = {n: self.kernel.counter(self.loop[n].extent) for n in positions}
            for n, counter in counters.items():
                loops.enter_context(
                    self.builder.loop(counter, self.loop[n].extent, ParallelType.UNROLL)
                )
            yield counters

    def _refusal(self, operand: int, rule: str) -> Exception:
        name = describe(self.op.operands[operand])
        return schedule_error(self.op.result, f"for {self.kind.value}, its operand {name} {rule}")
