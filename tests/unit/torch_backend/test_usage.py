"""What people do around a compiled model: its storage, autograd, copies and errors."""

import copy
import pickle
import runpy
import sys
import types

import pytest
import torch

from fuser_mlir import FuserError, torch_backend
from tests.support.compiling import DEVICE, compiled, left_to_torch, randn


@pytest.mark.parametrize(
    "read", [lambda x: x.as_strided((3,), (1,), 0), lambda x: x.view(torch.int64)]
)
def test_a_copy_stays_if_its_storage_is_read(read):
    def model(x):
        return read(x.clone()) * 2, read(x[1:5].clone()) * 2

    fast, _ = compiled(model)
    for start in (0, 1):
        x = randn(8)[start : start + 6]
        torch.testing.assert_close(fast(x), model(x))


def test_a_copy_of_an_input_protects_the_gradient_from_later_writes():
    x, queue = randn(3, requires_grad=True), randn(3)
    y, before = compiled(lambda x, queue: x * queue.clone())[0](x, queue), queue.clone()
    queue += 1
    y.sum().backward()
    torch.testing.assert_close(x.grad, before)


def test_the_graph_can_be_retained_after_a_call_that_did_not():
    def loss(x):
        return (x @ x).sin().sum()

    fast, x = compiled(loss)[0], randn(2, 2, requires_grad=True)
    fast(x).backward()
    (y := fast(x)).backward(retain_graph=True)
    y.backward()
    torch.testing.assert_close(x.grad, 3 * torch.autograd.grad(loss(x), x)[0])


def test_gradients_without_storage_or_lazily_negated():
    fast, x = compiled(lambda x: x.sin())[0], randn(3, requires_grad=True)
    zero = torch._efficientzerotensor(3, device=DEVICE)  # what the gradient of `sgn` is
    for gradient in (randn(3), zero, torch._neg_view(randn(3))):
        torch.testing.assert_close(
            *(torch.autograd.grad(y, x, gradient) for y in (fast(x), x.sin()))
        )


def test_a_compiled_model_with_a_report_can_be_copied_and_pickled():
    fast, report = compiled(torch.nn.SiLU())
    y = fast(x := randn(3))
    torch.testing.assert_close(copy.deepcopy(fast)(x[0]), y[0])
    assert len(report.graphs) == 2
    loaded, loaded_report = pickle.loads(pickle.dumps((fast, report)))
    assert str(loaded_report) == str(report)
    torch.testing.assert_close(loaded(x), y)
    with pytest.raises(FuserError, match="fusion0 has no definition, since its report was pickled"):
        loaded_report.graphs[0].fusions[0].explain()


@pytest.mark.skipif(DEVICE == "cuda", reason="on CUDA tensors it ends the use of the GPU")
def test_an_error_in_a_fusion_names_the_models_line():
    def lookup(table, ids):
        return table.index_select(0, ids) * 2

    fast, table = compiled(lookup)[0], randn(3, 2)
    with pytest.raises(FuserError, match="the index 5 is out of range") as caught:
        fast(table, torch.tensor([5]))
    assert caught.value.location[:2] == (__file__, lookup.__code__.co_firstlineno + 1)
    torch.testing.assert_close(fast(table, torch.tensor([1])), table[1:2] * 2)


@torch.library.custom_op("fuser_tests::increment", mutates_args=["x"])
def increment(x: torch.Tensor) -> None:
    x += 1


def test_a_custom_op_that_writes_is_reported_by_its_name():
    def model(x):
        first, second = x * 2, x * 2
        increment(first)
        return first * second

    fast, report = compiled(model)
    torch.testing.assert_close(fast(x := randn(3)), model(x))
    assert list(left_to_torch(report)) == ["fuser_tests.increment.default"]


@pytest.mark.parametrize(
    "module, problem",
    [(None, "import of torch"), (types.SimpleNamespace(__version__="2.9.1+cpu"), "not 2.9")],
)
def test_a_missing_or_old_torch(module, problem, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", module)
    with pytest.raises(ImportError, match=f"needs PyTorch 2.11 or .*{problem}"):
        runpy.run_path(torch_backend.__file__)


def test_the_branches_of_cond_are_fused_in_both_directions():
    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x * x, lambda x: x * 3 + 1, (x,))

    fast, report = compiled(model)
    for sign in (1, -1):
        x = (sign * randn(3).abs()).requires_grad_()
        results = [(y := f(x), torch.autograd.grad(y.sum(), x)) for f in (fast, model)]
        torch.testing.assert_close(*results)
    bodies = [graph for graph in report.graphs if graph.kind == "body"]
    assert len(bodies) == 4 and all(graph.fusions for graph in bodies)
    assert left_to_torch(report) == {"cond": "it calls a body, which is compiled by itself"}


def test_a_nested_region_is_compiled_once():
    @torch.compiler.nested_compile_region
    def layer(x):
        return x * 2 + 1

    fast, report = compiled(lambda x: layer(layer(x)))
    torch.testing.assert_close(fast(x := randn(3)), 4 * x + 3)
    assert [(g.kind, len(g.fusions)) for g in report.graphs] == [("body", 1), ("inference", 0)]


def test_an_update_with_a_tensor_as_its_factor_is_one_fusion():
    def update(x, y, factor):
        x.addcmul_(y, y, value=factor)

    x, y, factor = randn(3), randn(3), randn(())
    expected = x + factor * y * y
    fast, report = compiled(update)
    fast(x, y, factor)
    torch.testing.assert_close(x, expected)
    assert not left_to_torch(report)
