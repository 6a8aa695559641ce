"""Computes the extent of each parallel type in a launch."""

from collections.abc import Sequence
from math import prod

from fuser_mlir.analysis.loop_nest import Loop, bound_axes
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.tensor_domain import (
    GRID_TYPES,
    LAUNCH_TYPES,
    THREAD_TYPES,
    ParallelType,
)
from fuser_mlir.domain.symbolic.expr import Expr, expr, maximum
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.target.device import Device

MAX_THREADS_Z = 64


def launch_geometry(
    body: Sequence[Loop | Stage], sizes: Sizes, device: Device
) -> dict[ParallelType, Expr]:
    """Returns the largest extent bound to each parallel type. Only the grid's may be symbolic."""
    geometry: dict[ParallelType, Expr] = {}
    grid: dict[ParallelType, list[Expr]] = {}
    for stage, position, kind in bound_axes(body):
        extent = stage.domain.loop[position].extent
        if kind not in GRID_TYPES or extent == 0:
            extent = expr(max(sizes.fix(extent), 1))
        if kind in GRID_TYPES:
            grid.setdefault(kind, []).append(extent)
            continue
        geometry[kind] = maximum(geometry.get(kind, extent), extent)
        if problem := _excess(geometry, device):
            shown = stage.domain.show(stage.domain.loop)
            raise schedule_error(stage.op.result, f"axis {position} of {shown}: {problem}")
    geometry |= {kind: maximum(*extents) for kind, extents in grid.items()}
    facts = sizes.facts()
    return {kind: facts.simplify(geometry[kind]) for kind in LAUNCH_TYPES if kind in geometry}


def _excess(geometry: dict[ParallelType, Expr], device: Device) -> str | None:
    def extent(kind: ParallelType) -> int:
        return geometry[kind].offset if kind in geometry else 1

    if (threads := prod(map(extent, THREAD_TYPES))) > device.max_threads:
        return f"a block would have {threads} threads, and the limit is {device.max_threads}"
    if extent(ParallelType.TIDZ) > MAX_THREADS_Z:
        return f"TIDz is limited to {MAX_THREADS_Z}"
    if extent(ParallelType.CLUSTER) > device.max_cluster:
        return f"on sm_{device.arch} a cluster has at most {device.max_cluster} block(s)"
    return None
