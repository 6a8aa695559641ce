"""Where the library is ruled out, where it must be called, and what `explain` says of that."""

import numpy as np
import pytest

from fuser_mlir import FuserError, ops
from fuser_mlir.runtime.backends.simulator import SimulatorBackend
from fuser_mlir.runtime.plans.plan import LibraryCall
from fuser_mlir.runtime.plans.plan_cache import Target
from fuser_mlir.target.device import DEFAULT_DEVICE
from tests.support.defining import steps
from tests.support.libraries import Foreign
from tests.support.products import BF16, defined, narrow, operand


@pytest.mark.parametrize(
    "shapes",
    [
        [(24, 16), (16, 8)],
        [(16,), (16, 8)],
        [(24, 16), (16,)],
        [(16,), (16,)],
        [(1, 16), (16, 8)],
        [(2, 1, 16), (2, 16, 8)],
        [(16,), (2, 16, 8)],
        [(2, 3, 16), (1, 16, 1)],
    ],
)
@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_any_product_runs_without_the_library(shapes, dtype):
    inputs = [operand(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes)]
    fd = defined(lambda a, b: ops.matmul(a, b, library=False), inputs)
    fd.validate(inputs)
    assert "matmul" not in steps(fd, inputs)


def test_a_vector_gets_its_bias_before_it_is_rounded():
    inputs = [np.ones(2, BF16), np.array([[256, 1]] * 3, BF16), np.full(3, -256, BF16)]
    fd = defined(lambda *operands: ops.linear(*operands, library=False), inputs)
    assert fd.execute(inputs)[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("rows", [1, 512])
def test_arrays_without_a_library_get_a_kernel(rows):
    inputs = [operand(rows, 512, dtype=np.float32), operand(512, 512, dtype=np.float32)]
    executor = defined(ops.linear, inputs)._compiled()._executor
    for has_library in (True, False):
        target = Target(DEFAULT_DEVICE._replace(has_library=has_library), is_simulated=True)
        plan, _ = executor.plans.find_or_compile(target, executor.bind(inputs)[1])
        assert has_library or not any(isinstance(step, LibraryCall) for step in plan.steps)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 200])
def test_dlpack_arrays_are_multiplied(rows):
    torch = pytest.importorskip("torch")
    x, w = (torch.randn(n, 128, device="cuda").half() for n in (rows, 96))
    (y,) = defined(ops.linear, [x, w]).execute([Foreign(x), Foreign(w)])
    torch.testing.assert_close(torch.from_dlpack(y), x @ w.T, rtol=2e-3, atol=2e-2)


def test_the_simulator_leaves_a_large_product_to_numpy(monkeypatch):
    monkeypatch.setattr(SimulatorBackend, "max_multiplications", 64 * 64 * 64)
    small, large = ([operand(rows, 64), operand(64, 64)] for rows in (64, 72))
    fd = defined(lambda x, w: narrow(ops.relu(ops.linear(x, w))), small, static=False)
    fd.validate(large, device="simulator")
    assert steps(fd, small, "simulator") == ["warpgroup_product"]
    assert steps(fd, large, "simulator") == ["linear", "pointwise"]


@pytest.mark.parametrize("tf32", [False, True])
def test_floats_reach_the_tensor_cores_only_as_tf32(tf32):
    x, w = inputs = [np.full((64, 32), 1 + 2**-12, np.float32), np.eye(32, dtype=np.float32)]
    fd = defined(lambda x, w: ops.linear(x, w, tf32=tf32, library=False), inputs)
    np.testing.assert_array_equal(fd.execute(inputs)[0], np.ones_like(x) if tf32 else x)
    assert f"tf32={tf32}" in repr(fd)


def test_the_keywords_take_booleans():
    with pytest.raises(FuserError, match="matmul: library must be True or False, not 'no'"):
        defined(lambda x: ops.matmul(x, x, library="no"), [operand(8, 8)])


def explained(function, rows=2048, dtype=BF16):
    inputs = [np.zeros((rows, 1024), dtype), np.zeros((2048, 1024), dtype)]
    explanation = defined(function, inputs).explain(inputs, device="simulator")
    return explanation.segments[0], str(explanation)


def test_explain_gives_both_estimates_where_the_kernel_wins():
    segment, text = explained(lambda x, w: narrow(ops.relu(ops.linear(x, w))))
    assert segment.products.at_peak < segment.products.kernel < segment.products.library
    assert segment.products.at_peak == pytest.approx(2 * 2048**2 * 1024 / 1070e12, rel=0.01)
    assert "a generated kernel wins with" in text and "for the library and the other ops" in text
    assert "of the tensor cores' peak, as estimated" in text


def test_explain_gives_both_estimates_where_the_library_wins():
    segment, text = explained(ops.linear, dtype=np.float32)
    assert segment.products.library == segment.estimate < segment.products.kernel
    assert "the library wins with" in text and "of the peak for its type" in text


def test_explain_says_what_rules_the_library_out():
    _, text = explained(lambda x, w: ops.linear(x, w, library=False))
    assert "a generated kernel runs it, and the library cannot: library=False rules it out" in text
