"""Works out which part of a tensor each device holds, from its mesh and its DID axes.

An axis is sharded by an outer split whose outer part has a device parallel type, or by having that
type itself. Logical extents stay global, and device k holds block k.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fuser_mlir.domain.axes.iter_domain import (
    Base,
    IterDomain,
    Split,
    bases,
    broadcast_axis,
    history,
    split,
    substitution,
)
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES, ParallelType, TensorDomain, dense
from fuser_mlir.errors import ScheduleError


def mesh_axis(kind: ParallelType) -> int:
    return -1 - DEVICE_TYPES.index(kind)


class Sharding(NamedTuple):
    """A sharding gives each axis of a tensor the DID type that it is spread over, if any."""

    mesh: Mesh
    axes: tuple[ParallelType | None, ...]

    def parts(self, position: int) -> int:
        kind = self.axes[position]
        return 1 if kind is None else self.mesh.shape[mesh_axis(kind)]

    def position(self, kind: ParallelType) -> int | None:
        return self.axes.index(kind) if kind in self.axes else None

    def select(self, positions: Sequence[int]) -> Sharding:
        return Sharding(self.mesh, tuple(self.axes[position] for position in positions))

    def stored(self, axes: Sequence[Base]) -> Sharding:
        """Drops the sharding of broadcast axes, since any part of one is as good as the whole."""
        pairs = zip(axes, self.axes, strict=True)
        return Sharding(self.mesh, tuple(None if a.is_broadcast else kind for a, kind in pairs))

    def contains(self, other: Sharding) -> bool:
        """Returns whether each device holds all that it would hold under the other sharding."""
        pairs = zip(self.axes, other.axes, strict=True)
        return self.mesh == other.mesh and all(held in (None, wanted) for held, wanted in pairs)

    def local_axes(self, axes: Sequence[Base]) -> tuple[Base, ...]:
        """Returns the axes of one device's part."""
        return tuple(
            _part_of(axis, self.parts(position)).at(position) for position, axis in enumerate(axes)
        )

    def block(self, shape: Sequence[int], device: int) -> tuple[slice, ...]:
        """Returns where a device's part lies in a whole tensor of this shape."""
        slices: list[slice] = []
        for position, (size, kind) in enumerate(zip(shape, self.axes, strict=True)):
            local, rest = divmod(size, self.parts(position))
            if rest:
                raise ScheduleError(self.unevenness(position, size))
            first = self.mesh.coordinate(device, mesh_axis(kind)) * local if kind else 0
            slices.append(slice(first, first + local))
        return tuple(slices)

    def unevenness(self, position: int, size: int) -> str:
        parts = self.parts(position)
        return f"axis {position} has the size {size}, which {parts} devices cannot share evenly"

    def __str__(self) -> str:
        kinds = ", ".join(kind.value if kind else "-" for kind in self.axes)
        return f"[{kinds}] on the mesh {self.mesh}"


def device_axes(domain: TensorDomain) -> dict[IterDomain, ParallelType]:
    return {axis: kind for axis, kind in domain.parallel.items() if kind in DEVICE_TYPES}


def sharding_of(domain: TensorDomain) -> Sharding | None:
    """Returns the sharding of the logical axes, or `None` without a mesh.

    Misused DID axes raise.
    """
    kinds: list[ParallelType | None] = [None] * len(domain.logical)
    for axis, kind in device_axes(domain).items():
        if problem := _misuse(domain, axis, kind):
            raise ScheduleError(f"{kind.value} in {domain.show(domain.loop)} {problem}")
        kinds[bases([axis])[0].position] = kind
    return None if domain.mesh is None else Sharding(domain.mesh, tuple(kinds))


def with_sharding(domain: TensorDomain, sharding: Sharding) -> TensorDomain:
    """Replaces the domain's DID splits by these, which go beneath its other loop transforms."""
    if sharding_of(domain) == sharding:
        return domain
    domain = replace(without_sharding(domain), mesh=sharding.mesh)
    for axis, kind in zip(domain.logical, sharding.axes, strict=True):
        if kind is not None:
            domain = _shard_loop(domain, axis, kind, sharding.parts(axis.position))
    return domain


def without_sharding(domain: TensorDomain, logical: Sequence[Base] = ()) -> TensorDomain:
    """Removes the DID splits from a domain, and moves it to the axes `logical`, if given."""
    devices = device_axes(domain)
    if not devices and not logical:
        return replace(domain, mesh=None) if domain.mesh else domain
    new: dict[IterDomain, Base] = dict(zip(domain.logical, logical or domain.logical, strict=True))
    mapping: dict[IterDomain, IterDomain | None] = dict(new)
    splits = [axis for axis in devices if isinstance(axis, Split)]
    for outer in splits:
        mapping[outer], mapping[outer.parts[1]] = None, mapping.get(outer.source)
    parallel = {axis: kind for axis, kind in domain.parallel.items() if axis not in devices}
    inline = sum(axis not in splits for axis in domain.loop[: domain.inline])
    plain = replace(domain, parallel=parallel, inline=inline, mesh=None)
    result = plain.map_axes(substitution(mapping))
    whole = {new[axis] for axis in devices if axis in new}  # where these stand makes no loop order
    if [a for a in result.loop if a not in whole] == [a for a in result.logical if a not in whole]:
        return result if inline else replace(result, loop=result.logical)
    return result


def local_domain(domain: TensorDomain) -> TensorDomain:
    """Returns the domain of one device's part. It has no device axis and no mesh."""
    sharding = sharding_of(domain)
    return without_sharding(domain, sharding.local_axes(domain.logical)) if sharding else domain


def finalized(domain: TensorDomain) -> TensorDomain:
    """Applies each DID split to the allocation domain too, and moves the DID loops to the front."""
    devices = device_axes(domain)
    for outer in devices:
        if isinstance(outer, Split) and outer not in domain.memory_order:
            domain = _shard_allocation(domain, outer)
    front = sorted(devices, key=lambda axis: (mesh_axis(devices[axis]), axis.is_reduction))
    rest = [axis for axis in domain.loop if axis not in devices]
    inlined = sum(axis not in devices for axis in domain.loop[: domain.inline])
    return replace(domain, loop=(*front, *rest), inline=inlined and len(front) + inlined)


def _part_of(axis: Base, parts: int) -> Base:
    if parts == 1:
        return axis
    size = axis.size // parts
    if axis.is_broadcast or (size == 1 and not axis.is_reduction):
        return broadcast_axis(0, size)
    return Base(0, size, axis.kind)


def _misuse(domain: TensorDomain, axis: IterDomain, kind: ParallelType) -> str | None:
    if domain.mesh is None:
        return "needs a device mesh on the tensor"
    if -mesh_axis(kind) > len(domain.mesh.shape):
        return f"needs a mesh of {-mesh_axis(kind)} axes, not {domain.mesh}"
    if axis not in domain.loop:
        return "is on an axis of the allocation domain only: shard the loop domain"
    is_outer = isinstance(axis, Split) and not axis.is_inner and isinstance(axis.source, Base)
    if not is_outer and not isinstance(axis, Base):
        return "must be on a logical axis, or on the outer part of its first split"
    extent = axis.size if isinstance(axis, Base) else axis.extent
    if (extent - (devices := domain.mesh.shape[mesh_axis(kind)])).constant:
        return f"has the extent {extent}, but that axis of the mesh has {devices} devices"
    return None


def _shard_loop(domain: TensorDomain, axis: Base, kind: ParallelType, parts: int) -> TensorDomain:
    if axis.extent == parts and axis in domain.loop and axis not in domain.parallel:
        return replace(domain, parallel={**domain.parallel, axis: kind})
    outer, inner = split(axis, parts, by_outer=True)
    loop = _beneath(domain.loop, axis, inner)
    parallel = dict(zip(loop, map(domain.parallel.get, domain.loop), strict=True))
    loop.insert(0 if domain.inline else _first_from(domain.loop, axis), outer)
    return replace(
        domain,
        loop=tuple(loop),
        parallel={outer: kind} | {part: bound for part, bound in parallel.items() if bound},
        inline=domain.inline and domain.inline + 1,
    )


def _shard_allocation(domain: TensorDomain, outer: Split) -> TensorDomain:
    allocation = _beneath(domain.memory_order, outer.source, outer.parts[1])
    flags, position = list(domain.contiguity), _first_from(domain.memory_order, outer.source)
    allocation.insert(position, outer)
    flags.insert(position, dense([outer])[0])
    return domain.with_allocation(allocation, tuple(flags))


def _beneath(axes: Sequence[IterDomain], old: IterDomain, new: IterDomain) -> list[IterDomain]:
    """Rebuilds the axes on `new`, wherever their transforms start from `old`."""
    return [axis for axis in map(substitution({old: new}), axes) if axis is not None]


def _first_from(axes: Sequence[IterDomain], source: IterDomain) -> int:
    return next((position for position, axis in enumerate(axes) if source in history([axis])), 0)
