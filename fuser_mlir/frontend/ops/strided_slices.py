"""Composes a slice with a step of ops that have no step."""

from xdsl.ir import SSAValue

from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, ceildiv
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values import TensorView, as_val, emit, ir_value, shape_of


def every_nth(arg: TensorView, axis: int, step: Expr) -> TensorView:
    """Pads the axis to a multiple of the step, folds it into rows, and takes the first column."""
    if step.constant is not None and step.constant < 1:
        raise FuserError(f"axis {axis}: the stride must be positive, not {step}")
    current().note_limit(step, 1, step, f"slice: axis {axis}: the stride must be positive")
    shape, value = shape_of(arg), ir_value(arg)
    outer, inner, count = shape[:axis], shape[axis + 1 :], ceildiv(shape[axis], step)
    if (missing := count * step - shape[axis]) != 0:
        after = tuple(missing if dim == axis else ZERO for dim in range(arg.ndim))
        operands = [value, ir_value(as_val(0), arg.dtype)]
        value = _add(fuser.PadOp.make(operands, before=(ZERO,) * arg.ndim, after=after))
    rows = _add(fuser.ReshapeOp.make([value], None, sized_axes([*outer, count, step, *inner])))
    start, stop = (ZERO,) * (arg.ndim + 1), (*outer, count, ONE, *inner)
    column = _add(fuser.SliceOp.make([rows], start=start, stop=stop))
    return emit(fuser.SqueezeOp.make([column], axes=(axis + 1,)), arg.dtype)


def _add(op: fuser.TensorOp) -> SSAValue:
    return current().add(op).result
