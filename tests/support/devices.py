"""Runs a sharded definition in this process: a thread for each device, and collectives in NumPy.

It tests the compiler's side of sharding in a fraction of the time that processes take.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from fuser_mlir.dialects.fuser import domain_of
from fuser_mlir.domain.axes.layout import strides
from fuser_mlir.domain.devices.communication import Collective
from fuser_mlir.domain.devices.sharding import local_domain, sharding_of
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY
from fuser_mlir.runtime.arrays.copies import empty_strided
from fuser_mlir.runtime.arrays.kinds import flat_view
from fuser_mlir.runtime.backends import base as backend
from fuser_mlir.runtime.backends.simulator import SimulatorBackend, _unwrap
from fuser_mlir.runtime.execution import sharded as sharded_executor
from fuser_mlir.runtime.plans.plan import Communicate

_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_SCATTERING = (Collective.SCATTER, Collective.REDUCE_SCATTER, Collective.ALL_TO_ALL)
_device = threading.local()


def received(communication, team, sent, rank):
    """What a collective means: what a receiver gets, given what each device sent."""
    position, buffers = team.receivers.index(rank), [sent[each] for each in team.senders]
    if communication.kind is Collective.SEND_RECV:
        return buffers[position]
    if communication.kind in _SCATTERING:
        buffers = [np.split(buffer, len(team.receivers))[position] for buffer in buffers]
    if communication.combiner:
        return _UFUNCS[communication.combiner].reduce(buffers)
    return np.concatenate(buffers)


def run_on_devices(fd, wholes, devices):
    """Each device's copy of the whole outputs, and the kinds of collective that device 0 ran."""
    barrier, sent = threading.Barrier(devices, timeout=120), {}

    def prepare_collective(communication, dtype, on_gpu):
        def run(source, destination):
            sent[_device.rank] = source
            barrier.wait()
            for team in communication.teams():
                if _device.rank in team.receivers:
                    values = received(communication, team, sent, _device.rank)
                    assert values.shape == destination.shape
                    destination[...] = values
            barrier.wait()

        return run

    def as_flat(backend, array, length, is_written):
        array.buffer.written = None if is_written else array.buffer.written
        flat = flat_view(_unwrap("a source", array))
        assert len(flat) == length
        return flat

    def run(rank):
        _device.rank = rank
        executor = sharded_executor.ShardedExecutor(fd._recording.module)
        arguments = fd._recording.function.args
        try:
            parts = [
                _part(whole, domain_of(a), rank) for whole, a in zip(wholes, arguments, strict=True)
            ]
            outputs = executor.run(parts, "simulator")
        except BaseException:
            barrier.abort()
            raise
        return executor, outputs

    def job():
        agree = {"check_mesh": lambda mesh: None, "exchange": lambda all_, text: [text] * len(all_)}
        return SimpleNamespace(rank=_device.rank, **agree)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(devices) as threads:
        patch.setattr(sharded_executor, "Job", SimpleNamespace(current=job))
        patch.setattr(backend, "prepare_collective", prepare_collective)
        patch.setattr(SimulatorBackend, "as_bytes", as_flat)
        futures = [threads.submit(run, rank) for rank in range(devices)]
        errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
    executors, parts = zip(*(future.result() for future in futures), strict=True)
    outputs = list(enumerate(executors[0].latest_outputs()))
    steps = executors[0].latest.plan.steps
    return (
        [
            [_whole([own[at] for own in parts], *output, rank) for at, output in outputs]
            for rank in range(devices)
        ],
        [step.communication.kind.value for step in steps if isinstance(step, Communicate)],
    )


def _part(whole, domain, rank):
    """In the declared layout."""
    if (sharding := sharding_of(domain)) is None or not any(sharding.axes):
        return whole
    device = rank if rank in sharding.mesh.devices else sharding.mesh.devices[0]
    block = whole[sharding.block(whole.shape, device)]
    pairs = zip(domain.logical, whole.shape, strict=True)
    sizes = {axis.size.name: size for axis, size in pairs if axis.size.name}
    steps = tuple(stride.evaluate(sizes) for stride in strides(local_domain(domain)))
    part = empty_strided(block.shape, steps, DTYPE_BY_NUMPY[whole.dtype])
    part[...] = block
    return part


def _whole(parts, sharding, shape, preferred):
    whole = np.empty(shape, parts[0].dtype)
    for device, part in sorted(enumerate(parts), key=lambda pair: pair[0] == preferred):
        if device in sharding.mesh.devices:
            block = whole[(*sharding.block(shape, device), ...)]
            assert part.shape == block.shape
            block[...] = part
        else:
            assert part.shape == (0,)
    return whole
