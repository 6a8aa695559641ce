"""The backward pass sees the values that the forward pass saw, whatever it computes again."""

import pytest
import torch
import torch.nn.functional as F
from torch._functorch import config
from torch.utils.checkpoint import checkpoint

from tests.support.compiling import DEVICE
from tests.support.outcomes import BF16, FP16, INF, check, compiled, rand


def test_gradient_uses_the_running_scale_from_before_its_update():
    def normalize(x, scale):
        y = x / (scale * scale + 1e-5).sqrt()
        scale.lerp_(x.detach().std(0), 0.5)
        return y

    check(normalize, rand(6, 4, grad=True), rand(4))


def test_distillation_loss_with_a_moving_center():
    def loss(student, teacher, center):
        target = (teacher - center).softmax(-1)
        center.lerp_(teacher.mean(0), 0.5)
        return -(target * student.log_softmax(-1)).sum(-1)

    check(loss, rand(6, 4, grad=True), rand(6, 4), rand(4))


def test_explicit_copy_of_a_buffer_is_a_snapshot():
    def scale(x, state):
        y = x * state.clone(memory_format=torch.contiguous_format)
        state.add_(1)
        return y

    check(scale, rand(4, 4, grad=True), rand(4, 4))


def test_counter_written_in_both_passes():
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, counter):
            ctx.counter = counter
            counter.add_(1)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            ctx.counter.add_(grad.abs().amax())
            return grad * 2, None

    check(lambda x, counter: Counted.apply(x, counter).sin(), rand(4, grad=True), rand(2))


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_max_pooling_after_a_checkpointed_block(dtype):
    def model(x):
        return checkpoint(lambda x: F.gelu(x) * 1.3 + x, x, use_reentrant=False).amax(-1)

    x = rand(64, 16, dtype=dtype, grad=True)
    compiled(model)(x).sum().backward()
    assert x.grad.isfinite().all() and (x.grad != 0).any(-1).all()


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_largest_message_of_each_node(dtype):
    def gather(messages, node):
        start = messages.new_full((4, 16), -INF)
        return start.index_reduce(
            0, node, F.gelu(messages) * 1.3 + messages, "amax", include_self=False
        )

    x = rand(12, 16, dtype=dtype, grad=True)
    compiled(gather)(x, torch.arange(12, device=DEVICE) % 4).sum().backward()
    assert x.grad.isfinite().all() and ((x.grad != 0).sum(0) >= 4).all()


def centered(x, center):
    return (x * (center + 1)).sin()


def then_updated(read):
    def model(x, center):
        y = read(x, center)
        center.mul_(0.5).add_(x.detach())
        return y

    return model


READS = {
    "plain": centered,
    "transposed": lambda x, center: centered(x, center.t()),
    "gaps": lambda x, center: centered(x, center[::2, 1:2].expand(2, 4).repeat(2, 1)),
    "product": lambda x, center: x @ (center * 2),
}


@pytest.mark.parametrize("read, budget", [*((read, 1.0) for read in READS), ("plain", 0.0)])
def test_a_buffer_is_read_and_then_updated(read, budget):
    with config.patch(activation_memory_budget=budget):
        check(then_updated(READS[read]), rand(4, 4, grad=True), rand(4, 4))


def test_a_nested_region_reads_a_buffer_as_it_was():
    region = torch.compiler.nested_compile_region(lambda x, center: centered(x, center))

    def model(x, center):
        return region(x, center), center.data.add_(1)

    check(model, rand(4, grad=True), rand(4))


def test_a_checkpoint_reads_a_buffer_as_it_was():
    fast = compiled(then_updated(lambda *args: checkpoint(centered, *args, use_reentrant=False)))
    check(then_updated(centered), rand(4, grad=True), rand(4), fast=fast)


def test_two_calls_update_a_buffer_before_one_backward_pass():
    def twice(model):
        return lambda x, center: model(model(x, center), center)

    model = then_updated(centered)
    check(twice(model), rand(4, grad=True), rand(4), fast=twice(compiled(model)))


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x.data], ids=["seen", "unseen"])
def test_a_buffer_is_updated_outside_the_graph(alias):
    def then_moved(read):
        return lambda x, center: (read(x, center), alias(center).add_(1))[0]

    check(then_moved(centered), rand(4, grad=True), rand(4), fast=then_moved(compiled(centered)))


@pytest.mark.parametrize("budget", [0.0, 1.0])
def test_an_activation_is_read_and_then_overwritten(budget):
    def on_a_copy(function):
        return lambda x: function(x * 1)

    def model(x):
        y = (x + 1).sin()
        return y + x.mul_(3)

    with config.patch(activation_memory_budget=budget):
        check(on_a_copy(model), rand(4, grad=True), fast=on_a_copy(compiled(model)))


def test_a_buffer_that_both_passes_write_is_not_advanced_twice():
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, counter):
            ctx.counter = counter.add_(1)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            ctx.counter.add_(grad.abs().amax())
            return grad * 2, None

    with config.patch(activation_memory_budget=0.0):
        check(lambda x, counter: Counted.apply(x, counter).sin(), rand(4, grad=True), rand(2))


EXTREMA = {
    "amin": lambda y: y.amin(-1),
    "norm": lambda y: y.norm(INF, -1),
    "median": lambda y: y.median(),
    "scatter": lambda y: y.scatter_reduce(
        1, torch.zeros_like(y, dtype=torch.int64), y, "amax", include_self=False
    )[:, 0],
    "index": lambda y: y[:1].index_reduce(
        0, y.new_zeros(len(y), dtype=torch.int64), y, "amax", include_self=False
    ),
}


@pytest.mark.parametrize(
    "name, recompute", [*((name, "checkpoint") for name in EXTREMA), ("norm", "budget")]
)
def test_an_extremum_of_a_recomputed_value_is_found_again(name, recompute):
    def block(x):
        return x.exp() * 1.3 + x

    def model(x):
        y = checkpoint(block, x, use_reentrant=False) if recompute == "checkpoint" else block(x)
        return EXTREMA[name](y)

    # No two elements lie close enough to tie.
    x = (torch.randperm(24, device=DEVICE).view(6, 4) / 7 + 0.1).to(BF16).requires_grad_()
    with config.patch(activation_memory_budget=0.3 if recompute == "budget" else 1.0):
        check(model, x, tol=3e-2)


def test_a_checkpoint_that_holds_its_maximum_saves_only_its_input():
    def block(x):
        return (x.exp() * 1.3 + x).amax(-1).sin()

    x, saved = rand(6, 4, dtype=BF16, grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x).sum().backward()
    assert [each.data_ptr() for each in saved] == [x.data_ptr()]
    assert x.grad.isfinite().all() and x.grad.any(-1).all()
