"""Runs a function as a CUDA graph, once the form and the addresses of its inputs come again.

An input that stays in place is read there. One that moves is *staged*: copied to a fixed buffer.

Only a dense input of at most 64 MiB is staged, and never one that the function overwrites. Any
other gets a graph for each of its addresses. A number in a CPU tensor counts as part of the form.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from fuser_mlir.runtime.arrays.array_info import dense_order
from fuser_mlir.runtime.execution.interceptors import INTERCEPTORS
from fuser_mlir.torch_backend.bodies import Boxed
from fuser_mlir.torch_backend.replay.forms import Forms, is_plain, picker
from fuser_mlir.torch_backend.replay.pools import Pool, is_lent, scratch_pool
from fuser_mlir.torch_backend.replay.results import Copier, Results

MAX_CAPTURES = 128
_MAX_STAGED_BYTES = 64 << 20
"""A larger input is worth a graph for each of its addresses."""


class Roles(NamedTuple):
    examples: Sequence[Any]
    """These are the traced inputs."""
    overwritten: set[int]
    visible: set[int]
    """The user may see the outputs at these positions."""
    lends: bool
    """Some other output is a tensor."""


class _Replay:
    def __init__(
        self,
        function: Boxed,
        inputs: Sequence[Any],
        fixed: Sequence[int],
        staged: Sequence[int],
        roles: Roles,
        pool: Pool,
    ) -> None:
        self.pool, self._staged, self._fixed = pool, picker(staged), picker(fixed)
        self._addresses = list(map(Tensor.data_ptr, self._fixed(inputs)))
        with torch.inference_mode(False):
            self._buffers = [x.new_empty_strided(x.shape, x.stride()) for x in self._staged(inputs)]
        self._copier, arguments = Copier(self._buffers), list(inputs)
        for position, buffer in zip(staged, self._buffers, strict=True):
            arguments[position] = buffer
        with pool.capture() as self._graph:
            outputs = function(list(arguments))
        if not all(is_plain(x) for x in outputs if isinstance(x, Tensor)):
            raise RuntimeError("a result is a lazy view, or has no memory of its own")
        self._results = Results(outputs, arguments, roles.visible, pool)

    @property
    def is_crowded_out(self) -> bool:
        """Returns whether the results of another graph are lying in this one's pool."""
        return self.pool.waits_for_another(self._results.loan)

    def takes(self, inputs: Sequence[Any]) -> bool:
        return list(map(Tensor.data_ptr, self._fixed(inputs))) == self._addresses

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        self._copier.copy(self._buffers, self._staged(inputs))
        self._graph.replay()
        self.pool.lend(self._results.loan)
        return self._results.take(inputs)


@dataclass
class _Form:
    replays: list[_Replay] = field(default_factory=list)
    missed: deque[dict[int, int]] = field(default_factory=lambda: deque(maxlen=MAX_CAPTURES))
    """These are the addresses of the latest calls that found no graph."""
    moving: set[int] = field(default_factory=set)


class Captured:
    def __init__(
        self, function: Boxed, roles: Roles, device: torch.device, notes: list[str]
    ) -> None:
        self.__name__ = "cuda_graph"
        self._function, self._roles, self._device, self._notes = function, roles, device, notes
        tensors = [(n, x) for n, x in enumerate(roles.examples) if isinstance(x, Tensor)]
        self._on_device = [n for n, x in tensors if not x.is_cpu]
        self._on_host = picker([n for n, x in tensors if x.is_cpu and not x.ndim])
        self._overwritten = picker(sorted(roles.overwritten))
        self._forms, self._captures_left = Forms(roles.examples, _Form), MAX_CAPTURES
        self._pools: list[tuple[int, Pool]] = []

    def __call__(self, inputs: list[Any]) -> list[Any]:
        if INTERCEPTORS or torch.is_grad_enabled() or torch._C._cuda_isCurrentStreamCapturing():
            return self._function(inputs)
        stream = torch._C._cuda_getCurrentRawStream(self._device.index)
        numbers = (repr(x.item()) for x in self._on_host(inputs))  # kernels take them by value
        form = self._forms.find(inputs, (stream, *numbers))
        if form and (replay := self._replay_for(form, inputs, stream)):
            with replay.pool.lock:
                if replay.pool.is_free:
                    torch.autograd.graph.increment_version(self._overwritten(inputs))
                    return replay.run(inputs)
        return self._function(inputs)

    def _replay_for(self, form: _Form, inputs: Sequence[Any], stream: int) -> _Replay | None:
        """Layers that share a function lend their results at once, so each needs a pool.

        Two of them can have been captured in different steps, and then into the same one.
        """
        found = next((replay for replay in reversed(form.replays) if replay.takes(inputs)), None)
        if found and not found.is_crowded_out:
            return found
        return self._capture(form, inputs, stream, needs_new_pool=found is not None)

    def _capture(
        self, form: _Form, inputs: Sequence[Any], stream: int, needs_new_pool: bool
    ) -> _Replay | None:
        if not self._captures_left:
            return None
        addresses = {n: inputs[n].data_ptr() for n in self._on_device}
        earlier = list(form.missed)
        form.missed.append(addresses)
        form.moving.update(n for other in earlier[-1:] for n in other if other[n] != addresses[n])
        staged = [n for n in sorted(form.moving) if self._can_stage(n, inputs[n])]
        fixed = sorted(addresses.keys() - staged)
        if not any(all(other[n] == addresses[n] for n in fixed) for other in earlier):
            return None
        self._captures_left -= 1
        if not self._captures_left:
            self._notes.append(f"A stretch has {MAX_CAPTURES} CUDA graphs, and gets no more.")
        pool = self._free_pool(stream, needs_new_pool)
        try:
            with pool.lock:
                form.replays.append(
                    _Replay(self._function, inputs, fixed, staged, self._roles, pool)
                )
        except RuntimeError as error:  # nothing has run, so the call can start again
            self._captures_left = 0
            self._notes.append(f"A stretch could not be captured: {str(error).splitlines()[0]}")
            return None
        return form.replays[-1]

    def _can_stage(self, position: int, x: Tensor) -> bool:
        stays = position in self._roles.overwritten or isinstance(x, Parameter) or is_lent(x)
        is_dense = dense_order(x.shape, x.stride()) is not None
        return not stays and is_dense and x.nbytes <= _MAX_STAGED_BYTES

    def _free_pool(self, stream: int, is_new: bool) -> Pool:
        if not self._roles.lends:
            return scratch_pool(self._device, stream)
        free = [pool for own, pool in self._pools if own == stream and pool.is_free]
        if free and not is_new:
            return free[0]
        self._pools.append((stream, pool := Pool(self._device)))
        return pool
