"""A `jit` function records no gradient, so it refuses an argument that needs one."""

import pytest
import torch
from torch.autograd import forward_ad

from fuser_mlir import FuserError, jit
from fuser_mlir.frontend.tracing.jit import JitFunction
from fuser_mlir.runtime.calls.call_key import matcher
from fuser_mlir.runtime.execution.executor import Executor


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request, monkeypatch):
    if request.param == "cpu":  # so that host tensors have shortcuts too
        monkeypatch.setattr(Executor, "matcher_of", lambda own, xs: matcher(own.signature, xs))
    return torch.ones(4, device=request.param)


def test_grad_mode_decides_also_for_a_repeated_call(x, monkeypatch):
    tripled, slow_calls, slow = jit(lambda t: t * 3), [], JitFunction._call
    monkeypatch.setattr(JitFunction, "_call", lambda *call: slow_calls.append(0) or slow(*call))
    assert tripled(x).tolist() == tripled(x).tolist() == [3] * 4
    assert len(slow_calls) == 1
    x.requires_grad_()
    for _ in range(2):
        with pytest.raises(FuserError, match="argument t: it requires a gradient") as caught:
            tripled(x)
        assert caught.value.location.file == __file__
        with torch.no_grad():
            assert tripled(x).tolist() == tripled(x).tolist() == [3] * 4


def test_an_argument_in_a_container_is_named(x):
    with pytest.raises(FuserError, match=r"argument parts\['w'\]: it requires a gradient"):
        jit(lambda t, parts: t * parts["w"])(x, {"w": torch.nn.Parameter(x)})


def test_a_dual_tensor(x):
    tripled = jit(lambda t: t * 3)
    tripled(x), tripled(x)
    with forward_ad.dual_level(), torch.no_grad():
        assert tripled(x).tolist() == [3] * 4
        with pytest.raises(FuserError, match="forward-mode tangent"):
            tripled(forward_ad.make_dual(x, x))


@pytest.mark.parametrize(
    "transform",
    [torch.func.grad, torch.func.vmap, torch.func.jacfwd, torch.func.functionalize],
)
def test_the_transforms_of_torch_func(x, transform):
    tripled = jit(lambda t: t * 3)
    tripled(x), tripled(x)
    with pytest.raises(FuserError, match=r"argument t: .* torch\.func"):
        transform(lambda t: tripled(t).sum())(x)


def test_a_definition_is_a_raw_launch(x):
    fd, inputs = jit(lambda t: t * 3).definition_for(x.requires_grad_())
    assert fd.execute(inputs)[0].tolist() == [3] * 4
