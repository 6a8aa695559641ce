"""A product of two dequantized 8-bit tensors multiplies those themselves, and scales the sums.

    linear(cast(x8) * sx, cast(w8) * sw)  ->  sum(contract(x8, w8) * sx * sw)

The scales may change every 128 terms. Hopper's tensor cores drop bits from a long sum of 8-bit
floats, so those are added in f32 after every 128 terms even without scales. Both move roundings, so
only bare integers qualify unless the product is marked `approx`.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import read_through
from fuser_mlir.analysis.views import strided_view, view_chain
from fuser_mlir.dialects.fuser import (
    CastOp,
    ContractOp,
    ElementwiseOp,
    LibraryProductOp,
    PermuteOp,
    TensorOp,
    ViewOp,
    type_of,
)
from fuser_mlir.domain.axes.canonical import simplified
from fuser_mlir.domain.axes.iter_domain import Base, IterDomain, IterType, split
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import ONE, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.patterns import elementwise
from fuser_mlir.rewrites.sized_rules import SizedRulesPass
from fuser_mlir.target.instructions import INSTRUCTIONS

BLOCK = 128
_MIN_ROWS = 16
"""A product with fewer rows or columns only waits for memory."""
_MAX_INTEGER_TERMS = 1 << 15
"""No sum of this many products of bytes overflows 32 bits."""


class Dequantized(NamedTuple):
    """An operand is `outer(inner(narrow) * scale)`, where `outer` and `inner` are views."""

    narrow: SSAValue
    inner: list[ViewOp]
    scaling: ElementwiseOp | None
    scale: SSAValue | None
    outer: list[ViewOp]


def narrow_product(op: TensorOp, t: Tensors) -> SSAValue | None:
    if not isinstance(op, LibraryProductOp) or op.domain or not op.type.dtype.is_half_width_float:
        return None
    left, right = map(_dequantized, op.operands[:2])
    if not left or not right or not _suits_the_tensor_cores(op, left, right, t):
        return None
    if op.called:
        return None
    if not op.approx and (left.scale or right.scale or dtype_of(left.narrow).is_float):
        return None
    last, terms = len(op.type.visible), op.type.logical[-1].size
    summed = [op.places(position).index(last) for position in (0, 1)]
    axes = [type_of(op.operands[n]).visible[summed[n]] for n in (0, 1)]
    pairs = list(zip((left, right), axes, strict=True))
    by_blocks = dtype_of(left.narrow).is_float or any(_varies(each, axis) for each, axis in pairs)
    if by_blocks:
        if terms.terms and not t.sizes.holds(equal(terms % BLOCK, 0), if_unknown=False):
            return None
        within = (split(axis, BLOCK, False, terms // BLOCK)[1] for axis in axes)
        if terms.constant and terms % BLOCK != 0 or any(map(_varies, (left, right), within)):
            return None
        by_blocks = t.sizes.holds(at_most(2 * BLOCK, terms))
    elif not t.sizes.holds(at_most(terms, _MAX_INTEGER_TERMS), if_unknown=False):
        return None
    return _multiply(op, (left, right), by_blocks, t)


def _multiply(
    op: LibraryProductOp, operands: tuple[Dequantized, Dequantized], by_blocks: bool, t: Tensors
) -> SSAValue:
    last = len(op.type.visible)
    blocks = op.type.logical[-1].size // BLOCK
    narrow: list[SSAValue] = []
    places: list[tuple[int, ...]] = []
    scales: dict[bool, list[SSAValue]] = {True: [], False: []}
    for position, each in enumerate(operands):
        own = op.places(position)
        axis, value = own.index(last), _replay(each.narrow, [*each.inner, *each.outer], t)
        narrow.append(t.split(value, axis, blocks, BLOCK) if by_blocks else value)
        places.append((*own[: axis + 1], *[last + 1] * by_blocks, *own[axis + 1 :]))
        if each.scale:
            changes = by_blocks and _varies(each, type_of(op.operands[position]).visible[axis])
            scale = _first_of_each_block(each, axis, changes, t)
            kept = [place for place in own if changes or place != last]
            scales[changes].append(_lined_up(scale, kept, last + changes, t))
    summed = Base(0, BLOCK if by_blocks else op.type.logical[-1].size, IterType.REDUCTION)
    logical = [*op.type.visible, *[Base(0, blocks)] * by_blocks, summed]
    value = t.cast(
        t.add(ContractOp.make(narrow, None, logical, left=places[0], right=places[1])), DType.F32
    )
    if by_blocks:
        (value,) = t.reduce("add", [_scaled(value, scales[True], t)], last)
    value = _scaled(value, scales[False], t)
    for bias in op.operands[2:]:
        value = t("add", value, _lined_up(t.cast(bias, DType.F32), op.places(2), last, t))
    return t.add(CastOp.make([value], op.type.dtype, approx=op.approx))


def _scaled(value: SSAValue, scales: list[SSAValue], t: Tensors) -> SSAValue:
    return t("mul", value, reduce(partial(t, "mul"), scales)) if scales else value


def _dequantized(operand: SSAValue) -> Dequantized | None:
    value, outer = _behind_views(operand)
    if dtype_of(value).itemsize == 1:
        return Dequantized(value, [], None, None, outer)
    if scaling := elementwise(value, "mul"):
        for factor, scale in (scaling.operands, scaling.operands[::-1]):
            narrow, inner = _behind_views(factor)
            if dtype_of(narrow).itemsize == 1 and shape_of(factor) == shape_of(value):
                return Dequantized(narrow, inner, scaling, scale, outer)
    return None


def _behind_views(value: SSAValue) -> tuple[SSAValue, list[ViewOp]]:
    """Looks through views, and through casts to floats that hold all of an 8-bit type."""
    views: list[ViewOp] = []
    while isinstance(op := value.owner, ViewOp | CastOp) and dtype_of(value).itemsize > 1:
        if isinstance(op, ViewOp):
            views.insert(0, op)
        elif not op.type.dtype.is_float:
            break
        value = op.operands[0]
    return value, views


def _suits_the_tensor_cores(
    op: LibraryProductOp, left: Dequantized, right: Dequantized, t: Tensors
) -> bool:
    if INSTRUCTIONS[ParallelType.WGMMA].obstacle(
        dtype_of(left.narrow), dtype_of(right.narrow), t.device
    ):
        return False
    last = len(op.type.visible)
    for position, each in enumerate((left, right)):
        own, (source, views) = op.places(position), view_chain(each.narrow)
        apart = (op.type.visible[n].extent for n in own if n not in op.places(1 - position))
        found = strided_view(source, [*views, *each.inner, *each.outer], t.sizes)
        if not found or not t.sizes.are_equal(found.strides[own.index(last)], ONE):
            return False
        if not t.sizes.holds(at_most(_MIN_ROWS, product(apart)), if_unknown=False):
            return False
    return True


def _varies(operand: Dequantized, axis: IterDomain) -> bool:
    """Returns whether the scale changes along an axis of the operand."""
    if operand.scaling is None or operand.scale is None:
        return False
    terms = (axis,)
    for view in reversed(operand.outer):
        terms = read_through(view, 0, terms)
    terms = read_through(operand.scaling, operand.scaling.operands.index(operand.scale), terms)
    source = operand.scale.owner
    while isinstance(source, ViewOp | CastOp):
        terms, source = read_through(source, 0, terms), source.operands[0].owner
    return not simplified(terms[0]).is_broadcast


def _first_of_each_block(operand: Dequantized, axis: int, by_blocks: bool, t: Tensors) -> SSAValue:
    """Returns the scale with the operand's axes, but with blocks or nothing for its terms."""
    assert operand.scale is not None and operand.scaling is not None
    scale, shape = t.cast(operand.scale, DType.F32), shape_of(operand.scaling.result)
    if not shape_of(scale):
        scale = t.broadcast(scale, *range(len(shape)))
    scale = _replay(t.expand(scale, shape), operand.outer, t)
    if by_blocks:
        scale, axis = t.split(scale, axis, shape_of(scale)[axis] // BLOCK, BLOCK), axis + 1
    return t.squeeze(t.slice(scale, axis, 0, 1), axis)


def _replay(value: SSAValue, views: list[ViewOp], t: Tensors) -> SSAValue:
    for view in views:
        parameters = {name: p.data for name, p in view.properties.items() if name != "domain"}
        value = t.add(type(view).make([value], dtype_of(value), view.type.logical, **parameters))
    return value


def _lined_up(value: SSAValue, places: list[int], rank: int, t: Tensors) -> SSAValue:
    """Moves a tensor's axes to their places among `rank` axes. The others become broadcasts."""
    order = tuple(sorted(range(len(places)), key=places.__getitem__))
    if order != tuple(range(len(places))):
        value = t.add(PermuteOp.make([value], order=order))
    return t.broadcast(value, *(axis for axis in range(rank) if axis not in places))


@dataclass(frozen=True)
class NarrowProductsPass(SizedRulesPass):
    """Multiply dequantized 8-bit operands as they are, and scale the sums instead."""

    name = "narrow-products"
    ROOT, RULES = LibraryProductOp, (narrow_product,)
