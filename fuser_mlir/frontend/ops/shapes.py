"""These ops change the shape of a tensor or move its elements."""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import FlipOp, TensorOp, domain_of, set_domain, type_of
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, maximum, minimum, product
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.ops.elementwise import cast, where
from fuser_mlir.frontend.ops.factories import full
from fuser_mlir.frontend.ops.strided_slices import every_nth
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    Size,
    TensorView,
    Val,
    as_tensor,
    as_val,
    axes_of,
    axis_of,
    emit,
    ir_value,
    shape_of,
    size_of,
    size_value,
)
from fuser_mlir.frontend.values.descriptors import memory_order
from fuser_mlir.frontend.values.result_types import is_of_kind
from fuser_mlir.frontend.values.scalar_arithmetic import (
    is_given_at_run_time,
    magnitude,
    or_if_minus_one,
)


def _view(
    op: type[TensorOp], arg: TensorView, sizes: Sequence[Expr] = (), **values: Any
) -> TensorView:
    return emit(op.make([ir_value(as_tensor(arg))], None, sized_axes(sizes), **values), arg.dtype)


def _per_axis(arg: TensorView, name: str, values: Sequence[object]) -> None:
    if len(values) != as_tensor(arg).ndim:
        raise FuserError(
            f"{name} needs one entry for each of the {arg.ndim} axes, not {len(values)}"
        )


@reports_errors
def size(arg: TensorView, dim: int) -> Val:
    """Returns an Index scalar. An expanded axis reports its full size."""
    return as_tensor(arg).size(dim)


@reports_errors
def shape(arg: TensorView) -> list[Val]:
    """Returns the `size` of each axis."""
    return as_tensor(arg).shape()


@reports_errors
def broadcast(arg: TensorView, is_broadcast_dim: Sequence[bool]) -> TensorView:
    """Takes one flag for each axis of the result. `True` inserts an axis of size 1."""
    _per_axis(arg, "is_broadcast_dim, less its True flags,", [f for f in is_broadcast_dim if not f])
    axes = tuple(position for position, flag in enumerate(is_broadcast_dim) if flag)
    return _view(fuser.BroadcastOp, arg, axes=axes) if axes else _view(fuser.CopyOp, arg)


@reports_errors
def expand(arg: TensorView, shape: Sequence[Size]) -> TensorView:
    """Stretches axes of size 1 without copying. -1 keeps a size, and new axes may lead."""
    extra = len(shape) - as_tensor(arg).ndim
    if extra < 0:
        raise FuserError(f"shape needs at least {arg.ndim} entries, not {len(shape)}")
    wide = broadcast(arg, [True] * extra + [False] * arg.ndim) if extra else arg
    sizes = list(map(or_if_minus_one, map(size_of, shape), shape_of(wide)))
    return wide if extra and tuple(sizes) == shape_of(wide) else _view(fuser.ExpandOp, wide, sizes)


@reports_errors
def broadcast_in_dim(
    arg: TensorView, shape: Sequence[Size], broadcast_dims: Sequence[int]
) -> TensorView:
    """Inserts axes, and expands to `shape`.

    `broadcast_dims` are the places of the existing axes. It never transposes.
    """
    _per_axis(arg, "broadcast_dims", broadcast_dims)
    kept = axes_of(broadcast_dims, len(shape))
    wide = broadcast(arg, [position not in kept for position in range(len(shape))])
    return wide if tuple(map(size_of, shape)) == shape_of(wide) else expand(wide, shape)


@reports_errors
def squeeze(arg: TensorView, dims: Sequence[int], squeeze_expanded: bool = False) -> TensorView:
    """Removes broadcast axes. Any other axis is an error."""
    axes = axes_of(dims, as_tensor(arg).ndim)
    for axis in axes:
        if type_of(ir_value(arg)).visible[axis].expanded is not None and not squeeze_expanded:
            raise FuserError(f"axis {axis} is expanded: pass squeeze_expanded=True")
    return _view(fuser.SqueezeOp, arg, axes=axes) if axes else _view(fuser.CopyOp, arg)


@reports_errors
def permute(arg: TensorView, dims: Sequence[int]) -> TensorView:
    """Axis i of the result is axis `dims[i]` of the operand."""
    _per_axis(arg, "dims", dims)
    return _view(fuser.PermuteOp, arg, order=axes_of(dims, arg.ndim))


@reports_errors
def reshape(arg: TensorView, new_shape: Sequence[Size]) -> TensorView:
    """Keeps the elements in row-major order, whatever the strides. One size may be -1.

    A size that is computed in floats at run time is truncated, as in nvFuser.
    """
    sizes = [size_of(cast(s, DataType.Int) if _is_computed_float(s) else s) for s in new_shape]
    if sum(size == -1 for size in sizes) > 1:
        raise FuserError("new_shape may have at most one -1")
    known = product(magnitude(s) if is_given_at_run_time(s) else s for s in sizes if s != -1)
    inferred = product(shape_of(as_tensor(arg))) // known
    return _view(fuser.ReshapeOp, arg, [or_if_minus_one(size, inferred) for size in sizes])


def _is_computed_float(size: Size) -> bool:
    if not isinstance(size, Val) or size.is_tensor():
        return False
    return storage(size.dtype).is_float and size.definition() is not None


@reports_errors
def slice_(
    arg: TensorView,
    start_indices: Sequence[Size],
    end_indices: Sequence[Size],
    strides: Sequence[Size] | None = None,
    manual_normalization: bool = False,
) -> TensorView:
    """Ends are exclusive and clamped as in torch. A negative run-time bound counts from the end.

    A step above 1 is built from a pad, a reshape and a slice.
    """
    _per_axis(arg, "start_indices", start_indices)
    _per_axis(arg, "end_indices", end_indices)
    if strides is not None:
        _per_axis(arg, "strides", strides)
    starts, stops = [size_of(i) for i in start_indices], [size_of(i) for i in end_indices]
    for dim, extent in enumerate(() if manual_normalization else shape_of(arg)):
        start, stop = starts[dim], stops[dim]
        if min(start.constant or 0, stop.constant or 0, (stop - start).constant or 0) < 0:
            raise FuserError(
                f"axis {dim}: constant bounds need 0 <= start <= end, not {start} and {stop}"
            )
        start, stop = _wrap_negative(start, extent), _wrap_negative(stop, extent)
        stops[dim] = minimum(stop, extent)
        # The new extent names the old one just once, so that slices of slices stay small.
        starts[dim] = start if start == 0 else stops[dim] - maximum(stops[dim] - start, 0)
    result = _view(fuser.SliceOp, arg, start=tuple(starts), stop=tuple(stops))
    for dim, step in enumerate(map(size_of, () if strides is None else strides)):
        result = result if step == 1 else every_nth(result, dim, step)
    return result


def _wrap_negative(bound: Expr, extent: Expr) -> Expr:
    """Adds the extent to a negative bound, which counts from the end as in PyTorch."""
    if bound == extent or bound.constant is not None:
        return bound
    if (shortfall := (extent - bound).constant) is not None and shortfall <= 1:
        return maximum(bound, 0)  # it is negative only for an empty axis
    is_negative = minimum(maximum(-bound, 0), 1)
    return maximum(bound + extent * is_negative, 0)


@reports_errors
def pad(arg: TensorView, pad_widths: Sequence[Size], value: Operand | None = None) -> TensorView:
    """Pads by `(before, after)` pairs, from the last axis back. Negative widths crop."""
    rank = as_tensor(arg).ndim
    if len(pad_widths) % 2 or len(pad_widths) > 2 * rank:
        raise FuserError(
            f"pad_widths needs pairs for at most {rank} axes, not {len(pad_widths)} entries"
        )
    fill = as_val(0 if value is None else value)
    if not is_of_kind(fill, arg.dtype):
        raise FuserError(f"a {fill.dtype} cannot pad a tensor of {arg.dtype}")
    widths = [*map(size_of, pad_widths), *[ZERO] * (2 * rank - len(pad_widths))]
    before, after = tuple(widths[0::2][::-1]), tuple(widths[1::2][::-1])
    op = fuser.PadOp.make([ir_value(arg), ir_value(fill, arg.dtype)], before=before, after=after)
    return emit(op, arg.dtype)


@reports_errors
def cat(tensors: Sequence[TensorView], dim: int = 0, manual_padding: bool = False) -> TensorView:
    """Concatenates along `dim`.

    With `manual_padding`, the pieces are `pad` results of the full size, and are overlaid.
    """
    if isinstance(tensors, TensorView):
        raise TypeError("cat takes the tensors in a list, as in cat([a, b], dim)")
    if not tensors:
        raise FuserError("needs at least one tensor")
    values = [ir_value(as_tensor(tensor)) for tensor in tensors]
    axis = axis_of(dim, tensors[0].ndim)
    if manual_padding:
        return _overlay(tensors, axis)
    return emit(fuser.CatOp.make(values, axis=axis), tensors[0].dtype)


def _overlay(pieces: Sequence[TensorView], axis: int) -> TensorView:
    if len({(piece.ndim, storage(piece.dtype)) for piece in pieces}) > 1:
        raise FuserError("the pieces must have one rank and element type")
    result = pieces[0]
    for piece in pieces:
        op = ir_value(piece).owner
        if not isinstance(op, fuser.PadOp):
            raise FuserError("with manual_padding, each piece must be the result of a pad")
        inside = full([size_value(op.operand_type().shape[axis])], True, DataType.Bool)
        mask = pad(inside, [size_value(width) for width in op.widths()[axis]])
        mask = broadcast(mask, [dim != axis for dim in range(piece.ndim)])
        result = piece if piece is result else where(mask, piece, result)
    return result


@reports_errors
def stride_order(arg: TensorView, stride_order: Sequence[int]) -> TensorView:
    """Returns a copy that, as an output, is dense in the given order."""
    axes = type_of(ir_value(as_tensor(arg))).visible
    if stride_order and any(axis.expanded is not None for axis in axes):
        arg = where(full(arg.shape(), True, DataType.Bool), arg, arg)  # a copy would stay expanded
    copy = _view(fuser.CopyOp, arg)
    if stride_order:
        domain = domain_of(ir_value(copy))
        order = memory_order(stride_order, arg.ndim)
        set_domain(ir_value(copy), domain.with_allocation([domain.logical[dim] for dim in order]))
    return copy


@reports_errors
def flip(arg: TensorView, dims: Sequence[int]) -> TensorView:
    """Reverses the order of the elements along each of `dims`."""
    axes = axes_of(dims, as_tensor(arg).ndim)
    return emit(FlipOp.make([ir_value(arg)], axes=tuple(sorted(axes))), arg.dtype)
