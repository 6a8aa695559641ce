"""A sum over a product of two broadcasts is a contraction, which reuses what it loads.

sum(a[:, None, :] * b[None, :, :], -1)  ->  contract(a, b)
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import elementwise
from fuser_mlir.dialects.fuser import BroadcastOp, CastOp, ContractOp, ReduceOp, TensorOp, type_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of
from fuser_mlir.rewrites.patterns import is_private
from fuser_mlir.rewrites.sized_rules import SizedRulesPass

_MIN_EXTENT = 16
"""With fewer rows, columns or terms, there is too little to reuse."""


def raise_product(op: TensorOp, t: Tensors) -> SSAValue | None:
    if not isinstance(op, ReduceOp) or op.combiner.data != "add" or not op.type.dtype.is_float:
        return None
    terms = elementwise(op.operands[0], "mul")
    if terms is None or not is_private(terms.result) or op.domain is not None:
        return None
    found = [_unbroadcast(factor) for factor in terms.operands]
    if None in found:
        return None
    (left, left_places), (right, right_places) = (each for each in found if each)
    summed = set(op.type.reduced_positions)
    own = [
        {
            place
            for place, axis in zip(places, type_of(value).visible, strict=True)
            if not axis.is_broadcast
        }
        for value, places in ((left, left_places), (right, right_places))
    ]
    if (
        len(summed) != 1
        or not summed <= own[0] & own[1]
        or len({*left_places, *right_places}) < len(op.type.logical)
    ):
        return None
    for group in (own[0] - own[1], own[1] - own[0], summed):
        extent = product(op.type.logical[place].size for place in group)
        if not t.sizes.holds(at_most(_MIN_EXTENT, extent), if_unknown=False):
            return None
    if dtype_of(left) is not dtype_of(right) or dtype_of(left).for_math is not op.type.dtype:
        left, right = (t.cast(value, op.type.dtype) for value in (left, right))
    return t.add(
        ContractOp.make([left, right], None, op.type.logical, left=left_places, right=right_places)
    )


def _unbroadcast(value: SSAValue) -> tuple[SSAValue, tuple[int, ...]] | None:
    """Returns the tensor behind broadcasts and widenings of 16-bit floats, and its axes' places."""
    places = list(range(len(type_of(value).visible)))
    while isinstance(op := value.owner, BroadcastOp | CastOp):
        if isinstance(op, BroadcastOp):
            places = [place for axis, place in enumerate(places) if axis not in op.axes.data]
        elif not op.operand_type().dtype.is_half_width_float or op.type.dtype.itemsize != 4:
            break
        value = op.operands[0]
    is_expanded = any(axis.expanded is not None for axis in type_of(value).visible)
    return None if is_expanded or not dtype_of(value).is_float else (value, tuple(places))


@dataclass(frozen=True)
class RaiseProductsPass(SizedRulesPass):
    """Turn a sum over a product of broadcasts into a contraction."""

    name = "raise-products"
    ROOT, RULES = ReduceOp, (raise_product,)
