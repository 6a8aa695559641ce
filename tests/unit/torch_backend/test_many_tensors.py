"""Work on many small tensors takes a few launches, and gives eager's results."""

import copy

import pytest
import torch
from torch import nn

from fuser_mlir.runtime.execution import executor
from fuser_mlir.runtime.plans.plan import Launch, LaunchBatch
from tests.support.compiling import DEVICE, compiled, randn
from tests.support.conformance import compare

SHAPES = [(8, 6), (12,), (4, 4, 3, 3), (300, 4), (16, 1), (8,), (2, 2, 1, 1), (4, 1100)]


@pytest.fixture
def launches(monkeypatch):
    """Collects how many of the plans' launches each real one stands for, as runs are prepared."""
    counts, batch_launches = [], executor.batch_launches

    def counted(plan, sizes):
        plan = batch_launches(plan, sizes)
        for step in plan.steps:
            if isinstance(step, Launch | LaunchBatch):
                counts.append(len(step.launches) if isinstance(step, LaunchBatch) else 1)
        return plan

    monkeypatch.setattr(executor, "batch_launches", counted)
    return counts


def parameters(shapes):
    ours = [nn.Parameter(randn(*shape)) for shape in shapes]
    theirs = copy.deepcopy(ours)
    for mine, yours in zip(ours, theirs, strict=True):
        mine.grad = torch.randn_like(mine)
        yours.grad = mine.grad.clone()
    return ours, theirs


def test_an_optimizers_step_takes_a_launch_for_the_weights_and_one_for_the_counters(launches):
    ours, theirs = parameters(SHAPES)
    compiled(torch.optim.AdamW(ours, lr=0.1, foreach=True).step)[0]()
    torch.optim.AdamW(theirs, lr=0.1, foreach=True).step()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    assert launches == [len(SHAPES)] * 2


def test_clipping_gradients_takes_a_launch_for_the_norms_and_one_to_scale(launches):
    ours, theirs = parameters([(8, 6), (12,)] * 5)
    total = compiled(lambda: nn.utils.clip_grad_norm_(ours, 1.0, foreach=True))[0]()
    torch.testing.assert_close(total, nn.utils.clip_grad_norm_(theirs, 1.0))
    torch.testing.assert_close([p.grad for p in ours], [p.grad for p in theirs])
    assert launches == [1, 10]


def test_running_statistics_join_their_norms_kernels_and_the_counters_share_a_launch(launches):
    widths = [4, 8, 12, 16]
    ours = nn.ModuleList(nn.BatchNorm1d(width) for width in widths).to(DEVICE)
    theirs, inputs = copy.deepcopy(ours), [randn(6, width) for width in widths]

    def forward(norms):
        return [norm(x) for norm, x in zip(norms, inputs, strict=True)]

    torch.testing.assert_close(compiled(forward)[0](ours), forward(theirs))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert launches == [1, 1, 1, 1, 4]


def test_a_running_statistic_waits_for_a_later_read_of_its_old_values():
    def step(x, average):
        old = average * 2
        average.lerp_(x.mean(0), 0.1)
        return (x - x.mean(0)) @ x.T @ x + old

    compare(step, [randn(6, 4), randn(4)])


def test_tensors_of_any_layout_are_updated_together():
    def step(*tensors):
        torch._foreach_add_(tensors[::2], tensors[1::2], alpha=2)

    pairs = [(randn(*shape), randn(*shape)) for shape in [*SHAPES, (0, 3), (1,), (7,)]]
    pairs += [(randn(6, 4).T, randn(6, 4).T), (randn(6, 4).T, randn(4, 6))]
    pairs += [(randn(4, 8)[:, ::2], randn(4, 8)[:, ::2]), (randn(9)[1:], randn(1).expand(8))]
    compare(step, [x for pair in pairs for x in pair])


def test_updates_that_read_one_another_keep_their_order():
    def rotate(*tensors):
        for x, y in zip(tensors, [*tensors[1:], tensors[0]], strict=True):
            x.add_(y)

    compare(rotate, [randn(5) for _ in range(6)])


def test_results_keep_their_shapes_and_sizes_may_change(launches):
    calls = [[randn(rows, 4 + n) for n in range(4)] * 2 for rows in (3, 5)]
    compare(lambda *xs: [x.exp() for x in xs], *calls, dynamic=True)
    launches.clear()
    compare(lambda *xs: [x.exp() for x in xs], [randn(3, 4) for _ in range(5)])
    assert launches == [5]
