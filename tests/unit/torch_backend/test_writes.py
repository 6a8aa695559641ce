"""Writes to inputs: their order among the reads, and inputs that share memory."""

import pytest
import torch
from torch import nn

from fuser_mlir import DataType, FusionDefinition
from fuser_mlir.torch_backend.fused_call import FusedCall
from tests.support.compiling import DEVICE
from tests.support.outcomes import BF16, check, compiled, rand, tensor


def test_snapshot_taken_before_the_source_is_updated():
    def step(previous, current):
        previous[:] = current[:]
        current.mul_(3).add_(1)
        return current - previous

    check(step, rand(5, 7), rand(5, 7))


def test_foreach_update_from_the_mirrored_tensor():
    def step(a, b):
        torch._foreach_add_([a, b], [a.flip(0), b.t().clone()])

    check(step, rand(70, 64), rand(48, 48))


def test_bits_read_before_their_tensor_is_overwritten():
    def step(x):
        bits = x.view(torch.int32) >> 23
        x[:, 1:3] = 0.5
        return bits, x.view(torch.int32) & 0x7F800000

    check(step, rand(4, 6))


def test_two_windows_of_one_buffer():
    def step(left, right):
        left.add_(1)
        return left * right

    def run(function):
        base = torch.arange(24.0, device=DEVICE).view(4, 6)
        return function(base[:, :4], base[:, 2:]), base

    torch.testing.assert_close(run(compiled(step)), run(step))


def test_augmented_assignment_with_repeated_rows():
    def step(x, rows):
        x[rows] += x[rows]
        return x.index_put((rows,), x[rows], accumulate=True)

    check(step, rand(4, 3), tensor([0, 0, -1, 3]))


def test_value_both_written_to_an_input_and_returned():
    with FusionDefinition() as fd:
        source = fd.define_tensor([1, 1, 40], dtype=DataType.BFloat16)
        target = fd.define_tensor([1, 40], dtype=DataType.BFloat16)
        row = fd.ops.reshape(source, [1, 40])
        fd.add_output(fd.ops.set(row), target)
        fd.add_output(row)
    new, old = rand(1, 1, 40, dtype=BF16), rand(1, 40, dtype=BF16)
    torch.testing.assert_close([*fd.execute([new, old]), old], [new[0], new[0]])


@pytest.mark.parametrize("name", ["AdamW", "Adafactor"])
def test_clipped_optimizer_steps_with_a_falling_rate(name):
    def train(wrap):
        torch.manual_seed(0)
        weights = [nn.Parameter(rand(4, 3)), nn.Parameter(rand(3, 2).t()), nn.Parameter(rand(5))]
        optimizer = getattr(torch.optim, name)(weights, lr=0.05, foreach=True)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

        @wrap
        def step():
            nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimizer.step()

        for count in range(1, 4):
            for weight in weights:
                weight.grad = (weight.detach() * count).sin()
            step()
            schedule.step()
        return weights

    torch.testing.assert_close(train(compiled), train(lambda step: step), rtol=1e-3, atol=1e-4)


def write_then_read(a, b):
    a.add_(1)
    return b * 2


PLACEMENTS = {
    "apart": lambda whole: (whole[:3].clone(), whole[:3].clone()),
    "side by side": lambda whole: (whole[:3], whole[3:6]),
    "ahead": lambda whole: (whole[:3], whole[1:4]),
    "further ahead": lambda whole: (whole[:3], whole[2:5]),
    "both moved": lambda whole: (whole[4:7], whole[5:8]),
    "behind": lambda whole: (whole[1:4], whole[:3]),
    "same place": lambda whole: (whole[:3], whole[:3]),
    "other storage": lambda whole: (whole[:3], torch.from_dlpack(whole[1:4])),
}


@pytest.mark.parametrize("first", ["apart", "side by side", "ahead", "other storage"])
def test_inputs_that_overlap_otherwise_in_a_later_call(first):
    fast = compiled(write_then_read)
    for name in (first, *PLACEMENTS):
        ours, eager = (torch.arange(8.0, device=DEVICE) for _ in range(2))
        results = fast(*PLACEMENTS[name](ours)), write_then_read(*PLACEMENTS[name](eager))
        assert results[0].tolist() == results[1].tolist() and ours.equal(eager), name


def test_inputs_that_grow_into_each_other():
    fast, whole = compiled(write_then_read, dynamic=True), rand(8)
    for length in (3, 5):
        copy = whole.clone()
        expected = write_then_read(copy[:length], copy[3 : 3 + length])
        torch.testing.assert_close(fast(whole[:length], whole[3 : 3 + length]), expected)


def test_strided_views_of_one_storage_that_move():
    fast, ours = compiled(write_then_read), rand(4, 2, 2, 3)
    eager = ours.clone()
    for i, j in ((0, 1), (2, 3), (1, 0)):
        results = [f(x[i].mT, x[j].mT) for f, x in ((fast, ours), (write_then_read, eager))]
        torch.testing.assert_close((results[0], ours), (results[1], eager))


def test_a_later_overlap_reaches_the_gradient():
    def model(x, a, b):
        return x * write_then_read(a, b)

    fast, x, whole = compiled(model), rand(3, grad=True), torch.zeros(4, device=DEVICE)
    fast(x, rand(3), rand(3))
    fast(x, whole[:3], whole[1:]).sum().backward()
    assert x.grad.tolist() == [2, 2, 0]


def test_inputs_that_are_only_read_may_overlap_in_a_fusion(monkeypatch):
    calls, run = [], FusedCall.__call__
    monkeypatch.setattr(FusedCall, "__call__", lambda *args: calls.append(1) or run(*args))
    fast, whole, total = compiled(lambda total, a, b: total.add_(a * b)), rand(4), rand(3)
    fast(rand(3), rand(3), rand(3))
    expected = total + whole[:3] * whole[1:]
    torch.testing.assert_close(fast(total, whole[:3], whole[1:]), expected)
    assert len(calls) == 2
