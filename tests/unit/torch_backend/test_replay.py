"""Repeated calls run from a recording, or as CUDA graphs, and give what the first call would."""

import contextlib
import copy
import functools
import operator
import re
import threading
from unittest import mock

import pytest
import torch
from torch._prims.rng_prims import run_and_save_rng_state
from torch.utils.checkpoint import checkpoint

from fuser_mlir.runtime.cuda.driver import library
from fuser_mlir.runtime.cuda.kernel_graph import KernelGraph
from fuser_mlir.torch_backend.replay.capturable import capture_obstacle
from tests.support.compiling import DEVICE, compiled, randn
from tests.support.replays import Net, interpreting

both_modes = pytest.mark.parametrize("cuda_graphs", [False, True])


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def replays(cuda_graphs):
    """Counts the launches of the kind of graph that the mode uses."""
    owner, name = (torch.cuda.CUDAGraph, "replay") if cuda_graphs else (KernelGraph, "launch")
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        yield spy


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-4)


def pair(**options):
    eager = Net()
    ours = copy.deepcopy(eager)
    return eager, ours, *compiled(ours, library=False, **options)


def step(model, parameters, *inputs):
    outputs = [model(x) for x in inputs]
    loss = sum(a.sum() + b.square().sum() for a, b in outputs)
    return outputs, torch.autograd.grad(loss, list(parameters))


@pytest.mark.skipif(DEVICE != "cpu", reason="the interpreter runs kernels on the simulator")
def test_a_recording_holds_all_that_both_passes_do():
    with interpreting():
        eager, ours, fast, _ = pair()
        for x in randn(2, 6, 32):
            assert_close(step(fast, ours.parameters(), x), step(eager, eager.parameters(), x))
    assert_close(ours.total, eager.total)


@pytest.mark.parametrize("cuda_graphs", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_each_result_stays_an_object_of_its_own_that_may_be_overwritten(cuda_graphs):
    def function(x, w):
        y = torch.conv1d(x.sin(), w).cos()
        return torch.conv1d(y, w).mT.reshape(2, -1), y.detach().exp()

    def twins(x, w):
        return (y := torch.conv1d(function(x, w)[1], w)), y.view_as(y)

    x, w = randn(2, 4, 4), randn(4, 4, 1, requires_grad=True)
    expected = torch.autograd.grad(function(x, w)[0].mul_(2).sum(), w)
    with interpreting() if DEVICE == "cpu" else contextlib.nullcontext():
        fast = compiled(function, cuda_graphs=cuda_graphs)[0]
        for _ in range(5):
            assert_close(torch.autograd.grad(fast(x, w)[0].mul_(2).sum(), w), expected)
        fast = compiled(twins, cuda_graphs=cuda_graphs)[0]
        assert all(operator.is_not(*fast(x, w.detach())) for _ in range(5))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (torch.sin, None),
        (lambda x: x.cpu(), "another device"),
        (lambda x: x[x > 0], "depends on the data"),
        (torch.linalg.inv_ex, "may wait"),
    ],
)
def test_what_cannot_be_captured_has_a_reason(function, reason):
    shapes = torch.fx.experimental.symbolic_shapes.ShapeEnv()
    with torch._subclasses.FakeTensorMode(shape_env=shapes):
        x = torch.empty(4, 4, device="meta")
        graph = torch.fx.experimental.proxy_tensor.make_fx(lambda x: function(x))(x).graph
    calls = (node for node in graph.nodes if node.op == "call_function")
    found = [why for node in calls if (why := capture_obstacle(node, x.device))]
    assert reason in found[0] if reason else not found


@pytest.mark.gpu
@both_modes
@pytest.mark.parametrize("dynamic", [False, True])
def test_results_and_gradients_stay_valid_after_later_steps(cuda_graphs, dynamic, replays):
    eager, ours, fast, report = pair(cuda_graphs=cuda_graphs, dynamic=dynamic)
    inputs = [randn(6 + 3 * (dynamic and n % 2), 32) for n in range(12)]
    expected = [step(eager, eager.parameters(), x) for x in inputs]
    assert_close([step(fast, ours.parameters(), x) for x in inputs], expected)
    assert_close(ours.total, eager.total)
    for _ in range(8):
        assert_close(step(fast, ours.parameters(), inputs[0]), expected[0])
    assert replays.call_count >= 4 and not any(graph.notes for graph in report.graphs)


@pytest.mark.gpu
@both_modes
def test_saved_values_outlive_another_forward_pass_and_a_backward_pass(cuda_graphs):
    eager, ours, fast, _ = pair(cuda_graphs=cuda_graphs)
    for count in 1, 1, 1, 1, 3, 3, 3, 1:
        inputs = randn(count, 6, 32)
        assert_close(*(step(f, m.parameters(), *inputs) for f, m in ((fast, ours), (eager, eager))))
    loss, weight = fast(inputs[0])[0].sum(), ours.layers[0].weight
    (first,) = torch.autograd.grad(loss, weight, retain_graph=True)
    step(fast, ours.parameters(), randn(6, 32))
    assert_close(torch.autograd.grad(loss, weight)[0], first)


@pytest.mark.gpu
@pytest.mark.parametrize("cuda_graphs", [True])
def test_each_of_the_layers_that_share_a_function_gets_its_graphs(cuda_graphs, replays):
    def layer(x, w):
        return torch.conv1d(torch.conv1d(x.sin(), w).cos(), w).tanh()

    weights = [torch.nn.Parameter(randn(4, 4, 1)) for _ in range(3)]
    fast = compiled(layer, cuda_graphs=cuda_graphs)[0]

    def gradients(function, x):
        return torch.autograd.grad(functools.reduce(function, weights, x).sum(), [x, *weights])

    for _ in range(8):
        replays.reset_mock()
        x = randn(2, 4, 8, requires_grad=True)
        assert_close(gradients(fast, x), gradients(layer, x))
    assert replays.call_count == 2 * len(weights)


@pytest.mark.gpu
@both_modes
def test_a_write_to_a_saved_parameter_is_noticed(cuda_graphs):
    _, ours, fast, _ = pair(cuda_graphs=cuda_graphs)
    for _ in range(4):
        step(fast, ours.parameters(), randn(6, 32))
    loss = fast(randn(6, 32))[0].sum()
    with torch.no_grad():
        ours.layers[1].weight += 1
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_a_call_without_an_example_is_not_taken_for_arithmetic_on_sizes():
    """torch gives no example to the call that saves the generator's state in a checkpoint."""
    graph = torch.fx.Graph()
    draw = graph.call_function(run_and_save_rng_state, (torch.ops.aten.rand.default, [4]))
    assert capture_obstacle(draw, torch.device("cuda")) == "it calls other code"


@pytest.mark.gpu
@both_modes
def test_a_checkpoint_draws_anew_in_each_call(cuda_graphs):
    def noisy(x):
        return (x.softmax(0) * torch.randint_like(x, 1, 9)).softmax(1)

    fast = compiled(lambda x: checkpoint(noisy, x, use_reentrant=False), cuda_graphs=cuda_graphs)[0]
    x = randn(8, 32, requires_grad=True)
    assert len({fast(x)[0, 0].item() for _ in range(6)}) == 6


@pytest.mark.gpu
@both_modes
@torch.no_grad()
def test_random_values_follow_the_seed_and_differ_from_call_to_call(cuda_graphs):
    fast, x = compiled(Net(dropout=0.5), cuda_graphs=cuda_graphs)[0], randn(6, 32)
    torch.manual_seed(0)
    first = [fast(x)[0] for _ in range(6)]
    torch.manual_seed(0)
    assert all(torch.equal(fast(x)[0], y) for y in first)
    assert not torch.equal(*first[-2:])


@pytest.mark.gpu
@both_modes
@torch.inference_mode()
def test_each_cache_is_written_where_it_lies(cuda_graphs):
    def decode(cache, at, x, w, scale):
        cache.index_copy_(0, at, (x @ w).softmax(-1))
        return (cache @ w).tanh() @ w * scale

    fast, w = compiled(decode, cuda_graphs=cuda_graphs)[0], randn(32, 32) / 6
    caches = [[torch.zeros(16, 32, device=DEVICE) for _ in "ab"] for _ in "ab"]
    for n in range(16):
        rest = torch.tensor([n], device=DEVICE), randn(1, 32), w, torch.tensor(1.0 + (n > 11))
        assert_close(fast(caches[0][n % 2], *rest), decode(caches[1][n % 2], *rest))
    assert_close(*caches)


@pytest.mark.gpu
@torch.no_grad()
def test_a_copy_to_the_host_runs_between_two_graphs():
    eager = Net()

    def function(x):
        return eager(eager(x)[1].T.cpu().flip(0).to(DEVICE))

    fast, report = compiled(function, cuda_graphs=True)
    for x in randn(6, 6, 32):
        assert_close(fast(x), function(x))
    (graph,) = report.graphs
    assert len(re.findall(r"cuda_graph\w*\(", graph.code)) == 2 and not graph.notes
    assert {left.reason for left in graph.uncaptured} == {"it involves another device"}


@pytest.mark.gpu
@both_modes
@torch.no_grad()
def test_the_caller_may_capture_a_call_or_make_it_from_other_threads(cuda_graphs):
    eager, _, fast, _ = pair(cuda_graphs=cuda_graphs)
    x, graph, results = randn(6, 32), torch.cuda.CUDAGraph(), []
    for _ in range(5):
        fast(x)
    with torch.cuda.graph(graph):
        captured = fast(x)
    x.normal_()
    graph.replay()
    assert_close(captured, eager(x))

    @torch.no_grad()
    def work(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            results.extend((x, fast(x)) for _ in range(20))

    threads = [threading.Thread(target=work, args=(x,)) for x in randn(3, 6, 32)]
    torch.cuda.synchronize()
    for method in threading.Thread.start, threading.Thread.join:
        list(map(method, threads))
    torch.cuda.synchronize()
    assert len(results) == 60
    assert_close([y for _, y in results], [eager(x) for x, _ in results])


@pytest.mark.gpu
@both_modes
def test_kernels_that_overlap_see_all_that_the_earlier_ones_wrote(cuda_graphs, replays):
    def scans(x):
        for axis in (0, 1) * 3:
            x = (x.cumsum(axis) % 5).flip(axis)
        return x

    def function(x):
        return scans(torch.searchsorted(x[0].cumsum(0), scans(x)))

    fast, _ = compiled(function, cuda_graphs=cuda_graphs)
    x = torch.empty(256, 256, dtype=torch.int64, device=DEVICE)
    name = "cuGraphAddDependencies_v2"
    with mock.patch.object(library(), name, wraps=getattr(library(), name)) as edges:
        for _ in range(200):
            assert torch.equal(fast(x.random_(5)), function(x))
    assert replays.called and edges.called == (torch.cuda.get_device_capability() >= (9, 0))
