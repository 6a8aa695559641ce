"""Chains with many keys are split over blocks, take one query, and skip what data hides."""

from functools import partial

import numpy as np
import pytest

from fuser_mlir import ops
from tests.support.attention import attention, hide, scores_of, softmax, unchanged
from tests.support.chains import assert_close, expected_weights, qkv, run
from tests.support.plans import kernels, schedulers
from tests.support.products import defined, operand

SPLIT = "chained_products", "window"


def masked(q, k, v, visible):
    weights = expected_weights(q, k, lambda s, i, j: np.where(visible, s, -np.inf))
    return weights @ v.astype("f8")


def up_to_lengths(q, k, v, lengths, weigh=softmax):
    return attention(q, k, v, lambda s, i, j: hide(s, j < lengths), weigh)


@pytest.mark.parametrize(("keys", "static"), [(1024, True), (1100, False)])
def test_blocks_share_the_keys_of_a_few_queries(keys, static):
    (q, k, v), lengths = qkv(4, keys, 16), np.array([130, keys]).reshape(2, 1, 1)
    expected = masked(q, k, v, np.arange(keys) < lengths)
    v[0, 256:] = np.nan
    assert_close(run(up_to_lengths, [q, k, v, lengths], SPLIT, static)[0], expected)


def test_a_growing_cache_keeps_its_kernels():
    fd, found = defined(attention, qkv(4, 1100, 16), static=False), set()
    for keys in 1100, 2048:
        fd.validate(inputs := qkv(4, keys, 16))
        found.add(tuple(kernel.source for kernel in kernels(fd, inputs)))
    assert len(found) == 1


@pytest.mark.parametrize("guarded", [False, True])
def test_a_row_that_is_hidden_in_every_part_gives_what_the_formula_gives(guarded):
    function = partial(up_to_lengths, weigh=partial(softmax, guarded=guarded))
    (got,) = run(function, [*qkv(2, 1024, 8), np.array([0, 5]).reshape(2, 1, 1)], SPLIT)
    np.testing.assert_array_equal(got[0], 0 if guarded else np.nan)
    assert np.isfinite(got[1]).all()


def test_the_keys_that_fill_up_the_last_part_add_nothing():
    q, k, v = qkv(3, 1030, 8)
    (got,) = run(partial(attention, weigh=ops.sigmoid), [q, k, v + 1], SPLIT)
    scores = q.astype("f8") @ k.astype("f8").swapaxes(1, 2) * 0.75
    assert_close(got, 1 / (1 + np.exp(-scores)) @ (v + 1).astype("f8"))


@pytest.mark.parametrize("is_mask", [False, True])
def test_a_tensor_may_be_expanded_along_the_keys(is_mask):
    q, k, v = qkv(3, 1030, 8)
    per_row = np.ones((3, 1), bool) if is_mask else operand(3, 1, dtype="f4")

    def function(q, k, v, x):
        return attention(q, k, v, lambda s, i, j: hide(s, x) if is_mask else s + x)

    fd = defined(function, inputs := [q, k, v, np.broadcast_to(per_row, (2, 3, 1030))])
    assert_close(np.asarray(fd.execute(inputs)[0], "f8"), masked(q, k, v, True))
    assert schedulers(fd, inputs)[-2:] == list(SPLIT)


@pytest.mark.parametrize("stored", [(140,), (140, 1), (1, 140)])
def test_a_reshaped_bias_whose_rows_start_between_16_bytes(stored):
    def function(q, k, v, bias):
        return attention(q, k, v, lambda s, i, j: s + ops.reshape(bias, [2, 1, 70]))

    fd = defined(function, inputs := [*qkv(33, 70, 8), operand(*stored, dtype="f4")])
    fd.validate(inputs)
    assert schedulers(fd, inputs) == ["chained_products"]


def test_weights_that_are_stored_too_stay_at_most_1():
    def function(q, k, v):
        scores = scores_of(q, k, unchanged, 50.0)
        weights = ops.exp(scores - ops.max(scores, [-1], keepdim=True))
        shares = weights / ops.sum(weights, [-1], keepdim=True)
        return ops.matmul(ops.cast(shares, v.dtype), v), weights

    fd = defined(function, inputs := qkv(3, 1024, 8))
    np.testing.assert_allclose(fd.execute(inputs)[1].max(-1), 1, rtol=1e-4)
    assert "chained_products" in schedulers(fd, inputs)


def test_one_query_reads_only_up_to_its_length():
    (q, k, v), lengths = qkv(1, 1024, 16), np.array([128, 500]).reshape(2, 1, 1)
    expected = masked(q, k, v, np.arange(1024) < lengths)
    v[0, 256:] = v[1, 512:] = np.nan
    assert_close(run(up_to_lengths, [q, k, v, lengths], ("pointwise", *SPLIT))[0], expected, 4e-3)


@pytest.mark.parametrize("shows", [True, False])
def test_keys_around_those_that_a_tensor_shows_are_not_read(shows):
    q, k, v = qkv(40, 1024, 8)
    visible = np.zeros((2, 1, 1024), bool)
    visible[0, :, 120:400] = visible[1, :, 640:] = True
    visible[1, :, 900] = False
    expected = masked(q, k, v, visible)
    v[0, 512:] = v[1, :640] = np.nan

    def function(q, k, v, mask):
        pick = (lambda s: (s, -np.inf)) if shows else (lambda s: (-np.inf, s))
        return attention(q, k, v, lambda s, i, j: ops.where(mask, *pick(s)))

    (got,) = run(function, [q, k, v, visible == shows], ("reduction", "chained_products"), keys=128)
    assert_close(got, expected)


def test_each_tile_of_rows_reads_only_its_documents():
    q, k, v = (operand(8, length, 8, seed=n) for n, length in enumerate((136, 1024, 1024)))
    of_rows, of_keys = np.arange(136) // 128 * 7, np.arange(1024) // 128
    expected = masked(q, k, v, of_rows[:, None] == of_keys)
    v[:, 128:896] = np.nan

    def function(q, k, v, of_rows, of_keys):
        return attention(q, k, v, lambda s, i, j: hide(s, of_rows[:, None] == of_keys))

    fd = defined(function, inputs := [q, k, v, of_rows, of_keys])
    assert_close(np.asarray(fd.execute(inputs)[0], "f8"), expected)


def test_a_table_of_blocks_and_a_mask_of_documents_share_one_search():
    q, k, v = (operand(8, length, 8, seed=n) for n, length in enumerate((256, 1024, 1024)))
    listed, documents = np.zeros((2, 8), bool), np.arange(1024) // 200
    listed[0, :2] = listed[1, :3] = True
    visible = np.kron(listed, np.ones((128, 128), bool)) & (documents[:256, None] == documents)
    expected = masked(q, k, v, visible)
    v[:, 384:] = np.nan

    def function(q, k, v, listed, documents):
        blocks = ops.reshape(ops.expand(listed[:, None, :, None], [2, 128, 8, 128]), [256, 1024])
        visible = blocks & (documents[:256, None] == documents)
        return attention(q, k, v, lambda s, i, j: hide(s, visible))

    fd = defined(function, inputs := [q, k, v, listed, documents])
    assert_close(np.asarray(fd.execute(inputs)[0], "f8"), expected)
    assert schedulers(fd, inputs) == ["reduction", "reduction", "chained_products"]


def test_tiles_of_rows_that_are_hidden_whole_read_no_keys():
    def function(q, k, v, is_token):
        return attention(q, k, v, lambda s, i, j: hide(s, is_token[:, :, None]), ops.sigmoid)

    (q, k, v), is_token = qkv(136, 1024, 8), np.arange(136) < np.array([[0], [130]])
    scores = q.astype("f8") @ k.astype("f8").swapaxes(1, 2) * 0.75
    expected = is_token[..., None] / (1 + np.exp(-scores)) @ v.astype("f8")
    v[0] = np.nan
    fd = defined(function, inputs := [q, k, v, is_token])
    assert_close(np.asarray(fd.execute(inputs)[0], "f8"), expected, 5e-3)
