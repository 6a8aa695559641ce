"""A maximum runs online: sums that depend on it use its value so far, and are rescaled as it rises.

An approximate weight is `exp2(fma(score, rate, -offset))`, where `offset` is the rounded product of
the peak and the rate. The rounding gives a whole row the factor `exp2(residual)`, which the last
rescaling takes out. For a huge peak the rate is a power of two, so that nothing is rounded.
"""

from collections.abc import Callable
from contextlib import ExitStack
from enum import IntEnum
from functools import partial
from math import e, floor, inf, log2, nan

from xdsl.ir import SSAValue

from fuser_mlir.analysis.loop_nest import Loop
from fuser_mlir.analysis.online import Weights, dependents
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.symbolic.expr import ZERO, Expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.loops.elements import Element, element_behind
from fuser_mlir.lowering.loops.evaluation import Override, Steps
from fuser_mlir.lowering.loops.reduction_code import ReductionCode
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.value_types import dtype_of

_HUGE = 2.0**27
"""Below this the residual is at most 4, so that a weight fits any type."""


class _Part(IntEnum):
    """These are the positions of a row's buffers."""

    PEAK = 0
    PREVIOUS = 1
    OFFSET = 2
    RATE = 3
    RESIDUAL = 4
    DECAY = 5


class OnlineCode(ReductionCode):
    def buffer_types(self) -> list[DType]:
        return [self.op.type.dtype] * len(_Part)

    def start(self) -> None:
        with self.statements.each_element(self.storage) as indices:
            for part, buffer in zip(_Part, self.storage.buffers, strict=True):
                start = -inf if part <= _Part.PREVIOUS else 0.0
                self.builder.store(self.builder.constant(start, dtype_of(buffer)), buffer, indices)

    def exchange(self) -> None:
        """The threads have met in each iteration."""

    def enter(self, node: Loop) -> dict[TensorOp, Override]:
        """Checks the loop's stages, and returns how they are to evaluate the weights."""
        results = {stage.op: stage for stage in node.stages if stage.domain.inline <= node.depth}
        found = dependents(self.op, list(results))
        if isinstance(found, str):
            where = f"axis {node.depth} of {self.stage.domain.show(self.stage.domain.loop)}"
            raise schedule_error(self.op.result, f"{where} cannot run online: {found}")
        self.sums = {results[op]: path for op, path in found.sums.items()}
        self._weights = found.weights
        self._scale = found.weights[0].scale if found.weights else 1.0
        is_single = self.op.type.dtype is DType.F32
        self._is_fast = is_single and all("approx" in w.op.properties for w in found.weights)
        return {weights.op: partial(self._weight, weights) for weights in found.weights}

    def advance(self) -> None:
        """Runs once the peak includes an iteration's elements."""
        super().exchange()
        buffers = self.storage.buffers
        with self.statements.each_element(self.storage) as indices:
            old = [self.builder.load(buffer, indices) for buffer in buffers]
            for part, value in self._next_parts(old).items():
                self.builder.store(value, buffers[part], indices)
        self._rescale(lambda row: row(_Part.DECAY))

    def leave(self) -> None:
        """Runs behind the loop. Without a guard, a peak of -inf makes each of its weights NaN."""
        m = self.math

        def factor(row: Callable[[_Part], SSAValue]) -> SSAValue:
            value = self._exp2(m("neg", row(_Part.RESIDUAL)))
            if all(weights.is_guarded for weights in self._weights):
                return value
            return m("where", m("eq", row(_Part.PEAK), -inf), nan, value)

        self._rescale(factor)

    def _next_parts(self, old: list[SSAValue]) -> dict[_Part, SSAValue]:
        m, peak = self.math, old[_Part.PEAK]
        shift = m("where", m("eq", peak, -inf), 0.0, peak)
        fall = m("sub", old[_Part.PREVIOUS], shift)
        if not self._is_fast:
            decay = m("exp", m("mul", fall, self._scale))
            return {_Part.PREVIOUS: peak, _Part.OFFSET: shift, _Part.DECAY: decay}
        usual, exact = self._scale * log2(e), 2.0 ** floor(log2(self._scale))
        is_usual = m("lt", m("abs", shift), _HUGE / usual)
        rate = m("where", is_usual, usual, self.builder.constant(exact, DType.F32))
        offset = m("mul", shift, rate)
        residual = m("fma", shift, rate, m("neg", offset))
        decay = self._exp2(m("fma", fall, usual, m("sub", residual, old[_Part.RESIDUAL])))
        return dict(zip(list(_Part)[1:], (peak, offset, rate, residual, decay), strict=True))

    def _exp2(self, x: SSAValue) -> SSAValue:
        fast = self._is_fast and self.builder.intrinsic("ex2_approx_ftz", x)
        return fast or Math(self.builder)("exp2", x)

    def _weight(self, weights: Weights, element: Element) -> Steps:
        m, score = self.math, (yield element_behind(element, weights.to_scores))
        row = partial(self._part, element_behind(element, weights.to_peak))
        if self._is_fast:
            return self._exp2(m("fma", score, row(_Part.RATE), m("neg", row(_Part.OFFSET))))
        return m("exp", m("mul", m("sub", score, row(_Part.OFFSET)), self._scale))

    def _part(self, peak: Element, part: _Part) -> SSAValue:
        indices, _ = self.storage.locate(peak, self.stage, self.kernel)
        return self.builder.load(self.storage.buffers[part], indices)

    def _rescale(
        self,
        factor: Callable[[Callable[[_Part], SSAValue]], SSAValue],
    ) -> None:
        for stage, path in self.sums.items():
            storage = self.statements.storage[stage.op]
            with ExitStack() as loops:
                at: list[Expr] = []
                for position, axis in enumerate(stage.domain.loop):
                    counter = storage.counters.get(position, ZERO)
                    is_held = not axis.is_reduction and not axis.is_broadcast
                    if is_held and position not in storage.counters:
                        counter = self.kernel.counter(axis.extent)
                        loops.enter_context(self.builder.loop(counter, axis.extent))
                    at.append(counter)
                statement = self.statements.at(stage, at)
                indices, (sums,) = statement.point.of(storage.axes()), storage.buffers
                scale = factor(partial(self._part, element_behind(statement.element, path)))
                old = self.builder.load(sums, indices)
                scaled = self.math("mul", old, self.math.cast(scale, dtype_of(old)))
                self.builder.store(scaled, sums, indices)
