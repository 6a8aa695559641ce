"""Shows a script the job, its meshes, and each process's part of a tensor."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES
from fuser_mlir.domain.devices import sharding as domain
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import enums
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.runtime.arrays.kinds import is_torch
from fuser_mlir.runtime.distributed.job import Job


class Communicator:
    """Describes the job that this process is part of. It reuses a script's own process group.

    Otherwise it makes one from torchrun's variables, or without them for this process alone. That
    group has NCCL if the machine has a GPU for each of its processes, and it selects the GPU number
    `LOCAL_RANK`, modulo the number of GPUs.
    """

    def __init__(self) -> None:
        self._job = Job.current()

    @staticmethod
    def instance() -> Communicator:
        """Returns a communicator for this process's job."""
        return Communicator()

    def size(self) -> int:
        """Returns the number of processes in the job."""
        return self._job.size

    def rank(self) -> int:
        """Returns this process's number in the job."""
        return self._job.rank

    def local_size(self) -> int:
        """Returns the number of the job's processes on this machine."""
        return self._job.local_size

    def local_rank(self) -> int:
        """Returns this process's number among those on this machine."""
        return self._job.local_rank

    def barrier(self) -> None:
        """Waits until all the processes have arrived."""
        self._job.dist.barrier()


class DeviceMesh:
    """Arranges ranks along 1 to 3 axes. From the last, they are `mesh_x`, `mesh_y` and `mesh_z`.

    `devices` is a list of ranks, nested lists or an integer tensor.

    Device k along a mesh axis holds block k. On the mesh `[[0, 1, 2], [3, 4, 5]]`, with the rows of
    an `[8, 12]` tensor on `mesh_y` and its columns on `mesh_x`, rank 5 holds rows 4 to 7 and
    columns 8 to 11.
    """

    def __init__(self, devices: Any) -> None:
        self._mesh = Mesh.of(devices.tolist() if is_torch(devices) else devices)

    @property
    def size(self) -> int:
        """This is the number of devices."""
        return len(self._mesh.devices)

    @property
    def shape(self) -> list[int]:
        """This has the number of devices along each axis."""
        return list(self._mesh.shape)

    @reports_errors
    def shard_tensor(self, tensor: Any, axis: int) -> Any:
        """Returns this rank's part of a whole tensor whose `axis` is spread over `mesh_x`."""
        if not -tensor.ndim <= operator.index(axis) < tensor.ndim:
            raise FuserError(f"axis {axis} is out of range for rank {tensor.ndim}")
        axes = (
            DEVICE_TYPES[0] if dim == axis % tensor.ndim else None for dim in range(tensor.ndim)
        )
        return local_part(tensor, domain.Sharding(self._mesh, tuple(axes)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceMesh) and self._mesh == other._mesh

    def __hash__(self) -> int:
        return hash(self._mesh)

    def __repr__(self) -> str:
        return f"DeviceMesh({self._mesh})"


class Sharding:
    """Tells how an output is spread over devices."""

    def __init__(self, sharding: domain.Sharding) -> None:
        self._sharding = sharding

    @property
    def mesh(self) -> DeviceMesh:
        """This has the devices that hold the output."""
        return DeviceMesh(self._sharding.mesh.tolist())

    def axis_sharded_on(self, parallel_type: enums.ParallelType) -> int:
        """Returns the axis that is spread over this mesh axis, or -1 for a replicated tensor."""
        position = self._sharding.position(enums.parallel_type(parallel_type))
        return -1 if position is None else position

    def __repr__(self) -> str:
        return f"Sharding({self._sharding})"


def local_part(tensor: Any, sharding: domain.Sharding, order: Sequence[int] = ()) -> Any:
    """Returns a dense copy of the block, with its axes in the memory `order`."""
    if not any(sharding.axes):
        return tensor
    job, mesh = Job.current(), sharding.mesh
    job.check_mesh(mesh)
    device = job.rank if job.rank in mesh.devices else mesh.devices[0]
    part, order = tensor[sharding.block(tensor.shape, device)], list(order or range(tensor.ndim))
    inverse = [order.index(dim) for dim in range(tensor.ndim)]
    if is_torch(part):
        dense = part.permute(order).clone(memory_format=job.torch.contiguous_format)
        return dense.permute(inverse)
    return part.transpose(order).copy().transpose(inverse)
