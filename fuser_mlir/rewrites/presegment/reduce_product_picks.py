"""One element from each row of a product is found by a reduction, so that the rows need no memory.

    gather(product, label)  ->  max(where(iota == label, product, -inf))

That pays where the product's other readers are all reductions, as in a linear layer's loss.
"""

from dataclasses import dataclass
from math import inf

from xdsl.ir import SSAValue

from fuser_mlir.analysis.views import view_chain
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    ElementwiseOp,
    GatherOp,
    IotaOp,
    ProductOp,
    ReduceOp,
    SegmentSetOp,
    TensorOp,
    TensorType,
    ViewOp,
    type_of,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def pick_by_reduction(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, GatherOp) or not _is_pick(op) or not op.type.dtype.is_float:
        return None
    (rows, index), dim = op.operands, op.axis.data
    axes, product = type_of(rows).visible, view_chain(rows)[0]
    if not isinstance(product.owner, ProductOp) or not _is_only_reduced(product):
        return None
    if any(axis.is_broadcast for axis in axes):
        return None
    others = tuple(axis.position for axis in axes if axis.position != dim)
    places = rewrite.insert(IotaOp.of([], [TensorType.of([axes[dim].at(0)], DType.I64)]))
    places = rewrite.insert(CastOp.make([places], DType.I32))
    places = rewrite.insert(BroadcastOp.make([places], axes=others)) if others else places
    checks = {"wrap": op.wrap is not None, "site": op.site and op.site.data}
    label = rewrite.insert(GatherOp.make([places, index], axis=dim, **checks))
    label = rewrite.insert(SegmentSetOp.make([label]))  # a check would slow the product's kernel
    wide = rewrite.insert(CastOp.make([rows], op.type.dtype.for_math))
    kept = rewrite.apply(
        "where",
        rewrite.apply("eq", places, label),
        wide,
        rewrite.constant(-inf, op.type.dtype.for_math),
    )
    logical = [Base(dim, a.size, IterType.REDUCTION) if a.position == dim else a for a in axes]
    picked = rewrite.insert(ReduceOp.make([kept], None, logical, combiner="max"))
    picked = rewrite.insert(BroadcastOp.make([picked], axes=(dim,)))
    return rewrite.insert(CastOp.make([picked], op.type.dtype))


def _is_pick(op: GatherOp) -> bool:
    return op.type.visible[op.axis.data].stretches


def _is_only_reduced(product: SSAValue) -> bool:
    pending, seen, reductions = [product], set[object](), 0
    while pending:
        for user in set(users_of(pending.pop())) - seen:
            seen.add(user)
            reductions += isinstance(user, ReduceOp)
            if isinstance(user, ViewOp | CastOp | ElementwiseOp):
                pending.append(user.result)
            elif not isinstance(user, ReduceOp) and not (
                isinstance(user, GatherOp) and _is_pick(user)
            ):
                return False
    return reductions > 0


@dataclass(frozen=True)
class ReduceProductPicksPass(RulesPass):
    """Pick one element from each row of a product by a reduction, which its kernel can do.

    So a loss needs no stored logits.
    """

    name = "reduce-product-picks"
    RULES = (pick_by_reduction,)
