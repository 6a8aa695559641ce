"""Attention through torch.compile: written out, and as `scaled_dot_product_attention`."""

import runpy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from fuser_mlir.runtime.backends.simulator import SimulatorBackend
from fuser_mlir.torch_backend.fused_call import FusedCall, _sample_like
from fuser_mlir.torch_backend.nodes import example
from tests.support.compiling import DEVICE, compiled, left_to_torch, randn
from tests.support.paths import ROOT

BF16 = torch.bfloat16
pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0), reason="needs sm_90"
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def heads(batch=2, count=2, length=64, width=16, grad=True, dtype=BF16):
    """These lie in memory as a projection leaves them."""
    return randn(batch, length, count, width, dtype=dtype).transpose(1, 2).requires_grad_(grad)


def qkv(**options):
    return [heads(**options) for _ in "qkv"]


def widened(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def results(function, inputs):
    result = function(*inputs)
    if not result.requires_grad:
        return [result]
    slope = torch.arange(result.numel(), device=DEVICE).sin().to(BF16).view(result.shape)
    sources = [x for x in inputs if x.requires_grad]
    return [result, *torch.autograd.grad(result, sources, slope.to(result.dtype))]


def error(got, want):
    return ((got.double() - want).norm() / want.norm()).item()


def check(function, *inputs, tolerance=0.006, **options):
    """Compares the result and the gradients with those in float64, and returns the report."""
    fast, report = compiled(function, **options)
    got, want = results(fast, inputs), results(function, list(map(widened, inputs)))
    eager = function(*inputs)
    assert (got[0].stride(), got[0].dtype) == (eager.stride(), eager.dtype)
    assert all(error(*pair) < tolerance for pair in zip(got, want, strict=True))
    return report


def schedulers(graph):
    return [s.scheduler for fusion in graph.fusions for s in fusion.explain().segments]


def chains(report):
    return [schedulers(graph).count("chained_products") for graph in report.graphs]


def attention(change):
    def function(q, k, v, *others):
        scores = (q @ k.mT).to(torch.promote_types(q.dtype, torch.float32)) * q.size(-1) ** -0.5
        rows, keys = (torch.arange(n, device=q.device) for n in scores.shape[-2:])
        return change(scores, rows[:, None], keys, *others).softmax(-1).to(v.dtype) @ v

    return function


causal = attention(lambda s, i, j: s.masked_fill(j > i, -torch.inf))


def test_strided_heads_are_one_kernel_without_copies():
    report = check(lambda *x: causal(*x).transpose(1, 2).flatten(2), *qkv(grad=False))
    assert schedulers(report.graphs[0]) == ["chained_products"] and not left_to_torch(report)


def test_the_backward_pass_is_two_chains_and_a_sum():
    report = check(causal, *qkv())
    assert chains(report) == [1, 2]
    assert [len(schedulers(graph)) for graph in report.graphs] == [1, 3]


def test_few_queries_attend_to_the_length_of_each_sequence():
    decode = attention(lambda s, i, j, n: s.masked_fill(j >= n[:, None, None, None], -torch.inf))
    inputs = heads(length=4, grad=False), *qkv(grad=False)[1:], torch.tensor([9, 50], device=DEVICE)
    assert schedulers(check(decode, *inputs).graphs[0]) == ["chained_products"]


def test_a_learned_bias_gets_its_gradient_through_a_soft_cap():
    capped = attention(lambda s, i, j, bias: 3 * torch.tanh((s + bias) / 3))
    bias = randn(2, 64, 64, dtype=BF16).requires_grad_()
    assert chains(check(capped, *qkv(), bias)) == [1, 2]


def test_a_row_that_a_huge_finite_mask_hides_has_even_weights_in_both_passes():
    def function(q, k, v, mask):
        return (q @ k.mT * 0.25 + mask).softmax(-1) @ v

    mask = torch.zeros(64, 64, dtype=BF16, device=DEVICE)
    mask[::2] = torch.finfo(BF16).min
    assert chains(check(function, *qkv(), mask)) == [1, 2]


def test_another_function_may_replace_the_softmax():
    assert chains(check(lambda q, k, v: (q @ k.mT).relu().square() @ v, *qkv())) == [1, 2]


def test_einsum_in_a_checkpoint():
    def function(q, k, v):
        weights = (torch.einsum("bhid,bhjd->bhij", q, k) / 4).softmax(-1)
        return torch.einsum("bhij,bhjd->bhid", weights, v)

    report = check(lambda *x: checkpoint(function, *x, use_reentrant=False), *qkv())
    assert chains(report) == [1, 3]


def test_lengths_may_vary():
    fast, report = compiled(causal, dynamic=True)
    for length in (40, 56):
        inputs = qkv(length=length, count=3)
        pairs = zip(results(fast, inputs), results(causal, list(map(widened, inputs))), strict=True)
        assert all(error(*pair) < 0.006 for pair in pairs)
    assert chains(report) == [1, 2]


def test_both_passes_drop_the_same_weights():
    def function(q, k, v):
        return F.dropout((q @ k.mT / 8).softmax(-1), 0.25) @ v

    q, k = qkv(length=32, width=32)[:2]
    v = torch.eye(32, dtype=BF16, device=DEVICE).repeat(2, 2, 1, 1).requires_grad_()
    fast, report = compiled(function)
    got = results(fast, [q, k, v])
    kept = got[0] != 0
    want = results(
        lambda q, k, v: ((q @ k.mT / 8).softmax(-1) * kept / 0.75) @ v, [*map(widened, (q, k, v))]
    )
    assert all(error(*pair) < 0.006 for pair in zip(got, want, strict=True))
    assert abs(kept.float().mean() - 0.75) < 0.03 and chains(report) == [1, 2]
    for axis in range(4):  # neighbours agree as often as independent draws do
        assert abs((kept == kept.roll(1, axis)).float().mean() - 0.625) < 0.04
    assert not torch.equal(fast(q, k, v) != 0, kept)


def test_weights_that_are_read_again_stay_stored():
    def function(q, k, v):
        weights = (q @ k.mT / 4).softmax(-1)
        return weights @ v + weights[..., :16]

    report = check(function, *qkv(), tolerance=0.02)
    assert all("chain_of_products" not in f.ops for g in report.graphs for f in g.fusions)


def test_a_gradient_that_is_changed_on_its_way_to_the_softmax_keeps_its_own_sum():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: -grad)

    check(lambda q, k, v: Reversed.apply((q @ k.mT / 4).softmax(-1)) @ v, *qkv(), tolerance=0.02)


def test_layers_share_one_fusion_that_computes_their_mask():
    def function(q, k, v, padding):
        at = torch.arange(64, device=q.device)
        mask = (at <= at[:, None]) & padding[:, None, None, :]
        for _ in range(2):
            q = F.scaled_dot_product_attention(q, k, v, mask)
        return q

    padding = torch.arange(64, device=DEVICE) < torch.tensor([[40], [64]], device=DEVICE)
    (graph,) = check(function, *qkv(grad=False), padding).graphs
    assert [fusion.calls for fusion in graph.fusions] == [2]
    assert schedulers(graph) == ["chained_products"]


def test_sdpa_shares_key_heads_and_gives_zeros_for_a_hidden_row():
    mask = randn(2, 1, 64, 64) > 0
    mask[:, :, 5] = False
    function = lambda *x: F.scaled_dot_product_attention(*x, scale=0.2, enable_gqa=True)  # noqa: E731
    fast, report = compiled(function)
    inputs = [heads(count=4), heads(), heads(), mask]
    got, want = results(fast, inputs), results(function, list(map(widened, inputs)))
    assert all(error(*pair) < 0.006 for pair in zip(got, want, strict=True))
    assert not got[0][:, :, 5].any() and chains(report) == [1, 2] and not left_to_torch(report)


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_the_error_is_close_to_that_of_torchs_kernel(dtype):
    function = lambda *x: F.scaled_dot_product_attention(*x, is_causal=True)  # noqa: E731
    fast, report = compiled(function, library=False)
    inputs = qkv(batch=1, width=32, dtype=dtype)
    exact = results(function, list(map(widened, inputs)))
    for ours, theirs, want in zip(
        *(results(f, inputs) for f in (fast, function)), exact, strict=True
    ):
        assert error(ours, want) < 1.5 * error(theirs, want)
    assert chains(report) == [1, 2]


def test_the_report_says_why_attention_stays_in_torch():
    report = check(F.scaled_dot_product_attention, *qkv(grad=False))
    (reason,) = left_to_torch(report).values()
    assert reason == "a library call, since without a mask to load, torch's kernel is as fast"


def test_calls_that_share_their_scores_or_their_values_are_each_a_chain():
    def function(q, k, v, other):
        attend = partial(F.scaled_dot_product_attention, is_causal=True)
        return attend(q, k, v) + attend(q, k, other) + attend(other, k, v)

    report = check(function, *qkv(batch=1), heads(batch=1), library=False, tolerance=0.01)
    calls = [[f.calls for f in g.fusions if "chain_of_products" in f.ops] for g in report.graphs]
    assert list(map(sum, calls)) == [3, 3]


def test_the_caller_may_write_to_the_result():
    fast, _ = compiled(lambda *x: causal(*x).transpose(1, 2).contiguous())
    result = fast(*qkv(batch=1))
    assert not result.zero_().any()


def test_no_kernel_of_either_pass_stores_the_scores_of_a_long_sequence(monkeypatch):
    """The fusions are planned, but do not run."""
    monkeypatch.setattr(SimulatorBackend, "max_multiplications", 0)
    monkeypatch.setattr(
        FusedCall,
        "__call__",
        lambda call, *inputs: [_sample_like(example(node)) for node in call.region.outputs],
    )
    fast, report = compiled(causal)
    inputs = qkv(batch=1, length=32768)
    results(fast, inputs)
    fusions = [fusion for graph in report.graphs for fusion in graph.fusions]
    written = [x.bytes for f in fusions for s in f.explain().segments for x in s.writes]
    assert max(written) <= inputs[0].nbytes and not left_to_torch(report)


def test_the_example_is_a_chain_in_both_passes():
    torch.compiler.reset()
    assert chains(runpy.run_path(str(ROOT / "examples/attention_variant.py"))["report"]) == [1, 2]
