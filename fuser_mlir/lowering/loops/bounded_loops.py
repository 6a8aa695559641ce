"""Limits a Bounded loop to the iterations in which its masks let any term through.

A mask that is a formula of positions is bounded over each iteration's tile. It is also evaluated as
a likely test, so that `unswitch-loops` drops it from the tiles that it leaves whole.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

from xdsl.ir import SSAValue

from fuser_mlir.analysis.loop_nest import Loop
from fuser_mlir.analysis.masks import TRANSPARENT_OPS, hides_all, hiding_outcome
from fuser_mlir.analysis.matching import row_of
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import AccumulatingOp, CastOp, TensorOp, type_of
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, THREAD_TYPES
from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr, maximum, minimum
from fuser_mlir.domain.symbolic.intervals import bound_over, gap, solutions
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.loops.elements import Element, operand_element
from fuser_mlir.lowering.loops.evaluation import Override
from fuser_mlir.lowering.loops.formulas import LIMIT, Formulas, conditions_of
from fuser_mlir.lowering.loops.statements import Statements
from fuser_mlir.lowering.passes.magnitudes import magnitude
from fuser_mlir.lowering.scalar.scalar_math import Math

_EXACT = 1 << 22
"""Integers of this size, and their sums, are exact in f32."""


class BoundedLoop:
    """Build this ahead of the loop, since it loads the inputs that the bounds depend on."""

    def __init__(
        self,
        node: Loop,
        counter: Expr,
        counters: Mapping[Stage, Mapping[int, Expr]],
        statements: Statements,
    ) -> None:
        self._statements, self._kernel = statements, statements.kernel
        self._builder, self._counter = statements.builder, counter
        threads = {HARDWARE_IDS[kind].text for kind in THREAD_TYPES}
        self._outer = set(self._kernel.facts.index_extents) - threads
        self._inputs: dict[object, Expr] = {}
        self._formulas = Formulas(self._kernel, self._input)
        self._extent = node.extent
        self._start, self._stop = ZERO, node.extent
        self._gap: tuple[Expr, Expr] | None = None
        # Without a producer warp, a circular buffer's slot follows from the counter.
        self._may_skip = all(s.domain.buffers == 1 or s.domain.specialized for s in node.stages)
        self.overrides: dict[TensorOp, Override] = {}
        results = [stage for stage in node.stages if stage.domain.inline <= node.depth]
        self._is_open = True
        for op, elements in self._evaluated(results, counters).items():
            if isinstance(op, CastOp) and op.type.dtype is DType.F32:
                self.overrides[op] = partial(self._count, op)
            elif op.type.dtype is DType.BOOL:
                self._bound_by(op, elements, [stage.op for stage in results])
        self._is_open = False

    def loop(self) -> AbstractContextManager[None]:
        if self._gap is None or not self._may_skip:
            return self._builder.loop(self._counter, self._stop, start=self._start)
        first = maximum(self._gap[0], self._start + 1)
        ends = first, maximum(minimum(self._gap[1], self._stop), first)
        skipped = tuple(map(self._kernel.facts.simplify, ends))
        return self._builder.loop(self._counter, self._stop, start=self._start, skip=skipped)

    def _evaluated(
        self, results: Sequence[Stage], counters: Mapping[Stage, Mapping[int, Expr]]
    ) -> dict[TensorOp, list[Element]]:
        """Lists the elements that an iteration needs, as far back as constants could pass."""
        pending = [self._statements.at(s, list(self._box(s, counters[s]))).element for s in results]
        found: dict[TensorOp, dict[object, Element]] = {}
        while pending:
            element = pending.pop()
            op = element.tensor.owner
            assert isinstance(op, TensorOp)
            for position, operand in enumerate(op.operands):
                if isinstance(source := operand.owner, TRANSPARENT_OPS):
                    inner, _ = operand_element(op, position, element)
                    if found.setdefault(source, {}).setdefault(inner.at, inner) is inner:
                        pending.append(inner)
        return {op: list(elements.values()) for op, elements in found.items()}

    def _box(self, stage: Stage, known: Mapping[int, Expr]) -> Iterator[Expr]:
        for position, axis in enumerate(stage.domain.loop):
            kind = stage.domain.parallel_type(axis)
            if position in known:
                yield known[position]
            elif kind in LAUNCH_TYPES:
                yield HARDWARE_IDS[kind]
            else:
                yield ZERO if axis.is_broadcast else self._kernel.new_symbol("box", axis.extent)

    def _bound_by(self, op: TensorOp, elements: list[Element], results: list[TensorOp]) -> None:
        if not all(isinstance(result, AccumulatingOp) for result in results):
            return
        if (hiding := hiding_outcome(op.result, results)) is None:
            if _spares_a_mask(op, results) and all(self._formulas.test(e, True) for e in elements):
                self.overrides[op] = partial(self._mask, False)
            return
        facts, bests = self._kernel.facts, list[Expr]()
        for element in elements:
            if (shows := self._formulas.test(element, not hiding)) is None:
                return
            box = {n: e for n, e in facts.index_extents.items() if n not in self._outer}
            bests.append(bound_over(shows, box, facts, upper=True) or ZERO)
        if self._counter.name:
            self._narrow(bests)
        self.overrides[op] = partial(self._mask, hiding)

    def _narrow(self, bests: Sequence[Expr]) -> None:
        """Leaves out iterations in which all these are negative."""
        facts, name, extent = self._kernel.facts, self._counter.text, self._extent
        starts, stops = zip(*(solutions(best, name, extent) for best in bests), strict=True)
        self._start = facts.simplify(maximum(self._start, minimum(*starts)))
        self._stop = facts.simplify(minimum(self._stop, maximum(*stops)))
        gaps = [found for best in bests if (found := gap(best, name, extent, facts))]
        if self._gap is None and len(gaps) == len(bests):
            starts, stops = zip(*gaps, strict=True)
            self._gap = maximum(*starts), minimum(*stops)

    def _input(self, element: Element) -> Expr | None:
        """Loads an integer that is the same throughout the loop, such as a sequence's length."""
        key, constant = element[:2], self._outer - {self._counter.text}
        indices = self._kernel.facts.index_extents.keys()
        is_uniform = all(index.symbols & indices <= constant for index in element.at)
        if self._is_open and is_uniform and key not in self._inputs:
            shape, code = type_of(element.tensor).shape, self._statements.code
            inside = self._kernel.facts.undecided(map(less, element.at, shape))
            if (value := code.read(element._replace(mask=inside))) is not None:
                math = Math(self._builder)
                clamped = math("minimum", math("maximum", value, -LIMIT), LIMIT)
                self._inputs[key] = code.bind(math("add", clamped, LIMIT), expr(2 * LIMIT + 1))
                self._outer.add(self._inputs[key].text)
        return self._inputs.get(key)

    def _mask(self, hiding: bool, element: Element) -> SSAValue | None:
        if (shows := self._formulas.test(element, not hiding)) is None:
            return None
        test = self._builder.test(conditions_of(shows), likely=True)
        return Math(self._builder)("bitwise_not", test) if hiding else test

    def _count(self, op: CastOp, element: Element) -> SSAValue | None:
        """Converts a formula in two parts, so that a thread's elements share the slow one."""
        kernel, math = self._kernel, Math(self._builder)
        index = Formulas(kernel).integer(operand_element(op, 0, element)[0])
        is_exact = index and less(magnitude(index, kernel.facts), _EXACT)
        if not index or not is_exact or not kernel.sizes.holds(is_exact, if_unknown=False):
            return None
        fixed = {*self._outer, *(name.text for name in HARDWARE_IDS.values())}
        inner = index.symbols & kernel.facts.index_extents.keys() - fixed
        start = index.substitute(dict.fromkeys(inner, 0))
        parts = (self._builder.index(part, DType.I32) for part in (start, index - start))
        return math("add", *(math.cast(part, DType.F32) for part in parts))


def _spares_a_mask(op: TensorOp, results: Sequence[TensorOp]) -> bool:
    """Matches `a` in a mask `a | b`. Where it holds throughout a tile, `b` is not needed."""
    users = users_of(op.result)
    return any(row_of(u) == "bitwise_or" and hides_all(u.results[0], False, results) for u in users)
