"""Defines the embedding lookup, with its optional bound on the norm of each row."""

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.ops.elementwise import (
    abs_,
    add,
    cast,
    div,
    eq,
    gt,
    mul,
    ne,
    pow_,
    where,
)
from fuser_mlir.frontend.ops.indexing import emit_gather
from fuser_mlir.frontend.ops.reductions import max_, sum_
from fuser_mlir.frontend.ops.shapes import broadcast
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import Operand, TensorView, as_tensor
from fuser_mlir.frontend.values.result_types import for_math


@reports_errors
def embedding_fwd(
    input: TensorView,
    weight: TensorView,
    padding_idx: Operand | None = None,
    max_norm: Operand | None = None,
    norm_type: Operand | None = None,
    scale_grad_by_freq: Operand | None = None,
    sparse: Operand | None = None,
) -> TensorView:
    """Returns the rows of `weight` that `input` names, scaled down to `max_norm`.

    `weight` stays as it is.

    The other options concern only the gradient.
    """
    if as_tensor(weight).ndim != 2 or not as_tensor(input).ndim:
        raise FuserError("weight must have rank 2, and input rank 1 or more")
    table = broadcast(weight, [True] * (input.ndim - 1) + [False, False])
    rows = emit_gather(table, broadcast(input, [False] * input.ndim + [True]), -2, "embedding_fwd")
    if max_norm is None:
        return rows
    wide = cast(rows, for_math(weight.dtype))
    norm, limit = _norm(wide, norm_type), cast(max_norm, wide.dtype)
    return cast(where(gt(norm, limit), mul(wide, div(limit, add(norm, 1e-7))), wide), rows.dtype)


def _norm(rows: TensorView, order: Operand | None) -> TensorView:
    """Returns the p-norm of each row, where p may be known only at run time."""
    p, sizes = cast(2.0 if order is None else order, rows.dtype), abs_(rows)
    usual = pow_(sum_(pow_(sizes, p), [-1], keepdim=True), div(cast(1.0, rows.dtype), p))
    if order is None:
        return usual
    nonzero = sum_(cast(ne(sizes, 0.0), rows.dtype), [-1], keepdim=True)
    largest = max_(sizes, [-1], keepdim=True)
    return where(eq(p, float("inf")), largest, where(eq(p, 0.0), nonzero, usual))
