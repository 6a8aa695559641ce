"""Translates the ops that read a tensor at the positions in another.

A bad index is reported as one of the op that the model called, before any decomposition.
"""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.indexing import cropped_to, emit_gather
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.movement import along
from fuser_mlir.torch_backend.rules.table import CallSite, rule


def caller(site: CallSite) -> str:
    return str(site.node.meta.get("original_aten", site.node.target)).removesuffix(".default")


def checked(site: CallSite, index: TensorView, size: Any, wrap: bool = False) -> TensorView:
    """Returns the index with negative values wrapped. A gather from an iota checks its range."""
    spread = with_an_axis(index)
    found = emit_gather(along(ops.iota(size), 0, spread.ndim), spread, 0, caller(site), wrap)
    return found if index.ndim else ops.squeeze(found, [0])


def with_an_axis(x: TensorView) -> TensorView:
    return x if x.ndim else ops.broadcast(x, [True])


@rule(aten.gather.default)
def gather(
    site: CallSite, x: TensorView, dim: int, index: TensorView, *, sparse_grad: bool = False
) -> Any:
    x, index = with_an_axis(x), with_an_axis(index)
    taken = emit_gather(cropped_to(index, x, dim), index, dim, caller(site))
    return taken if site.result.ndim else ops.squeeze(taken, [0])


@rule(aten.index_select.default)
def index_select(site: CallSite, x: TensorView, dim: int, index: TensorView) -> Any:
    x = with_an_axis(x)
    taken = emit_gather(x, along(with_an_axis(index), dim, x.ndim), dim, caller(site))
    return taken if site.result.ndim else ops.squeeze(taken, [0])


@rule(aten.embedding)
def embedding(site: CallSite, table: TensorView, index: TensorView, *of_gradient: Any) -> Any:
    return _rows(site, table, [index], 0)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(site: CallSite, x: TensorView, indices: Sequence[TensorView | None]) -> Any:
    """Indexed axes that are not neighbours go to the front."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype() in (DataType.Bool, DataType.UInt8) for index in given.values()):
        raise FuserError("it selects by a mask")
    first = min(given)
    if max(given) - first >= len(given):
        x, first = ops.permute(x, [*given, *sorted(set(range(x.ndim)) - set(given))]), 0
    return _rows(site, x, list(given.values()), first, wrap=True)


def flat_index(
    site: CallSite, indices: Sequence[TensorView], sizes: Sequence[Any], wrap: bool
) -> tuple[TensorView, Any]:
    """Returns one index into the merged axes, and their size.

    Each part is checked, since the whole can be in range although a part is not.
    """
    flat, count = checked(site, indices[0], sizes[0], wrap), sizes[0]
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat = ops.add(ops.mul(flat, size), checked(site, index, size, wrap))
        count = ops.mul(count, size)
    return flat, count


def _rows(
    site: CallSite, x: TensorView, indices: Sequence[TensorView], first: int, wrap: bool = False
) -> TensorView:
    """Gathers with one index for each axis from `first` on.

    The indices' common shape replaces those axes.
    """
    shape, after, flat = x.shape(), x.ndim - first - len(indices), indices[0]
    if len(indices) > 1:
        flat, count = flat_index(site, indices, shape[first : x.ndim - after], wrap)
        x, wrap = ops.reshape(x, [*shape[:first], count, *shape[x.ndim - after :]]), False
    extra = max(flat.ndim, 1) - 1
    table = ops.broadcast(x, [False] * first + [True] * extra + [False] * (after + 1))
    place = [True] * first + ([False] * flat.ndim or [True]) + [True] * after
    taken = emit_gather(table, ops.broadcast(flat, place), first + extra, caller(site), wrap)
    return taken if flat.ndim else ops.squeeze(taken, [first])
