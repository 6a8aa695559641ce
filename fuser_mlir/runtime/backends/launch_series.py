"""Prepares consecutive launches as one, for buffers that are known only by their addresses.

An allocator that gets the same requests again tends to give the same addresses. A series that has
met its addresses before runs as one CUDA graph, which owns no memory and copies nothing.
"""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.runtime.backends.base import Action
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.cuda.kernel_graph import KernelGraph
from fuser_mlir.runtime.cuda.launch import Submit
from fuser_mlir.runtime.plans.plan import Launch, LaunchBatch

_MIN_LAUNCHES = 3
"""Fewer launches take the host no longer than a graph does."""
_MAX_GRAPHS, _MAX_BUILDS = 8, 64
"""A series keeps this many graphs, and gives up on addresses that keep changing."""

Addresses = tuple[int, ...]
SizedLaunch = tuple[Launch | LaunchBatch, Mapping[str, int]]


class Pointer(NamedTuple):
    buffer: int
    offset: int
    """This counts bytes."""


class LaunchSeries:
    """The launches' slots count the pointers, and then the numbers."""

    def __init__(
        self,
        backend: GpuBackend,
        launches: Sequence[SizedLaunch],
        pointers: Sequence[Pointer],
        numbers: Sequence[Number],
    ) -> None:
        self._backend, self._launches, self._stream = backend, launches, backend.stream_getter()
        self._pointers, self._numbers = pointers, numbers
        self._actions = self._prepare(None)
        self._graphs: dict[Addresses, KernelGraph] = {}
        self._met: deque[Addresses] = deque(maxlen=_MAX_GRAPHS)
        is_cooperative = any(isinstance(s, Launch) and s.kernel.is_cooperative for s, _ in launches)
        self._builds_left = _MAX_BUILDS * (len(launches) >= _MIN_LAUNCHES and not is_cooperative)

    def launch(self, addresses: Addresses, is_capturing: bool) -> None:
        graph = None if is_capturing else self._graphs.get(addresses) or self._build(addresses)
        if graph:
            graph.launch(self._stream())
        else:
            self._submit(self._actions, addresses)

    def _build(self, addresses: Addresses) -> KernelGraph | None:
        if self._builds_left <= 0:
            return None
        if addresses not in self._met:
            self._met.append(addresses)
            return None
        graph = KernelGraph(self._backend.gpu)
        self._submit(self._prepare(graph.add), addresses)
        graph.finish()
        self._builds_left -= 1
        self._graphs = dict([*self._graphs.items(), (addresses, graph)][-_MAX_GRAPHS:])
        return graph

    def _prepare(self, submit: Submit | None) -> list[Action]:
        backend = copy.copy(self._backend)
        backend.address_of, backend.submit = int, submit
        return [backend.action(step, sizes) for step, sizes in self._launches]

    def _submit(self, actions: Sequence[Action], addresses: Addresses) -> None:
        slots: list[Number] = [addresses[buffer] + offset for buffer, offset in self._pointers]
        slots += self._numbers
        for action in actions:
            action(slots)
