"""Autotuning keeps the rivals that were timed fastest, and leaves the caller's state alone."""

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, jit, ops
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.runtime.timing import autotuning
from fuser_mlir.runtime.timing.benchmark import Timings

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.normal(size=(64, 64)).astype(np.float16) for _ in "ab")


def product_and_negation():
    with FusionDefinition(autotune=True) as fd:
        a, b = (fd.define_tensor([64, 64], True, DataType.Half) for _ in "ab")
        y = ops.segment_set(ops.relu(ops.matmul(a, b)))
        fd.add_output(ops.neg(y))
    return fd


@pytest.fixture
def trials(monkeypatch):
    """Lets the simulator be tuned, by a clock on which the second rival is the fastest."""
    timed = []

    def benchmark(executor, call, inputs):
        timed.append(call.plan)
        seconds = {1: 0.99, 2: 0.5}.get(len(timed) - 1, 1.0)
        return Timings([seconds] * len(call.plan.kernels), 0)

    monkeypatch.setattr(autotuning, "benchmark_launches", benchmark)
    monkeypatch.setattr(autotuning, "_MAX_RIVALS", 2)
    monkeypatch.setattr(
        Executor, "_is_untuned", lambda self, call: self.tuner and call.plan.hints.winners is None
    )
    return timed


def test_the_fastest_rival_runs_is_explained_and_is_kept_on_disk(trials, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        forget_plans()
        fd = product_and_negation()
        (result,) = fd.execute([A, B], device="simulator")
        np.testing.assert_allclose(result, -np.maximum(A @ B, 0), rtol=2e-3, atol=1e-2)
        sources = [plan.kernels[0].source for plan in trials]
        assert len(set(sources)) == len(sources) == 3
        assert fd.fec._executor.latest.plan.kernels[0].source == sources[2]
    assert fd.explain([A, B], device="simulator").segments[0].kernels[0].cuda == sources[2]


def test_nothing_is_timed_unless_asked_for(trials):
    jit(lambda a, b: ops.relu(a @ b))(A, B)
    assert not trials


def accumulate(total, position, a, b):
    total += ops.relu(a @ b) * ops.index_select(ops.cast(a, DataType.Float), position, 0)
    position += 1


@pytest.fixture
def timed(monkeypatch):
    """A list of the plans that are timed on the GPU."""
    plans, benchmark = [], autotuning.benchmark_launches
    monkeypatch.setattr(autotuning, "_MAX_RIVALS", 2)
    monkeypatch.setattr(
        autotuning, "benchmark_launches", lambda *a: (plans.append(a[1].plan), benchmark(*a))[1]
    )
    return plans


@pytest.mark.gpu
def test_inputs_are_updated_once(torch, timed):
    a, b = (torch.randn(256, 256, device="cuda").half() / 4 for _ in "ab")
    total, position = torch.ones(256, 256, device="cuda"), torch.tensor([255], device="cuda")
    jit(accumulate, autotune=True)(total, position, a, b)
    assert len(timed) > 1 and position.item() == 256
    expected = 1 + (a.float() @ b.float()).relu() * a[255].float()
    torch.testing.assert_close(total, expected, rtol=5e-3, atol=5e-3)


@pytest.mark.gpu
def test_a_captured_call_is_not_tuned_but_the_next_one_is(torch, timed):
    a, b = (torch.from_numpy(x).cuda() for x in (A, B))
    fd, graph = product_and_negation(), torch.cuda.CUDAGraph()
    expected = -(a @ b).relu()
    with torch.cuda.graph(graph):
        (captured,) = fd.execute([a, b])
    graph.replay()
    assert not timed
    for result in (captured, *fd.execute([a, b])):
        torch.testing.assert_close(result.half(), expected, rtol=2e-3, atol=1e-2)
    assert timed


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["max-autotune", "max-autotune-no-cudagraphs"])
def test_torchs_modes_tune_once(mode, torch, timed):
    from fuser_mlir.torch_backend import backend

    torch.compiler.reset()
    layer = torch.nn.Sequential(torch.nn.Linear(768, 3072), torch.nn.GELU()).cuda().half()
    fast, x = torch.compile(layer, backend=backend, mode=mode), torch.randn(2048, 768).cuda().half()
    counts = set()
    with torch.no_grad():
        for _ in range(5):
            torch.testing.assert_close(fast(x), layer(x), rtol=5e-3, atol=5e-3)
            counts.add(len(timed))
    assert len(counts) == 1 and len(timed) > 1
