"""A write to a part of an input, such as a row of a cache, touches nothing else of it."""

import pytest
import torch

from fuser_mlir import FuserError
from tests.support.compiling import DEVICE, compiled, fusion_calls, left_to_torch, randn


def integers(*values):
    return torch.tensor(values, device=DEVICE)


def check(step, *inputs, **options):
    """Compares results and inputs with the CPU's, where the last of equal indices wins."""
    expected = [x.cpu().clone() for x in inputs]
    fast, report = compiled(step, **options)
    results = fast(*inputs)
    torch.testing.assert_close([results, inputs], [step(*expected), expected], check_device=False)
    return report


ROW, ROWS, REPEATS = integers(3), integers(4, 0, 2), integers(1, 4, 1)
WRITES = {
    "a row": (lambda x, i, v: x.index_copy_(1, i, v.exp()), ROW, (2, 1, 8)),
    "rows": (lambda x, i, v: x.index_copy_(1, i, v), ROWS, (2, 3, 8)),
    "repeated rows": (lambda x, i, v: x.index_copy_(1, i, v), REPEATS, (2, 3, 8)),
    "columns": (lambda x, i, v: x.index_copy_(-1, i, v), REPEATS, (2, 5, 3)),
    "very many rows": (lambda x, i, v: x.index_copy_(1, i, v), ROWS.repeat(200), (2, 600, 8)),
    "transposed": (lambda x, i, v: x.index_copy_(1, i, v.mT), ROWS, (2, 8, 3)),
    "from the end": (lambda x, i, v: x.__setitem__((slice(None), i - 5), v), REPEATS, (3, 8)),
    "two axes": (lambda x, i, v: x.__setitem__((i % 2, i), v), REPEATS, (3, 8)),
    "axes apart": (lambda x, i, v: x.__setitem__((i % 2, slice(None), i), v), ROWS, (3, 5)),
    "a grid": (lambda x, i, v: x.__setitem__((slice(None), i[:, None], i), v), ROWS, (2, 3, 3)),
    "a number": (lambda x, i, v: x.index_put_((i % 2,), v), ROW, ()),
    "elements": (lambda x, i, v: x.scatter_(2, i.expand(1, 2, 3), v), REPEATS, (2, 4, 3)),
    "added rows": (lambda x, i, v: x.index_add_(1, i, v, alpha=2), REPEATS, (2, 3, 8)),
    "added elements": (lambda x, i, v: x.scatter_add_(2, i[None, None], v), REPEATS, (1, 1, 3)),
    "accumulated": (lambda x, i, v: x.index_put_((i % 2, i), v, True), REPEATS, (8,)),
    "a slice": (lambda x, i, v: x[:, -3:].copy_(v), ROW, (2, 3, 8)),
    "every third": (lambda x, i, v: x[..., 1::3].copy_(v), ROW, (2, 5, 3)),
    "a plane": (lambda x, i, v: x[:, -2].copy_(v), ROW, (2, 8)),
    "its own rows": (lambda x, i, v: x.index_copy_(1, i, x[:, :3] * v), ROWS, (2, 3, 8)),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_a_fusion_between_the_reads_of_old_and_new_values(name):
    write, index, shape = WRITES[name]

    def step(cache, index, values):
        before = cache.sum(1)
        write(cache, index, values)
        return before + cache.amax(1)

    report = check(step, randn(2, 5, 8), index, randn(shape))
    assert left_to_torch(report) == {}
    assert not any("aten.copy_.default" in fusion.ops for fusion in report.graphs[0].fusions)


def test_each_thread_writes_although_only_the_index_tells_their_places_apart():
    places = torch.randperm(900, device=DEVICE)[:700]
    check(lambda x, i, v: x.index_copy_(0, i, v).sum(), randn(900), places, randn(700))
    check(lambda x, v: x[100:800].copy_(v).sum(), randn(900), randn(700))


def decode(cache, length, new):
    cache.index_copy_(2, length + torch.arange(1, device=length.device), new * 2)
    length += 1
    return ()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.complex64])
def test_a_cache_gains_a_row_in_one_kernel_that_moves_only_that_row(dtype):
    cache, new = randn(2, 3, 64, 16).to(dtype), randn(2, 3, 1, 16).to(dtype)
    report = check(decode, cache, integers(7)[0], new)
    assert (left_to_torch(report), fusion_calls(report.graphs[0])) == ({}, 2)
    (segment,) = report.graphs[0].fusions[0].explain().segments
    assert segment.bytes_moved == 2 * new.nbytes + 8


def test_a_strided_cache_of_any_length():
    fast, report = compiled(lambda x, i, v: x.index_copy_(0, i, v).sum(), dynamic=True)
    for length, index in ((5, ROWS), (9, integers(8, 8, 0, 1, 8))):
        cache, values = randn(6, 2 * length).T[::2], randn(len(index), 6)
        expected = cache.cpu().index_copy(0, index.cpu(), values.cpu())
        fast(cache, index, values)
        assert torch.equal(cache.cpu(), expected)
    assert (len(report.graphs), left_to_torch(report)) == (1, {})


@pytest.mark.skipif(DEVICE == "cuda", reason="on CUDA tensors it ends the use of the GPU")
@pytest.mark.parametrize("index", [5, -1])
def test_a_bad_index_is_an_error_and_overwrites_nothing(index):
    cache = randn(1, 1, 5, 4)
    old = cache.clone()
    with pytest.raises(FuserError, match=f"aten.index_copy.*{index}"):
        compiled(decode)[0](cache, integers(index)[0], randn(1, 1, 1, 4))
    assert torch.equal(cache, old)


def test_the_writes_of_many_layers_come_before_their_reads():
    def step(index, new, *caches):
        for cache in caches:
            cache.index_copy_(0, index, new)
        return [cache.index_select(0, index) * 2 for cache in caches]

    check(step, ROW, randn(1, 4), *(randn(5, 4) for _ in range(9)))


def test_a_sum_that_no_atomic_update_can_make_stays_in_torch():
    x, values = randn(5, 4, dtype=torch.bfloat16), randn(3, 4, dtype=torch.bfloat16)
    report = check(lambda x, i, v: x.index_add_(0, i, v).sum(1), x, ROWS, values)
    assert list(left_to_torch(report)) == ["aten.index_add_.default"]
