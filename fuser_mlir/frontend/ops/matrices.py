"""Defines matrix products and attention, which run as calls of the arrays' own library."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    AttentionGradOp,
    AttentionOp,
    AttentionPartOp,
    LinearOp,
    MatmulOp,
)
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.elementwise import add, cast, where
from fuser_mlir.frontend.ops.shapes import broadcast
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import Operand, TensorView, as_tensor, as_val, emit, ir_value


@reports_errors
def matmul(arg1: TensorView, arg2: TensorView) -> TensorView:
    """Returns the matrix product, with the shapes of `torch.matmul`."""
    return emit(MatmulOp.make(_tensors(arg1, arg2)))


@reports_errors
def linear(arg1: TensorView, arg2: TensorView, bias: TensorView | None = None) -> TensorView:
    """Returns `arg1 @ arg2.T + bias`."""
    return emit(LinearOp.make(_tensors(arg1, arg2, *([] if bias is None else [bias]))))


@reports_errors
def sdpfa_fwd(
    query: TensorView,
    key: TensorView,
    value: TensorView,
    bias: TensorView | None = None,
    mask: TensorView | None = None,
    dropout_p: Operand | None = None,
    is_causal: Operand | None = None,
    scale: Operand | None = None,
) -> tuple[TensorView, ...]:
    """Attends where `mask` is true. Returns the output, logsumexp and the dropout's state."""
    operands = [*_tensors(query, key, value), *_options(dropout_p, is_causal, scale)]
    if mask is not None:
        if as_tensor(mask).dtype is not DataType.Bool:
            raise FuserError(f"mask must be DataType.Bool, not {mask.dtype}")
        hidden = where(mask, cast(0.0, query.dtype), cast(-math.inf, query.dtype))
        bias = hidden if bias is None else cast(add(bias, hidden), query.dtype)
    if bias is not None:
        missing = query.ndim - as_tensor(bias).ndim
        bias = broadcast(bias, [True] * missing + [False] * bias.ndim) if missing > 0 else bias
        operands.append(ir_value(bias, query.dtype))
    output, logsumexp, *state = _parts(AttentionOp, operands)
    return output, logsumexp, *(cast(part, DataType.UInt64) for part in state)


@reports_errors
def sdpfa_bwd(
    grad_output: TensorView,
    query: TensorView,
    key: TensorView,
    value: TensorView,
    output: TensorView,
    logsumexp: TensorView,
    dropout_p: Operand | None,
    is_causal: Operand | None,
    philox_seed: TensorView,
    philox_offset: TensorView,
    scale: Operand | None = None,
) -> tuple[TensorView, ...]:
    """Returns the gradients of the query, the key and the value."""
    operands = [*_tensors(query, key, value), *_options(dropout_p, is_causal, scale)]
    operands += _tensors(grad_output, output, logsumexp)
    operands += [ir_value(as_tensor(part), DataType.Int) for part in (philox_seed, philox_offset)]
    return _parts(AttentionGradOp, operands)


def _tensors(*operands: TensorView) -> list[SSAValue]:
    return [ir_value(as_tensor(operand)) for operand in operands]


def _options(
    dropout_p: Operand | None, is_causal: Operand | None, scale: Operand | None
) -> list[SSAValue]:
    return [
        ir_value(as_val(0.0 if dropout_p is None else dropout_p), DataType.Double),
        ir_value(as_val(False if is_causal is None else is_causal), DataType.Bool),
        ir_value(as_val(math.nan if scale is None else scale), DataType.Double),
    ]


def _parts(op: type[AttentionPartOp], operands: Sequence[SSAValue]) -> tuple[TensorView, ...]:
    return tuple(emit(op.make(operands, part=part)) for part in op.PARTS)
