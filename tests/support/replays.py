"""A small model for the tests of repeated calls, and a way to replay a recording on the CPU."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from fuser_mlir.runtime.backends.simulator import _wrap
from fuser_mlir.runtime.backends.torch import TorchBackend
from fuser_mlir.torch_backend import compiler
from fuser_mlir.torch_backend.replay.prepared import _Program
from fuser_mlir.torch_backend.replay.recording import Place, Recording
from tests.support.compiling import DEVICE


class Net(torch.nn.Module):
    """It has fusions, views, a call of torch and a buffer that it overwrites."""

    def __init__(self, width=32, dropout=0.0):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(3))
        self.convolution, self.dropout = torch.nn.Conv1d(4, 4, 3, padding=1), dropout
        self.register_buffer("total", torch.zeros(width))
        self.to(DEVICE)

    def forward(self, x):
        for layer in self.layers:
            y = torch.nn.functional.dropout(layer(x).softmax(-1), self.dropout)
            x = x + y - y.mean(0)
        x = self.convolution(x.unflatten(1, (4, -1))).flatten(1).tanh()
        self.total += x.detach().sum(0)
        return x[:, 1:].sin(), x.T


@contextmanager
def interpreting():
    """Makes the backend record each graph's first call, and replay that on the CPU from then on."""

    def prepared(host):
        programs = []

        def run(inputs):
            if programs:
                return programs[0].run(inputs)
            recording, count = Recording(), len(inputs)
            outputs = recording.run(host, inputs)
            assert recording.is_repeatable
            programs.append(_SimulatedProgram(recording, count))
            return outputs

        return run

    with (
        mock.patch.object(compiler, "prepared", prepared),
        mock.patch.object(torch._C, "_cuda_isCurrentStreamCapturing", bool, create=True),
    ):
        yield


class _SimulatedProgram(_Program):
    """It launches on the simulator, and fills each arena with NaN."""

    def __init__(self, recording, input_count):
        ((device, self._simulator),) = recording.backends.items()
        recording.backends[device] = TorchBackend(mock.Mock())
        super().__init__(recording, input_count)

    def _launcher(self, series):
        def action(slots):
            for place, _ in series.allocations:
                slots[place.base] = torch.empty_strided(*place[2:4], dtype=place.dtype)
            bases, arena = list(slots), torch.full([series.arena_bytes], 255, dtype=torch.uint8)
            for base, offset in series.arena.items():
                bases[base] = arena[offset:].view(self._bases[base].dtype)
            for launch, sizes, arguments in series.launches:
                values = {n: _simulated(x, bases) for n, x in arguments.items()}
                self._simulator.action(launch, sizes)(values)

        return action


def _simulated(x, bases):
    if not isinstance(x, Place):
        return x
    base = bases[x.base].detach()
    return _wrap(np.asarray(base.as_strided(x.shape, x.strides, base.storage_offset() + x.offset)))
