"""Finds the collective that turns one sharding into another, and the devices that take part."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES, ParallelType
from fuser_mlir.domain.devices.sharding import Sharding, mesh_axis
from fuser_mlir.errors import ScheduleError


class Collective(Enum):
    ALLGATHER = "allgather"
    ALLREDUCE = "allreduce"
    ALL_TO_ALL = "all_to_all"
    BROADCAST = "broadcast"
    GATHER = "gather"
    REDUCE = "reduce"
    REDUCE_SCATTER = "reduce_scatter"
    SCATTER = "scatter"
    SEND_RECV = "send_recv"


REDUCING = (Collective.ALLREDUCE, Collective.REDUCE, Collective.REDUCE_SCATTER)
WITHOUT_AXIS = (Collective.BROADCAST, Collective.SEND_RECV)
ACROSS_MESHES = (*WITHOUT_AXIS, Collective.GATHER, Collective.REDUCE)


class Team(NamedTuple):
    """A team is the devices of one call, with each side in the order of its blocks."""

    senders: tuple[int, ...]
    receivers: tuple[int, ...]

    @property
    def members(self) -> tuple[int, ...]:
        return tuple(sorted({*self.senders, *self.receivers}))


class Communication(NamedTuple):
    kind: Collective
    source: Mesh
    destination: Mesh
    along: ParallelType | None = None
    combiner: str | None = None

    def teams(self) -> list[Team]:
        """Returns the calls that make up the communication. Of replicas, the first one sends."""
        source, destination = self.source, self.destination
        if self.along is None:
            each_sends = self.kind is Collective.SEND_RECV
            return [Team(source.devices if each_sends else source.devices[:1], destination.devices)]
        axis = mesh_axis(self.along)
        if self.kind is Collective.SCATTER:
            return [
                Team((line if source == destination else source.devices)[:1], line)
                for line in destination.lines(axis)
            ]
        if source == destination:
            return [Team(line, line) for line in source.lines(axis)]
        return [Team(source.lines(axis)[0], (root,)) for root in destination.devices]


def copy_between(source: Sharding, destination: Sharding) -> Communication | None:
    """Returns the communication that a copy needs, or `None` if it is local."""
    if source == destination:
        return None
    meshes = source.mesh, destination.mesh
    if source.mesh != destination.mesh:
        if source.axes == destination.axes and not any(source.axes):
            return Communication(Collective.BROADCAST, *meshes)
        if source.axes == destination.axes and source.mesh.shape == destination.mesh.shape:
            return Communication(Collective.SEND_RECV, *meshes)
        if any(source.axes) and any(destination.axes):
            raise _refusal(source, destination, "changes both the mesh and the blocks")
    moved = [kind for kind in DEVICE_TYPES if source.position(kind) != destination.position(kind)]
    if len(moved) > 1:
        raise _refusal(source, destination, "reshards along two mesh axes")
    (along,) = moved
    if along not in source.axes:
        return Communication(Collective.SCATTER, *meshes, along)
    if along in destination.axes:
        return Communication(Collective.ALL_TO_ALL, *meshes, along)
    kind = Collective.ALLGATHER if source.mesh == destination.mesh else Collective.GATHER
    return Communication(kind, *meshes, along)


def reduction_between(
    source: Sharding, destination: Sharding, along: ParallelType, combiner: str
) -> Communication | None:
    """Returns the collective for a reduction across devices, or `None` if no single one does it.

    Both shardings are over the axes that it keeps.
    """
    others = tuple(None if kind is along else kind for kind in destination.axes)
    if source.mesh != destination.mesh:
        if any(destination.axes):
            raise _refusal(source, destination, "reduces into a sharded tensor on another mesh")
        kind = None if any(source.axes) else Collective.REDUCE
    elif source.axes != others:
        kind = None
    else:
        kind = Collective.REDUCE_SCATTER if along in destination.axes else Collective.ALLREDUCE
    return kind and Communication(kind, source.mesh, destination.mesh, along, combiner)


def _refusal(source: Sharding, destination: Sharding, reason: str) -> ScheduleError:
    return ScheduleError(
        f"going from {source} to {destination} {reason}, which no one collective does: "
        "put a copy with a sharding in between"
    )
