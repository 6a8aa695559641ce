"""A small model for the tests of repeated calls, and a way to interpret a recording on the CPU."""

from unittest import mock

import numpy as np
import torch

from fuser_mlir.runtime.backends.simulator import _wrap
from fuser_mlir.torch_backend import compiler
from fuser_mlir.torch_backend.replay.layout import Series, lay_out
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


def interpreting():
    """Makes the backend record each graph's first call, and interpret that for the later ones."""

    def prepared(host):
        recording = Recording()
        return lambda xs: _interpret(recording, xs) if recording.events else recording.run(host, xs)

    return mock.patch.object(compiler, "prepared", prepared)


def _interpret(recording, inputs):
    assert recording.is_repeatable
    bases, (backend,) = dict(enumerate(inputs)) | recording.constants, recording.backends.values()

    def value(x):
        if isinstance(x, Place):
            base = bases[x.base]
            return base.as_strided(x.shape, x.strides, base.storage_offset() + x.offset)
        return [value(each) for each in x] if isinstance(x, tuple | list) else x

    for work, dead in lay_out(recording):
        if isinstance(work, Series):
            arena = torch.full([work.arena_bytes], 255, dtype=torch.uint8)
            for base, offset in work.arena.items():
                bases[base] = arena[offset:].view(recording.bases[base].dtype)
            for place, _ in work.allocations:
                bases[place.base] = torch.empty_strided(*place[2:4], dtype=place.dtype)
            for launch, sizes, arguments in work.launches:
                slots = {n: value(x) for n, x in arguments.items()}
                arrays = {n: np.asarray(x) for n, x in slots.items() if torch.is_tensor(x)}
                backend.action(launch, sizes)(slots | {n: _wrap(x) for n, x in arrays.items()})
            dead = [*dead, *work.arena]
        else:
            results = work.function(*value(work.args), **work.kwargs)
            pairs = [(work.results, results)]
            if isinstance(work.results, list):
                pairs = zip(work.results, results, strict=True)
            bases |= {place.base: x for place, x in pairs if isinstance(place, Place)}
        for base in dead:
            del bases[base]
    return value(recording.outputs)
