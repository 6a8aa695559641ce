"""Computes a histogram without its one-hot matrix.

    sum(scatter(zeros [m, n], index [m, 1], values, axis 1), axis 0)

is a scatter into zeros [n] that adds. Only for integers, whose sum does not depend on the order.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import constant_of
from fuser_mlir.dialects.fuser import (
    CastOp,
    FullOp,
    ReduceOp,
    ScatterOp,
    SqueezeOp,
    TensorOp,
    TensorType,
    type_of,
)
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def sum_of_one_hot_rows(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, ReduceOp) or op.combiner.data != "add" or op.domain is not None:
        return None
    dtype, rows = op.type.dtype, op.operands[0]
    if dtype not in (DType.I32, DType.I64) or [a.is_reduction for a in op.type.logical] != [1, 0]:
        return None
    if isinstance(rows.owner, CastOp) and rows.has_one_use():
        rows = rows.owner.operands[0]
    scatter = rows.owner
    if not isinstance(scatter, ScatterOp) or not rows.has_one_use() or not _is_one_hot(scatter):
        return None
    _, index, values = scatter.operands
    index, values = (
        rewrite.insert(SqueezeOp.make([v], axes=(1,))) if type_of(v).visible else v
        for v in (index, values)
    )
    if type_of(values).dtype is not dtype:
        values = rewrite.insert(CastOp.make([values], dtype))
    result_types = [TensorType.of(op.type.visible, dtype)]
    zeros = rewrite.insert(FullOp.of([rewrite.constant(0, dtype)], result_types))
    operands, site = [zeros, index, values], scatter.site and scatter.site.data
    return rewrite.insert(ScatterOp.of(operands, result_types, axis=0, combiner="add", site=site))


def _is_one_hot(scatter: ScatterOp) -> bool:
    fill = scatter.operands[0].owner
    return (
        scatter.axis.data == 1
        and scatter.combiner is None
        and scatter.type.dtype.category <= Category.INTEGER
        and isinstance(fill, FullOp)
        and constant_of(fill.operands[0]) == 0
        and all(type_of(v).shape[1:] in ((), (1,)) for v in scatter.operands[1:])
    )


@dataclass(frozen=True)
class ScatterAccumulatePass(RulesPass):
    """Turn the column sums of integers scattered one to a row into a scatter that adds."""

    name = "scatter-accumulate"
    RULES = (sum_of_one_hot_rows,)
