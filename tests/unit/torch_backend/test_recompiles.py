"""Sizes that keep changing cost few compiles, and the report shows them."""

import pickle

import pytest
import torch

from fuser_mlir.torch_backend import report as reporting
from tests.support.compiling import DEVICE, compiled, randn


def scores(x):
    return (x * 0.1).float().softmax(-1).bfloat16()


def test_a_growing_softmax_takes_few_plans():
    fast, report = compiled(scores, dynamic=True)
    x = randn(1, 32, 1, 9, dtype=torch.bfloat16)
    torch.testing.assert_close(fast(x), scores(x))
    (fusion,) = report.graphs[0].fusions
    assert fusion.plans == 1 and "plans" not in str(report)
    memory = torch.empty(32 * 2048, dtype=torch.bfloat16, device=DEVICE)
    for length in range(2, 2049):
        fusion.definition.fec.get_cuda_kernel([memory[: 32 * length].view(1, 32, 1, length)])
    assert 1 < fusion.plans <= 12
    assert f"fusion0 [{fusion.plans} plans]" in str(pickle.loads(pickle.dumps(report)))


def test_no_plan_depends_on_earlier_sizes_while_torch_is_deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        fast, report = compiled(scores, dynamic=True)
        for length in (2, 3, 5, 6):
            fast(randn(4, length, dtype=torch.bfloat16))
    finally:
        torch.use_deterministic_algorithms(False)
    assert report.graphs[0].fusions[0].plans == 4


@pytest.mark.parametrize("value, is_printed", [("1", True), ("0", False)])
def test_a_variable_prints_the_report_at_exit(value, is_printed, monkeypatch, capsys):
    at_exit = []
    monkeypatch.setenv("FUSER_REPORT", value)
    monkeypatch.setattr(reporting, "atexit", type("", (), {"register": at_exit.append}))
    reporting._printed_at_exit.cache_clear()
    compiled(lambda x: x.sin())[0](randn(4))
    reporting._printed_at_exit.cache_clear()
    for function in at_exit:
        function()
    assert ("1 x fusion0: sin" in capsys.readouterr().err) == is_printed


def test_explain_names_the_module_of_an_op_without_a_line():
    fast, report = compiled(torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.GELU()).to(DEVICE))
    fast(randn(4, 8)).sum().backward()
    for graph in report.graphs:
        text = str(graph.fusions[0].explain())
        assert "model.0 (LayerNorm)" in text and "model.1 (GELU)" in text and ".py" not in text
