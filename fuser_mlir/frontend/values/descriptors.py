"""Describes an input by its shape, its contiguity and the order of its strides."""

from collections.abc import Sequence

from fuser_mlir.domain.axes.iter_domain import Base, broadcast_axis
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.symbolic.expr import Expr, expr, symbol
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.values.argument_checks import as_int

Flags = list[bool | None]


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[Flags, list[int]]:
    """Returns the contiguity in memory order, and each axis's stride rank. 0 is innermost."""
    sizes, strides = list(map(as_int, sizes)), list(map(as_int, strides))
    if min(sizes, default=0) < 0:
        raise FuserError(f"sizes {sizes} has a negative entry")
    if len(sizes) != len(strides):
        raise FuserError(f"there are {len(sizes)} sizes but {len(strides)} strides")
    if any(stride < 0 for stride in strides):
        raise FuserError("negative strides are not supported")
    dims = range(len(sizes))
    order = sorted((dim for dim in dims if strides[dim]), key=lambda dim: -strides[dim])
    for dim in dims:
        if not strides[dim]:
            order.insert(dim, dim)
    contiguity: Flags = []
    dense = 1
    for dim in reversed(order):
        stored = sizes[dim] != 1 and strides[dim] != 0
        contiguity.insert(0, strides[dim] == dense if stored else None)
        dense = strides[dim] * sizes[dim] if stored else dense
    return contiguity, [len(order) - 1 - order.index(dim) for dim in dims]


def memory_order(stride_order: Sequence[int], rank: int) -> list[int]:
    """Returns the axes, outermost first. An empty `stride_order` is row-major."""
    ranks = [as_int(entry) for entry in stride_order] or list(reversed(range(rank)))
    ranks = [entry + rank if entry < 0 else entry for entry in ranks]
    if sorted(ranks) != list(range(rank)):
        raise FuserError(f"stride_order {list(stride_order)} is not a permutation of {rank} ranks")
    return sorted(range(rank), key=lambda dim: -ranks[dim])


def input_domain(
    name: str,
    shape: Sequence[int],
    contiguity: bool | Sequence[bool | None],
    stride_order: Sequence[int],
) -> TensorDomain:
    """Returns the domain of an input. Run-time extents get symbols that are made from `name`."""
    sizes = [as_int(size) for size in shape]
    order = memory_order(stride_order, len(sizes))
    if any(size < -1 for size in sizes):
        raise FuserError(f"shape {sizes} has a size below -1")
    if not isinstance(contiguity, Sequence):
        contiguity = [None if sizes[dim] == 1 else bool(as_int(contiguity or 0)) for dim in order]
    if len(contiguity) != len(sizes):
        raise FuserError(f"contiguity needs {len(sizes)} entries, not {len(contiguity)}")
    extents = [
        symbol(f"{name}_{dim}") if size == -1 else expr(size) for dim, size in enumerate(sizes)
    ]
    return strided_domain(extents, contiguity, stride_order)


def strided_domain(
    extents: Sequence[Expr], contiguity: Sequence[bool | None], stride_order: Sequence[int]
) -> TensorDomain:
    order = memory_order(stride_order, len(extents))
    flags = {
        dim: None if flag is None or extents[dim] == 1 else bool(as_int(flag))
        for dim, flag in zip(order, contiguity, strict=True)
    }
    logical = tuple(
        broadcast_axis(dim, extent) if flags[dim] is None else Base(dim, extent)
        for dim, extent in enumerate(extents)
    )
    allocation = tuple(logical[dim] for dim in order)
    return TensorDomain(
        logical, logical, tuple(flags.values()), None if allocation == logical else allocation
    )
