"""What people combine with torch.compile: mixed precision, their own kernels, and transformers."""

import copy

import pytest
import torch
import transformers
from torch import nn

from fuser_mlir.torch_backend import Report, backend
from tests.support.compiling import DEVICE, compiled, fusion_calls, left_to_torch, randn


def test_a_gradient_scaler_skips_the_steps_that_overflow():
    def train(model, function):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        scaler, scales = torch.amp.GradScaler(DEVICE, 2.0**40, backoff_factor=2.0**-16), []
        for _ in range(4):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.float16):
                loss = function(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, list(model.parameters())

    eager = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8)).to(DEVICE)
    x, model = randn(4, 8), copy.deepcopy(eager)
    results, expected = train(model, compiled(model)[0]), train(eager, eager)
    assert results[0] == [2.0**24, 2.0**8, 2.0**8, 2.0**8]
    torch.testing.assert_close(results, expected, rtol=2e-3, atol=1e-3)


@torch.library.custom_op("ecosystem::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda context, gradient: 3 * context.saved_tensors[0] ** 2 * gradient,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def check_with_gradient(function):
    """Calls it often enough for a recording, and for CUDA graphs, to take over."""
    fast, report = compiled(function, cuda_graphs=True)
    for _ in range(5):
        x = randn(4, 8, requires_grad=True)
        results = [(y := f(x), torch.autograd.grad(y.sum(), x)) for f in (fast, function)]
        torch.testing.assert_close(*results)
    assert [graph.kind for graph in report.graphs] == ["forward", "backward"]
    return report


def test_a_custom_op_runs_between_fusions_and_its_gradient_is_fused():
    report = check_with_gradient(lambda x: cube(x.sin()).exp())
    assert list(left_to_torch(report)) == ["ecosystem.cube.default"]
    assert list(map(fusion_calls, report.graphs)) == [2, 1]


@pytest.mark.gpu
def test_a_triton_kernel_runs_between_fusions():
    from tests.support.triton_kernels import Doubling

    report = check_with_gradient(lambda x: Doubling.apply(x.sin()).exp())
    assert all(map(fusion_calls, report.graphs))
    assert "triton_kernel_wrapper_functional" in left_to_torch(report)


@pytest.mark.gpu
def test_a_triton_kernel_writes_to_an_input():
    from tests.support.triton_kernels import double_into

    def function(x, out):
        double_into(x.sin(), out)
        return out + 1

    fast, _ = compiled(function)
    for _ in range(4):
        x, out = randn(4, 8), randn(4, 8)
        torch.testing.assert_close((fast(x, out), out), (2 * x.sin() + 1, 2 * x.sin()))


def test_generate_with_a_static_cache_gives_eagers_tokens(monkeypatch):
    torch.compiler.reset()
    if "fuser_mlir" not in torch.compiler.list_backends():  # the package is not installed
        torch._dynamo.register_backend(backend, "fuser_mlir")
    report = Report()
    monkeypatch.setattr("fuser_mlir.torch_backend.compiler.open_reports", lambda _: [report])
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "vocab_size": 53}
    config = transformers.LlamaConfig(num_hidden_layers=1, initializer_range=0.5, **sizes)
    model = transformers.LlamaForCausalLM(config).to(DEVICE).eval()
    compiling = transformers.CompileConfig(backend="fuser_mlir")
    compiling._compile_all_devices = True  # else it compiles only for a GPU
    settings = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False}
    for prompt in torch.randint(3, 53, (2, 1, 5), device=DEVICE):
        tokens = model.generate(
            prompt, cache_implementation="static", compile_config=compiling, **settings
        )
        assert tokens.tolist() == model.generate(prompt, **settings).tolist()
    (graph,) = report.graphs
    assert {fusion.plans for fusion in graph.fusions} == {1} and not graph.notes


def test_a_pretrained_encoder_gives_eagers_embeddings():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:  # A machine with a GPU may have no network, and so uses only a copy that it has.
        model = transformers.AutoModel.from_pretrained(name, local_files_only=DEVICE == "cuda")
    except OSError:
        pytest.skip(f"{name} is not available")
    ids = torch.tensor([[101, 1996, 4937, 2938, 2006, 1996, 13523, 102]], device=DEVICE)
    fast, report = compiled(model.to(DEVICE).eval())
    with torch.no_grad():
        results, expected = fast(ids), model(ids)
    torch.testing.assert_close(dict(results), dict(expected), rtol=1e-4, atol=1e-4)
    assert fusion_calls(*report.graphs) >= 3 * model.config.num_hidden_layers
