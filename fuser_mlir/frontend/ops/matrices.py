"""Defines matrix products and attention."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    AttentionGradOp,
    AttentionOp,
    AttentionPartOp,
    LibraryProductOp,
    LinearOp,
    MatmulOp,
    type_of,
)
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.elementwise import add, cast, where
from fuser_mlir.frontend.ops.shapes import broadcast
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import Operand, TensorView, as_tensor, as_val, emit, ir_value


@reports_errors
def matmul(
    arg1: TensorView, arg2: TensorView, *, tf32: bool = False, library: bool = True
) -> TensorView:
    """Returns the matrix product, with the shapes of `torch.matmul`.

    `tf32=True` lets a kernel round Float operands to TF32. `library=False` rules out a call of the
    arrays' own library.

    The operands are floats of 16 bits or more, or complex. If the contracted axis is a broadcast or
    is empty, the product becomes pointwise ops. A call of the library follows that library's own
    setting for TF32. With `library=False`, a product with a vector is a reduction.
    """
    return _product(MatmulOp, _tensors(arg1, arg2), tf32, library)


@reports_errors
def linear(
    arg1: TensorView,
    arg2: TensorView,
    bias: TensorView | None = None,
    *,
    tf32: bool = False,
    library: bool = True,
) -> TensorView:
    """Returns `arg1 @ arg2.T + bias`. The keywords are those of `matmul`.

    The bias is added before the sums are rounded. With CuPy's and JAX's library, a call with a bias
    computes in float32.
    """
    return _product(
        LinearOp, _tensors(arg1, arg2, *([] if bias is None else [bias])), tf32, library
    )


def _product(
    op: type[LibraryProductOp], operands: Sequence[SSAValue], tf32: bool, library: bool
) -> TensorView:
    for name, flag in (("tf32", tf32), ("library", library)):
        if not isinstance(flag, bool):
            raise FuserError(f"{name} must be True or False, not {flag!r}")
    is_rounded = tf32 and type_of(operands[0]).dtype is DType.F32
    return emit(op.make(operands, tf32=is_rounded, generated=not library))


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
    """Attends where `mask` is true. Returns the output, logsumexp and the dropout's state.

    A row that is all masked gives zeros. This op and `sdpfa_bwd` each become a generated kernel,
    but stay a call of the library in these cases:

    - outside the [limits of a chain](attention.md#limits), or with under 32 queries and no bias or
      mask;
    - with a `dropout_p` or an `is_causal` that is given at run time;
    - with dropout, unless both passes are in one fusion that does not return the state;
    - if the elements of a row of an operand are not next to each other in memory;
    - for `sdpfa_fwd`, if its output goes unused.

    Such a call copies no operand that is a view. For torch's CUDA tensors, with a head size that is
    a multiple of 8 up to 256, it uses one of torch's fused kernels if it can. Flash attention needs
    16 bits, no bias or mask and, if causal, as many queries as keys. The memory-efficient kernel
    takes the forward pass in 16 or 32 bits, without dropout. Any other call forms the whole matrix
    of scores.
    """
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
