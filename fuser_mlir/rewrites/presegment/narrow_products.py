"""A product of two dequantized 8-bit tensors multiplies those themselves, and scales the sums.

    linear(cast(x8) * sx, cast(w8) * sw)  ->  sum(contract(x8, w8) * sx * sw)

The scales may change every 128 terms. Hopper's tensor cores drop bits from a long sum of 8-bit
floats, so those are added in f32 after every 128 terms even without scales. Both move roundings, so
only bare integers qualify unless the product is marked `approx` or `tf32`. Failing that, a
generated `tf32` product whose operands are exact in bf16 multiplies them in that type.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.library_use import library_obstacle
from fuser_mlir.analysis.views import seen_through, strided_view, view_chain
from fuser_mlir.dialects.fuser import (
    CastOp,
    ContractOp,
    ExpandOp,
    LibraryProductOp,
    TensorOp,
)
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import ONE
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.value_sets import holds_all, significant_bits
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of
from fuser_mlir.rewrites.operand_factors import (
    Factor,
    View,
    contraction,
    factors_of,
    finished,
    own_extent,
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
    if not isinstance(op, LibraryProductOp) or op.domain:
        return None
    if not op.type.dtype.is_half_width_float and not op.tf32:
        return None
    left, right = (_dequantized(op, position) for position in (0, 1))
    if not left or not right or op.called or not _suits_the_tensor_cores(op, left, right, t):
        return None
    is_float, terms = dtype_of(left.narrow.value).is_float, op.type.logical[-1].size
    if not (op.approx or op.tf32) and (left.scales or right.scales or is_float):
        return None
    scales = [(scale, each.terms) for each in (left, right) for scale in each.scales]
    by_blocks = is_float or any(scale.varies(axis) for scale, axis in scales)
    if by_blocks:
        if not t.sizes.holds(equal(terms % BLOCK, 0), if_unknown=False):
            return None
        runs = (scale.run_length(axis) for scale, axis in scales)
        if not all(t.sizes.holds(equal(run % BLOCK, 0), if_unknown=False) for run in runs):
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
        found = strided_view(*view_chain(each.narrow.value), t.sizes)
        found = found and seen_through(found, each.narrow.views, t.sizes)
        if not found or not t.sizes.are_equal(found.strides[each.terms.position], ONE):
            return False
        if not t.sizes.holds(at_most(_MIN_ROWS, own_extent(op, position)), if_unknown=False):
            return False
    return True


def halve_product(op: TensorOp, t: Tensors) -> SSAValue | None:
    if not isinstance(op, LibraryProductOp) or not op.tf32 or op.domain:
        return None
    if not library_obstacle(op, t.device) or any(own_extent(op, n) == 1 for n in (0, 1)):
        return None
    if not all(map(_is_exact_in_bf16, op.operands[:2])):
        return None
    return finished(contraction(op, [_in_bf16(x, t) for x in op.operands[:2]], t), op, t)


def _is_exact_in_bf16(operand: SSAValue) -> bool:
    """A product of numbers has at most as many bits as they have together. Powers of 2 add none."""
    factors = factors_of(operand, lambda _: False)
    bits = (significant_bits(dtype_of(factor.value)) for factor in factors)
    is_short = sum(count for count in bits if count > 1) <= significant_bits(DType.BF16)
    return is_short and not any(factor.divides for factor in factors)


def _in_bf16(value: SSAValue, t: Tensors) -> SSAValue:
    """Casts before any views, which may repeat what a kernel would then have to store."""
    if isinstance(op := value.owner, View):
        return viewed(_in_bf16(op.operands[0], t), [op], t)
    if isinstance(op, CastOp) and holds_all(DType.BF16, op.operand_type().dtype):
        value = op.operands[0]
    return t.cast(value, DType.BF16)


@dataclass(frozen=True)
class NarrowProductsPass(SizedRulesPass):
    """Multiply dequantized 8-bit operands as they are, and scale the sums instead.

    A generated `tf32` product gets bf16 operands where those are exact.
    """

    name = "narrow-products"
    ROOT, RULES = LibraryProductOp, (narrow_product, halve_product)
