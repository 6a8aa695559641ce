"""Scans an axis digit by digit, however its digits are spread over registers, threads and loops.

With the loops [column, batch, TIDx, lane], a thread first scans its lanes. The totals of the lanes
are scanned across the threads, the totals of those along the batch, and theirs along the column
loop, through a carry. On the way back, each level puts what precedes it in front of its own states.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import ScanOp
from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.symbolic.expr import ZERO, symbol
from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import enclosing_loops
from fuser_mlir.lowering.loops.line_code import Digit, LineCode
from fuser_mlir.lowering.loops.registers import Registers
from fuser_mlir.lowering.scalar.combiners import COMBINER_CODE, State
from fuser_mlir.lowering.scalar.scalar_math import Math


class ScanCode(LineCode):
    @property
    def combiner(self) -> str:
        assert isinstance(self.stage.op, ScanOp)
        return self.stage.op.combiner.data

    def padding(self) -> Sequence[Number]:
        return identity(self.combiner, self.stage.op.dtypes)

    def exchange(self) -> None:
        states, digits = self.registers, self.digits()
        held = _held_by_a_thread(digits)
        totals = self._scan_registers(states, held, is_inclusive=True)
        self._prepend_earlier(states, totals, digits[: len(digits) - len(held)])
        if states.buffers != self.results.buffers:
            with states.loops(states.free_axes) as indices:
                self.results.store(states.load(indices), indices)

    def _prepend_earlier(self, states: Registers, totals: Registers, digits: list[Digit]) -> None:
        """Puts in front of each state the totals that come before its own along the digits."""
        if digits:
            self._scan_exclusive(totals, digits)
            with states.loops(states.free_axes) as indices:
                states.store(self._merge(totals.load(indices), states.load(indices)), indices)

    def _scan_exclusive(self, states: Registers, digits: list[Digit]) -> None:
        """Replaces each state by the combination of those before it."""
        if held := _held_by_a_thread(digits):
            totals = self._scan_registers(states, held, is_inclusive=False)
            self._prepend_earlier(states, totals, digits[: -len(held)])
        elif kind := digits[-1].parallel_type:
            totals = states.without(())
            buffers = [*states.buffers, *totals.buffers]
            self.builder.add(
                loop.ScanAcrossOp.of(buffers, combiner=self.combiner, over=(kind.value,))
            )
            self._prepend_earlier(states, totals, digits[:-1])
        else:
            self._carry(states, digits)

    def _scan_registers(
        self, states: Registers, axes: list[IterDomain], is_inclusive: bool
    ) -> Registers:
        """Scans along axes that a thread holds whole, and returns their totals."""
        totals = states.without(axes)
        with states.loops(totals.free_axes) as outer:
            totals.store(totals.constants(self.padding()), outer)
            with states.loops(axes) as inner:
                indices, before = outer | inner, totals.load(outer)
                after = self._merge(before, states.load(indices))
                states.store(after if is_inclusive else before, indices)
                totals.store(after, outer)
        return totals

    def _carry(self, states: Registers, digits: list[Digit]) -> None:
        """The remaining digits are shared loops. A carry outlives their iterations."""
        assert self.builder.block.last_op is not None
        nest = list(enclosing_loops(self.builder.block.last_op))
        counters = [symbol(enclosing.counter.data) for enclosing in nest]
        depth = counters.index(digits[0].counter)
        inner = {axis: ZERO for axis, index in states.fixed.items() if index in counters[:depth]}
        ahead = replace(
            states, builder=Builder.ahead_of(nest[depth]), fixed={**states.fixed, **inner}
        )
        carry = ahead.without([digit.axis for digit in digits])
        carry.fill(self.padding())
        carry = replace(carry, builder=self.builder)
        with states.loops(states.free_axes) as free:
            indices = {**states.fixed, **free}
            before = carry.load(indices)
            carry.store(self._merge(before, states.load(indices)), indices)
            states.store(before, indices)

    def _merge(self, earlier: State, later: State) -> State:
        return COMBINER_CODE[self.combiner].merge(Math(self.builder), earlier, later)


def _held_by_a_thread(digits: list[Digit]) -> list[IterDomain]:
    """Returns the axes of the least significant digits, as far as they lie in registers."""
    held = takewhile(lambda digit: digit.counter == 0, reversed(digits))
    return [digit.axis for digit in held][::-1]
