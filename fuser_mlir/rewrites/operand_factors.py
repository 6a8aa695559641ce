"""Takes an operand of a matrix product apart into factors, and moves some of them to the sums.

A factor that is the same for all terms of a sum, or of a block of them, can scale that sum instead.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import read_through
from fuser_mlir.analysis.chains import summed_position
from fuser_mlir.analysis.matching import elementwise
from fuser_mlir.dialects.fuser import (
    CastOp,
    ContractOp,
    ElementwiseOp,
    LibraryProductOp,
    PermuteOp,
    SlicesOp,
    TensorOp,
    ViewOp,
)
from fuser_mlir.domain.axes.iter_domain import Base, IterDomain, Merge
from fuser_mlir.domain.axes.simplified import simplified
from fuser_mlir.domain.symbolic.expr import ONE, Expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of, shape_of

View = ViewOp | SlicesOp

_MAX_MULTIPLICATIONS = 4
"""What lies behind this many multiplications counts as one factor."""


class Step(NamedTuple):
    op: TensorOp
    operand: int


class Factor(NamedTuple):
    value: SSAValue
    path: tuple[Step, ...] = ()
    """These ops lead from the product's operand back to the value."""

    @property
    def divides(self) -> bool:
        return any(step.operand and elementwise(step.op.result, "div") for step in self.path)

    @property
    def views(self) -> list[View]:
        """Lists the views on the path in the order in which they apply."""
        return [op for op, _ in reversed(self.path) if isinstance(op, View)]

    @property
    def is_whole(self) -> bool:
        """Says whether no multiplication broadcasts the factor."""
        products = (step for step in self.path if isinstance(step.op, ElementwiseOp))
        return all(op.operand_type(n).visible == op.type.visible for op, n in products)

    def operand(self, position: int) -> "Factor":
        """Steps back to an operand of the op that computes the value."""
        op = self.value.owner
        assert isinstance(op, TensorOp)
        return Factor(op.operands[position], (*self.path, Step(op, position)))

    def axis_behind(self, axis: IterDomain) -> IterDomain:
        """Rewrites an axis of the product's operand as a term over the axes of the value."""
        terms = (axis,)
        for op, operand in self.path:
            terms = read_through(op, operand, terms)
        return simplified(terms[0])

    def varies(self, axis: IterDomain) -> bool:
        return not self._source_axis(axis).is_broadcast

    def run_length(self, axis: IterDomain) -> Expr:
        """Returns the length of the runs along an axis within which the factor does not change."""
        term = self._source_axis(axis)
        if term.is_broadcast:
            return axis.extent
        return term.inner.extent if isinstance(term, Merge) and term.inner.is_broadcast else ONE

    def _source_axis(self, axis: IterDomain) -> IterDomain:
        factor = self
        while isinstance(factor.value.owner, ViewOp | CastOp):
            factor = factor.operand(0)
        return factor.axis_behind(axis)


def summed_axis(op: LibraryProductOp, position: int) -> Base:
    summed = summed_position(op, position)
    assert summed is not None
    return op.operand_type(position).visible[summed]


def own_extent(op: LibraryProductOp, position: int) -> Expr:
    """Counts the rows or the columns, which are the elements of the axes of one operand alone."""
    own = set(op.places(position)).difference(op.places(1 - position))
    return product(op.type.logical[place].extent for place in own)


def contraction(op: LibraryProductOp, operands: Sequence[SSAValue], t: Tensors) -> SSAValue:
    """Multiplies other operands as a product does, but leaves the sums unrounded."""
    left, right = (tuple(op.places(position)) for position in (0, 1))
    return t.add(ContractOp.make(operands, None, op.type.logical, left=left, right=right))


def factors_of(operand: SSAValue, is_final: Callable[[Factor], bool]) -> list[Factor]:
    """Looks through views, multiplications, divisions and casts to floats of 16 or 32 bits."""
    found, pending = list[Factor](), [Factor(operand)]
    while pending:
        factor = pending.pop()
        op = factor.value.owner
        if isinstance(op, TensorOp) and _can_open(op, factor) and not is_final(factor):
            pending += map(factor.operand, range(1 if isinstance(op, View) else len(op.operands)))
        else:
            found.append(factor)
    return found


def _can_open(op: TensorOp, factor: Factor) -> bool:
    if factor.divides or op.domain is not None or not _is_16_or_32_bits(op.type.dtype):
        return False
    if isinstance(op, CastOp):
        return op.operand_type().dtype.itemsize == 1 or _is_16_or_32_bits(op.operand_type().dtype)
    if elementwise(op.result, "mul") or elementwise(op.result, "div"):
        return sum(len(step.op.operands) == 2 for step in factor.path) < _MAX_MULTIPLICATIONS
    return isinstance(op, View)


def _is_16_or_32_bits(dtype: DType) -> bool:
    return dtype.is_float and dtype.itemsize in (2, 4)


def viewed(value: SSAValue, views: Sequence[View], t: Tensors) -> SSAValue:
    """Applies views to a tensor of another element type."""
    for view in views:
        parameters = {n: getattr(view, n).data for n in view.properties if n != "domain"}
        operands = [value, *view.operands[1:]]
        value = t.add(type(view).make(operands, dtype_of(value), view.type.logical, **parameters))
    return value


def scale_of_sums(
    factor: Factor, op: LibraryProductOp, position: int, t: Tensors, block: int | None = None
) -> SSAValue:
    """Returns the multiplier in f32, with the axes of the sums, and then any axis of blocks."""
    scale = t.cast(factor.value, DType.F32)
    scale = t.rewrite.apply("reciprocal", scale, approx=True) if factor.divides else scale
    return lined_up_with_sums(scale, factor, op, position, t, block)


def lined_up_with_sums(
    scale: SSAValue,
    factor: Factor,
    op: LibraryProductOp,
    position: int,
    t: Tensors,
    block: int | None = None,
) -> SSAValue:
    """Gives a tensor with a factor's shape the axes of the sums, and then any axis of blocks."""
    if shape_of(scale):
        last, places = len(op.type.visible), op.places(position)
        scale, axis = _spread(scale, factor, t), places.index(last)
        if block:
            scale = t.expand(scale, shape_of(op.operands[position]))
            scale, axis = t.split(scale, axis, shape_of(scale)[axis] // block, block), axis + 1
        scale = t.squeeze(t.slice(scale, axis, 0, 1), axis)
        kept = [place for place in places if block or place != last]
        scale = lined_up(scale, kept, last + bool(block), t)
    return scale


def _spread(value: SSAValue, factor: Factor, t: Tensors) -> SSAValue:
    for op, _ in reversed(factor.path):
        if isinstance(op, View):
            value = viewed(t.expand(value, op.operand_type().shape), [op], t)
    return value


def scaled(sums: SSAValue, scales: Sequence[SSAValue], t: Tensors) -> SSAValue:
    return t("mul", sums, reduce(partial(t, "mul"), scales)) if scales else sums


def finished(sums: SSAValue, op: LibraryProductOp, t: Tensors) -> SSAValue:
    """Adds a product's bias to sums in f32, and rounds them as it would."""
    for bias in op.operands[2:]:
        bias = lined_up(t.cast(bias, DType.F32), op.places(2), len(op.type.visible), t)
        sums = t("add", sums, bias)
    if op.type.dtype is DType.F32:
        return sums
    return t.add(CastOp.make([sums], op.type.dtype, approx=op.approx))


def lined_up(value: SSAValue, places: list[int], rank: int, t: Tensors) -> SSAValue:
    """Moves a tensor's axes to their places among `rank` axes. The others become broadcasts."""
    order = tuple(sorted(range(len(places)), key=places.__getitem__))
    if order != tuple(range(len(places))):
        value = t.add(PermuteOp.make([value], order=order))
    return t.broadcast(value, *(axis for axis in range(rank) if axis not in places))
