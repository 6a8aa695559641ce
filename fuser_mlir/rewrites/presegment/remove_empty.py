"""Tensors with no elements need no computation, and what is computed from them is constant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CatOp,
    ExpandOp,
    FullOp,
    GatherOp,
    PadOp,
    ReduceOp,
    ScatterOp,
    SlicesOp,
    TensorOp,
    TensorType,
    UnfoldOp,
    type_of,
)
from fuser_mlir.dialects.locations import index_site, location_of
from fuser_mlir.domain.axes.iter_domain import broadcast_axis
from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.errors import FuserError
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def is_empty(value: SSAValue) -> bool:
    return 0 in type_of(value).shape


def empty_result(op: TensorOp, rewrite: Rewrite) -> Sequence[SSAValue] | None:
    source = op.operands[0].owner if isinstance(op, ExpandOp) else op
    if isinstance(source, FullOp) or not is_empty(op.result):
        return None
    return [_filled(new, type_of(new).dtype.numpy.type(0).item(), rewrite) for new in op.results]


def reduction_of_nothing(op: TensorOp, rewrite: Rewrite) -> Sequence[SSAValue] | None:
    if not isinstance(op, ReduceOp) or not is_empty(op.operands[0]):
        return None
    start = list(identity(op.combiner.data, op.dtypes))
    if op.combiner.data == "welford":
        start[0] = math.nan  # the mean of nothing
    return [
        _filled(result, value, rewrite) for result, value in zip(op.results, start, strict=True)
    ]


def pad_of_nothing(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, PadOp | UnfoldOp) or not is_empty(op.operands[0]) or not op.operands[1:]:
        return None
    return _filled(op.result, op.operands[1], rewrite)


def slices_of_nothing(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, SlicesOp) or not is_empty(op.operands[0]):
        return None
    return _filled(op.result, op.type.dtype.numpy.type(0).item(), rewrite)


def empty_pieces(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    pieces = [piece for piece in op.operands if not is_empty(piece)]
    if not isinstance(op, CatOp) or len(pieces) == len(op.operands):
        return None
    return rewrite.redo(op, pieces)


def index_into_nothing(op: TensorOp, rewrite: Rewrite) -> None:
    if not isinstance(op, GatherOp | ScatterOp) or op.operand_type().shape[op.axis.data] != 0:
        return
    if not is_empty(op.result if isinstance(op, GatherOp) else op.operands[1]):
        problem = "every index is out of range for an axis of size 0"
        raise FuserError(f"{index_site(op).op}: {problem}", location_of(op))


def _filled(result: SSAValue, value: SSAValue | Number, rewrite: Rewrite) -> SSAValue:
    axes, dtype = type_of(result).visible, type_of(result).dtype
    fill = value if isinstance(value, SSAValue) else rewrite.constant(value, dtype)
    stored = [broadcast_axis(0) if axis.is_broadcast else axis for axis in axes]
    full = rewrite.insert(FullOp.of([fill], [TensorType.of(stored, dtype)]))
    if all(axis.expanded is None for axis in axes):
        return full
    return rewrite.insert(ExpandOp.of([full], [TensorType.of(axes, dtype)]))


@dataclass(frozen=True)
class RemoveEmptyPass(RulesPass):
    """Replace empty tensors, and reductions and pads of them, by constant fills.

    It does the same for `slices` of them.
    """

    name = "remove-empty"
    RULES = (
        index_into_nothing,
        empty_result,
        reduction_of_nothing,
        pad_of_nothing,
        slices_of_nothing,
        empty_pieces,
    )
