"""Slices of a product's columns become products of slices, if they are combined or alone.

    y = linear(x, w);  silu(y[:, :N]) * y[:, N:]  ->  silu(linear(x, w[:N])) * linear(x, w[N:])

A thread then holds the sums that belong together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CastOp,
    ElementwiseOp,
    LibraryProductOp,
    ReshapeOp,
    SliceOp,
    TensorOp,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.rewrites.expansion.tensors import Tensors, shape_of
from fuser_mlir.rewrites.patterns import has_domain
from fuser_mlir.rewrites.sized_rules import SizedRulesPass


def slice_first(op: TensorOp, t: Tensors) -> SSAValue | None:
    if not isinstance(op, SliceOp) or not op.type.shape:
        return None
    whole = value = op.operands[0]
    views: list[TensorOp] = []
    while isinstance(value.owner, ReshapeOp | CastOp) and value.owner.operands[0].has_one_use():
        views.insert(0, value.owner)
        value = value.owner.operands[0]
    product, readers = value.owner, users_of(whole)
    if not isinstance(product, LibraryProductOp) or has_domain(value) or not _takes_columns(op, t):
        return None
    last = len(product.type.visible) - 1
    if last in product.places(0) or any(
        shape_of(v.operands[0])[-1:] != shape_of(whole)[-1:] for v in views
    ):
        return None
    if readers != [op] and not _are_combined(readers, t):
        return None
    start, stop = op.start.data[-1], op.stop.data[-1]
    operands = list(product.operands)
    for n in range(1, len(operands)):
        if shape_of(operands[n])[axis := product.places(n).index(last)] != 1:
            operands[n] = t.slice(operands[n], axis, start, stop)
    options: dict[str, Any] = dict(product.properties)
    value = t.add(type(product).make(operands, **options))
    for view in views:
        axes = [*view.type.logical[:-1], op.type.logical[-1]]
        value = t.rewrite.redo(view, [value], axes)
    return value


def _takes_columns(op: SliceOp, t: Tensors) -> bool:
    """Returns whether a slice keeps all rows, and several but at most half of the columns."""
    *rows, columns = op.operand_type().shape
    is_part = tuple(rows) == op.type.shape[:-1] and not op.type.logical[-1].is_broadcast
    return is_part and t.sizes.holds(at_most(2 * op.type.shape[-1], columns), if_unknown=False)


def _are_combined(readers: Sequence[object], t: Tensors) -> bool:
    slices = [op for op in readers if isinstance(op, SliceOp) and _takes_columns(op, t)]
    if len(slices) != len(readers) or len(slices) != 2 or slices[0].type != slices[1].type:
        return False
    return not _elementwise_readers(slices[0]).isdisjoint(_elementwise_readers(slices[1]))


def _elementwise_readers(op: TensorOp) -> set[TensorOp]:
    found, pending = set[TensorOp](), [op]
    while pending:
        users = users_of(pending.pop().result)
        new = {user for user in users if isinstance(user, CastOp | ElementwiseOp)} - found
        found |= new
        pending += new
    return found


@dataclass(frozen=True)
class SliceProductsPass(SizedRulesPass):
    """Slice a product's operand instead of its result, so that gated halves share their tiles."""

    name = "slice-products"
    ROOT, RULES = LibraryProductOp, (slice_first,)
