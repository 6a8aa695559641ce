"""Translates into `where` the scatters in which each element of the result can find its source."""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.values import TensorView, as_val, shape_of
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.indexing import checked
from fuser_mlir.torch_backend.rules.movement import positions
from fuser_mlir.torch_backend.rules.table import CallSite, rule


@rule(aten.scatter.src, aten.scatter.value)
def scatter(site: CallSite, x: TensorView, dim: int, index: TensorView, source: Any) -> Any:
    """Covers the gradient of `max(dim)`, and a one-hot encoding."""
    _check_one_per_row(x, dim, index, source)
    x, source = site.in_common_type(x, source)
    return _placed(site, x, source, dim, index)


@rule(aten.scatter_add.default)
def scatter_add(
    site: CallSite, x: TensorView, dim: int, index: TensorView, source: TensorView
) -> Any:
    """Covers the gradient of a `gather` of one element in each row."""
    _check_one_per_row(x, dim, index, source)
    x, source = site.promoted(x, source)
    return _placed(site, x, ops.add(x, source), dim, index)


def _check_one_per_row(x: TensorView, dim: int, index: TensorView, source: Any) -> None:
    column = tuple(1 if axis == dim % x.ndim else size for axis, size in enumerate(shape_of(x)))
    if not column or shape_of(index) != column or shape_of(as_val(source)) not in ((), column):
        raise FuserError("it scatters other than one element into each row")


def _placed(site: CallSite, x: TensorView, values: Any, dim: int, index: TensorView) -> TensorView:
    return ops.where(ops.eq(positions(x, dim), checked(site, index, x.size(dim))), values, x)


@rule(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    site: CallSite,
    x: TensorView,
    indices: Sequence[TensorView | None],
    value: TensorView,
    accumulate: bool = False,
) -> Any:
    """Covers `x[mask] = number`."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1 or given[0][1].dtype() is not DataType.Bool or value.ndim or accumulate:
        raise FuserError("it scatters")
    ((first, mask),) = given
    is_new = [not first <= axis < first + mask.ndim for axis in range(x.ndim)]
    return ops.where(ops.broadcast(mask, is_new), *site.in_common_type(value, x))
