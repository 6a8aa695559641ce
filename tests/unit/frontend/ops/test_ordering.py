"""Scans, argsort and top-k."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, ParallelType, ops, schedule
from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.support.defining import define, integers, normal, steps

TINY = "simulator:tiny"
SMALL_DEVICE = None if gpu_count() else TINY


LONG = ["reduction", "scan", "scan"]


@pytest.mark.parametrize(
    "shape, dim, kernels",
    [
        ((1,), 0, ["pointwise"]),
        ((70, 5), 1, ["scan"]),
        ((3, 2500), 1, ["scan"]),
        ((2, 37, 45), 1, ["scan"]),
        ((3001, 3), 0, ["scan"]),
        ((33001,), 0, LONG),
        ((2, 32768), 1, LONG),
        ((8201, 4), 0, LONG),
    ],
)
def test_cumsum_fuses_at_any_length_and_axis(shape, dim, kernels):
    x = integers(100, *shape, dtype=np.int32)
    fd = define(lambda ops, x: ops.add(ops.cumsum(ops.sub(x, 50), dim), x), x)
    fd.validate([x], [np.cumsum(x - 50, dim, np.int32) + x], device=TINY)
    assert steps(fd, [x], TINY) == kernels


@pytest.mark.parametrize("shape, dim", [((5, 260), 1), ((70, 12), 0), ((33000,), 0)])
def test_a_linear_recurrence_runs_in_either_direction(shape, dim):
    a, b = np.sign(normal(*shape)), np.round(normal(*shape) * 4)
    a[..., 3] = 0
    wanted = np.moveaxis(b.copy(), dim, 0)
    for at in reversed(range(len(wanted) - 1)):
        wanted[at] += np.take(a, at, dim) * wanted[at + 1]

    def backwards(ops, a, b):
        return ops.flip(ops.linear_recurrence(ops.flip(a, [dim]), ops.flip(b, [dim]), dim), [dim])

    (got,) = define(backwards, a, b).execute([a, b], device=TINY)
    assert (got == np.moveaxis(wanted, 0, dim)).all()


def test_the_first_factor_of_a_recurrence_does_not_count():
    a, b = np.float32([np.nan, 2, 2]), np.float32([[1, 1, 1], [0, 1, 0]])
    fd = define(lambda ops, a, b: ops.linear_recurrence(a, b, -1), a, b)
    assert fd.execute([a, b])[0].tolist() == [[1, 3, 7], [0, 1, 2]]


@pytest.mark.parametrize("length", [70, 32768])
def test_logcumsumexp_does_not_overflow(length):
    x = normal(length) * 300
    x[:2], x[-5] = -np.inf, np.inf
    fd = define(lambda ops, x: ops.logcumsumexp(x, 0), x)
    fd.validate([x], [np.logaddexp.accumulate(x)], device=TINY)


def test_scans_and_reductions_along_a_row_share_a_kernel():
    x = np.abs(normal(9, 300))

    def lorenz(ops, x):
        return ops.max(ops.cumsum(x / ops.sum(x, [1], True), 1) - ops.cumprod(x, 1), [1])

    fd = define(lorenz, x)
    fd.validate([x])
    assert steps(fd, [x]) == ["scan"]


@pytest.mark.parametrize("shape, dim", [((5, 300), 1), ((300, 8), 0), ((40000,), 0), ((1, 3), 0)])
def test_argmax_reads_once_and_gives_the_first_of_equals(shape, dim):
    x = integers(9, *shape).astype(np.float32)
    x.flat[[2, -2, -1]] = np.nan
    fd = define(lambda ops, x: [ops.argmax(x, dim), ops.argmin(x, dim)], x)
    fd.validate([x], [np.argmax(x, dim), np.argmin(x, dim)], device=TINY)
    with pytest.raises(FuserError, match="must not be empty"):
        define(lambda ops, x: ops.argmax(x, 0), normal(3)).execute([normal(0)])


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


def edgy(shape, dtype):
    """Many ties, and the ends of the type's range."""
    x = (integers(200, *shape) - 100).astype(dtype)
    if x.dtype.kind in "iu":
        x.flat[:4] = [np.iinfo(dtype).min, np.iinfo(dtype).max] * 2
    elif dtype is not np.bool_:
        x.flat[:7] = [np.nan, 0.0, -np.inf, -0.0, np.inf, -np.nan, 0.0]
    return x


def stable_order(x, dim, descending):
    ranks = np.unique(x if x.dtype.kind in "iub" else x.astype(float), return_inverse=True)[1]
    return np.argsort(ranks.reshape(x.shape) * (-1 if descending else 1), dim, kind="stable")


KEY_TYPES = [np.bool_, np.int32, np.int64, np.uint64]
KEY_TYPES += [ml_dtypes.bfloat16, np.float16, np.float32, np.float64]


@pytest.mark.parametrize("dtype", KEY_TYPES)
def test_a_sort_gives_back_the_very_values(dtype):
    x = edgy((3, 70), dtype)
    fd = define(lambda ops, x: [*ops.sort(x, 1, True), ops.sort(x, 0)[0]], x)
    values, indices, columns = fd.execute([x])
    assert (indices == stable_order(x, 1, True)).all()
    wanted = np.take_along_axis(x, indices, 1)
    assert values.dtype == dtype and str(values.tolist()) == str(wanted.tolist())
    by_column = np.take_along_axis(x, stable_order(x, 0, False), 0)
    np.testing.assert_array_equal(columns.astype(float), by_column.astype(float))


@pytest.mark.parametrize(
    "shape, dim, k, dtype",
    [
        ((2, 2500), 1, 2500, np.float32),
        ((1100, 2), 0, 1100, np.float64),
        ((3, 5000), 1, 7, np.float32),
        ((3000, 2), 0, 1, np.int64),
        ((40, 128), 1, 8, ml_dtypes.bfloat16),
        ((1500,), 0, 400, np.int32),
    ],
)
def test_lines_of_any_length_sort(shape, dim, k, dtype):
    x = edgy(shape, dtype)
    order = np.take(stable_order(x, dim, True), range(k), dim)
    wanted = np.take_along_axis(x, order, dim)
    define(lambda ops, x: ops.topk(x, k, dim), x).validate([x], [wanted, order], device=TINY)
    define(lambda ops, x: ops.topk(x, k, dim)[0], x).validate([x], [wanted], device=TINY)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    "shape, dim, k, dtype",
    [
        ((5, 4001), 1, 3, np.float32),
        ((1100, 9), 0, 6, ml_dtypes.bfloat16),
        ((9000,), 0, 1, np.float64),
        ((3, 3000), 1, 20, np.int32),
    ],
)
def test_a_few_of_many_are_sought_only_in_the_best_chunks(shape, dim, k, dtype, largest):
    x = edgy(shape, dtype)
    if x.ndim > 1 and x.dtype.kind != "i":  # lines in which ties and NaN decide among the chunks
        zeros, gaps = np.moveaxis(x, dim, -1)[1:3]
        zeros[:], zeros[500::3], gaps[:], gaps[700] = -0.0, 0.0, np.nan, np.inf
    order = np.take(stable_order(x, dim, largest), range(k), dim)
    wanted = np.take_along_axis(x, order, dim)
    fd = define(lambda ops, x: ops.topk(x, k, dim, largest), x)
    values, indices = fd.execute([x], device=TINY)
    assert (indices == order).all() and str(values.tolist()) == str(wanted.tolist())
    assert steps(fd, [x], TINY)[0] == "reduction"
    alone = define(lambda ops, x: ops.topk(x, k, dim, largest)[0], x)
    alone.validate([x], [wanted], device=TINY)


@pytest.mark.parametrize("shape, dim", [((9, 1301), 1), ((1100, 9), 0)])
def test_a_narrow_argmax_goes_by_chunks_and_still_gives_the_first_of_equals(shape, dim):
    x = edgy(shape, ml_dtypes.bfloat16)
    zeros, lowest, gaps = np.moveaxis(x, dim, -1)[-3:]
    zeros[:], zeros[500:], lowest[:], gaps[[700, 1050]] = -0.0, 0.0, -np.inf, np.nan
    fd = define(lambda ops, x: ops.argmax(ops.cast(x, DataType.Float), dim), x)
    fd.validate([x], [np.argmax(x.astype(np.float32), dim)], device=TINY)
    assert len(steps(fd, [x], TINY)) > 1


def test_a_sort_fuses_with_what_surrounds_it():
    x = normal(20, 64)

    def route(ops, x):
        weights, chosen = ops.topk(ops.exp(x - ops.max(x, [1], True)), 4)
        return ops.cumsum(weights / ops.sum(weights, [1], True), 1), chosen

    fd = define(route, x)
    fd.validate([x])
    assert steps(fd, [x]) == ["sort"]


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


def test_a_manual_schedule_cannot_hold_an_argsort():
    x = normal(4)
    with pytest.raises(RuntimeError, match="no manual schedule can include it"):
        define(lambda ops, x: ops.argsort(x, 0), x).manual_execute([x])


@pytest.mark.parametrize(
    "factors, kinds, inline_at",
    [
        ([], [], 1),
        ([4], [None, None], 2),
        ([32], [None, ParallelType.block_x], 2),
        ([3, 64], [None, ParallelType.block_x, None], 1),
        ([5, 3], [ParallelType.block_y, None, ParallelType.block_x], 1),
    ],
)
def test_a_scan_can_be_scheduled_by_hand(factors, kinds, inline_at):
    x = integers(100, 3, 500)
    with FusionDefinition() as fd:
        scanned = fd.ops.cumsum(fd.define_tensor([3, 500], True, DataType.Int), 1)
        fd.add_output(result := fd.ops.neg(scanned))
        for tensor in (scanned, result):
            for factor in factors:
                tensor.split(1, factor)
            tensor.axis(0).parallelize(ParallelType.grid_x)
            for axis, kind in enumerate(kinds, 1):
                tensor.axis(axis).parallelize(kind or ParallelType.serial)
        schedule.inline_at(result, inline_at, [scanned])
    fd.manual_validate([x], [-np.cumsum(x, 1)])


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("factors", [[], [5, 3]])
def test_a_scan_that_is_scheduled_by_hand_rounds_once(dtype, factors):
    x = np.ones(400, dtype)
    with FusionDefinition() as fd:
        source = fd.from_pytorch(x, static_sizes=True)
        for scan in (ops.cumsum, ops.cummax):
            scanned = scan(source, 0)
            fd.add_output(result := ops.set(scanned))
            for tensor in (scanned, result):
                for factor in factors:  # the second split leaves gaps within the line
                    tensor.split(-1, factor)
            schedule.inline_at(result, len(factors) // 2, [scanned])
    sums, peaks = fd.manual_execute([x])
    assert (sums == np.arange(1.0, 401).astype(dtype)).all() and (peaks == x).all()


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
