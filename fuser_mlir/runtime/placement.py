"""Decides where a call runs, from its arrays and what the caller asked for."""

import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays import ArrayInfo, is_torch
from fuser_mlir.runtime.backend import Backend
from fuser_mlir.runtime.driver import gpu, gpu_count
from fuser_mlir.runtime.gpu_backends import CopyingBackend, TorchBackend
from fuser_mlir.runtime.simulator_backend import SimulatorBackend
from fuser_mlir.scheduling.device import DEFAULT_DEVICE, device_named

_DEVICE = re.compile(r"(cuda|simulator)(?::(\w+))?|([0-9]+)", re.ASCII)


class Placement(NamedTuple):
    backend: Backend
    converts_torch: bool
    """Whether the backend works on NumPy views of the caller's CPU tensors."""


def place(tensors: Sequence[tuple[Any, ArrayInfo]], requested: object) -> Placement:
    """CUDA arrays run where they are. Host arrays go to the GPU if there is one.

    `requested` is `None`, a GPU's number, `cuda[:N]` or `simulator[:DESCRIPTION]`.
    """
    homes = {info.cuda_device for _, info in tensors}
    if len(homes) > 1:
        names = sorted("the host" if home is None else f"cuda:{home}" for home in homes)
        raise FuserError(f"the inputs must be on one device, not on {' and '.join(names)}")
    if (home := next(iter(homes), None)) is not None:
        if requested is not None and _parse(requested) not in (("cuda", None), ("cuda", str(home))):
            raise FuserError(
                f"the inputs are on cuda:{home}, so the fusion cannot run on {requested}"
            )
        return Placement(TorchBackend(gpu(home)), False)
    requested = os.environ.get("FUSER_DEVICE") or None if requested is None else requested
    kind, which = _default() if requested is None else _parse(requested)
    torch = sys.modules.get("torch")
    uses_torch = any(is_torch(array) for array, _ in tensors) if tensors else torch is not None
    if kind == "simulator":
        return Placement(
            SimulatorBackend(device_named(which) if which else DEFAULT_DEVICE), uses_torch
        )
    if not tensors and torch is not None and torch.cuda.is_available():
        return Placement(TorchBackend(gpu(int(which or torch.cuda.current_device()))), False)
    return Placement(CopyingBackend(gpu(int(which or 0))), uses_torch)


def _parse(requested: object) -> tuple[str, str | None]:
    found = _DEVICE.fullmatch(str(requested))
    if not found or (found[1] == "cuda" and not (found[2] or "0").isdigit()):
        raise FuserError(f"unknown device {str(requested)!r}: use cuda, cuda:N or simulator")
    return found[1] or "cuda", found[2] or found[3]


@cache
def _default() -> tuple[str, None]:
    if gpu_count():
        return "cuda", None
    print(
        "fuser-mlir: no GPU found, so kernels run on the simulator, which is slow.", file=sys.stderr
    )
    return "simulator", None
