"""Each of these ops joins a fusion, and gives eager mode's values and gradients."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from fuser_mlir.torch_backend.recurrence import linear_recurrence
from tests.support.compiling import DEVICE, compiled, left_to_torch, randn


def indices(below, *shape):
    return torch.randint(below, shape, device=DEVICE)


def with_ties(*shape):
    x = (randn(*shape) * 2).round()
    x[0, 3] = x[0, 7] = torch.nan
    return x


def agree(function, *inputs, dynamic=False):
    fast, report = compiled(function, dynamic=dynamic)
    results = [run(*inputs) for run in (fast, function)]
    torch.testing.assert_close(*results, equal_nan=True, check_stride=True)
    if leaves := [x for x in inputs if x.requires_grad]:
        weights = torch.randn_like(results[0])
        torch.testing.assert_close(*(torch.autograd.grad(r, leaves, weights) for r in results))
    assert not left_to_torch(report)


ORDERED = {
    "cummax": lambda x: (*x.cummax(1), *x.cummin(0)),
    "extremes": lambda x: (*x.max(1), x.argmin(0, keepdim=True), x.argmax()),
    "sort": lambda x: (*x.sort(stable=True, dim=0), x.argsort(stable=True, descending=True)),
    "topk": lambda x: (x.topk(3).values, x.T.topk(2, largest=False).values),
    "kthvalue": lambda x: x.kthvalue(4, 1, keepdim=True).values,
    "reversed": lambda x: x.flip(1).cumsum(1).flip(0, 1),
    "logcumsumexp": lambda x: x[1:].logcumsumexp(1),
}


@pytest.mark.parametrize("name", ORDERED)
def test_ties_and_nan_are_ordered_as_in_torch(name):
    agree(ORDERED[name], with_ties(5, 21), dynamic=name in ("sort", "reversed"))


def test_a_stable_sort_keeps_the_order_of_the_two_zeros():
    zeros = torch.tensor([0.0, -0.0, -1.0, 0.0], device=DEVICE)
    fast, _ = compiled(lambda x: 1 / x.sort(stable=True).values)
    assert fast(zeros).tolist() == [-1, torch.inf, -torch.inf, torch.inf]


SCATTERS = {
    "scatter_add": lambda x, i, v: x.scatter_add(0, i[:, None].expand(-1, 3), v),
    "amax": lambda x, i, v: x.scatter_reduce(0, i[:, None].expand_as(v), v, "amax"),
    "mean": lambda x, i, v: x.scatter_reduce(0, i[:, None], v, "mean", include_self=False),
    "index_add": lambda x, i, v: x.T.index_add(1, i, v.T, alpha=2).relu(),
    "index_put": lambda x, i, v: x.index_put((i - 7,), v, accumulate=True),
    "two_indices": lambda x, i, v: x.index_put((i[:, None], i[:2] % 4), v[:, :1], accumulate=True),
    "embedding": lambda x, i, v: F.embedding(i.view(3, 4), x, padding_idx=2) * v[0],
    "by_frequency": lambda x, i, v: F.embedding(i, x, scale_grad_by_freq=True) * v,
    "index": lambda x, i, v: x[i] * x.gather(0, i[:, None]) * v,
    "cumsum": lambda x, i, v: x.cumsum(0) + v.topk(7, 0).values,
}


@pytest.mark.parametrize("name", SCATTERS)
def test_scatters_and_their_gradients(name):
    x, v = (randn(rows, 4, requires_grad=name != "mean") for rows in (7, 12))
    if name == "scatter_add":
        v = randn(12, 3, requires_grad=True)
    agree(SCATTERS[name], x, indices(6, 12), v, dynamic=name == "index_add")


def test_overwriting_scatters():
    def overwrite(x, order, rows):
        by_element = x.scatter(0, order[:, None].expand(-1, 2), rows)
        return by_element, x.index_copy(0, order, rows), x.index_put((order,), rows[0])

    agree(overwrite, randn(9, 4), torch.randperm(9, device=DEVICE)[:5], randn(5, 4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_a_histogram_counts_each_element(dtype):
    def histogram(bins, i):
        return bins.scatter_add(0, i, torch.ones_like(i, dtype=dtype))

    agree(histogram, torch.arange(5, device=DEVICE).to(dtype), indices(4, 6000))


def test_histc_counts_what_lies_in_its_range():
    x = with_ties(9, 40)
    agree(lambda x: (x.histc(7, -2, 3), (x / 3).histc(4, 0, 1)), x)
    if x.is_cuda:
        agree(lambda x: x.histc(8, 0, 7), indices(10, 500).int())


def test_an_empty_index_changes_nothing():
    agree(lambda x, i, v: x.index_add(0, i, v), randn(3, 2), indices(3, 0), randn(0, 2))


@pytest.mark.parametrize("deterministic", [False, True])
def test_sums_of_floats_are_atomic_unless_torch_is_set_to_be_deterministic(deterministic):
    inputs = randn(3, 2), indices(3, 8), randn(8, 2)
    fast, report = compiled(lambda x, i, v: x.index_add(0, i, v) + 1)
    torch.use_deterministic_algorithms(deterministic)
    try:
        torch.testing.assert_close(fast(*inputs), inputs[0].index_add(0, *inputs[1:]) + 1)
    finally:
        torch.use_deterministic_algorithms(False)
    assert ("atomic" in report.graphs[0].fusions[0].definition.to_mlir()) != deterministic


@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_nan_wins_an_extreme_whatever_its_sign(reduce):
    x = torch.tensor([-torch.nan, torch.nan, 0, 0, 1, -torch.inf], device=DEVICE)
    v = torch.tensor([-1, 1, -torch.nan, torch.nan, -2, -3, 5, -5], device=DEVICE)
    i = torch.tensor([0, 1, 2, 3, 4, 5, 2, 3], device=DEVICE)
    agree(lambda x, i, v: x.scatter_reduce(0, i, v, reduce), x, i, v)


def test_a_mask_is_counted():
    agree(lambda x: (x > 0).cumsum(1), randn(2, 4000))


def test_torch_sorts_the_longest_lines():
    fast, report = compiled(lambda x: x.argsort() + 1)
    assert torch.equal(fast(torch.arange(2.0**18, device=DEVICE)).cpu(), torch.arange(2**18) + 1)
    assert "radix" in str(left_to_torch(report))


def scanned(body, *xs):
    """What `associative_scan` calls, which itself takes only CUDA tensors."""
    return torch.ops.higher_order.associative_scan(body, list(xs), ())


def stepwise(body, *xs):
    states = itertools.accumulate(zip(*xs, strict=True), lambda a, b: body(*a, *b))
    return [torch.stack(column) for column in zip(*states, strict=True)]


BODIES = {
    "recurrence": lambda a, h, b, x: [a * b, x + h * b],
    "swapped": lambda h, a, x, b: [torch.addcmul(x, b, h), b * a],
    "independent": lambda s, m, t, n: [t + s, torch.maximum(m, n)],
    "logs": lambda s, m, t, n: [torch.logaddexp(s, t), torch.minimum(n, m)],
}


@pytest.mark.parametrize("name", BODIES)
def test_an_associative_scan_is_recognized_by_its_algebra(name):
    def loss(scan, a, b):
        return sum(result.T.sin() for result in scan(BODIES[name], a.T.tanh(), b.T))

    inputs = [randn(3, 9, requires_grad=True) for _ in "ab"]
    fast, report = compiled(lambda a, b: loss(scanned, a, b))
    results = fast(*inputs), loss(stepwise, *inputs)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(r.sum(), inputs) for r in results))
    assert not left_to_torch(report)


def test_a_body_that_only_resembles_a_recurrence_stays_in_torch():
    fast, report = compiled(lambda a, b: scanned(lambda a, h, b, x: [a + b, x + h * b], a, b))
    fast(randn(1, 3), randn(1, 3))
    assert "associative_scan" in left_to_torch(report)


@pytest.mark.parametrize(
    "body",
    [
        lambda a, b: [a + b * False],
        lambda a, b: [torch.maximum(a, b * torch.nan)],
        lambda a, b: [torch.add(a, b, alpha=0)],
    ],
)
def test_a_body_with_a_number_stays_in_torch(body):
    x = randn(2, 3)
    fast, report = compiled(lambda x: scanned(body, x))
    torch.testing.assert_close(list(fast(x)), stepwise(body, x), equal_nan=True)
    assert "associative_scan" in left_to_torch(report)


def test_the_recurrence_op_runs_outside_a_fusion():
    a, b = randn(11, 2), randn(11, 2)
    torch.testing.assert_close(linear_recurrence(a, b), stepwise(BODIES["recurrence"], a, b)[1])
