"""Describes the processes that run a sharded fusion together, as torch.distributed knows them."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
import warnings
from collections import Counter
from datetime import timedelta
from typing import Any

from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.errors import FuserError

_DEFAULT_TIMEOUT_SECONDS = 300.0
_current: Job | None = None


class Job:
    """A job has one process for each device of a mesh.

    A device's number is the rank of its process.
    """

    def __init__(self, torch: Any) -> None:
        self.torch, self.dist = torch, torch.distributed
        self.world = self.dist.group.WORLD
        self.rank, self.size = self.dist.get_rank(), self.dist.get_world_size()
        self._backends = self.dist.get_backend_config()
        self._groups: dict[tuple[tuple[int, ...], str], Any] = {}
        self._exchanges: Counter[tuple[int, ...]] = Counter()
        self._meshes: dict[tuple[Mesh, str], Any] = {}

    @staticmethod
    def current() -> Job:
        """Joins the job that torchrun started, unless the script already has a process group."""
        global _current
        torch = _import_torch()
        if not torch.distributed.is_initialized():
            _initialize(torch)
        if _current is None or _current.world is not torch.distributed.group.WORLD:
            _current = Job(torch)
        return _current

    @property
    def local_rank(self) -> int:
        return int(os.environ.get("LOCAL_RANK") or self.rank)

    @property
    def local_size(self) -> int:
        return int(os.environ.get("LOCAL_WORLD_SIZE") or self.size)

    def check_mesh(self, mesh: Mesh) -> None:
        if (last := max(mesh.devices)) >= self.size:
            raise FuserError(
                f"the mesh {mesh} needs {last + 1} processes, but the job has {self.size}: "
                f"start it with `torchrun --nproc-per-node {last + 1}`"
            )

    def exchange(self, members: tuple[int, ...], text: str) -> list[str]:
        """Returns each member's message.

        It goes through the job's store, so no stream waits for it.
        """
        self._exchanges[members] += 1
        earlier, stem = (f"fuser-mlir/{members}/{self._exchanges[members] - n}" for n in (1, 0))
        store, keys = (
            self.dist.distributed_c10d._get_default_store(),
            [f"{stem}/{m}" for m in members],
        )
        try:
            store.set(f"{stem}/{self.rank}", text)
            store.wait(keys, _timeout())
            store.delete_key(f"{earlier}/{self.rank}")  # all have come here, so all have read it
            return [store.get(key).decode() for key in keys]
        except RuntimeError as error:
            raise FuserError(
                f"rank {self.rank} waited in vain to compare its sizes with the other ranks': "
                f"{error}"
            ) from error

    def backend_for(self, on_gpu: bool) -> str:
        if on_gpu and "nccl" not in self._backends and self.size > 1:
            warnings.warn(
                "the job has no NCCL, so CUDA tensors travel through host memory by gloo, which is "
                "slow: give each process a GPU of its own",
                RuntimeWarning,
                stacklevel=2,
            )
        return "nccl" if on_gpu and "nccl" in self._backends else "gloo"

    def group(self, members: tuple[int, ...], backend: str) -> Any:
        """Every process must ask for the same groups in the same order, members or not."""
        if len(members) == self.size and backend in self._backends:
            return self.world
        if (members, backend) not in self._groups:
            group = self.dist.new_group(list(members), timeout=_timeout(), backend=backend)
            self._groups[members, backend] = group
        return self._groups[members, backend]

    def torch_mesh(self, mesh: Mesh, device_type: str) -> Any:
        """Returns torch's mesh. Creating a mesh creates process groups, so each is created once."""
        if (mesh, device_type) not in self._meshes:
            device_mesh = self.dist.device_mesh.DeviceMesh(device_type, mesh.tolist())
            self._meshes[mesh, device_type] = device_mesh
        return self._meshes[mesh, device_type]


def _import_torch() -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise FuserError(
            f"a fusion with a device mesh runs on torch.distributed: install torch ({error})"
        ) from None
    if not torch.distributed.is_available():
        raise FuserError("a fusion with a device mesh needs a torch built with torch.distributed")
    return torch


def _timeout() -> timedelta:
    text = os.environ.get("FUSER_TIMEOUT") or _DEFAULT_TIMEOUT_SECONDS
    try:
        if (timeout := timedelta(seconds=float(text))) > timedelta():
            return timeout
    except (ValueError, OverflowError):
        pass
    raise FuserError(f"FUSER_TIMEOUT must be a positive number of seconds, not {text!r}")


def _initialize(torch: Any) -> None:
    """NCCL needs a GPU for each process. Without torchrun, the job is this process alone."""
    dist, environment = torch.distributed, os.environ
    local_size = int(environment.get("LOCAL_WORLD_SIZE") or environment.get("WORLD_SIZE") or 1)
    gpus = torch.cuda.device_count()
    if gpus and "LOCAL_RANK" in environment:
        torch.cuda.set_device(int(environment["LOCAL_RANK"]) % gpus)
    backend = "cpu:gloo,cuda:nccl" if gpus >= local_size and dist.is_nccl_available() else "gloo"
    alone = {} if "RANK" in environment else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    try:
        dist.init_process_group(backend, timeout=_timeout(), **alone)
    except (ValueError, dist.DistError) as error:
        raise FuserError(f"cannot join the other processes of the job: {error}") from error
    atexit.register(_leave, dist)


def _leave(dist: Any) -> None:
    """After an uncaught exception the others may be in a collective, and must not be waited for."""
    if dist.is_initialized() and not hasattr(sys, "last_value"):
        dist.destroy_process_group()
