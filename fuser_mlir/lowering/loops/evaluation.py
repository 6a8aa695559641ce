"""Evaluates a tensor at given coordinates, by substitution through the ops that are not stored."""

import itertools
from collections.abc import Callable, Generator, Mapping, Sequence

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from fuser_mlir.dialects import fuser, loop
from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.dialects.locations import index_site, schedule_error
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr, maximum, minimum
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.loops.elements import Element, gathered_element, operand_element
from fuser_mlir.lowering.loops.formulas import Formulas
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.scalar.small_integers import SmallIntegers
from fuser_mlir.lowering.value_types import dtype_of
from fuser_mlir.target.instructions import COLUMNS

NEEDS_OWN_SEGMENT = "it needs a segment of its own, so no manual schedule can include it"
_PHILOX_WORDS = 4
_OUTSIDE = less(0, 0)


Read = Callable[[Element], SSAValue | None]
"""Such a function loads an element of a stored tensor, and returns `None` for any other."""
Steps = Generator[Element, SSAValue, SSAValue]
Override = Callable[[Element], Steps | SSAValue | None]
"""Such a function evaluates an op in another way, or returns `None` for the usual one."""


def _locate_tap(
    op: fuser.UnfoldOp, dim: int, position: Expr, tap: Expr, facts: Facts
) -> tuple[Expr, Sequence[Condition]]:
    """Returns the index that a tap reads along one axis, and the conditions for it to exist."""
    axis, simplify = op.operand_type().visible[dim], facts.simplify
    index = simplify(op.windows[dim].source(position, tap))
    if len(op.operands) == 1:
        index, bounds = simplify(minimum(simplify(maximum(index, 0)), axis.size - 1)), ()
    else:
        bounds = facts.undecided([at_most(0, index), less(index, axis.size)])
    is_outside = any(facts.decide(bound) is False for bound in bounds)
    return ZERO if axis.is_broadcast else index, [_OUTSIDE] if is_outside else bounds


def _is_beside_a_product(op: TensorOp) -> bool:
    return any(
        isinstance(other, fuser.ContractOp) for other in (op.parent.ops if op.parent else ())
    )


def _for_whole_octets(condition: Condition, facts: Facts) -> Condition:
    """Frees a test of a column of the lane, where possible, so that unrolling settles it."""
    coarse = facts.simplify(condition.value // COLUMNS)
    return Condition(coarse) if coarse.symbols < condition.value.symbols else condition


class Evaluator:
    """Emits straight-line code, and each element of each tensor only once."""

    def __init__(
        self,
        kernel: Kernel,
        builder: Builder,
        read: Read,
        serves_products: bool = False,
        overrides: Mapping[TensorOp, Override] = {},
    ) -> None:
        """With `serves_products`, the values go to the tensor cores or come from their sums."""
        self._kernel, self._builder, self._read = kernel, builder, read
        self._serves_products, self._overrides = serves_products, overrides
        self._known: dict[object, SSAValue] = {}
        self._formulas = Formulas(kernel)
        self._integers = SmallIntegers(builder)
        self._unrounded: dict[tuple[SSAValue, DType], SSAValue] = {}
        self._taps: dict[object, tuple[Expr, Sequence[Condition]]] = {}

    def evaluate(self, element: Element, compute: bool = False) -> SSAValue:
        """Emits the element's value.

        With `compute`, its op runs even if its tensor is stored.

        Each op is a coroutine that asks for its operands' elements, so long chains need no stack.
        """
        pending: list[tuple[object, Steps]] = []
        value = None if compute else self._lookup(element)
        if value is None:
            pending.append((self._key(element), self._steps(element)))
        while pending:
            key, steps = pending[-1]
            try:
                wanted = next(steps) if value is None else steps.send(value)
            except StopIteration as done:
                value = self._known[key] = done.value
                pending.pop()
            else:
                if (value := self._lookup(wanted)) is None:
                    pending.append((self._key(wanted), self._steps(wanted)))
        assert value is not None
        return value

    def evaluate_or_pad(
        self,
        element: Element,
        inside: Sequence[Condition],
        padding: float = 0,
        compute: bool = False,
    ) -> SSAValue:
        """Emits the element's value where the conditions hold, and the padding elsewhere."""
        if not (inside := self._kernel.facts.undecided(inside)):
            return self.evaluate(element, compute)
        value = self.evaluate(element._replace(mask=inside), compute)
        return self._or_padding(inside, value, padding, likely=compute)

    def _key(self, element: Element) -> object:
        """Elements with equal keys share one value."""
        return element[:3]

    def _lookup(self, element: Element) -> SSAValue | None:
        key = self._key(element)
        if key not in self._known and (loaded := self._read(element)) is not None:
            self._known[key] = loaded
        return self._known.get(key)

    def _steps(self, element: Element) -> Steps:
        op, builder = element.tensor.owner, self._builder
        assert isinstance(op, TensorOp)
        if op in self._overrides and (own := self._overrides[op](element)) is not None:
            return own if isinstance(own, SSAValue) else (yield from own)
        match op:
            case fuser.ConstantOp():
                return builder.constant(op.value.value, op.type.dtype)
            case fuser.SizeOp():
                return builder.index(op.value.data)
            case fuser.IotaOp():
                return builder.index(element.at[0])
            case fuser.UnfoldOp():
                return (yield from self._unfold(op, element))
            case fuser.PadOp() | fuser.CatOp():
                return (yield from self._first_present(op, element))
            case fuser.ReduceTapsOp():
                return (yield from self._reduce_taps(op, element))
            case fuser.GatherOp():
                return (yield from self._gather(op, element))
            case fuser.SlicesOp():
                return (yield from self._slices(op, element))
            case fuser.RandomBitsOp():
                return (yield from self._random_bits(op, element))
            case fuser.UpdateAllOp():
                return (yield operand_element(op, 0, element)[0])
            case fuser.StandaloneOp():
                raise schedule_error(op.result, NEEDS_OWN_SEGMENT)
        values: list[SSAValue] = []
        for position in range(len(op.operands)):
            values.append((yield operand_element(op, position, element)[0]))
        if isinstance(op, fuser.ElementwiseOp):
            return self._elementwise(op, values)
        if isinstance(op, fuser.BitcastOp):
            return Math(builder).bitcast(values[0], op.type.dtype)
        value = self._cast(values[0], op.type.dtype)
        if isinstance(op, fuser.CastOp) and op.approx and _is_beside_a_product(op):
            self._unrounded[value, dtype_of(values[0])] = values[0]
        return value

    def _cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        """Beside the tensor cores, conversions avoid the slow unit that they share with `exp`."""
        if (value, dtype) in self._unrounded:
            return self._unrounded[value, dtype]
        if self._serves_products and dtype.for_math is DType.F32:
            if (converted := self._integers.convert(value)) is not None:
                return Math(self._builder).cast(converted, dtype)
        rounding = value.owner
        if self._serves_products and isinstance(rounding, arith.TruncFOp) and dtype is DType.F32:
            if (dtype_of(rounding.operands[0]), dtype_of(value)) == (DType.F32, DType.BF16):
                return self._builder.intrinsic("round_as_bf16", rounding.operands[0])
        return Math(self._builder).cast(value, dtype)

    def _elementwise(self, op: fuser.ElementwiseOp, values: Sequence[SSAValue]) -> SSAValue:
        if op.ROW.name == "sub" and (difference := self._integers.subtract(*values)) is not None:
            return difference
        return Math(self._builder, op.approx is not None)(op.ROW.name, *values)

    def _first_present(self, op: TensorOp, element: Element) -> Steps:
        """Selects among the operands of a pad or a cat the first that has an element here."""
        facts = self._kernel.facts
        pieces: list[tuple[Sequence[Condition], SSAValue]] = []
        for position in range(len(op.operands)):
            source, bounds = operand_element(op, position, element)
            if any(facts.decide(bound) is False for bound in bounds):
                continue
            if inside := facts.undecided(bounds):
                mask = tuple(dict.fromkeys((*element.mask, *inside)))
                source = source._replace(mask=mask, indexer=element.indexer.fork())
            if (
                inside and self._serves_products
            ):  # this lets `locate` prove which thread has the sum
                places = zip(source.at, op.operand_type(position).shape, op.type.shape, strict=True)
                at = (
                    i if size == whole or size.terms else facts.simplify(i % size)
                    for i, size, whole in places
                )
                source = source._replace(at=tuple(at))
                inside = [_for_whole_octets(condition, facts) for condition in inside]
            pieces.append((inside, (yield source)))
        result = pieces.pop()[1] if pieces else self._builder.constant(0, op.type.dtype)
        for inside, value in reversed(pieces):
            result = self._select(inside, value, result)
        return result

    def _select(self, inside: Sequence[Condition], value: SSAValue, other: SSAValue) -> SSAValue:
        return Math(self._builder)("where", self._builder.test(inside), value, other)

    def _unfold(self, op: fuser.UnfoldOp, element: Element) -> Steps:
        rank = len(element.at) - len(op.axes.data)
        at, inside = list(element.at[:rank]), list[Condition]()
        for dim, tap in zip(op.axes.data, element.at[rank:], strict=True):
            if (key := (op, dim, at[dim], tap)) not in self._taps:
                self._taps[key] = _locate_tap(*key, self._kernel.facts)
            at[dim], bounds = self._taps[key]
            inside += bounds
        source = Element(op.operands[0], tuple(at), element.mask, element.indexer)
        if not inside:
            return (yield source)
        fill = yield Element(op.operands[1], (), element.mask, element.indexer)
        if _OUTSIDE in inside:
            return fill
        mask = tuple(dict.fromkeys((*element.mask, *inside)))
        value = yield source._replace(mask=mask, indexer=element.indexer.fork())
        return self._select(inside, value, fill)

    def _reduce_taps(self, op: fuser.ReduceTapsOp, element: Element) -> Steps:
        math, row, kept = Math(self._builder), op.ROWS[op.combiner.data], iter(element.at)
        operand_axes = [type_of(operand).visible for operand in op.operands]
        taps = op.taps
        ranges = [
            map(expr, range(taps[dim])) if dim in taps else [next(kept)]
            for dim in range(len(operand_axes[0]))
        ]
        (start,) = identity(op.combiner.data, op.dtypes)
        result = self._builder.constant(start, op.type.dtype) if row == "add" else None
        for at in itertools.product(*ranges):
            values: list[SSAValue] = []
            for operand, axes in zip(op.operands, operand_axes, strict=True):
                own = tuple(ZERO if a.is_broadcast else i for a, i in zip(axes, at, strict=True))
                values.append((yield Element(operand, own, element.mask, element.indexer)))
            name = "fma" if len(values) == 2 else row
            result = values[0] if result is None else math(name, *values, result)
        assert result is not None
        return result

    def _random_bits(self, op: fuser.RandomBitsOp, element: Element) -> Steps:
        seed = yield operand_element(op, 0, element)[0]
        offset = yield operand_element(op, 1, element)[0]
        position = ZERO
        for index, size in zip(element.at, op.type.shape, strict=True):
            position = element.indexer.combine(position, index, size)
        word, index = position * op.words.data + op.word.data, self._builder.index
        place = index(word // _PHILOX_WORDS), index(word % _PHILOX_WORDS, DType.I32)
        return self._builder.intrinsic("philox", seed, offset, *place)

    def _gather(self, op: fuser.GatherOp, element: Element) -> Steps:
        """An index that is a formula of positions, and stays in range, needs no check."""
        if (position := self._formulas.position(op, element)) is None:
            value = yield operand_element(op, 1, element)[0]
            size = op.operand_type().shape[op.axis.data]
            position = self._kernel.new_symbol("g", size)
            bind = loop.BindOp.of([value], counter=position.text, below=size, site=index_site(op))
            wrap = op.wrap and dtype_of(value) is not DType.U64
            bind.update(when=element.mask or None, wrap=wrap)
            self._builder.add(bind)
        return (yield gathered_element(op, element, position))

    def _slices(self, op: fuser.SlicesOp, element: Element) -> Steps:
        """The start is read with no mask, so that a tile copy can read it once for all elements."""
        which, row, *rest = element.at
        builder, facts, math = self._builder, self._kernel.facts, Math(self._builder)
        rows, count = op.operand_type(0).visible[0], op.operand_type(1).visible[0].extent
        place = facts.simplify(minimum(maximum(which, 0), count - 1))
        start = yield Element(op.operands[1], (place,), (), element.indexer)
        start = math("minimum", math("maximum", start, 0), builder.index(rows.size - 1, DType.I32))
        first = self._kernel.new_symbol("g", rows.size)
        builder.add(loop.BindOp.of([start], counter=first.text, below=rows.size, in_range=True))
        inside = facts.undecided([less(first + row, rows.size)])
        at, mask = (ZERO if rows.is_broadcast else first + row, *rest), (*element.mask, *inside)
        value = yield Element(op.operands[0], at, mask, element.indexer.fork())
        return self._or_padding(inside, value)

    def _or_padding(
        self, inside: Sequence[Condition], value: SSAValue, padding: float = 0, likely: bool = False
    ) -> SSAValue:
        is_masked = isinstance(value.owner, loop.LoadOp) and set(inside) <= set(value.owner.mask)
        if (is_masked and not padding) or not inside:
            return value
        fill = self._builder.constant(padding, dtype_of(value))
        return Math(self._builder)("where", self._builder.test(inside, likely), value, fill)
