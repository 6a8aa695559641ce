"""Independent launches of one kernel share a launch, and the others keep their order."""

import ctypes
import struct
from types import SimpleNamespace

import numpy as np
import pytest

from fuser_mlir import FusionDefinition, ops
from fuser_mlir.runtime.cuda import batch_launch
from fuser_mlir.runtime.cuda.batch_launch import Member, batch_kernel, batch_launchers
from fuser_mlir.runtime.cuda.nvrtc import compile_ptx
from fuser_mlir.runtime.plans.batching import batch_launches
from fuser_mlir.runtime.plans.plan import Launch, LaunchBatch
from tests.support.plans import kernels


def batch_sizes(fd, inputs):
    fd.validate(inputs)
    _, plan, sizes = fd.fec._executor.resolve(inputs)
    steps = (s for s in batch_launches(plan, sizes).steps if isinstance(s, Launch | LaunchBatch))
    return [len(step.launches) if isinstance(step, LaunchBatch) else 1 for step in steps]


def chains(count, length, shape):
    inputs = [np.full(shape, number, np.float32) for number in range(count)]
    with FusionDefinition() as fd:
        for x in [fd.from_pytorch(array, static_sizes=True) for array in inputs]:
            for _ in range(length):
                x = ops.segment_set(ops.add(x, 1.0))
            fd.add_output(ops.sum(x, [0]))
    return fd, inputs


@pytest.mark.parametrize(
    ("count", "length", "expected"), [(5, 2, [5, 5, 5]), (3, 1, [1] * 6), (1, 6, [1] * 7)]
)
def test_chains_advance_in_waves(count, length, expected):
    assert batch_sizes(*chains(count, length, [40])) == expected


@pytest.mark.parametrize("count", [4, 1500])
def test_the_table_is_packed_as_the_kernel_declares_it(count, monkeypatch):
    x = np.ones(8, np.float32)
    with FusionDefinition() as fd:
        fd.add_output(ops.mul(fd.define_tensor([-1], True), fd.define_scalar()))
    fd.execute([x, 2.0])
    (kernel,) = kernels(fd, [x, 2.0])
    batched, capacity = batch_kernel(kernel, count)
    size, seen = 48 * capacity + 8, []
    assert f"_param_0[{size}]" in compile_ptx(batched.source, 90)

    def launch(config, function, pointers, extra):
        table = ctypes.string_at(pointers[0], size)
        (used,) = struct.unpack_from("=i", table, size - 8)
        values = struct.iter_unpack("=dQQ", table[: 24 * used])
        places = list(struct.iter_unpack("=3I4xq", table[24 * capacity :][: 24 * used]))
        assert places == [(3 * n, 3, 1, 7) for n in range(used)]
        assert struct.unpack_from("=3I", config) == (3 * used, 1, 1)
        seen.extend(values)

    monkeypatch.setattr(batch_launch, "library", lambda: SimpleNamespace(cuLaunchKernelEx=launch))
    members = [Member((3, 1, 1), [7], (count, n, n)) for n in range(count)]
    gpu = SimpleNamespace(function=lambda kernel: 1)
    for launcher in batch_launchers(gpu, kernel, members, lambda: 0, lambda address: address, None):
        launcher([*range(count), 2.5])
    assert seen == [(2.5, n, n) for n in range(count)]


@pytest.mark.parametrize(
    ("count", "length", "size", "summary"),
    [(5, 1, 5, "10 kernels in 2 launches\n"), (3, 1, 1, "6 kernels\n")],
)
def test_an_explanation_shows_the_batches(count, length, size, summary):
    fd, inputs = chains(count, length, [40])
    explanation = fd.explain(inputs)
    assert {kernel.batch for s in explanation.segments for kernel in s.kernels} == {size}
    assert summary in str(explanation)
    assert (f"in a batch of {size}" in str(explanation)) == (size > 1)
