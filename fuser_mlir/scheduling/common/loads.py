"""Finds the tensors that stages read along their own loop axes, so that a cache can serve them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import ReadMap
from fuser_mlir.analysis.stages import Stage, find_stages
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    CatOp,
    GatherOp,
    PadOp,
    ProductOp,
    ReduceOp,
    SliceOp,
    TensorOp,
    domain_of,
    type_of,
)
from fuser_mlir.domain.axes.canonical import canonical, without_broadcasts
from fuser_mlir.domain.axes.iter_domain import IterDomain, Resize, history
from fuser_mlir.domain.axes.tensor_domain import MemoryType, uncovered
from fuser_mlir.domain.axes.window import Unfold
from fuser_mlir.domain.symbolic.expr import Expr

Walk = tuple[IterDomain | None, ...]
"""A walk lists a tensor's counterpart of each of a scheduler's axes, or `None` where it has none.
"""


class Load(NamedTuple):
    """A load is an input, or a slice, pad, cat or gather of inputs, that a cache could hold.

    The stages in `readers` read it through the ops in `users`.
    """

    tensor: SSAValue
    walk: Walk
    users: list[TensorOp]
    readers: set[TensorOp]


def find_loads(
    fusion: Subgraph, walks: Mapping[TensorOp, Walk], batched: bool = False
) -> list[Load]:
    """Returns the loads of the stages in `walks`.

    A user that also serves another read is left out. If the walks are `batched`, a tensor may lack
    a part of their first axis. Another segment's sum is a load, but a partial sum is not.
    """
    ways: dict[tuple[SSAValue, TensorOp], dict[Walk | None, set[TensorOp]]] = {}
    for stage in load_stages(fusion):
        for read in stage.reads:
            if not _is_partial(read.source) and not isinstance(
                fusion.definition(read.source), AccumulatingOp | ProductOp
            ):
                way = (
                    walk_in(read.source, read.mapping, walks[stage.op], batched)
                    if stage.op in walks
                    else None
                )
                ways.setdefault((read.source, read.user), {}).setdefault(way, set()).add(stage.op)
    loads: dict[tuple[SSAValue, Walk], Load] = {}
    for (tensor, user), readers in ways.items():
        way, *others = readers
        if way is not None and any(way) and not others:
            load = loads.setdefault((tensor, way), Load(tensor, way, [], set()))
            load.users.append(user)
            load.readers.update(readers[way])
    return list(loads.values())


def _is_partial(tensor: SSAValue) -> bool:
    return isinstance(tensor.owner, ReduceOp) and domain_of(tensor).memory is MemoryType.WORKSPACE


def load_stages(fusion: Subgraph) -> list[Stage]:
    """Returns the stages, counting each slice, pad, cat and gather before any reduction."""
    late = fusion.downstream_of(op for op in fusion.ops if isinstance(op, AccumulatingOp))
    fetches = {op for op in fusion.ops if isinstance(op, CatOp | GatherOp | PadOp | SliceOp)}
    return find_stages(fusion, fetches - late - set(fusion.output_ops), fork_outputs=True)


def is_whole(axis: IterDomain | None, extent: Expr) -> bool:
    """Returns whether a counterpart covers `extent` distinct elements, as the original does."""
    if axis is None or axis.extent != extent:
        return False
    return not any(a.is_broadcast or isinstance(a, Resize | Unfold) for a in history([axis]))


def uncovered_axes(tensor: SSAValue, axes: Sequence[IterDomain | None]) -> list[IterDomain]:
    """Returns what the axes leave out of a tensor's logical domain, apart from broadcasts."""
    present = [axis for axis in axes if axis is not None]
    return [axis for axis in uncovered(present, type_of(tensor).logical) if not axis.is_broadcast]


def walk_in(source: SSAValue, mapping: ReadMap, walk: Walk, batched: bool = False) -> Walk | None:
    """Maps a stage's walk to a source, if that has each axis in full or is constant along it."""
    found: list[IterDomain | None] = []
    for stage_axis in walk:
        axis = stage_axis and canonical(mapping.carry(stage_axis))
        extent = stage_axis and stage_axis.extent
        if batched and not found:
            axis = without_broadcasts(axis)
            extent = axis and axis.extent
        if extent and axis and not axis.is_broadcast and not is_whole(axis, extent):
            return None
        found.append(None if axis is None or axis.is_broadcast else axis)
    return tuple(found) if all(a.is_reduction for a in uncovered_axes(source, found)) else None
