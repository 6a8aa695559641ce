"""The ops in `examples/gallery` give torch's gradients, in few kernels and with little saved."""

import inspect
import math

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16

from benchmarks.gallery import GALLERY, OPS
from fuser_mlir import grad, ops
from fuser_mlir.dialects.program import CHOICE, functions
from fuser_mlir.runtime.backends.base import evaluated
from fuser_mlir.target.device import DEFAULT_DEVICE
from tests.support import attention
from tests.support.derivatives import passes_of, program_of

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = {
    "rms_norm": [(6, 64), (64,)],
    "layer_norm": [(6, 64), (64,), (64,)],
    "swiglu": [(6, 64)],
    "rope": [(2, 6, 16), (6, 8), (6, 8)],
    "cross_entropy": [(6, 50), 50],
    "linear_cross_entropy": [(6, 16), (50, 16), 50],
    "softcap_attention": [(1, 32, 8)] * 3,
}
"""A number stands for labels below it."""


@pytest.mark.parametrize("name", GALLERY)
def test_an_op_has_the_gradient_that_torch_gives_it(name):
    assert len(inspect.getsource(OPS[name].__wrapped__).splitlines()) <= 10
    torch.manual_seed(0)
    with torch.device(DEVICE):
        inputs = [
            torch.randint(n, (6,))
            if isinstance(n, int)
            else torch.randn(n).bfloat16().requires_grad_()
            for n in SHAPES[name]
        ]
    exact = [x.detach().double().requires_grad_() if x.requires_grad else x for x in inputs]
    found, expected = OPS[name](*inputs), OPS[name].__wrapped__(*exact)
    weights = torch.randn_like(found)
    found.backward(weights), expected.backward(weights.to(expected.dtype))
    gradients = ((x.grad, y.grad) for x, y in zip(inputs, exact, strict=True) if x.requires_grad)
    for got, wanted in ((found, expected), *gradients):
        assert (got - wanted).norm() < 0.01 * wanted.norm()


def schedulers_of(executor, inputs):
    module = executor.lower(
        DEFAULT_DEVICE, executor.bind(inputs, "simulator")[1], "choose-schedules"
    )
    return [f.attributes[CHOICE].data[0] for f in functions(module) if CHOICE in f.attributes]


def plan_of(function, *shapes):
    """Returns the size of each tensor that is added to save it, and each pass's schedulers."""
    arrays = [np.zeros(256, int) if isinstance(n, int) else np.zeros(n, bfloat16) for n in shapes]
    program, inputs = program_of(function, *arrays)
    passes, sizes, schedulers = passes_of(program, inputs), program.sizes(inputs), []
    for part, _ in (passes.forward.functional, passes.backward.functional):
        given = [
            np.zeros(evaluated(t.shape, sizes), t.dtype.numpy)
            if t.data.symbol is None
            else sizes[t.data.symbol]
            for t in part.signature.types
        ]
        schedulers.append(schedulers_of(part.executor_for(given), given))
    added = passes.forward.output_types[len(program.output_types) :]
    return [math.prod(evaluated(output.shape, sizes)) for output in added], *schedulers


@pytest.mark.parametrize(
    ("name", "shapes", "saved", "backward"),
    [
        ("rms_norm", [(256, 512), (512,)], [256], ["inner_outer_persistent"]),
        ("swiglu", [(256, 512)], [], ["pointwise"]),
        ("cross_entropy", [(256, 512), 512], [256] * 2, ["pointwise"]),
    ],
)
def test_only_a_rows_statistics_are_saved(name, shapes, saved, backward):
    assert plan_of(OPS[name], *shapes)[::2] == (saved, backward)


@pytest.mark.parametrize(
    ("function", "statistics"),
    [
        (OPS["softcap_attention"], 1),
        (
            lambda *qkv: attention.attention(
                *qkv, lambda s, row, key: ops.where(key <= row, s, -1e9)
            ),
            2,
        ),
    ],
)
def test_the_gradient_of_attention_is_two_chains(function, statistics):
    """With a mask of -1e9, a log-sum-exp could not hold the sum of a row that is hidden whole."""
    chain = ["chained_products"]
    expected = [2 * 256] * statistics, chain, ["reduction", *chain * 2]
    assert plan_of(function, *[(2, 256, 64)] * 3) == expected


def test_both_passes_in_one_function_are_still_chains():
    def loss(q, k, v):
        return (OPS["softcap_attention"](q, k, v) * q).sum()

    q = np.zeros((2, 256, 64), bfloat16)
    fd, inputs = grad(loss, (0, 1, 2)).definition_for(q, q, q)
    assert schedulers_of(fd.fec._executor, inputs).count("chained_products") == 3
