"""Each row is one graph, whose results must be eager's. `campaign.py` tries many more."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.support.compiling import DEVICE, left_to_torch, randn
from tests.support.conformance import compare


def given(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def floats(*shape, dtype=torch.float32):
    return randn(*shape, dtype=dtype, requires_grad=True)


def images(*shape, dtype=torch.float32):
    return randn(*shape, dtype=dtype).to(memory_format=torch.channels_last).requires_grad_()


def all_pairs(values, dtype=None):
    return [given(values, dtype)[:, None], given(values, dtype)[None]]


SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 7, 1e-30]
WHOLE = [-7, -2, -1, 1, 2, 7, -(2**31) + 1, 2**31 - 1]


def quotients(a, b):
    return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc")


def overwritten(x, mask):
    first, second = x * 2, x * 3
    first[mask], second[:, mask[0]] = 0, -1
    second[1:, ::2] = 3
    second[0] += x[1]
    return first, second


def left_a_kernel(report):
    """Beside tensors on a GPU, torch handles some numbers as tensors on the CPU."""
    return {op: why for op, why in left_to_torch(report).items() if why != "it runs on cpu"}


def row(name, function, arguments, **settings):
    return pytest.param(function, arguments, settings, id=name)


TRANSLATED = [
    row(
        "binary ops on special values",
        lambda a, b: (*quotients(a, b), a.copysign(b), a.hypot(b), a.nextafter(b)),
        lambda: all_pairs(SPECIAL),
        zeros=True,
    ),
    row(
        "ops that look for NaN",
        lambda a, b: (a.fmax(b), a.fmin(b), a.xlogy(b), a.logaddexp(b), a.isclose(b)),
        lambda: all_pairs(SPECIAL),
    ),
    row(
        "powers of special values",
        lambda x: (x**0.5, x**-0.5, x**1, x**0, x**-1, x.sgn(), x.nan_to_num(0, 9, -9)),
        lambda: [given(SPECIAL)],
        zeros=True,
    ),
    row(
        "integers",
        lambda a, b: (
            *quotients(a, b),
            a / b,
            a << b.abs() % 31,
            a >> 2,
            a**3,
            a.sign(),
            a.lcm(b % 9),
        ),
        lambda: all_pairs(WHOLE, torch.int32),
    ),
    row(
        "bools",
        lambda a, b: (a + b, a * b, a.sign(), a / b, a + 2, a > b, a.sum(dtype=torch.bool)),
        lambda: all_pairs([True, False]),
    ),
    row(
        "numbers beside 16 bits",
        lambda x, s: (x % 0.1, x.fmod(0.3), x > 0.1, x == s, x % s, x * 0.1, x.div(0.1).trunc()),
        lambda: [torch.cat([randn(60), given([0.1, 0.2, 0.3])]).bfloat16(), given(0.1)],
        exact=True,
    ),
    row(
        "activations",
        lambda x: [
            f(x * 3)
            for f in (F.elu, F.hardswish, F.leaky_relu, F.mish, F.softplus, F.softshrink, F.relu6)
        ],
        lambda: [floats(4, 9)],
    ),
    row(
        "losses",
        lambda x, y: (
            F.mse_loss(x, y),
            F.huber_loss(x, y, delta=0.5),
            F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="sum"),
        ),
        lambda: [floats(4, 9), randn(4, 9)],
    ),
    row(
        "one element of each row",
        lambda x, i: (x.max(1)[0], x.gather(1, i), x.scatter(1, i, 1.0), F.one_hot(i, 5)),
        lambda: [floats(3, 5), given([[4], [0], [2]])],
    ),
    row(
        "a loss with weights and one target",
        lambda x, target, weights: F.nll_loss(x, target, weights, reduction="sum"),
        lambda: [floats(5), given(2), randn(5)],
    ),
    row(
        "the gradient of NaN",
        lambda x, y: F.smooth_l1_loss(x, y, reduction="none", beta=0.5),
        lambda: [given([math.nan, 0.1, -3, 2]).requires_grad_(), given([0.0] * 4)],
    ),
    row(
        "weight norm",
        lambda v, g: torch._weight_norm(v, g, 0),
        lambda: [floats(3, 2, 4), floats(3, 1, 1)],
    ),
    row(
        "a dtype converts before it adds",
        lambda x: (x.sum(dtype=torch.bfloat16), x.cumsum(0, dtype=torch.int32)),
        lambda: [given([1.001, -1, 100.2, -100])],
        exact=True,
    ),
    row(
        "an identity matrix",
        lambda x: x + torch.eye(*x.shape, device=x.device),
        lambda: [randn(3, 4)],
    ),
    row("assignments", overwritten, lambda: [randn(4, 5), randn(4, 5) > 0]),
    row(
        "rank 0",
        lambda x, i: (x.sum(0), x.softmax(0), x.argmax(), x.gather(0, i), x.index_select(0, i)),
        lambda: [randn(()), given(0)],
    ),
    row(
        "no elements",
        lambda x: (x.sum(0), x.mean(0), x.all(0), x.softmax(1), F.pad(x, (1, 1, 1, 1))),
        lambda: [randn(0, 3)],
    ),
    row(
        "strides after decompositions",
        lambda x, y: (
            x.roll(1, 2),
            F.logsigmoid(x),
            y.xlogy(y.contiguous().exp()),
            y // y.contiguous().abs(),
            y.copysign(y.contiguous()).xlogy(2),
            F.pad(x, (1, 2, 0, 1), "reflect"),
            F.batch_norm(y, None, None, training=True),
        ),
        lambda: [images(2, 4, 3, 3).detach(), randn(2, 5, 3).transpose(1, 2)],
    ),
    row(
        "lists of tensors",
        lambda a, b: (
            torch._foreach_addcmul([a, b], [a, b], torch._foreach_neg([a, b]), [0.5, 2]),
            torch._foreach_maximum(torch._foreach_pow(2, [a, b]), 1),
            torch._foreach_norm([a, b], 1),
        ),
        lambda: [randn(3, 4), randn(5)],
    ),
]


@pytest.mark.parametrize(("function", "arguments", "settings"), TRANSLATED)
def test_translated(function, arguments, settings):
    torch.manual_seed(0)
    report = compare(function, arguments(), **settings)
    assert report.graphs and left_a_kernel(report) == {}


def test_python_floats_that_change_between_calls():
    torch.manual_seed(0)
    calls = [randn(3, 4), 0.3], [randn(5, 6), 0.7]
    report = compare(lambda x, s: (x / s, s / x, x.clamp(max=s), x > s), *calls, dynamic=True)
    assert left_a_kernel(report) == {}


def test_an_op_on_a_size_that_depends_on_the_data_stays_whole():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        report = compare(lambda x: F.gelu(x[x > 0]), [given([1.0, -1, 2])])
    assert set(left_to_torch(report)) == {"aten.index.Tensor", "aten.gelu.default"}


LEFT = {
    "aten.eq.Scalar": (lambda x: x == 1j, "it takes a complex number"),
    "aten._to_copy.default": (lambda x: x.abs().to(torch.uint32), "fusions have no torch.uint32"),
    "aten.select_scatter.default": (
        lambda x: x[:, ::2].select_scatter(x[0, :3], 0, 1),
        "the gaps in its result's storage matter",
    ),
    "aten.mode.default": (lambda x: x.mode(0), "no rule translates it"),
    "aten.vdot.default": (lambda x: torch.vdot(x[0], x[1]), "a library call"),
    "aten.new_empty.default": (lambda x: x.new_empty(0, 3), "it only allocates"),
    "aten.scatter_reduce.two": (
        lambda x: x.long().scatter_reduce(0, (x > 0).long(), x.long(), "mean"),
        "it takes a mean of integers",
    ),
}


@pytest.mark.parametrize("op", LEFT)
def test_left_to_torch(op):
    torch.manual_seed(0)
    function, reason = LEFT[op]
    assert left_to_torch(compare(function, [randn(4, 6)])).get(op) == reason
