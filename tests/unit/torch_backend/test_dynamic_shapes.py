"""Sizes that change between calls, down to 1 and 0."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.compiling import DEVICE, compiled, randn
from tests.support.outcomes import check, check_each, ints, rand


def test_scale_computed_from_a_dynamic_size():
    def attend(q, k):
        scores = q @ k.mT * q.size(-1) ** -0.5
        return scores.softmax(-1) / q.size(0), F.scaled_dot_product_attention(q, k, k)

    check_each(
        attend, [(rand(n, d, grad=True), rand(n + 2, d, grad=True)) for n, d in [(3, 8), (6, 5)]]
    )


def test_sliding_window_that_may_exceed_the_length():
    def keep(cache, new):
        both = torch.cat([cache, new], 0)[-6:]
        return both * 2, both[4:].sum(0), F.pad(both, (0, 0, 0, -both.size(0) % 4)) + 1

    check_each(
        keep, [(rand(n, 3, grad=True), rand(m, 3)) for n, m in [(5, 4), (2, 2), (3, 2), (9, 7)]]
    )


@pytest.mark.parametrize("mode", ["nearest", "linear", "area"])
def test_downsampling_by_a_fraction_with_dynamic_lengths(mode):
    calls = [(rand(1, 2, n, grad=True),) for n in (21, 33)]
    check_each(lambda x: F.interpolate(x, scale_factor=1 / 3, mode=mode), calls)


def test_expert_that_receives_no_tokens():
    def expert(layers, x, rows):
        update = layers[1](F.silu(layers[0](x[rows])))
        return x.index_add(0, rows, update), update.sum(0), update.mean(), update.softmax(0)

    layers = nn.ModuleList([nn.Linear(4, 4), nn.LayerNorm(4)]).to(DEVICE)
    check_each(
        expert, [(layers, rand(5, 4, grad=True), ints(0, 5, n)) for n in (3, 0, 1)], dynamic=None
    )


def test_cache_that_starts_empty():
    check(
        lambda old, new: torch.cat([old, new * 2], 1).exp(),
        rand(2, 0, grad=True),
        rand(2, 3, grad=True),
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x * y.chunk(3)[0],
        lambda x, y: torch.addcmul(y[: len(y) // 3], x, x),
        lambda x, y: (y[::3] * 2).expand_as(x) + x,
        lambda x, y: torch.where(y.view(3, -1).sum(0) > 0, x, y[: len(y) // 3].exp()),
    ],
    ids=["chunk", "slice", "expand", "view"],
)
def test_a_derived_size_that_becomes_one_broadcasts(function):
    check_each(function, [(rand(2, grad=True), rand(n, grad=True)) for n in (6, 3)])


def test_a_derived_size_that_starts_as_one():
    check_each(lambda x, y: x * y[2:].sin(), [(rand(4), rand(n)) for n in (3, 6, 3)])


def test_a_copy_of_a_tensor_that_is_expanded_to_the_batch():
    def function(probe, x):
        return (probe * 2).expand(x.size(0), 1, 8).reshape(-1, 8).clone()

    fast, _ = compiled(function, dynamic=True)
    got, want = (f(torch.ones(1, 1, 8, device=DEVICE), randn(3)) for f in (fast, function))
    torch.testing.assert_close(got, want, check_stride=True)
