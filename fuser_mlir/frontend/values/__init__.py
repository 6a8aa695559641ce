"""The handles that a script holds on scalars, tensors and axes."""

from fuser_mlir.frontend.values.argument_checks import as_int, as_scalar, as_val, axes_of, axis_of
from fuser_mlir.frontend.values.emission import cast_value, check_fits, ir_value, size_of
from fuser_mlir.frontend.values.tensor_view import TensorView, as_tensor, emit
from fuser_mlir.frontend.values.val import PYTHON_TYPES, Operand, Size, Val, shape_of, size_value

__all__ = [
    "PYTHON_TYPES",
    "Operand",
    "Size",
    "TensorView",
    "Val",
    "as_int",
    "as_scalar",
    "as_tensor",
    "as_val",
    "axes_of",
    "axis_of",
    "cast_value",
    "check_fits",
    "emit",
    "ir_value",
    "shape_of",
    "size_of",
    "size_value",
]
