"""Products by groups, whose offsets are data."""

import numpy as np
import pytest

from fuser_mlir import FuserError, ops
from fuser_mlir.scheduling.schedulers.warpgroup_product import WarpgroupProductScheduler
from tests.support.plans import kernels
from tests.support.products import BF16, defined, forced, narrow, operand


def by_rows(x, w, ends):
    pieces = zip([0, *ends], ends, w.astype(np.float32), strict=False)
    return np.concatenate([x[a:b].astype(np.float32) @ matrix for a, b, matrix in pieces])


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_one_plan_serves_any_offsets(dtype, static):
    x, w = operand(300, 24, dtype=dtype), operand(4, 24, 16, dtype=dtype)
    fd = defined(ops.grouped_mm, [x, w, np.zeros(4, np.int32)], static)
    for ends in ([1, 130, 130, 300], [0, 0, 0, 300], [128, 256, 299, 300], [300] * 4):
        fd.validate([x, w, np.int32(ends)], [by_rows(x, w, ends).astype(dtype)])


def test_offsets_that_fall_or_lie_outside_make_empty_groups():
    x, w, ends = operand(20, 8), operand(4, 8, 8), np.int64([-5, 9, 3, 1 << 40])
    expected = by_rows(x, w, [0, 9, 9, 20]).astype(BF16)
    defined(ops.grouped_mm, [x, w, ends]).validate([x, w, ends], [expected])


def test_a_group_does_not_see_the_nans_of_its_neighbours():
    x, y, ends = (
        operand(8, 20, dtype=np.float32),
        operand(20, 8, dtype=np.float32),
        np.int32([7, 20]),
    )
    x[:, 7], y[8] = np.nan, np.inf
    (got,) = defined(ops.grouped_mm, [x, y, ends]).execute([x, y, ends])
    np.testing.assert_allclose(got[0], x[:, :7] @ y[:7], 1e-5, 1e-6)
    assert np.isnan(got[1]).all()


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize(("rows", "terms", "columns"), [(5, 8, 1), (5, 1, 1), (0, 8, 8)])
def test_one_column_and_no_rows(rows, terms, columns, static):
    x, w, ends = operand(rows, terms), operand(2, terms, columns), [rows // 2, rows]
    inputs = [x, w, np.int32(ends)]
    fd = defined(ops.grouped_mm, inputs, static)
    fd.validate(inputs, [by_rows(x, w, ends).astype(BF16)])
    fd.validate(inputs)


def test_groups_of_columns():
    w, x, ends = operand(2, 8, 16), operand(16, 24), np.int32([5, 24])
    expected = by_rows(x.T, w.transpose(0, 2, 1), ends).T.astype(BF16)
    defined(ops.grouped_mm, [w, x, ends]).validate([w, x, ends], [expected])


def test_gated_experts_take_one_kernel_of_tile_copies():
    def experts(x, gate, up, ends):
        a, b = (ops.grouped_mm(x, ops.permute(w, [0, 2, 1]), ends) for w in (gate, up))
        return narrow(a * ops.sigmoid(a) * b)

    inputs = [
        operand(300, 72),
        operand(3, 80, 72),
        operand(3, 80, 72, seed=1),
        np.int32([9, 290, 300]),
    ]
    fd = defined(experts, inputs)
    tile = {"rows": 128, "columns": 64, "warps": 4, "stages": 2, "blocks": 2, "ping_pong": True}
    with forced(WarpgroupProductScheduler, **tile):
        fd.validate(inputs)
        names = [kernel.name for kernel in kernels(fd, inputs)]
    (product,) = (name for name in names if "contract" in name)
    assert "warpgroup" in product and "sigmoid" in product and len(names) <= 5, names


def test_bad_arguments_are_named():
    x, ends = operand(8, 8), np.int32([8])
    with pytest.raises(FuserError, match="grouped_mm: offsets must be a vector of Int32"):
        defined(ops.grouped_mm, [x, x, x])
    with pytest.raises(FuserError, match="grouped_mm: .*one matrix for each"):
        defined(ops.grouped_mm, [x, operand(2, 8, 8), ends])
