"""Decides where a call runs, from its arrays and what the caller asked for."""

import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo
from fuser_mlir.runtime.arrays.kinds import ArrayKind, kind_of
from fuser_mlir.runtime.backends.base import Backend
from fuser_mlir.runtime.backends.cupy import CupyBackend
from fuser_mlir.runtime.backends.dlpack import DLPackBackend
from fuser_mlir.runtime.backends.host_copy import CopyingBackend
from fuser_mlir.runtime.backends.jax import JaxBackend
from fuser_mlir.runtime.backends.simulator import SimulatorBackend
from fuser_mlir.runtime.backends.torch import TorchBackend
from fuser_mlir.runtime.cuda.driver import gpu, gpu_count
from fuser_mlir.target.device import DEFAULT_DEVICE, device_named

_DEVICE = re.compile(r"(cuda|simulator)(?::(\w+))?|([0-9]+)", re.ASCII)
_CUDA_BACKENDS = {
    ArrayKind.TORCH: TorchBackend,
    ArrayKind.CUPY: CupyBackend,
    ArrayKind.JAX: JaxBackend,
    ArrayKind.DLPACK: DLPackBackend,
}


class Placement(NamedTuple):
    backend: Backend
    host_kind: ArrayKind | None
    """The outputs are converted to this kind, if the backend works on NumPy arrays."""


def place(tensors: Sequence[tuple[Any, ArrayInfo]], requested: object) -> Placement:
    """CUDA arrays run where they are. Host arrays go to the GPU if there is one.

    `requested` is `None`, a GPU's number, `cuda[:N]` or `simulator[:DESCRIPTION]`.
    """
    homes = {info.cuda_device for _, info in tensors}
    if len(homes) > 1:
        names = sorted("the host" if home is None else f"cuda:{home}" for home in homes)
        raise FuserError(f"the inputs must be on one device, not on {' and '.join(names)}")
    kinds = list(dict.fromkeys(kind for array, _ in tensors if (kind := kind_of(array))))
    if (home := next(iter(homes), None)) is not None:
        if requested is not None and _parse(requested) not in (("cuda", None), ("cuda", str(home))):
            raise FuserError(
                f"the inputs are on cuda:{home}, so the fusion cannot run on {requested}"
            )
        if len(kinds) > 1:
            raise FuserError(
                f"the inputs are {' and '.join(kind.value for kind in kinds)} arrays, whose "
                "libraries each order their own work on a GPU: convert them to one with its "
                "from_dlpack, which does not copy"
            )
        return Placement(_CUDA_BACKENDS[kinds[0]](gpu(home)), None)
    requested = os.environ.get("FUSER_DEVICE") or None if requested is None else requested
    kind, which = _default() if requested is None else _parse(requested)
    torch = sys.modules.get("torch")
    kinds = kinds or ([ArrayKind.TORCH] if torch else [])
    results = next((other for other in kinds if other is not ArrayKind.NUMPY), ArrayKind.NUMPY)
    if kind == "simulator":
        return Placement(
            SimulatorBackend(device_named(which) if which else DEFAULT_DEVICE), results
        )
    if not tensors and torch is not None and torch.cuda.is_available():
        return Placement(TorchBackend(gpu(int(which or torch.cuda.current_device()))), None)
    return Placement(CopyingBackend(gpu(int(which or 0))), results)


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
