"""These functions multiply vectors and matrices."""

from collections.abc import Sequence
from string import ascii_letters

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard.data_types import promoted
from fuser_mlir.frontend.arrays.standard.elementwise import conj
from fuser_mlir.frontend.arrays.standard.manipulation import moveaxis, swapaxes
from fuser_mlir.frontend.arrays.standard.table import axes_in, standard
from fuser_mlir.frontend.data_type import category, storage
from fuser_mlir.frontend.recording import is_traced
from fuser_mlir.frontend.values import TensorView, as_tensor


@standard
def matmul(x1: TensorView, x2: TensorView, /) -> TensorView:
    if not is_traced() or not isinstance(x1, TensorView) or not isinstance(x2, TensorView):
        return ops.matmul(x1, x2)
    is_narrow = any(storage(x.dtype).is_reduced_float for x in (x1, x2))
    a, b = (x1, x2) if is_narrow else promoted([x1, x2])  # a wider product would be far slower
    if category(a.dtype) is category(b.dtype) is Category.INTEGER and a.ndim and b.ndim:
        rows, columns = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
        return ops.einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)
    return ops.matmul(a, b)


@standard
def matrix_transpose(x: TensorView, /) -> TensorView:
    if as_tensor(x).ndim < 2:
        raise FuserError(f"needs a rank of 2 or more, not {x.ndim}")
    return swapaxes(x, -1, -2)


@standard
def tensordot(
    x1: TensorView, x2: TensorView, /, axes: int | Sequence[Sequence[int]] = 2
) -> TensorView:
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    first, second = axes_in(x1, first), axes_in(x2, second)
    if len(first) != len(second):
        raise FuserError("both tensors must have as many axes summed")
    left, own = ascii_letters[: x1.ndim], ascii_letters[x1.ndim :]
    shared = dict(zip(second, first, strict=True))
    right = "".join(left[shared[dim]] if dim in shared else own[dim] for dim in range(x2.ndim))
    return ops.einsum(f"{left},{right}", x1, x2)


@standard
def vecdot(x1: TensorView, x2: TensorView, /, *, axis: int = -1) -> TensorView:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    return ops.sum((conj(a) if category(a.dtype) is Category.COMPLEX else a) * b, -1)
