"""Runs a sharded fusion on torch's DTensors."""

import importlib
from collections.abc import Sequence
from typing import Any

from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES
from fuser_mlir.domain.devices.sharding import Sharding
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.runtime.distributed.job import Job
from fuser_mlir.runtime.execution.sharded import ShardedExecutor


@reports_errors
def execute_with_dtensors(fd: FusionDefinition, in_dtensors: Sequence[Any]) -> list[Any]:
    """Runs a definition whose inputs are sharded as these DTensors are. Other inputs pass as is.

    Their placements must be those that the inputs declare. The outputs are DTensors too.
    """
    job, dtensor = Job.current(), importlib.import_module("torch.distributed.tensor")
    if not isinstance(executor := fd._compiled()._executor, ShardedExecutor):
        raise FuserError("no tensor of the definition has a device mesh")
    executor.signature.check_count(len(in_dtensors))
    inputs, meshes = list(in_dtensors), {}
    for position, (value, declared) in enumerate(
        zip(inputs, executor.input_shardings, strict=True)
    ):
        if isinstance(value, dtensor.DTensor):
            mesh = Mesh.of(value.device_mesh.mesh.tolist())
            expected = _placements(dtensor, declared or Sharding(mesh, ()))
            if (declared and declared.mesh != mesh) or list(value.placements) != expected:
                raise FuserError(
                    f"input {position} has the placements {list(value.placements)} on the mesh "
                    f"{mesh}, but the definition has {expected} on "
                    f"{declared.mesh if declared else mesh}"
                )
            if declared and value.ndim == len(declared.axes):
                declared.block(value.shape, mesh.devices[0])  # DTensors may be uneven: this refuses
            inputs[position], meshes[mesh] = value.to_local(), value.device_mesh
    outputs = []
    for local, (sharding, shape) in zip(fd.execute(inputs), executor.latest_outputs(), strict=True):
        mesh = meshes.get(sharding.mesh) or job.torch_mesh(sharding.mesh, local.device.type)
        placements = _placements(dtensor, sharding)
        if mesh.get_coordinate() is None:  # the empty local tensor says nothing of the whole
            whole = {
                "shape": job.torch.Size(shape),
                "stride": local.new_empty(shape, device="meta").stride(),
            }
        else:
            whole = {}
        outputs.append(dtensor.DTensor.from_local(local, mesh, placements, **whole))
    return outputs


def _placements(dtensor: Any, sharding: Sharding) -> list[Any]:
    """Returns the DTensor placement for each mesh axis, from the first."""
    kinds = reversed(DEVICE_TYPES[: len(sharding.mesh.shape)])
    positions = map(sharding.position, kinds)
    return [dtensor.Replicate() if axis is None else dtensor.Shard(axis) for axis in positions]
