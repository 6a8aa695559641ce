"""A product of two dequantized 8-bit tensors multiplies those themselves, and scales the sums.

    linear(cast(x8) * sx, cast(w8) * sw)  ->  sum(contract(x8, w8) * sx * sw)

The scales may change every 128 terms. Hopper's tensor cores drop bits from a long sum of 8-bit
floats, so those are added in f32 after every 128 terms even without scales. Both move roundings, so
only bare integers qualify unless the product is marked `approx`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.views import strided_view, view_chain
from fuser_mlir.dialects.fuser import (
    ContractOp,
    ExpandOp,
    LibraryProductOp,
    TensorOp,
)
from fuser_mlir.domain.axes.iter_domain import Base, IterType, split
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import ONE, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of
from fuser_mlir.rewrites.operand_factors import (
    Factor,
    factors_of,
    finished,
    scale_of_sums,
    scaled,
    summed_axis,
    viewed,
)
from fuser_mlir.rewrites.sized_rules import SizedRulesPass
from fuser_mlir.target.instructions import INSTRUCTIONS

BLOCK = 128
_MIN_ROWS = 16
"""A product with fewer rows or columns only waits for memory."""
_MAX_INTEGER_TERMS = 1 << 15
"""No sum of this many products of bytes overflows 32 bits."""


class Dequantized(NamedTuple):
    narrow: Factor
    scales: list[Factor]
    terms: Base


def narrow_product(op: TensorOp, t: Tensors) -> SSAValue | None:
    if not isinstance(op, LibraryProductOp) or op.domain or not op.type.dtype.is_half_width_float:
        return None
    left, right = (_dequantized(op, position) for position in (0, 1))
    if not left or not right or op.called or not _suits_the_tensor_cores(op, left, right, t):
        return None
    is_float, terms = dtype_of(left.narrow.value).is_float, op.type.logical[-1].size
    if not op.approx and (left.scales or right.scales or is_float):
        return None
    scales = [(scale, each.terms) for each in (left, right) for scale in each.scales]
    by_blocks = is_float or any(scale.varies(axis) for scale, axis in scales)
    if by_blocks:
        if not t.sizes.holds(equal(terms % BLOCK, 0), if_unknown=False):
            return None
        if any(s.varies(split(axis, BLOCK, False, terms // BLOCK)[1]) for s, axis in scales):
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
    scales: dict[int | None, list[SSAValue]] = {BLOCK: [], None: []}
    for position, each in enumerate(operands):
        own = op.places(position)
        axis, value = own.index(last), viewed(each.narrow.value, each.narrow.views, t)
        narrow.append(t.split(value, axis, blocks, BLOCK) if by_blocks else value)
        places.append((*own[: axis + 1], *[last + 1] * by_blocks, *own[axis + 1 :]))
        for scale in each.scales:
            block = BLOCK if by_blocks and scale.varies(each.terms) else None
            scales[block].append(scale_of_sums(scale, op, position, t, block))
    summed = Base(0, BLOCK if by_blocks else op.type.logical[-1].size, IterType.REDUCTION)
    logical = [*op.type.visible, *[Base(0, blocks)] * by_blocks, summed]
    value = t.cast(
        t.add(ContractOp.make(narrow, None, logical, left=places[0], right=places[1])), DType.F32
    )
    if by_blocks:
        (value,) = t.reduce("add", [scaled(value, scales[BLOCK], t)], last)
    return finished(scaled(value, scales[None], t), op, t)


def _dequantized(op: LibraryProductOp, position: int) -> Dequantized | None:
    factors = factors_of(op.operands[position], lambda factor: not factor.is_whole)
    for factor in sorted(factors, key=_is_repeated):  # a scale may have 8 bits too
        if dtype_of(factor.value).itemsize == 1 and factor.is_whole and not factor.divides:
            scales = [other for other in factors if other is not factor]
            return Dequantized(factor, scales, summed_axis(op, position))
    return None


def _is_repeated(factor: Factor) -> bool:
    return any(isinstance(view, ExpandOp) for view in factor.views)


def _suits_the_tensor_cores(
    op: LibraryProductOp, left: Dequantized, right: Dequantized, t: Tensors
) -> bool:
    if INSTRUCTIONS[ParallelType.WGMMA].obstacle(
        dtype_of(left.narrow.value), dtype_of(right.narrow.value), t.device
    ):
        return False
    for position, each in enumerate((left, right)):
        own, (source, views) = op.places(position), view_chain(each.narrow.value)
        apart = (op.type.visible[n].extent for n in own if n not in op.places(1 - position))
        found = strided_view(source, [*views, *each.narrow.views], t.sizes)
        if not found or not t.sizes.are_equal(found.strides[each.terms.position], ONE):
            return False
        if not t.sizes.holds(at_most(_MIN_ROWS, product(apart)), if_unknown=False):
            return False
    return True


@dataclass(frozen=True)
class NarrowProductsPass(SizedRulesPass):
    """Multiply dequantized 8-bit operands as they are, and scale the sums instead."""

    name = "narrow-products"
    ROOT, RULES = LibraryProductOp, (narrow_product,)
