"""Matrix products in fusions: their rules, their regions and their padding."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from fuser_mlir.torch_backend import padding
from fuser_mlir.torch_backend.rules import products
from tests.support.compiling import DEVICE, compiled, left_to_torch, randn

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
needs_hopper = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0), reason="needs sm_90"
)


def narrow(*shape, grad=False):
    return (randn(*shape) / shape[-1] ** 0.25).to(BF16).requires_grad_(grad)


def check(function, *inputs, tolerance=0.03, **options):
    """Compares results, strides and gradients with eager's, and returns the report."""
    fast, report = compiled(function, **options)
    got, want = fast(*inputs), function(*inputs)
    assert got.stride() == want.stride()
    sources, results = [x for x in inputs if x.requires_grad], [[got], [want]]
    gradient = torch.randn_like(want) / 4 if sources else None
    for result in results if sources else ():
        result += torch.autograd.grad(result[0], sources, gradient)
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)
    return report


def product_counts(graph):
    """Returns how many products each distinct fusion has, and its calls, if it has any."""
    counts = ((sum("mm." in op for op in fusion.ops), fusion.calls) for fusion in graph.fusions)
    return [count for count in counts if count[0]]


def is_one_generated_product(fusion):
    segment, *others = fusion.explain().segments
    return segment.scheduler.endswith("_product") and not others


RULES = {
    "mm": (torch.mm, [(24, 16), (16, 8)]),
    "transposed": (lambda a, b: (a.T @ b.T).T.sin(), [(16, 24), (8, 16)]),
    "bias": (torch.addmm, [(8,), (24, 16), (16, 8)]),
    "bmm": (lambda a, b: torch.bmm(a.exp(), b), [(2, 24, 16), (2, 16, 8)]),
    "mv": (lambda a, b: (a @ b).relu(), [(24, 16), (16,)]),
    "dot": (torch.dot, [(16,), (16,)]),
    "one row": (F.linear, [(1, 16), (8, 16), (8,)]),
    "no terms": (F.linear, [(4, 0), (8, 0), (8,)]),
    "relu": (torch._addmm_activation, [(8,), (24, 16), (16, 8)]),
}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(("dtype", "library"), [(BF16, True), (torch.float32, False)])
def test_rule(name, dtype, library):
    function, shapes = RULES[name]
    inputs = [randn(*shape, dtype=dtype) / 2 for shape in shapes]
    report = check(function, *inputs, tolerance=0.03 if library else 1e-5, library=library)
    assert left_to_torch(report) == {}


@needs_hopper
def test_sums_are_scaled_and_added_to_before_they_are_rounded():
    """The sums are 65,664, which is infinite in float16."""
    a = torch.full((2, 64, 16), 64.0, dtype=torch.float16, device=DEVICE)
    b, c = a.mT + 0.125, a.new_full((64, 64), -32768)
    fast, report = compiled(lambda *operands: torch.baddbmm(*operands, alpha=0.5))
    assert fast(c, a, b).unique().tolist() == [64] and left_to_torch(report) == {}


def test_an_addend_without_a_factor_is_ignored():
    c, a = torch.full((4,), torch.nan, device=DEVICE), randn(4, 4)
    report = check(lambda c, a: torch.addmv(c, a, a[0], beta=0, alpha=2), c, a, library=False)
    assert left_to_torch(report) == {}


@pytest.mark.parametrize("dtype", [torch.int8, BF16])
def test_what_a_contraction_cannot_take_stays_in_torch(dtype):
    a = torch.ones(2, 1, 8, dtype=dtype).expand(2, 8, 8)
    report = check(lambda a: torch.baddbmm(a, a, a, alpha=0.5), a, tolerance=0, library=False)
    assert list(left_to_torch(report)) == ["aten.baddbmm.default"]


def test_operands_of_two_types_raise_as_in_eager_mode():
    with pytest.raises(RuntimeError, match="dtype|type"):
        compiled(torch.mm, library=False)[0](narrow(8, 8), randn(8, 8))


def test_autocast():
    with torch.autocast(DEVICE, BF16):
        x, w = (randn(n, 16, requires_grad=True) for n in (24, 8))
        report = check(lambda x, w: F.linear(x, w).tanh(), x, w, tolerance=0.1)
    assert left_to_torch(report) == {}


def test_a_decision_sees_the_rounded_product():
    x, w = torch.ones(64, 16, dtype=BF16, device=DEVICE), narrow(64, 16).zero_()
    w[:, 0], w[:, 1] = 256, 1  # 257 rounds to 256
    check(lambda x, w: torch.where(F.linear(x, w) > 256, x[:, :1], 0), x, w, tolerance=0)


def test_the_setting_for_tf32_is_read_at_each_call(request):
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    x, w = torch.full((64, 32), 1 + 2**-12, device=DEVICE), torch.eye(32, device=DEVICE)
    fast, _ = compiled(torch.mm, library=False)
    for allowed in (True, False, True):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        assert products.uses_tf32() == allowed
        is_rounded = allowed and DEVICE == "cuda"
        assert torch.equal(fast(x, w), torch.ones_like(x) if is_rounded else x)


@needs_hopper
def test_integers():
    a, b = (torch.randint(-128, 128, (64, 48), dtype=torch.int8, device=DEVICE) for _ in "ab")
    assert not left_to_torch(check(lambda a, b: torch._int_mm(a, b.T) + 1, a, b, tolerance=0))


@needs_hopper
@pytest.mark.parametrize(
    "shapes", [[(), ()], [(128, 1), (1, 128)], [(128, 4), (4, 1)], [(128, 4), (4, 128)]]
)
def test_scaled_8_bit_floats(shapes):
    a, b = (randn(128, 512).to(FP8) for _ in "ab")
    left, right = (torch.rand(shape, device=DEVICE) / 8 for shape in shapes)
    left = left.T.contiguous().T if left.numel() > 128 else left
    fast, report = compiled(
        lambda a, b, *scales: torch._scaled_mm(a, b.T, *scales, out_dtype=BF16).relu()
    )

    def dequantized(x, scale):
        scale = torch.atleast_2d(scale)
        for axis, size in enumerate(x.shape):
            scale = scale.repeat_interleave(size // scale.size(axis), axis)
        return x.float() * scale

    want = (dequantized(a, left) @ dequantized(b.T, right)).relu().to(BF16)
    torch.testing.assert_close(fast(a, b, left, right), want, rtol=0.02, atol=2e-3)
    assert left_to_torch(report) == {}


@needs_hopper
def test_groups():
    x, w, ends = narrow(96, 64, grad=True), narrow(2, 64, 64, grad=True), torch.tensor([40, 96])
    report = check(
        lambda x, w, ends: torch._grouped_mm(x, w.mT, ends).tanh(), x, w, ends.int().to(DEVICE)
    )
    assert [[left.calls for left in graph.left] for graph in report.graphs] == [[], [1]]


@needs_hopper
def test_an_activation_and_its_gradient_are_epilogues():
    def layer(x, w1, b1, w2):
        return F.linear(F.gelu(F.linear(x, w1, b1)), w2)

    shapes = (64, 32), (64, 32), (64,), (32, 64)
    forward, backward = check(
        layer, *(narrow(*s, grad=True) for s in shapes), tolerance=0.06
    ).graphs
    assert (product_counts(forward), sum(a * b for a, b in product_counts(backward))) == (
        [(1, 1)] * 2,
        4,
    )
    (gradient,) = (f for f in backward.fusions if "aten.sum.dim_IntList" in f.ops)
    assert is_one_generated_product(forward.fusions[0]) and is_one_generated_product(gradient)


@needs_hopper
def test_a_gated_pair_saves_both_halves_from_one_kernel():
    inputs = (narrow(64, 32, grad=True) for _ in "xgu")
    report = check(lambda x, g, u: F.silu(F.linear(x, g)) * F.linear(x, u), *inputs, tolerance=0.06)
    (fusion,) = report.graphs[0].fusions
    assert is_one_generated_product(fusion)


def test_layers_share_their_fusions_and_no_product_is_repeated():
    def model(x, *weights):
        for q, k, out in zip(*[iter(weights)] * 3, strict=True):
            h = F.layer_norm(x, (16,))
            x = x + F.linear(F.linear(h, q).sin() * F.linear(h, k).cos(), out)
        return x

    report = check(model, narrow(8, 16), *(narrow(16, 16) / 2 for _ in range(12)), tolerance=0.06)
    assert product_counts(report.graphs[0]) == [(2, 4), (1, 3), (1, 1)]


def test_products_of_one_input_share_a_fusion():
    fast, report = compiled(lambda x, *weights: [F.linear(x, w) for w in weights])
    fast(*(narrow(8, 16) for _ in range(4)))
    assert product_counts(report.graphs[0]) == [(3, 1)]


def test_a_dequantized_weight_joins_its_product():
    codes = torch.randint(-8, 8, (32, 16), dtype=torch.int8, device=DEVICE)
    report = check(lambda x, w: F.linear(x, w.to(BF16) / 8), narrow(32, 16), codes)
    assert len(report.graphs[0].fusions) == 1


def test_products_read_their_operands_before_those_are_overwritten():
    def swap(a, b):
        first, second = a @ b, b @ a
        a.copy_(second)
        b.copy_(first)
        return first + 1

    ours = [narrow(16, 16), narrow(16, 16)]
    theirs = [x.clone() for x in ours]
    results = [compiled(swap)[0](*ours), *ours], [swap(*theirs), *theirs]
    torch.testing.assert_close(*results, rtol=0.03, atol=0.03)


def padded(function, *inputs):
    """Returns the padded graph of a function, and the shapes of its product's factors."""
    module = make_fx(function, tracing_mode="fake")(*inputs)
    padding.pad_products(module.graph)
    module.recompile()
    (product,) = (node for node in module.graph.nodes if "mm." in str(node.target))
    return module, [factor.meta["val"] for factor in product.args[-2:]]


@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True), (True, True)])
def test_padded_products_have_aligned_rows_and_the_same_result(transposed, monkeypatch):
    monkeypatch.setattr(padding, "_is_profitable", lambda product: True)
    a, b = (
        randn(columns, rows).t() if flag else randn(rows, columns)
        for (rows, columns), flag in zip([(5, 11), (11, 3)], transposed, strict=True)
    )
    module, factors = padded(lambda *x: torch.addmm(*x), bias := randn(3), a, b)
    torch.testing.assert_close(result := module(bias, a, b), a @ b + bias)
    assert result.is_contiguous() and [max(x.stride()) % 8 for x in factors] == [0, 0]


@pytest.mark.parametrize(
    ("words", "is_reduced", "columns"), [(4001, False, 4032), (131, False, 136), (4001, True, 4001)]
)
def test_logits_are_padded_only_if_they_are_stored(words, is_reduced, columns, monkeypatch):
    monkeypatch.setattr(padding, "_is_profitable", lambda product: True)

    def head(x, w):
        logits = (x @ w.permute(1, 0)).exp()
        return logits.sum(1) if is_reduced else logits

    assert padded(head, randn(2, 8), randn(words, 8))[1][1].shape == (8, columns)


@needs_hopper
def test_a_loss_stores_no_logits():
    inputs = narrow(256, 64), narrow(1001, 64), torch.randint(1001, (256,), device=DEVICE)
    report = check(lambda x, w, labels: F.cross_entropy(F.linear(x, w).float(), labels), *inputs)
    (fusion,) = report.graphs[0].fusions
    assert max(t.bytes for segment in fusion.explain().segments for t in segment.writes) <= 8 * 256


@pytest.mark.gpu
def test_a_large_odd_product_is_padded():
    x, weight = (narrow(n, 1024, grad=True) for n in (1024, 1027))
    report = check(lambda x, weight: F.linear(x, weight), x, weight, tolerance=0.06)
    ops = [op for graph in report.graphs for fusion in graph.fusions for op in fusion.ops]
    assert "aten.constant_pad_nd.default" in ops


def test_a_product_waits_for_its_low_rank_adapter():
    def adapted(x, w, down, up):
        return F.linear(x, w) + 2 * F.linear(F.linear(x, down), up)

    report = check(adapted, narrow(16, 32), narrow(32, 32), narrow(8, 32), narrow(32, 8) / 4)
    assert product_counts(report.graphs[0]) == [(1, 1), (2, 1)]


@pytest.mark.parametrize("join", [sum, torch.cat])
def test_a_fusion_holds_few_products(join):
    def branches(x, *weights):
        return join(
            [F.linear(x, w) for w in weights]
            if join is torch.cat
            else (F.linear(x, w) for w in weights)
        )

    report = check(branches, narrow(8, 8), *(narrow(8, 8) / 4 for _ in range(20)), tolerance=0.06)
    counts = product_counts(report.graphs[0])
    assert max(count for count, _ in counts) <= 6 and sum(a * b for a, b in counts) == 20


@pytest.mark.parametrize("stored", [(1, 24, 16), (2, 1, 16), (2, 24, 1), (1, 1, 1)])
@pytest.mark.parametrize("library", [True, False])
def test_an_expanded_operand(stored, library):
    a, b = narrow(*stored).expand(2, 24, 16), narrow(2, 16, 8)
    for function in (torch.bmm, lambda a, b: torch.bmm(a * 2, b).tanh()):
        check(function, a, b, library=library)


@pytest.mark.parametrize("part", ["values", "indices"])
def test_the_least_of_each_row_finds_its_place_only_if_that_is_used(part):
    x, w = (torch.randint(-4, 4, (n, 8), device=DEVICE).to(BF16) for n in (8, 24))
    (fusion,) = check(lambda x, w: getattr((x @ w.T).min(1), part), x, w).graphs[0].fusions
    assert ("arg_min" in fusion.definition.to_mlir()) == (part == "indices")
