"""AOTAutograd's cache spares a trace, but never one that would have come out differently."""

import pytest
import torch
from torch._dynamo.utils import counters
from torch.compiler._cache import CacheArtifactManager
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fuser_mlir.torch_backend.attention import calls
from tests.support.compiling import DEVICE, compiled, randn


@pytest.fixture(autouse=True)
def _empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "ours"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "torch"))
    counters.clear()
    yield
    CacheArtifactManager.clear()


def hits():
    return counters["aot_autograd"]["autograd_cache_hit"]


def both_passes(function, x):
    y = function(x)
    return y, torch.autograd.grad(y, x, y.detach())


def test_attention_is_found_with_its_gradient_and_its_report(monkeypatch):
    def attend(x):
        y = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return checkpoint(torch.sin, y, use_reentrant=False)

    x, runs = randn(1, 1, 64, 32, dtype=torch.bfloat16, requires_grad=True), []
    for _ in range(2):
        monkeypatch.setattr(calls, "_BODIES", {})
        fast, report = compiled(attend, library=False)
        runs.append((both_passes(fast, x), str(report), set(calls._BODIES)))
    assert hits() == 1 and runs[0][1:] == runs[1][1:] and runs[0][2]
    torch.testing.assert_close(runs[0][0], runs[1][0])


def test_a_found_graph_keeps_the_guards_of_its_trace():
    def flattened(x):
        return x[:5].reshape(-1).cumsum(0) + x.sum()

    both_passes(compiled(flattened, dynamic=True)[0], randn(8, 3, requires_grad=True))
    fast, _ = compiled(flattened, dynamic=True)
    for rows in (9, 4):
        x = randn(rows, 3, requires_grad=True)
        torch.testing.assert_close(both_passes(fast, x), both_passes(flattened, x))
    assert hits() == 1


def test_a_found_graph_is_right_for_inputs_that_overlap():
    def shift(target, source):
        target.add_(source.flip(0))

    def overlapped(function):
        function((memory := torch.arange(8.0, device=DEVICE))[:], memory[:])
        return memory

    for _ in range(2):
        (fast := compiled(shift)[0])(randn(8), randn(8))
    assert hits() == 1
    torch.testing.assert_close(overlapped(fast), overlapped(shift))
    torch.testing.assert_close(overlapped(compiled(shift)[0]), overlapped(shift))


def test_settings_and_options_have_entries_of_their_own():
    def square(x):
        return x @ x

    x = randn(4, 4)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast(DEVICE, dtype):
            assert compiled(square)[0](x).dtype is dtype
    for approximate in (True, False):
        compiled(square, approximate=approximate)[0](x)
    assert hits() == 0 and counters["aot_autograd"]["autograd_cache_saved"] == 4


def test_a_report_names_the_line_to_which_a_graph_has_moved():
    for line in (1, 3):
        source = "\n" * (line - 1) + "lambda x: torch.linalg.inv(x)"
        fast, report = compiled(eval(compile(source, "model.py", "eval"), {"torch": torch}))
        fast(randn(3, 3))
        assert f"model.py:{line}" in str(report)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_an_edited_gradient_is_traced_again(is_checkpointed):
    @torch.library.custom_op("test_trace_cache::copy", mutates_args=())
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    def model(x):
        return checkpoint(copy, x, use_reentrant=False) if is_checkpointed else copy(x)

    copy.register_fake(torch.empty_like)
    x = randn(4, requires_grad=True)
    for slope in (2, 3):
        copy.register_autograd(lambda _, gradient, slope=slope: gradient * slope)
        torch.testing.assert_close(both_passes(compiled(model)[0], x)[1][0], x * slope)


def test_nothing_is_stored_while_the_disk_cache_is_off(monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", "")
    compiled(lambda x: x + 1)[0](randn(3))
    assert counters["aot_autograd"]["autograd_cache_saved"] == 0
