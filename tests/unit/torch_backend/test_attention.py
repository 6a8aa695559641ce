"""Attention through torch.compile: written out, and as `scaled_dot_product_attention`."""

import copy
import runpy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from transformers.models.llama.modeling_llama import repeat_kv

from fuser_mlir.runtime.backends.simulator import SimulatorBackend
from fuser_mlir.torch_backend.fused_call import FusedCall, _sample_like
from fuser_mlir.torch_backend.nodes import example
from tests.support.compiled_attention import (
    BF16,
    chains,
    check,
    error,
    heads,
    largest_write,
    needs_chains,
    qkv,
    results,
    schedulers,
    widened,
)
from tests.support.compiling import DEVICE, compiled, left_to_torch, randn
from tests.support.paths import ROOT

pytestmark = needs_chains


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
    assert largest_write(report) <= inputs[0].nbytes and not left_to_torch(report)


def test_the_example_is_a_chain_in_both_passes():
    torch.compiler.reset()
    assert chains(runpy.run_path(str(ROOT / "examples/attention_variant.py"))["report"]) == [1, 2]


def test_a_row_that_a_mask_hides_only_once_autocast_rounds_it_gives_zeros():
    def function(q, k, v, mask):
        with torch.autocast(DEVICE, BF16):
            return F.scaled_dot_product_attention(q, k, v, mask)

    mask = torch.zeros(64, 64, device=DEVICE)
    mask[5] = torch.finfo(torch.float32).min
    result = compiled(function)[0](*qkv(batch=1, grad=False, dtype=torch.float32), mask)
    assert not result[:, :, 5].any() and result[:, :, 6].any()


def test_repeated_key_heads_are_not_copied_in_either_pass():
    def function(q, k, v):
        return causal(q, repeat_kv(k, 2), repeat_kv(v, 2))

    report = check(function, *(heads(2, count, length=32) for count in (4, 2, 2)))
    assert schedulers(report.graphs[0]) == ["chained_products"] and not left_to_torch(report)
    assert sorted(schedulers(report.graphs[1])) == ["chained_products"] * 2 + ["reduction"] * 3


def with_sinks(q, k, v, sinks):
    scores = (q @ k.mT / 4).masked_fill(torch.ones_like(q[0, 0, :, 0]).diag() > 0, -torch.inf)
    logits = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(*q.shape[:-1], 1)], dim=-1)
    logits = logits - logits.max(dim=-1, keepdim=True).values
    return F.softmax(logits, dim=-1)[..., :-1] @ v


def test_a_sink_takes_its_share_and_gets_its_gradient():
    """The last sink is so large that its exponential overflows."""
    sinks = torch.tensor([-1, 4, 200], dtype=BF16, device=DEVICE, requires_grad=True)
    assert chains(check(with_sinks, *qkv(batch=1, count=3, length=32), sinks, tolerance=0.02)) == [
        1,
        2,
    ]


def test_only_the_last_of_the_logits_is_a_sink():
    def function(scores, sinks):
        return torch.cat([scores, sinks], -1).softmax(-1)[..., 1:] * 2

    check(function, randn(2, 3, 8), randn(2, 3, 1), tolerance=1e-6)


def test_a_baddbmm_starts_a_chain():
    def function(q, k, v, bias):
        return torch.baddbmm(bias, q, k.mT, alpha=0.25, beta=2).softmax(-1) @ v

    inputs = [x[0] for x in qkv(batch=1, grad=False)]
    assert chains(check(function, *inputs, randn(2, 1, 64, dtype=BF16))) == [1]


def test_gradients_that_sum_over_the_rows_or_the_keys_store_no_scores():
    function = attention(lambda s, i, j, slopes, bias: s - slopes * (i - j).abs() / 16 + bias)
    slopes, bias = (randn(*shape).requires_grad_() for shape in ((2, 1, 1), (64,)))
    report = check(function, *qkv(grad=False), slopes, bias, tolerance=0.02)
    assert largest_write(report) < 2 * 64 * 64 * 2


def test_a_bias_from_a_small_table_is_looked_up_in_the_kernel():
    def bias(scores, row, key, table):
        return scores + F.embedding((key - row).clamp(-8, 8) + 8, table).permute(2, 0, 1)

    report = check(attention(bias), *qkv(batch=1, grad=False), randn(17, 2, dtype=BF16))
    assert schedulers(report.graphs[0]) == ["chained_products"]


def test_a_decoding_step_writes_one_row_of_its_cache_and_copies_none():
    def step(q, k, v, new_k, new_v, position):
        k.index_copy_(2, position, new_k)
        v[:, :, position] = new_v
        visible = torch.arange(k.size(2), device=DEVICE)[None] <= position
        return F.scaled_dot_product_attention(q, repeat_kv(k, 2), repeat_kv(v, 2), visible)

    q, new_k, new_v = (heads(1, count, length=1, grad=False) for count in (4, 2, 2))
    caches = [heads(1, 2, length=128, grad=False) for _ in "kv"]
    inputs = [q, *caches, new_k, new_v, torch.tensor([40], device=DEVICE)]
    exact = list(map(widened, inputs))
    fast, report = compiled(step)
    assert error(fast(*inputs), step(*exact)) < 0.006
    assert all(torch.equal(x.double(), y) for x, y in zip(caches, exact[1:3], strict=True))
    assert largest_write(report) <= q.nbytes and not left_to_torch(report)


def padding():
    return torch.arange(64, device=DEVICE) >= torch.tensor([[40], [64]], device=DEVICE)


def check_layer(layer, call, trains):
    layer = layer.to(DEVICE, BF16).train(trains).requires_grad_(trains)
    exact, x, hidden = copy.deepcopy(layer).double(), randn(2, 64, 32, dtype=BF16), padding()
    fast, report = compiled(call)
    x.requires_grad_(trains)
    got = results(lambda x: fast(layer, x, hidden), [x])
    want = results(lambda x: call(exact, x, hidden), [widened(x)])
    assert all(error(*pair) < 0.015 for pair in zip(got, want, strict=True))
    assert chains(report) == [1, 2][: 1 + trains] and not left_to_torch(report)


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention(need_weights):
    def call(layer, x, hidden):
        return layer(x, x, x, hidden, need_weights=need_weights)[0]

    check_layer(torch.nn.MultiheadAttention(32, 2, batch_first=True), call, not need_weights)


def test_the_fast_path_of_an_encoder_layer():
    layer = torch.nn.TransformerEncoderLayer(32, 2, 32, batch_first=True)
    check_layer(layer, lambda layer, x, hidden: layer(x, None, hidden), trains=False)


def test_the_fast_path_takes_any_number_in_a_mask_to_hide_a_key():
    options = {"batch_first": True, "norm_first": True, "activation": "gelu", "device": DEVICE}
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, **options).eval().requires_grad_(False)
    x, mask = randn(2, 4, 8), randn(4, 4).triu(1)
    torch.testing.assert_close(compiled(layer)[0](x, mask), layer(x, mask), atol=2e-3, rtol=2e-3)


def test_a_mask_of_quotients_and_remainders_bounds_the_loop():
    def nearby(s, i, j):
        return s.masked_fill((i // 16 != j // 16) | ((i % 16 - j % 16).abs() > 2), -torch.inf)

    q, (k, v) = heads(length=16, grad=False), (heads(length=200, grad=False) for _ in "kv")
    expected = attention(nearby)(q, k, v)
    v[..., 128:, :] = torch.nan
    assert error(compiled(attention(nearby))[0](q, k, v), expected) < 0.02


def test_the_gradients_of_one_long_padded_sequence_store_no_scores():
    """Both chains of the backward pass read one mask, which is too costly to compute twice."""
    padding = torch.arange(1024, device=DEVICE).view(1, 1, 1, -1) < 700
    inputs = [randn(1, 2, n, 8, dtype=BF16, requires_grad=True) for n in (40, 1024, 1024)]
    report = check(F.scaled_dot_product_attention, *inputs, padding)
    assert chains(report) == [1, 2] and largest_write(report) <= inputs[1].nbytes
