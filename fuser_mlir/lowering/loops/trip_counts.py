"""Ends a loop where its holes begin, if it holds instructions that no bounds check would skip.

With 1,000 tiles split among 132 blocks, block `b` runs `ceildiv(1000 - b, 132)` times, and not 8.
"""

from collections.abc import Callable, Mapping

from fuser_mlir.analysis.loop_nest import Loop
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.iter_domain import Split
from fuser_mlir.domain.axes.tensor_domain import GRID_TYPES, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, less
from fuser_mlir.domain.symbolic.expr import Expr, ceildiv
from fuser_mlir.lowering.kernel import Kernel


def busy_iterations(
    node: Loop, counters: Mapping[Stage, Mapping[int, Expr]], kernel: Kernel
) -> tuple[Expr, Callable[[Expr], list[Condition]]]:
    """Returns the trip count, and a function from the counter to the checks that it saves."""
    whole = node.extent, lambda counter: list[Condition]()
    product = next((stage for stage in node.stages if stage.domain.instruction), None)
    if product is None or node.kind not in (ParallelType.SERIAL, ParallelType.PING_PONG):
        return whole
    loop = product.domain.loop
    axis = loop[node.depth]
    if not isinstance(axis, Split) or axis.divides or axis.is_inner or axis.parts[1] not in loop:
        return whole
    block = counters.get(product, {}).get(loop.index(axis.parts[1]))
    meets = (
        stage.domain.parallel_type(a)
        for stage in node.stages
        for a in stage.domain.loop
        if a.is_reduction
    )
    if (
        block is None
        or block not in map(HARDWARE_IDS.get, GRID_TYPES)
        or not set(meets).isdisjoint(GRID_TYPES)
    ):
        return whole
    if any(
        not _walks_alike(stage, node.depth, axis, loop.index(axis.parts[1]))
        for stage in node.stages
    ):
        return whole
    simplify, total, step = kernel.facts.simplify, axis.source.extent, axis.inner_extent
    return ceildiv(total - block, step), lambda counter: [
        less(simplify(counter * simplify(step) + block), total)
    ]


def _walks_alike(stage: Stage, depth: int, axis: Split, sibling: int) -> bool:
    loop = stage.domain.loop
    own = loop[depth]
    return (
        isinstance(own, Split)
        and own.parts == (own, loop[sibling])
        and (own.source.extent, own.inner_extent) == (axis.source.extent, axis.inner_extent)
    )
