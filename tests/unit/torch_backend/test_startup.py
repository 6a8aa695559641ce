"""A process that is given another one's plans compiles nothing."""

import pickle

import pytest
import torch
from torch import nn
from torch.compiler._cache import CacheArtifactManager

from fuser_mlir import FuserError, jit
from fuser_mlir.runtime import cache_files
from fuser_mlir.runtime.cuda import nvrtc
from fuser_mlir.runtime.execution.compiler import Compiler
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.torch_backend import backend, compiler
from fuser_mlir.torch_backend.startup.ahead_of_time import CompiledAhead
from tests.support.compiling import DEVICE, compiled, randn


@pytest.fixture
def move(tmp_path, monkeypatch):
    """Turns the disk cache on. A call moves to a machine with an empty one and no compiler."""

    def to_another_machine():
        forget_plans()
        torch.compiler.reset()
        monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "second"))
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "second"))
        nvrtc.compile_cubin.cache_clear()
        monkeypatch.setattr(nvrtc, "_cubin", lambda *_: pytest.fail("NVRTC ran"))
        monkeypatch.setattr(Compiler, "lower", lambda *_, **__: pytest.fail("it was compiled"))

    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "first"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "first"))
    nvrtc.compile_cubin.cache_clear()
    with torch._dynamo.config.patch(enable_aot_compile=True):
        yield to_another_machine
    CacheArtifactManager.clear()


def with_gradient(function, x, *others):
    y = function(x, *others)
    return y, torch.autograd.grad(y.square().sum(), x)


def normalized(x, scale):
    return nn.functional.gelu(x * scale).softmax(-1)


def ahead(function, *inputs, **settings):
    torch.compiler.reset()
    fast = torch.compile(function, backend=backend, fullgraph=True, **settings)
    return fast.aot_compile((inputs, {}))


def load(path):
    with path.open("rb") as file:
        return torch.compiler.load_compiled_function(file, f_globals=globals())


def test_cache_artifacts_carry_both_passes(move, monkeypatch):
    x = randn(4, 8, requires_grad=True)
    expected = with_gradient(compiled(normalized)[0], x, 2.0)
    artifacts, _ = torch.compiler.save_cache_artifacts()
    move()
    assert len(torch.compiler.load_cache_artifacts(artifacts).artifacts["fuser_mlir"]) >= 2
    monkeypatch.setattr(compiler, "partition", lambda *_, **__: pytest.fail("it was traced"))
    results = with_gradient(compiled(normalized)[0], x, 2.0)
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def test_an_artifact_cannot_name_another_folder(move):
    with pytest.raises(FuserError, match="not the name of a file in the cache"):
        cache_files.restore("../../notes.plan", b"")


def test_a_saved_function_takes_other_sizes_and_floats_and_has_a_gradient(move, tmp_path):
    x, other = (randn(rows, 8, requires_grad=True) for rows in (4, 6))
    fast = ahead(normalized, x, 2.0, dynamic=True)
    torch.testing.assert_close(with_gradient(fast, x, 2.0), with_gradient(normalized, x, 2.0))
    fast.save_compiled_function(tmp_path / "saved")
    move()
    with torch.no_grad():
        loaded = load(tmp_path / "saved")
    results = with_gradient(loaded, other, 3.0)
    torch.testing.assert_close(results, with_gradient(normalized, other, 3.0))


def shift(target, source):
    target.add_(source.flip(0))


def test_a_saved_function_writes_to_views_even_if_they_overlap(move, tmp_path):
    fast = ahead(shift, randn(9)[:8], randn(9)[1:])
    fast(randn(9)[:8], randn(9)[1:])
    fast.save_compiled_function(tmp_path / "saved")
    move()
    loaded, memories = load(tmp_path / "saved"), []
    for function in (loaded, shift):
        memories.append(memory := torch.arange(18.0, device=DEVICE))
        function(memory[:8], torch.ones(9, device=DEVICE)[1:])
        function(memory[:8], memory[1:9])
    torch.testing.assert_close(*memories)


affine = jit(lambda t: t * 3 + 1)


def with_jit(x):
    return affine(x.sin())


def test_a_graph_that_cannot_be_pickled_runs_but_is_not_saved(move, tmp_path):
    fast = ahead(with_jit, x := randn(4))
    torch.testing.assert_close(fast(x), x.sin() * 3 + 1)
    with pytest.raises(FuserError, match="cannot save this function.*save_cache_artifacts"):
        fast.save_compiled_function(tmp_path / "saved")


def test_a_function_from_another_version_is_refused():
    with pytest.raises(FuserError, match="run aot_compile again"):
        CompiledAhead.deserialize_compile_artifacts(pickle.dumps(("another digest", b"")))
