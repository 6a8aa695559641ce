"""A backward pass uses the random values that its forward pass drew."""

import pytest
import torch
import torch.nn.functional as F
from torch._functorch import config
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.utils.checkpoint import checkpoint

from fuser_mlir.torch_backend import backend
from tests.support.compiling import DEVICE
from tests.support.outcomes import BF16, FP16, compiled, rand


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_around_a_compiled_dropout(reentrant):
    x = rand(8, 16, grad=True)
    y = checkpoint(compiled(lambda x: F.dropout(x * 3, 0.5)), x, use_reentrant=reentrant)
    y.sum().backward()
    torch.testing.assert_close(x.grad, (y != 0) * 6.0)


def test_stochastic_depth_within_a_checkpoint():
    def block(x):
        return x + 3 * x * x.new_empty(x.size(0), 1).bernoulli_(0.5) / 0.5

    x = rand(16, 8, grad=True)
    y = compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y / x)


@pytest.mark.parametrize("dtype", [FP16, BF16])
def test_uniform_16_bit_values_stay_below_one(dtype):
    draws = compiled(torch.rand_like)(rand(8192, dtype=dtype))
    assert 0 <= draws.min() and draws.max() < 1


@pytest.mark.parametrize("budget", [0.0, 0.5])
def test_dropout_masks_under_a_memory_budget(budget):
    def model(x, w):
        for _ in range(3):
            x = F.dropout((x @ w).relu(), 0.2)
        return x

    x, w = rand(16, 16, grad=True), torch.eye(16, device=DEVICE, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(model)(x, w)
        y.sum().backward()
    torch.testing.assert_close(x.grad, y / x)


@pytest.fixture(autouse=True)
def _loops_are_differentiable():
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        yield


def noisy(x):
    """It is linear, so its gradient is its result over its input. Only torch draws `randint`."""
    torch.rand_like(x)
    return F.dropout(x, 0.25) * torch.randint_like(x, 1, 9) * (torch.rand_like(x) + 1)


def in_a_branch(function):
    return lambda x: torch.cond(x.sum() > 0, function, lambda x: x * 2, (x,))


def in_a_loop(function):
    def step(count, x):
        return count + 1, function(x)

    return lambda x: while_loop(lambda count, x: count < 2, step, (torch.tensor(0), x))[1]


def in_a_checkpoint(function):
    return lambda x: checkpoint(function, x, use_reentrant=False)


def in_a_region(function):
    region = torch.compiler.nested_compile_region(lambda x: function(x))
    return lambda x: region(region(x))


PLACES = {
    "graph": noisy,
    "checkpoint": in_a_checkpoint(noisy),
    "branch": in_a_branch(noisy),
    "loop": in_a_loop(noisy),
    "map": lambda x: map_rows(noisy, x),
    "scan": lambda x: scan(lambda total, row: (total + row.sum(), noisy(row)), x.sum(), x)[1],
    "region": in_a_region(noisy),
    "branch in a branch": in_a_branch(in_a_branch(noisy)),
    "branch in a region": in_a_region(in_a_branch(noisy)),
    "region in a checkpoint": in_a_checkpoint(in_a_region(noisy)),
    "region in a branch": in_a_branch(in_a_region(noisy)),
    "region in a region": in_a_region(in_a_region(noisy)),
}


@pytest.mark.parametrize(
    "place, budget",
    [*((place, 1.0) for place in PLACES), ("graph", 0.0), ("branch", 0.0), ("region", 0.0)],
)
def test_the_gradient_follows_the_draws(place, budget):
    fast, results = compiled(lambda x: PLACES[place](x * 3)), []
    with config.patch(activation_memory_budget=budget):
        for seed in (0, None, 0):
            x = torch.ones(2, 32, device=DEVICE, requires_grad=True)
            if seed is not None:
                torch.manual_seed(seed)
            results.append(y := fast(x))
            y.sum().backward()
            torch.testing.assert_close(x.grad, y)
    first, second, repeated = results
    assert first.equal(repeated) and not first.equal(second) and not first[0].equal(first[1])


@torch.library.custom_op("fuser_tests::noise", mutates_args=())
def noise(like: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(like)


noise.register_fake(torch.empty_like)


def test_a_custom_op_in_a_checkpoint_need_not_say_that_it_draws():
    x = torch.ones(8, device=DEVICE, requires_grad=True)
    y = compiled(in_a_checkpoint(lambda x: x * noise(x.detach())))(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y)


def test_compiled_autograd_repeats_a_checkpoints_mask():
    x = torch.ones(64, device=DEVICE, requires_grad=True)
    y = compiled(in_a_checkpoint(lambda x: F.dropout(x, 0.5)))(x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend)):
        y.sum().backward()
    torch.testing.assert_close(x.grad, y)


def test_a_checkpoint_draws_where_nothing_needs_a_gradient():
    y = compiled(in_a_checkpoint(lambda x: F.dropout(x, 0.5)))(torch.ones(64, device=DEVICE))
    assert y.unique().tolist() == [0, 2]


def test_the_iterations_of_a_loop_draw_different_masks():
    x = torch.ones(2048, device=DEVICE, requires_grad=True)
    y = compiled(in_a_loop(lambda x: F.dropout(x, 0.5)))(x)
    assert (y != 0).float().mean().item() == pytest.approx(0.25, abs=0.04)


def test_a_branch_without_random_ops_leaves_the_generator_alone():
    x = rand(4, grad=True)
    state = torch.get_rng_state()
    compiled(in_a_branch(lambda x: x.sin()))(x).sum().backward()
    assert torch.get_rng_state().equal(state)


def test_a_checkpoint_saves_a_seed_in_place_of_its_mask():
    x, saved = rand(64, grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = compiled(in_a_checkpoint(lambda x: F.dropout(x, 0.5) * x))(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, 2 * y / x)
    assert sorted(each.numel() for each in saved) == [1, 64]


@pytest.mark.parametrize("place, budget", [(in_a_checkpoint, 1.0), (lambda f: f, 0.0)])
def test_attention_drops_the_same_scores_twice(place, budget):
    def attend(value):
        return F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)

    query, value = rand(1, 1, 8, 8), rand(1, 1, 8, 8, grad=True)
    with config.patch(activation_memory_budget=budget):
        y = compiled(place(attend))(value)
        y.sum().backward()
    torch.testing.assert_close((value.grad * value).sum(), y.sum(), rtol=1e-3, atol=1e-3)
