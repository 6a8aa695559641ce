"""Differentiates `p = exp(z) / sum(exp(z))` as a whole.

The gradient of `z` is `p * (g - delta)` with `delta = sum(g * p)`. If `p` only weighs the rows of a
matrix, as in `out = p @ v`, then `delta` is also `sum(g_out * out)`. That sum is over a short axis,
so the backward pass is elementwise between its products: it is a chain, and stores no scores.
"""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import elementwise, number_of, row_of
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.rewrites.autodiff.shifts import unguarded
from fuser_mlir.rewrites.autodiff.terms import Builder, Term


class Softmax(NamedTuple):
    op: TensorOp
    exponent: SSAValue
    axes: tuple[int, ...]
    path: list[TensorOp]
    """These ops lead to the product that the result weighs, and end with it. There may be none."""


def softmax_at(op: TensorOp) -> Softmax | None:
    exp = elementwise(op.operands[0], "exp") if row_of(op) == "div" else None
    spread = unguarded(op.operands[1]).owner if exp else None
    if exp is None or not isinstance(spread, fuser.BroadcastOp):
        return None
    total = unguarded(spread.operands[0]).owner
    if not isinstance(total, fuser.ReduceOp) or total.combiner.data != "add":
        return None
    axes = tuple(axis.position for axis in total.type.logical if axis.is_reduction)
    if total.operands[0] is not exp.result or axes != spread.axes.data:
        return None
    is_along_rows = axes == (len(op.type.shape) - 1,) and len(op.type.shape) > 1
    return Softmax(op, exp.operands[0], axes, _path_to_product(op.result) if is_along_rows else [])


def _path_to_product(value: SSAValue) -> list[TensorOp]:
    """Follows a value while it has one use, and that is proportional to it, as a dropout is."""
    path: list[TensorOp] = []
    while value.has_one_use() and isinstance(op := value.first_use.operation, TensorOp):  # type: ignore
        path.append(op)
        shape, is_first = type_of(value).shape, op.operands[0] is value
        if isinstance(op, fuser.MatmulOp):
            is_plain = len(op.operand_type(1).shape) > 1 and op.type.shape[:-1] == shape[:-1]
            return path if is_first and is_plain else []
        is_proportional = (
            isinstance(op, fuser.CastOp | fuser.CopyOp)
            or row_of(op) == "mul"
            or (row_of(op) == "div" and is_first)
            or (row_of(op) == "where" and 0 in map(number_of, op.operands[1:]))
        )
        if not is_proportional or op.type.shape != shape or not op.type.dtype.is_float:
            break
        value = op.result
    return []


def gradient(softmax: Softmax, weights: Term, gradients: Mapping[SSAValue, Term]) -> Term:
    g = gradients[softmax.op.result].widened()
    if softmax.path:
        out = Term(g.builder, softmax.path[-1].result)
        delta = (gradients[out.value].widened() * out.widened()).sum(softmax.axes).cast(g.dtype)
    else:
        delta = (g * weights).sum(softmax.axes)
    return weights * (g - delta)


def by_log_sum_exp(softmax: Softmax, builder: Builder) -> dict[SSAValue, SSAValue]:
    """Computes the weights again as `exp(scores - lse)`, which needs one number of each row.

    Returns the new value of each op on the way to the product.
    """
    difference = elementwise(softmax.exponent, "sub")
    if not softmax.path or not difference or not _is_moderate(difference.operands[0]):
        return {}
    scores, shift, total = (
        Term(builder, v) for v in (*difference.operands, softmax.op.operands[1])
    )
    if shift.shape != total.shape:
        return {}
    lse = shift + total.apply("log")
    values: dict[SSAValue, SSAValue] = {softmax.op.result: (scores - lse).apply("exp").value}
    for op in softmax.path[:-1]:
        (values[op.result],) = builder.redo(op, [values.get(v, v) for v in op.operands])
    return values


def _is_moderate(scores: SSAValue) -> bool:
    """Returns whether scores are a 16-bit product, but for factors, a `tanh` and masks of -inf.

    A bias or a mask of -1e9 could make a whole row so large that `lse` loses the sum.
    """
    while isinstance(op := scores.owner, TensorOp):
        if isinstance(op, fuser.MatmulOp):
            return op.type.dtype.is_half_width_float
        tensors = [v for v in op.operands if type_of(v).shape and type_of(v).dtype.is_float]
        is_mask = row_of(op) == "where" and -inf in map(number_of, op.operands[1:])
        is_scaled = isinstance(op, fuser.CastOp | fuser.CopyOp) or row_of(op) in (
            "mul",
            "div",
            "tanh",
        )
        if len(tensors) != 1 or not (is_mask or is_scaled):
            break
        (scores,) = tensors
    return False
