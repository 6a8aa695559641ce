"""Runs a fusion on several devices.

Every process runs the same script: definitions use global shapes, and `execute` takes and returns
this process's shards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from fuser_mlir.analysis.shardings import visible_sharding
from fuser_mlir.dialects.fuser import domain_of
from fuser_mlir.domain.axes.layout import axis_order
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.execution.executor_cache import FusionExecutorCache
from fuser_mlir.frontend.fusion.graph import Fusion
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.frontend.values.meshes import Communicator, DeviceMesh, Sharding, local_part

__all__ = [
    "Communicator",
    "CommunicatorBackend",
    "DeviceMesh",
    "MultiDeviceExecutor",
    "MultiDeviceExecutorParams",
    "Sharding",
    "shard_tensor",
]


class CommunicatorBackend(Enum):
    """`nccl` is torch.distributed: NCCL where the job has it, else gloo. The others are refused."""

    nccl = "nccl"
    ucc = "ucc"
    cuda = "cuda"


@dataclass(slots=True)
class MultiDeviceExecutorParams:
    """Holds nvFuser's options.

    All but the first change nothing: torch's allocator always caches, and no axis is spread over
    streams.
    """

    backend_type: CommunicatorBackend = CommunicatorBackend.nccl
    use_allocation_cache: bool = False
    number_of_streams: int = 4
    offset_stream_indexing_by_rank: bool = False
    inter_stream_synchronization: bool = False


class MultiDeviceExecutor:
    """Runs a fusion, as it is now, just as `FusionDefinition.execute` does."""

    def __init__(self, fusion: Fusion, params: MultiDeviceExecutorParams | None = None) -> None:
        if params and params.backend_type is not CommunicatorBackend.nccl:
            raise FuserError(
                f"{params.backend_type} is not supported: use CommunicatorBackend.nccl"
            )
        self._cache = FusionExecutorCache(fusion)

    def run(self, args: Sequence[Any]) -> list[Any]:
        """Runs the fusion on this process's shards, and returns those of the outputs."""
        return self._cache.execute(args)


@reports_errors
def shard_tensor(tensor: Any, tv: TensorView) -> Any:
    """Returns this rank's part of a whole tensor, in the layout that `tv` declares.

    A rank outside the mesh gets the first device's part, of which only the shape matters.
    """
    if tensor.ndim != tv.ndim:
        raise FuserError(f"the tensor has rank {tensor.ndim}, but the TensorView {tv.ndim}")
    sharding = visible_sharding(tv._value)
    return local_part(tensor, sharding, axis_order(domain_of(tv._value))) if sharding else tensor
