"""`flex_attention` through torch.compile, against its meaning written out in float64."""

import pytest
import torch
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

from tests.support.compiled_attention import (
    chains,
    error,
    heads,
    needs_chains,
    qkv,
    results,
    widened,
)
from tests.support.compiling import DEVICE, compiled, left_to_torch, randn

pytestmark = needs_chains
LENGTH = 40
KEY = torch.arange(LENGTH, device=DEVICE)
ROW = KEY[:, None]


@pytest.fixture(autouse=True)
def gradients_on_any_device(monkeypatch):
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)


def scores_of(q, k):
    return q @ k.repeat_interleave(q.size(1) // k.size(1), 1).mT / 4


def weigh(scores, v, visible=KEY >= 0):
    weights = torch._safe_softmax(scores.masked_fill(~visible, -torch.inf), -1)
    return weights @ v.repeat_interleave(scores.size(1) // v.size(1), 1)


def check(function, meaning, *inputs, tolerance=0.006):
    fast, report = compiled(function)
    got, want = results(fast, inputs), results(meaning, list(map(widened, inputs)))
    assert all(error(*pair) < tolerance for pair in zip(got, want, strict=True))
    assert "flex_attention" not in str(left_to_torch(report))
    return got[0], report


def test_documents_with_shared_key_heads_and_hidden_rows():
    document = KEY // 13

    def earlier(batch, head, row, key):
        return (document[row] == document[key]) & (key < row)

    mask = create_block_mask(earlier, None, None, LENGTH, LENGTH, DEVICE, BLOCK_SIZE=16)
    q, k, v = (heads(batch=2, count=count, length=LENGTH) for count in (4, 2, 2))
    result, report = check(
        lambda *x: flex_attention(*x, block_mask=mask, enable_gqa=True),
        lambda q, k, v: weigh(scores_of(q, k), v, earlier(0, 0, ROW, KEY)),
        *(q, k, v),
    )
    assert not result[:, :, ::13].any() and result.stride() == q.stride()
    assert chains(report) == [1, 2] and not left_to_torch(report)


def test_captured_tensors_and_the_log_sum_exp_get_their_gradients():
    def function(q, k, v, bias, table):
        def change(score, batch, head, row, key):
            return score * 0.5 + bias[head][key, row] + table[head, row - key]

        result, extras = flex_attention(q, k, v, change, return_aux=AuxRequest(lse=True))
        return result + extras.lse[..., None]

    def meaning(q, k, v, bias, table):
        scores = scores_of(q, k) * 0.5 + bias[:, :LENGTH].mT + table[:, ROW - KEY]
        return weigh(scores, v) + scores.logsumexp(-1, keepdim=True)

    learned = (randn(*shape).requires_grad_() for shape in ((2, 48, LENGTH), (2, 2 * LENGTH)))
    _, report = check(function, meaning, *qkv(batch=1, length=LENGTH), *learned)
    assert chains(report) == [1, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_blocks_that_are_not_listed_are_hidden_whatever_the_mask_mod_says(dtype):
    counts = torch.tensor([[[1, 0, 2]]], dtype=torch.int32, device=DEVICE)
    indices = counts.new_tensor([[[[1, 0, 2], [0, 1, 2], [2, 0, 1]]]])
    mask = BlockMask.from_kv_blocks(counts, indices, BLOCK_SIZE=16, seq_lengths=(LENGTH, LENGTH))
    visible = counts.new_tensor([[0, 1, 0], [0, 0, 0], [1, 0, 1]])[ROW // 16, KEY // 16] > 0
    check(
        lambda *x: flex_attention(*x, block_mask=mask),
        lambda q, k, v: weigh(scores_of(q, k), v, visible),
        *qkv(length=LENGTH, grad=False, dtype=dtype),
        tolerance=1e-5 if dtype is torch.float32 else 0.006,
    )


def test_a_block_mask_with_too_few_rows_is_refused():
    counts = torch.ones(1, 1, 1, dtype=torch.int32, device=DEVICE)
    indices = counts.new_tensor([[[[1, 0, 2]]]])
    mask = BlockMask.from_kv_blocks(counts, indices, BLOCK_SIZE=16, seq_lengths=(LENGTH, LENGTH))
    fast, _ = compiled(lambda *x: flex_attention(*x, block_mask=mask))
    with pytest.raises(RuntimeError, match="has 1 rows of blocks, and 40 queries need 3"):
        fast(*qkv(length=LENGTH, grad=False))


def test_scores_that_must_be_stored_are_not_rounded():
    """Comparing the scores rules a chain out. These are so large that bf16 would be off by 1."""
    q, k, v = qkv(batch=1, length=LENGTH, grad=False)
    check(
        lambda *x: flex_attention(*x, lambda s, *_: torch.where(s > 0, s, 2 * s)),
        lambda q, k, v: weigh(scores_of(q, k), v),
        *(q / 8 + 8, k / 8 + 8, v),
    )
