"""When the fusions of a graph run: before what they read changes, and without hoarding memory."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from fuser_mlir.torch_backend import compiler, regions
from fuser_mlir.torch_backend.fused_call import FusedCall
from fuser_mlir.torch_backend.nodes import aten
from tests.support.compiling import compiled, fusion_calls, randn


@pytest.fixture
def calls(monkeypatch):
    """How many inputs and outputs each call of a fusion has."""
    counts, run = [], FusedCall.__call__

    def spy(self, *inputs):
        outputs = run(self, *inputs)
        counts.append((len(inputs), len(outputs)))
        return outputs

    monkeypatch.setattr(FusedCall, "__call__", spy)
    return counts


@pytest.fixture
def scalars_written_by_torch(monkeypatch):
    """So it is with a CPU scalar in a graph on a GPU, such as an optimizer's count of steps."""
    refusals = compiler.refusals

    def more_refusals(graph, symbols):
        copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
        writes = [node for node in copies if node.meta["val"].ndim == 0]
        sources = [node.args[1] for node in writes]
        return refusals(graph, symbols) | dict.fromkeys(writes + sources, "it runs on cpu")

    monkeypatch.setattr(compiler, "refusals", more_refusals)


@pytest.mark.parametrize("counts_first", [False, True])
def test_an_update_sees_a_scalar_that_torch_overwrites(counts_first, scalars_written_by_torch):
    def step(weight, count):
        if counts_first:
            count += 1
        weight.mul_(count)
        if not counts_first:
            count += 1

    inputs = [randn(4), randn(())]
    expected = [x.clone() for x in inputs]
    fast, report = compiled(step)
    fast(*inputs)
    step(*expected)
    torch.testing.assert_close(inputs, expected)
    assert fusion_calls(report.graphs[0]) == (1 if counts_first else 2)


@pytest.mark.parametrize("reduce, most_inputs", [(torch.sum, 2), (torch.sin, 4)])
@pytest.mark.usefixtures("products_in_torch")
def test_a_running_sum_does_not_keep_all_its_terms(reduce, most_inputs, calls):
    def total(x, weight):
        return sum(reduce(chunk @ weight) for chunk in x.chunk(8))

    inputs = randn(16, 4), randn(4, 4)
    torch.testing.assert_close(compiled(total)[0](*inputs), total(*inputs))
    assert max(count for count, _ in calls) == most_inputs


def test_checkpointed_layers_that_share_a_mask_are_recomputed_one_by_one(calls):
    def layer(x, mask, weight):
        return ((x * mask).sin() @ weight).cos() @ weight

    def model(x, mask, weight):
        for _ in range(4):
            x = checkpoint(layer, x, mask, weight, use_reentrant=False)
        return x.sum()

    x, mask, weight = (
        randn(2, 2, dtype=torch.float64, requires_grad=g) for g in (True, False, True)
    )
    loss = compiled(model)[0](x, mask, weight)
    calls.clear()
    gradients = [torch.autograd.grad(y, (x, weight)) for y in (loss, model(x, mask, weight))]
    torch.testing.assert_close(*gradients)
    assert max(count for _, count in calls) <= 3


def test_a_long_chain_is_searched_once(monkeypatch):
    def chain(x):
        for _ in range(100):
            x = x + 1
        return x

    visits, elements = [], regions.elements
    monkeypatch.setattr(regions, "elements", lambda node: visits.append(node) or elements(node))
    torch.testing.assert_close(compiled(chain)[0](x := randn(2)), chain(x))
    assert len(visits) < 1000


def test_a_long_chain_of_views():
    def tail(x):
        for _ in range(340):
            x = x[1:]
        return x + 1

    torch.testing.assert_close(compiled(tail)[0](x := randn(342)), tail(x))


@pytest.mark.parametrize("compare", [torch.eq, torch.ge])
def test_a_maximum_is_found_again_after_a_call_of_torch(compare):
    def model(x, weight):
        y = (x * 3.3 + 0.7) * 1.7
        peak = y.amax(1, keepdim=True)
        return torch.where(compare(y, peak), peak @ weight, torch.nan)

    torch.manual_seed(0)
    inputs = randn(32, 2, dtype=torch.bfloat16), randn(1, 2, dtype=torch.bfloat16)
    assert not compiled(model)[0](*inputs).isnan().all(1).any()
