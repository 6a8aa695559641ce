"""Scans, argsort and top-k."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, ops
from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.support.defining import define, integers, normal, steps

SMALL_DEVICE = None if gpu_count() else "simulator:tiny"


@pytest.mark.parametrize(
    "shape, dim, launches",
    [
        ((1,), 0, 1),
        ((70, 5), 1, 1),
        ((3, 2500), 1, 1),
        ((2, 37, 45), 1, 1),
        ((20001,), 0, 3),
        ((3001, 3), 0, 3),
    ],
)
def test_cumsum_at_any_length_and_axis(shape, dim, launches):
    x = integers(100, *shape, dtype=np.int32)
    fd = define(lambda ops, x: ops.cumsum(ops.sub(x, 50), dim), x)
    fd.validate([x], [np.cumsum(x - 50, dim, np.int32)])
    assert steps(fd, [x]) == ["scan"] * launches


def test_scans_carry_nan_on():
    x = normal(3, 50)
    x[1, 20] = np.nan
    fd = define(lambda ops, x: [ops.cummax(x, 1), ops.cummin(x, -1, -1.0), ops.cumprod(x, 0)], x)
    lowest = np.minimum(np.minimum.accumulate(x, 1), -1)
    fd.validate([x], [np.maximum.accumulate(x, 1), lowest, np.cumprod(x, 0)])


@pytest.mark.parametrize("dtype", [np.bool_, ml_dtypes.bfloat16, np.float64, np.complex64])
def test_scan_keeps_the_type_and_rounds_once(dtype):
    x = np.ones(700, dtype)
    fd = define(lambda ops, x: ops.cumsum(x, 0), x)
    (got,) = fd.execute([x])
    assert got.dtype == dtype and (got == np.arange(1, 701).astype(dtype)).all()


def test_scan_along_an_expanded_axis_and_of_nothing():
    x = np.broadcast_to(normal(3, 1), (3, 6))
    define(lambda ops, x: ops.cumsum(x, 1), x).validate([x], [np.cumsum(x, 1)])
    assert define(lambda ops, x: ops.cumsum(x, 1), normal(3, 2)).execute([normal(3, 0)])[
        0
    ].shape == (3, 0)


@pytest.mark.parametrize(
    "shape, dim, dtype",
    [
        ((1,), 0, np.int64),
        ((33, 5), 1, np.bool_),
        ((2, 300, 3), 1, np.int32),
        ((2100,), 0, np.float16),
    ],
)
def test_argsort_is_stable(shape, dim, dtype):
    x = integers(40, *shape).astype(dtype)
    fd = define(lambda ops, x: ops.argsort(x, dim), x)
    fd.validate(
        [x], [np.argsort(x, dim, kind="stable")], device=SMALL_DEVICE if x.ndim > 1 else None
    )


def test_nan_is_the_largest_value_and_zeros_are_equal():
    x = np.array([np.nan, 0.0, -np.inf, -0.0, np.inf, -np.nan, 1.0], np.float32)
    up, down = define(lambda ops, x: [ops.argsort(x, 0), ops.argsort(x, 0, True)], x).validate([x])
    assert list(up) == [2, 1, 3, 6, 4, 0, 5] and list(down) == [0, 5, 4, 6, 1, 3, 2]


def test_topk_with_a_run_time_k():
    x = normal(3, 300)
    with FusionDefinition() as fd:
        for output in fd.ops.topk(fd.from_pytorch(x), fd.define_scalar(dtype=DataType.Int)):
            fd.add_output(output)
    for k in (0, 1, 5, 200):
        order = np.argsort(-x, 1)[:, :k]
        fd.validate([x, k], [np.take_along_axis(x, order, 1), order], device=SMALL_DEVICE)
    for k, problem in ((-1, "k is negative"), (301, "k exceeds")):
        with pytest.raises(RuntimeError, match=problem):
            fd.execute([x, k])


def test_manual_schedules_cannot_hold_a_scan():
    x = normal(4)
    for build in (lambda ops, x: ops.cumsum(x, 0), lambda ops, x: ops.neg(ops.cumsum(x, 0))):
        with pytest.raises(RuntimeError, match="no manual schedule can include it"):
            define(build, x).manual_execute([x])


@pytest.mark.gpu
@pytest.mark.parametrize("shape, dim", [((3_000_001,), 0), ((300, 9001), 1), ((9001, 300), 0)])
def test_large_inputs_agree_with_torch(shape, dim):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(integers(1000, *shape)).cuda()
    fd = define(
        lambda ops, x: [ops.cumsum(x, dim), ops.argsort(x, dim), ops.topk(x, 50, dim)[0]], x
    )
    wanted = [x.cumsum(dim), x.argsort(dim=dim, stable=True), x.topk(50, dim).values]
    assert all(map(torch.equal, fd.execute([x]), wanted))


@pytest.mark.parametrize("dim", [0, -1])
def test_a_tensor_of_rank_0_is_a_line_of_one_element(dim):
    x = np.array(2.5, np.float32)
    with FusionDefinition() as fd:
        t = fd.define_tensor([])
        scans = [f(t, dim) for f in (ops.cumsum, ops.cumprod, ops.cummax, ops.cummin)]
        started = ops.cumsum(t, dim, fd.define_scalar(1.0))
        for result in (*scans, started, ops.argsort(t, dim, True), *ops.topk(t, 1, dim)):
            fd.add_output(result)
        with pytest.raises(FuserError, match="axis 1 is out of range"):
            ops.argsort(t, 1)
    fd.validate([x], [x, x, x, x, np.array(3.5), np.array(0), x, np.array(0)])
