"""Defines the mesh of devices that a tensor is spread over."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fuser_mlir.domain.symbolic.expr import symbol
from fuser_mlir.errors import FuserError

MAX_MESH_RANK = 3
DEVICE = symbol("device.id")
"""This run-time size is the number of the device that runs the fusion."""


@dataclass(frozen=True)
class Mesh:
    """A mesh is an array of distinct devices, in row-major order.

    A device is a rank of the job.

    Mesh axes count from the end: -1 is that of DIDx, -2 of DIDy and -3 of DIDz.
    """

    shape: tuple[int, ...]
    devices: tuple[int, ...]

    @staticmethod
    def of(devices: ArrayLike) -> Mesh:
        """Builds a mesh from nested lists or an integer array."""
        try:
            array = np.asarray(devices)
        except ValueError:
            raise FuserError(f"the rows of the mesh {devices} differ in length") from None
        if not array.size or array.dtype.kind not in "iu" or (array < 0).any():
            raise FuserError(f"a mesh holds one or more device numbers from 0 up, not {devices}")
        if not 1 <= array.ndim <= MAX_MESH_RANK:
            raise FuserError(f"a mesh has 1 to {MAX_MESH_RANK} axes, not {array.ndim}")
        if len(np.unique(array)) != array.size:
            raise FuserError(f"the mesh {array.tolist()} names a device twice")
        return Mesh(array.shape, tuple(array.ravel().tolist()))

    @property
    def is_consecutive(self) -> bool:
        return self.devices == tuple(range(self.devices[0], self.devices[-1] + 1))

    def stride(self, axis: int) -> int:
        """Returns the distance in `devices` between neighbours along an axis."""
        return prod(self.shape[axis:][1:])

    def coordinate(self, device: int, axis: int) -> int:
        return self.devices.index(device) // self.stride(axis) % self.shape[axis]

    def lines(self, axis: int) -> list[tuple[int, ...]]:
        """Returns the groups of devices that differ only in their coordinate along an axis."""
        moved = np.moveaxis(np.reshape(self.devices, self.shape), axis, -1)
        return list(map(tuple, moved.reshape(-1, self.shape[axis]).tolist()))

    def tolist(self) -> list[Any]:
        return np.reshape(self.devices, self.shape).tolist()

    def __str__(self) -> str:
        return str(self.tolist())
