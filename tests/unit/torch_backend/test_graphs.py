"""How graphs are divided, and all that a caller can observe of the result."""

import importlib.metadata

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from fuser_mlir import FuserError
from fuser_mlir.torch_backend import Report, backend, padding
from tests.campaigns.torch_backend import edge_programs, programs
from tests.support.compiling import DEVICE, compiled, fusion_calls, left_to_torch, randn


@pytest.mark.parametrize("seed", range(60 if DEVICE == "cuda" else 8))
def test_random_program(seed):
    programs.check(seed)


@pytest.mark.parametrize("seed", range(60 if DEVICE == "cuda" else 4))
def test_random_program_on_edge_values(seed):
    edge_programs.check(seed)


def test_the_backend_is_found_by_name():
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="fuser_mlir"):
        pytest.skip("the package is not installed")
    report, x = Report(), randn(5)
    fast = torch.compile(torch.nn.SiLU(), backend="fuser_mlir", options={"report": report})
    torch.testing.assert_close(fast(x), F.silu(x))
    assert [fusion.ops for fusion in report.graphs[0].fusions] == [("aten.silu.default",)]


@pytest.mark.parametrize(
    "settings, problem",
    [
        ({"mode": "fastest"}, "has no mode 'fastest'"),
        ({"options": {"aproximate": False}}, "no option 'aproximate': it takes approximate, "),
        ({"options": {"report": []}}, "the option report takes a Report, not"),
    ],
)
def test_bad_settings(settings, problem):
    with pytest.raises(FuserError, match=problem):
        backend(None, [], **settings)


@pytest.mark.parametrize("approximate", [True, False])
def test_approximations_can_be_turned_off(approximate):
    fast, report = compiled(torch.nn.Sigmoid(), approximate=approximate)
    fast(x := randn(8, dtype=torch.bfloat16))
    cuda = report.graphs[0].fusions[0].definition.fec.get_cuda_kernel([x])
    assert ("approx" in cuda) == approximate


def test_the_report_says_what_stayed_and_why():
    def model(x, codes):
        y = F.conv1d(x, x[..., None]).mode().values.exp()
        return y, codes.float(), x[x > 0].sin()

    x, codes = randn(4, 4), torch.ones(3, dtype=torch.uint32, device=DEVICE)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast, report = compiled(model)
        torch.testing.assert_close(fast(x, codes), model(x, codes))
    left = left_to_torch(report)
    assert left["aten.convolution.default"] == "a library call"
    assert left["aten.mode.default"] == "no rule translates it"
    assert left["aten._to_copy.default"] == "fusions have no torch.uint32"
    assert left["aten.sin.default"] == "a size depends on the data"
    line = model.__code__.co_firstlineno + 1
    assert f"1 x aten.convolution.default: a library call ({__file__}:{line})" in str(report)


@pytest.mark.usefixtures("products_in_torch")
def test_equal_layers_share_a_fusion_which_takes_later_readers_along():
    def layers(x, weight):
        sums = []
        for _ in range(3):
            hidden = (x @ weight).tanh()
            x = hidden.view(2, 3, 4).view(6, 4) @ weight
            sums.append(hidden.sum(0))
        return x, sums

    inputs = randn(6, 4), randn(4, 4)
    fast, report = compiled(layers)
    torch.testing.assert_close(fast(*inputs), layers(*inputs))
    (fusion,) = report.graphs[0].fusions
    assert (fusion.calls, fusion.ops) == (3, ("aten.tanh.default", "aten.sum.dim_IntList"))
    line = layers.__code__.co_firstlineno + 3
    assert f"test_graphs.py:{line}  " in str(fusion.explain())


@pytest.mark.usefixtures("products_in_torch")
def test_a_cheap_value_is_computed_again_and_a_costly_one_stored():
    def model(x, weight):
        wide, mean = x.float(), x.float().mean(1, keepdim=True)
        return ((wide - mean) @ weight) * wide + mean

    inputs = randn(4, 4, dtype=torch.bfloat16), randn(4, 4)
    fast, report = compiled(model)
    torch.testing.assert_close(fast(*inputs), model(*inputs))
    first, second = report.graphs[0].fusions
    assert "aten._to_copy.default" in second.ops and "aten.mean.dim" not in second.ops
    assert len(first.definition.fusion.outputs()) == 2


@torch.library.custom_op("fuser_tests::misdeclared", mutates_args=())
def misdeclared(x: torch.Tensor) -> torch.Tensor:
    """It is traced as row-major, but returns its result column-major."""
    return x.t().contiguous().t()


misdeclared.register_fake(torch.empty_like)


def test_strides_that_differ_from_the_traced_ones():
    fast, _ = compiled(lambda x: misdeclared(x) + 1)
    for x in randn(2, 3, 5):
        torch.testing.assert_close(fast(x.clone()), x + 1)


@pytest.mark.usefixtures("products_in_torch")
def test_inputs_are_overwritten_in_one_fusion_and_after_their_last_read():
    def step(weight, momentum, gradient, count):
        product = weight @ weight
        momentum.mul_(0.9).add_(gradient)
        weight.sub_(momentum, alpha=0.1)
        count.fill_(1)  # fusions have no such type
        return product

    inputs = [*(randn(4, 4) for _ in range(3)), torch.zeros(1, dtype=torch.uint32, device=DEVICE)]
    expected = [x.clone() for x in inputs]
    fast, report = compiled(step)
    for _ in range(2):
        torch.testing.assert_close([fast(*inputs), inputs], [step(*expected), expected])
    assert fusion_calls(report.graphs[0]) == 1


def test_dropout_follows_the_generator_and_its_gradient_follows_its_mask():
    fast, report = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x = torch.ones(64, 64, device=DEVICE, requires_grad=True)
    first, second = fast(x)
    (first.sum() + 2 * second.sum()).backward()
    torch.testing.assert_close(x.grad, first + 2 * second)
    torch.testing.assert_close(first.unique(), x.new_tensor([0, 1 / 0.75]))
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(1 / 16, abs=0.02)
    assert not torch.equal(fast(x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(fast(x)[0], first)
    assert list(left_to_torch(report)) == ["aten.randint.default"]


def test_a_checkpoint_drops_the_same_elements_twice():
    def block(x):
        return checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False)

    x = torch.ones(256, device=DEVICE, requires_grad=True)
    y = compiled(block)[0](x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 256
    torch.testing.assert_close(x.grad, 2 * y)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_gradient_of_a_maximum_finds_it_again(dtype):
    def peak(a, b):
        return ((a * b).exp() * a + b).amax(1)

    inputs = [randn(32, 3, dtype=dtype, requires_grad=True) for _ in range(2)]
    gradients = [torch.autograd.grad(f(*inputs).sum(), inputs) for f in (compiled(peak)[0], peak)]
    torch.testing.assert_close(*gradients, rtol=0.05, atol=0.05)


def test_comparisons_see_values_rounded_as_in_eager_mode():
    one = torch.ones(4, dtype=torch.bfloat16, device=DEVICE)
    assert compiled(lambda x: (x + 2**-10) * 3 == x * 3)[0](one).all()


@pytest.mark.usefixtures("products_in_torch")
def test_run_time_sizes_in_shapes_and_in_math():
    def model(x, weight):
        rows = (x.flatten(0, 1) @ weight).view(x.size(0), -1)
        return (rows[:, 1:] / x.size(1)).reshape(-1).sin(), torch.ones_like(x).sum((0, 1))

    fast, report = compiled(model, dynamic=True)
    for shape in ((2, 3, 4), (7, 5, 6)):
        inputs = randn(*shape), randn(shape[2], 9)
        torch.testing.assert_close(fast(*inputs), model(*inputs))
    assert len(report.graphs) == 1 and list(left_to_torch(report)) == ["aten.mm.default"]


@pytest.mark.gpu
def test_a_cuda_graph_replays_with_new_dropout_masks():
    fast, x = compiled(lambda x: F.dropout(x.exp(), 0.5))[0], randn(4096)
    fast(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = fast(x)
    replays = [graph.replay() or y.clone() for _ in range(2)]
    assert not torch.equal(*replays)
    torch.testing.assert_close(replays[1], torch.where(y == 0, 0, 2 * x.exp()))


@pytest.mark.gpu
def test_cpu_scalars_go_by_value():
    fast, _ = compiled(lambda table, ids, scale: F.embedding(ids, table) * scale)
    table = randn(3, 4)
    rows = fast(table, torch.tensor([2, 0], device="cuda"), torch.tensor(2.0))
    assert torch.equal(rows, 2 * table[[2, 0]])


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_bias_and_an_upsampling_around_a_convolution(mode):
    def model(x, weight, bias):
        return F.interpolate(F.conv2d(x, weight, bias), scale_factor=2, mode=mode).sin()

    inputs = [
        randn(*shape, dtype=torch.float64, requires_grad=True)
        for shape in ((2, 2, 3, 4), (3, 2, 2, 2), (3,))
    ]
    fast, report = compiled(model)
    torch.testing.assert_close(
        *(torch.autograd.grad(f(*inputs).sum(), inputs) for f in (fast, model))
    )
    assert "aten._unsafe_index_put.default" not in left_to_torch(report)
    assert any("aten.sum.dim_IntList" in fusion.ops for fusion in report.graphs[1].fusions)


def test_a_padded_layer_sums_its_padded_gradient(monkeypatch):
    monkeypatch.setattr(padding, "_is_profitable", lambda product: True)
    inputs = [randn(*shape, requires_grad=True) for shape in ((8, 8), (11, 8), (11,))]
    labels = torch.tensor([0, 10, -100, 3] * 2, device=DEVICE)

    def loss(*operands):
        return F.cross_entropy(F.linear(*operands), labels)

    fast, report = compiled(loss, library=False)
    torch.testing.assert_close(*(torch.autograd.grad(f(*inputs), inputs) for f in (fast, loss)))
    (fusion,) = (f for f in report.graphs[1].fusions if "aten.sum.dim_IntList" in f.ops)
    assert "!fuser.tv<[red 8, 16], f32>" in fusion.definition.to_mlir()
    assert "inner" not in " ".join(segment.scheduler for segment in fusion.explain().segments)
