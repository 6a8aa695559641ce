"""Tracks the threads that run in lock step, and the order that barriers give their accesses."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.errors import FuserError
from fuser_mlir.target.device import WARP

Array = NDArray[Any]
Mask = NDArray[np.bool_] | None
"""A mask says which threads are active. It is `None` if all are."""


class SimulationError(FuserError):
    """A kernel did what a GPU would get wrong, fault on or hang on."""


class Threads:
    """Holds the threads of a batch of whole clusters.

    Their ids count from the start of the grid.
    """

    def __init__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        cluster: int,
        blocks: range,
        time: int,
        part: range | None = None,
    ) -> None:
        """`part` selects some threads of each block."""
        self.grid, self.block, self.cluster = grid, block, cluster
        self.block_size, self.blocks = prod(block), blocks
        part = part or range(self.block_size)
        self.count, self.time = len(blocks) * len(part), time
        self.local_ids = np.arange(self.count)
        self.block_of = self.local_ids // len(part)
        """This counts each thread's block from the start of the batch."""
        first_ids = (self.block_of + blocks.start) * self.block_size
        self.ids = first_ids + part.start + self.local_ids % len(part)
        self.values: dict[Any, Any] = {}
        """This holds what the threads have computed, by SSA value."""
        self.sizes: Mapping[str, int] = {}
        self.shared: dict[Any, Any] = {}
        """This holds the batch's buffers of shared memory."""
        self._block_barrier = np.zeros(len(blocks), np.int64)
        self._cluster_barrier = self._grid_barrier = 0
        self._arrival: int | None = None
        self.peers_started = False

    def thread_index(self, dimension: int) -> Array:
        return self.ids // prod(self.block[:dimension]) % self.block[dimension]

    def block_index(self, dimension: int) -> Array:
        return self.ids // self.block_size // prod(self.grid[:dimension]) % self.grid[dimension]

    def tick(self) -> int:
        self.time += 1
        return self.time

    def happens_before(self, earlier_ids: Array, earlier_times: Array, current_ids: Array) -> Array:
        """Returns whether each earlier access is ordered before the current access of a thread."""
        block = current_ids // self.block_size
        earlier_block = earlier_ids // self.block_size
        return (
            (earlier_ids == current_ids)
            | (earlier_ids < 0)
            | (
                (earlier_block == block)
                & (earlier_times < self._block_barrier[block - self.blocks.start])
            )
            | (
                (earlier_block // self.cluster == block // self.cluster)
                & (earlier_times < self._cluster_barrier)
            )
            | (earlier_times < self._grid_barrier)
        )

    def activity(self, agent: int) -> str | None:
        """Returns the asynchronous operation that made an access, or `None` if a thread did."""
        return None

    def active(self, mask: Mask, *values: Any) -> list[Array]:
        """Returns each integer value as an array over the active threads."""
        arrays = (np.asarray(value).astype(np.int64) for value in values)
        whole = (array if array.ndim else np.full(self.count, array) for array in arrays)
        return [array if mask is None else array[mask] for array in whole]

    def whole_warps(self, mask: Mask, description: str) -> None:
        if self.block_size % WARP:
            raise SimulationError(f"{description} in a block that is not made of whole warps")
        self.converged(mask, WARP, description)

    def converged(self, mask: Mask, width: int, description: str) -> Array:
        """Returns which groups of `width` threads are active, and refuses a group that diverges."""
        if mask is None:
            return np.ones(self.count // width, bool)
        groups = mask.reshape(-1, width)
        if (groups.any(axis=1) != groups.all(axis=1)).any():
            raise SimulationError(f"only some threads reach {description}")
        return groups[:, 0]

    def block_barrier(self, mask: Mask) -> None:
        self._block_barrier[self.converged(mask, self.block_size, "a block barrier")] = self.tick()

    def cluster_arrive(self, mask: Mask, relaxed: bool) -> None:
        self.converged(mask, self.count, "a cluster barrier")
        if self._arrival is not None:
            raise SimulationError("a second arrival at the cluster barrier comes before the wait")
        self._arrival = 0 if relaxed else self.tick()

    def cluster_wait(self, mask: Mask) -> None:
        self.converged(mask, self.count, "a cluster barrier")
        if self._arrival is None:
            raise SimulationError("a wait at the cluster barrier has no arrival")
        self._cluster_barrier = max(self._cluster_barrier, self._arrival)
        self._arrival, self.peers_started = None, True

    def grid_barrier(self, mask: Mask) -> None:
        self.converged(mask, self.count, "a grid barrier")
        self._grid_barrier = self.tick()
