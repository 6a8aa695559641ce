"""In the graphs that torch traces, a `jit` function is one op with a gradient."""

import gc
import sys
import time
import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from fuser_mlir import FuserError, jit

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SETTINGS = {"gain": 2.0}
LARGEST = jit(lambda x: x.max(0, keepdim=True))


@pytest.fixture(autouse=True)
def _compile_anew():
    torch.compiler.reset()


def leaf(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def normalized(x, w, eps=1e-3):
    return x[:, 1:] * ((x * x).mean(-1, keepdim=True) + eps).rsqrt() * w


def assert_same(found, expected, inputs):
    weights = torch.randn_like(expected)
    pair = [torch.autograd.grad(y, inputs, weights) for y in (found, expected)]
    torch.testing.assert_close((found, pair[0]), (expected, pair[1]))


def test_opcheck():
    torch.library.opcheck(
        *jit(normalized).torch_op_for(leaf(5, 3).T.detach().requires_grad_(), leaf(4), 0.5)
    )


@pytest.mark.parametrize(
    "backend", ["eager", "fuser_mlir", pytest.param("inductor", marks=pytest.mark.gpu)]
)
def test_a_full_graph_with_changing_sizes(backend):
    op = jit(normalized)
    fast = torch.compile(
        lambda x, w: op(x.sin(), w, eps=0.1).cos(), backend=backend, fullgraph=True
    )
    for rows, columns in ((3, 5), (4, 7)):
        x, w = leaf(rows, columns), leaf(columns - 1)
        assert_same(fast(x, w), normalized(x.sin(), w, 0.1).cos(), (x, w))


def test_a_branch_on_a_size_is_guarded():
    op = jit(lambda x: x * 2 if x.shape[0] > 4 else x * 3)
    fast = torch.compile(lambda x: op(x), backend="aot_eager", fullgraph=True, dynamic=True)
    assert [fast(torch.ones(n, device=DEVICE))[0].item() for n in (3, 5, 4)] == [3, 2, 3]


class Layer(torch.nn.Module):
    power = 2

    @jit
    def step(self, parts, total):
        total += parts["x"]
        return {"y": [parts["x"] ** self.power * SETTINGS["gain"]], "rank": total.ndim}

    def forward(self, x, total):
        result = self.step({"x": x}, total=total)
        return LARGEST(result["y"][0]).values + result["rank"]


def test_containers_writes_and_captured_state(monkeypatch):
    layer, x, total = Layer(), torch.full((2,), 3.0, device=DEVICE), torch.zeros(2, device=DEVICE)
    fast = torch.compile(layer, backend="aot_eager", fullgraph=True)
    results = [fast(x, total)[0].item()]
    monkeypatch.setitem(sys.modules, "imported_meanwhile", sys)
    with torch.compiler.set_stance("fail_on_recompile"):
        results.append(fast(x, total)[0].item())
    monkeypatch.setitem(SETTINGS, "gain", 1.0)
    results.append(fast(x, total)[0].item())
    layer.power = 3
    results.append(fast(x, total)[0].item())
    assert (results, total.tolist()) == ([19, 19, 10, 28], [12, 12])


def test_what_cannot_be_watched_is_not_frozen():
    op = jit(lambda x: x + time.time())
    with pytest.raises((FuserError, RuntimeError), match="cannot be watched"):
        torch.compile(lambda x: op(x), backend="eager")(leaf(2))


def test_make_fx_sees_the_op():
    from torch.fx.experimental.proxy_tensor import make_fx

    op, x = jit(lambda x: x * 3), leaf(4).detach()
    op(x), op(x)
    torch.testing.assert_close(make_fx(lambda x: op(x))(x)(x + 1), (x + 1) * 3)


def test_random_calls_are_neither_merged_nor_drawn_again():
    noisy = jit(lambda x: torch.rand_like(x) * x)

    def both(x):
        return checkpoint(lambda x: noisy(x).square(), x, use_reentrant=False), noisy(x), noisy(x)

    squares, first, second = torch.compile(both, backend="aot_eager", fullgraph=True)(x := leaf(8))
    assert not torch.equal(first, second)
    torch.testing.assert_close(torch.autograd.grad(squares.sum(), x)[0], 2 * squares / x)


def test_a_compiled_graph_keeps_no_layer_alive():
    layer, x = Layer(), torch.ones(2, device=DEVICE)
    torch.compile(layer, backend="eager", fullgraph=True)(x, x.clone())
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def test_an_unused_output_adds_nothing_to_a_gradient():
    op, arguments = jit(lambda x: (x * 2, (x * 0).sqrt())).torch_op_for(x := leaf(2))
    assert torch.autograd.grad(op(*arguments)[0].sum(), x)[0].tolist() == [2, 2]
