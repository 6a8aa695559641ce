"""A generated product repeats its bits, and is about as accurate as torch's."""

import numpy as np
import pytest

from fuser_mlir import ops
from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.support.products import BF16, defined, operand


@pytest.mark.parametrize("shape", [(136, 264, 1024), (64, 64, 8192), (8, 264, 2048)])
@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_a_product_repeats_its_bits_and_errs_only_by_its_last_rounding(shape, dtype):
    rows, columns, terms = shape
    x, w = inputs = [operand(rows, terms, dtype=dtype), operand(columns, terms, dtype=dtype)]
    fd = defined(lambda x, w: ops.linear(x, w, library=False), inputs)
    first, second = (fd.execute(inputs)[0] for _ in range(2))
    exact = x.astype("f8") @ w.astype("f8").T
    error, least = (np.linalg.norm(y.astype("f8") - exact) for y in (first, exact.astype(dtype)))
    assert first.tobytes() == second.tobytes() and error <= 1.05 * least


def scaled(x, w):
    return ops.scaled_mm(x, ops.permute(w, [1, 0]), 1.0, 1.0)[0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_the_error_is_at_most_half_as_much_again_as_that_of_torch(dtype):
    torch = pytest.importorskip("torch")
    device, rng = "cuda" if gpu_count() else "cpu", torch.Generator().manual_seed(0)
    x, w = inputs = [
        torch.rand(rows, 2048, generator=rng).to(device, getattr(torch, dtype)) for rows in (80, 96)
    ]
    is_narrow, one = x.itemsize == 1, torch.ones((), device=device)
    fd = defined(scaled if is_narrow else lambda x, w: ops.linear(x, w, library=False), inputs)
    first, second = (fd.execute(inputs)[0] for _ in range(2))
    theirs = torch._scaled_mm(x, w.T, one, one, out_dtype=first.dtype) if is_narrow else x @ w.T
    exact = x.double() @ w.double().T
    assert torch.equal(first, second)
    assert (first - exact).norm() <= 1.5 * (theirs - exact).norm()
