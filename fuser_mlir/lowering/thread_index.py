"""Computes the index of a thread within a group of threads or blocks."""

from collections.abc import Iterable
from typing import NamedTuple

from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, IntLike
from fuser_mlir.lowering.kernel import Kernel


class ThreadIndex(NamedTuple):
    place: Expr
    extent: Expr


def linearize(parts: Iterable[tuple[Expr, IntLike]]) -> ThreadIndex:
    """Flattens (index, extent) pairs into one index. The first varies fastest."""
    index, count = ZERO, ONE
    for part, extent in parts:
        index, count = index + part * count, count * extent
    return ThreadIndex(index, count)


def thread_index(kernel: Kernel, kinds: Iterable[ParallelType]) -> ThreadIndex:
    """Linearizes the hardware ids of those of the parallel types that the kernel uses."""
    geometry = kernel.geometry
    return linearize((HARDWARE_IDS[kind], geometry[kind]) for kind in kinds if kind in geometry)
