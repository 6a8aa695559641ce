"""The rules and decompositions as a table, and the ops that eager mode cannot judge by value."""

import inspect

import pytest
import torch
from torch._ops import OpOverload

from fuser_mlir.torch_backend.rules import RULES
from tests.support.compiling import DEVICE, compiled, fusion_calls, left_to_torch, randn


def test_each_rule_takes_the_arguments_of_its_overloads():
    misfits = []
    for op, rule in RULES.items():
        arguments = op._schema.arguments if isinstance(op, OpOverload) else []
        for given in (arguments, [each for each in arguments if not each.has_default_value()]):
            positional = [None for each in given if not each.kwarg_only]
            keywords = {each.name: None for each in given if each.kwarg_only}
            try:
                if given:
                    inspect.signature(rule.build).bind("site", *positional, **keywords)
            except TypeError as error:
                misfits.append(f"{op}: {error}")
    assert misfits == []
    assert torch.ops.aten.mul.Scalar in RULES and torch.ops.aten.mul.int not in RULES


def test_equal_random_ops_draw_different_values():
    def draws(x):
        makers = (
            torch.randn_like,
            lambda x: torch.empty_like(x).uniform_(2, 4),
            lambda x: torch.empty_like(x).normal_(3, 0.5),
            lambda x: torch.empty_like(x).exponential_(),
        )
        return torch.stack([torch.stack([make(x), make(x)]) for make in makers])

    torch.manual_seed(0)
    pairs = compiled(draws)[0](randn(1000))
    assert (pairs[:, 0] != pairs[:, 1]).float().mean() > 0.99
    assert pairs.mean((1, 2)).tolist() == pytest.approx([0, 3, 3, 1], abs=0.1)
    assert pairs.std((1, 2)).tolist() == pytest.approx([1, 3**-0.5, 0.5, 1], abs=0.1)


@pytest.mark.skipif(DEVICE == "cuda", reason="a device-side assertion ends the process's use of it")
def test_a_scatter_out_of_range_raises():
    function, _ = compiled(lambda x, index: x.scatter(1, index, 1.0))
    with pytest.raises(RuntimeError, match="the index 3 is out of range"):
        function(torch.zeros(2, 3), torch.tensor([[1], [3]]))


def test_integers_that_torch_refuses_are_refused():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda x: x // 0)[0](torch.arange(3))
    with pytest.raises(RuntimeError, match="negative integer powers"):
        compiled(lambda x: x**-1)[0](torch.arange(3))


def test_a_step_of_adamw_is_fused_and_gives_eagers_weights():
    torch.manual_seed(0)
    ours = [randn(4, 6), randn(6)]
    theirs = [weight.clone() for weight in ours]
    own, other = (torch.optim.AdamW(weights, lr=0.1, foreach=True) for weights in (ours, theirs))
    step, report = compiled(own.step)
    for _ in range(2):
        for mine, yours in zip(ours, theirs, strict=True):
            mine.grad = yours.grad = torch.randn_like(mine)
        step()
        other.step()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    assert left_to_torch(report) == {}
    assert sum(map(fusion_calls, report.graphs)) <= len(ours)
