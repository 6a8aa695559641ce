"""In torch's eager mode, a `jit` function is an op that records its gradient."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from fuser_mlir import FuserError, custom_gradient, grad, jit, ops
from fuser_mlir.frontend.tracing.jit import JitFunction
from fuser_mlir.runtime.calls.call_key import matcher
from fuser_mlir.runtime.execution.executor import Executor


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def leaf(request, monkeypatch):
    """Makes random tensors that require a gradient."""
    if request.param == "cpu":  # so that host tensors have shortcuts too
        monkeypatch.setattr(
            Executor, "repeater", lambda own, xs: (matcher(own.signature, xs), own.run)
        )
    torch.manual_seed(0)
    return lambda *shape, **options: torch.randn(
        shape, device=request.param, requires_grad=True, **options
    )


def gated(x, w, scale=1.0):
    return torch.sigmoid(x * scale) * w / (x * x).sum(-1, keepdim=True)


def assert_same_gradients(found, expected, inputs, weights=None):
    weights = torch.randn_like(expected) if weights is None else weights
    pair = [torch.autograd.grad(y, inputs, weights, retain_graph=True) for y in (found, expected)]
    torch.testing.assert_close((found, pair[0]), (expected, pair[1]))


def test_gradcheck(leaf):
    assert torch.autograd.gradcheck(
        jit(gated), (leaf(2, 3, dtype=torch.double), leaf(3, dtype=torch.double))
    )


def test_a_repeated_call_follows_grad_mode_and_its_floats(leaf, monkeypatch):
    fast, slow_calls, slow = jit(gated), [], JitFunction._call
    monkeypatch.setattr(JitFunction, "_call", lambda *call: slow_calls.append(0) or slow(*call))
    x, w = leaf(2, 3), leaf(3)
    for scale in (1.0, 2.0, 3.0):
        assert_same_gradients(fast(x, w, scale), gated(x, w, scale), (x, w))
        with torch.no_grad():
            assert not fast(x, w, scale).requires_grad
    assert len(slow_calls) == 2
    assert_same_gradients(fast(x.detach(), w, 1.0), gated(x.detach(), w), w)


def test_a_gradient_in_any_layout(leaf):
    x, w = leaf(2, 3), leaf(3)
    found, expected = jit(gated)(x, w), gated(x, w)
    for weights in (leaf().expand(2, 3), leaf(3, 2).T, leaf(2, 6)[:, ::2]):
        assert_same_gradients(found, expected, (x, w), weights.detach())


def test_outputs_that_are_unused_constant_or_views(leaf):
    x, unused = leaf(2, 3), leaf(3)
    function = jit(lambda x, _: (x.T, x.argmax(0), x * x, x.detach() * 2, x))
    view, index, square, constant, same = function(x, unused)
    assert not index.requires_grad and not constant.requires_grad
    before = x.detach().clone()
    (view.mul_(3).sum() + same.add_(1).sum()).backward()
    torch.testing.assert_close((x, x.grad, unused.grad), (before, torch.full_like(x, 4), None))


def test_a_tensor_of_rank_0(leaf):
    x, scale = leaf(3), torch.tensor(2.0, requires_grad=True)
    assert_same_gradients(
        jit(lambda x, s: (x * s).sum() * s)(x, scale), (x * scale).sum() * scale, (x, scale)
    )


def test_a_saved_tensor_that_changes_is_noticed(leaf):
    y = jit(torch.sin)(x := leaf(3) * 1)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_write_in_place(leaf):
    def scaled(x, mean):
        y = x * mean
        mean += x.detach()
        return y

    x, mean = leaf(3), leaf(3).detach()
    old = mean.clone()
    jit(scaled)(x, mean).sum().backward()
    torch.testing.assert_close((x.grad, mean), (old, old + x))
    for function in (lambda x, mean: mean.add_(x), lambda x, mean: x.add_(mean)):
        with pytest.raises(FuserError, match="a write in place has no gradient"):
            jit(function)(x, mean)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_dropout_is_drawn_once_also_under_a_checkpoint(leaf, use_reentrant):
    dropout, x = jit(lambda x: ops.where(ops.rand_like(x) < 0.5, x * x, 0.0)), leaf(64)
    y = checkpoint(dropout, x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert 10 < y.count_nonzero() < 54
    torch.testing.assert_close(x.grad, 2 * y / x)


def test_autocast(leaf):
    x, w = leaf(4, 8), leaf(8, 8)
    fast = jit(lambda x, w: x @ w)
    for dtype in (None, torch.bfloat16, torch.float16):
        with torch.autocast(x.device.type, dtype, enabled=dtype is not None):
            found, expected = fast(x, w), x @ w
        assert_same_gradients(found, expected, (x, w), torch.ones_like(expected))


def test_a_second_derivative_is_right_or_raises(leaf):
    x = leaf(3)
    with pytest.raises(FuserError, match="create_graph=True"):
        torch.autograd.grad(jit(torch.sin)(x).sum(), x, create_graph=True)
    assert_same_gradients(grad(lambda x: x.sin().sum())(x), x.cos(), x)


def test_a_dual_tensor(leaf):
    tripled, x = jit(lambda t: t * 3), leaf(4).detach()
    tripled(x), tripled(x)
    with forward_ad.dual_level(), torch.no_grad():
        torch.testing.assert_close(tripled(x), x * 3)
        with pytest.raises(FuserError, match="argument t: it has a forward-mode tangent"):
            tripled(forward_ad.make_dual(x, x))


@pytest.mark.parametrize(
    "transform", [torch.func.grad, torch.func.vmap, torch.func.jacfwd, torch.func.functionalize]
)
def test_the_transforms_of_torch_func(leaf, transform):
    tripled, x = jit(lambda t: t * 3), leaf(4).detach()
    tripled(x), tripled(x)
    with pytest.raises(FuserError, match=r"argument t: .* torch\.func"):
        transform(lambda t: tripled(t).sum())(x)


def test_a_definition_is_a_raw_launch(leaf):
    fd, inputs = jit(lambda t: t * 3).definition_for(leaf(4))
    assert not fd.execute(inputs)[0].requires_grad


@pytest.mark.gpu
def test_cuda_graphs():
    def leaves():
        return tuple(
            torch.randn(shape, device="cuda", requires_grad=True) for shape in [(8, 64), (64,)]
        )

    graphed = torch.cuda.make_graphed_callables(jit(gated), leaves())
    for x, w in (leaves(), leaves()):
        assert_same_gradients(graphed(x, w), gated(x, w), (x, w))


def test_a_maximum_finds_its_winner_although_the_passes_round_differently(leaf):
    """Only the backward pass has one use of `a * b`, and would fuse it with the sum."""

    def first(a, b, c):
        return (a * b + c).amax(-1) + (a * b + c * c).sum(-1)

    inputs = leaf(16, 8), leaf(16, 8), leaf(16, 8)
    assert_same_gradients(jit(first)(*inputs), first(*inputs), inputs)


def test_a_saved_slice_is_safe_from_a_later_write():
    """On a GPU, torch notices the write."""
    x = torch.ones(4, 4096, requires_grad=True)
    y = jit(lambda x: x[:1, :2].sin())(x)
    x.detach().zero_()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0][:1, :2], torch.ones(1, 2).cos())


@torch.no_grad()
def largest(x):
    return x.abs().amax(-1, keepdim=True).mul_(2)


def scaled_without_gradient(x):
    with torch.no_grad():
        shift = x.mean()
        with torch.enable_grad():
            square = x * x
    return (square - shift) / largest(x)


def test_no_grad_within_the_function(leaf):
    fast, x = jit(scaled_without_gradient), leaf(2, 3)
    with torch.no_grad():
        fast(x)
        slope = grad(lambda x: scaled_without_gradient(x).sum())(x)
    expected = scaled_without_gradient(x)
    assert_same_gradients(fast(x), expected, x)
    torch.testing.assert_close(slope, torch.autograd.grad(expected.sum(), x)[0])
    assert fast._watch((x,), {})()  # which raises if each call has to be traced again


def test_a_write_under_no_grad_does_not_drop_a_gradient(leaf):
    with pytest.raises(FuserError, match="under torch.no_grad"):
        jit(lambda x: torch.no_grad()(lambda y: y.clamp_(0, 1))(x * 2))(leaf(3))


def test_the_backward_method_of_an_autograd_function_is_not_ignored(leaf):
    class Round(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.round())
        backward = staticmethod(lambda ctx, g: g)

    fast, x = jit(lambda x: Round.apply(x) * x), leaf(3)
    torch.testing.assert_close(fast(x.detach()), x.round() * x)
    with pytest.raises(FuserError, match="use fuser_mlir.custom_gradient"):
        fast(x)


def test_autocast_within_the_function(leaf):
    def both(x):
        with torch.autocast(x.device.type, enabled=False):
            exact = x @ x
        return exact, torch.autocast(x.device.type, torch.float16)(lambda: x @ x)()

    fast, x = jit(both), leaf(4, 4)
    with torch.autocast(x.device.type, torch.bfloat16):
        torch.testing.assert_close(fast(x), both(x))
        assert fast._watch((x,), {})()


@pytest.mark.filterwarnings("ignore")
def test_torchscript_does_not_record_a_result_as_a_constant(leaf):
    tripled, x = jit(lambda t: t * 3), leaf(4).detach()
    tripled(x), tripled(x)
    with pytest.raises(FuserError, match="torch.jit.trace"):
        torch.jit.trace(lambda t: tripled(t) + t, x)


def test_a_repeated_call_follows_the_default_type(leaf):
    def both(x):
        return torch.ones(2, device=x.device) / 3, torch.where(x > 0, 0.1, 0.2)

    fast, x = jit(both), leaf(2).detach()
    fast(x), fast(x)
    torch.set_default_dtype(torch.double)
    try:
        torch.testing.assert_close(fast(x), both(x))
    finally:
        torch.set_default_dtype(torch.float)


def test_a_dispatch_mode_sees_a_repeated_call(leaf):
    tripled, x = jit(lambda t: t * 3), leaf(4).detach()
    tripled(x), tripled(x)
    graph = make_fx(lambda t: tripled(t))(x)
    torch.testing.assert_close(graph(x + 1), (x + 1) * 3)


def test_a_step_under_no_grad_writes_to_a_parameter(leaf):
    step, weight = jit(torch.no_grad()(lambda w, g: w.sub_(g, alpha=0.5))), leaf(3)
    expected = weight.detach() - 1
    for _ in range(2):
        step(weight, torch.ones_like(weight))
    torch.testing.assert_close(weight.detach(), expected)


def test_zeros_give_no_nan(leaf):
    def function(x):
        return x.std(1) + torch.atan2(x, x).sum(1)

    x = leaf(2, 3).detach().zero_().requires_grad_()
    assert not torch.autograd.grad(jit(function)(x).sum(), x)[0].any()


def test_an_unused_output_adds_nothing_to_a_gradient(leaf):
    x, y = leaf(2), leaf(2)
    jit(lambda x, y: (x * 2, (x * y * 0).sqrt()))(x, y)[0].sum().backward()
    assert x.grad.tolist() == [2, 2] and y.grad is None


def test_a_custom_gradient_is_given_zeros_for_an_unused_output(leaf):
    pair, x = custom_gradient(lambda x: ((x * 2, x * 3), lambda a, b: a * (b + 5))), leaf(2)
    assert torch.autograd.grad(pair(x)[0].sum(), x)[0].tolist() == [5, 5]


def test_a_flat_function_has_a_gradient_of_zeros(leaf):
    x, y = leaf(2), leaf(2)
    jit(lambda x, y: x.round() + y.detach())(x, y).sum().backward()
    assert x.grad.tolist() == [0, 0] and y.grad is None
