"""Sizes that only a GPU can run: past 32-bit indices, the grid's limits and on-chip memory."""

import pytest

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.scheduler_fusions import EXACT, define, layer_norm, many_live_values, softmax

pytestmark = pytest.mark.gpu


def noise(torch, shape, dtype):
    return torch.empty(shape, dtype=dtype, device="cuda").normal_()


def same(torch, got, want):
    return got.shape == want.shape and torch.equal(got, want)


def test_over_two_billion_elements_after_a_small_call(torch):
    """One test, so that only one such input is in memory at a time."""
    x = noise(torch, (65600, 32776), torch.float16)
    x[-1, -1] = 99
    for name, (build, meaning) in EXACT.items():
        fd = define(build, DataType.Half)
        for part in (x[:64], x):
            assert same(torch, fd.execute([part])[0], meaning(part)), name
            torch.cuda.empty_cache()


def test_small_views_whose_strides_pass_two_billion(torch):
    memory = torch.zeros((1 << 31) + 4096, dtype=torch.bool, device="cuda")
    x = memory.as_strided((3, 64), ((1 << 30) + 16, 1))
    x[2, 5:9] = True
    fd = define(lambda x: [ops.bitwise_not(x), ops.sum(x, [0])], DataType.Bool, [False, True])
    for view in (x.contiguous(), x):
        inverse, counts = fd.execute([view])
        assert same(torch, inverse, ~x) and same(torch, counts, x.sum(0))


def test_a_small_input_with_a_huge_output(torch):
    fd = define(
        lambda x: ops.lt(ops.broadcast(x, [True, False]), ops.broadcast(x, [False, True])), rank=1
    )
    for size in (1024, 46344):
        x = noise(torch, (size,), torch.float32)
        assert same(torch, fd.execute([x])[0], x[None, :] < x[:, None])


def test_a_lookup_in_a_table_of_over_two_billion_elements(torch):
    table = torch.zeros((1 << 21) + 8, 1024, dtype=torch.bool, device="cuda")
    table[-1, 7] = True
    rows = torch.tensor([len(table) - 1, 0], dtype=torch.int32, device="cuda")
    with FusionDefinition() as fd:
        fd.add_output(ops.index_select(fd.from_pytorch(table), fd.from_pytorch(rows), 0))
    assert fd.execute([table, rows])[0].nonzero().tolist() == [[0, 7]]


@pytest.mark.parametrize("name", EXACT)
def test_long_thin_matrices_stay_within_the_grid(torch, name):
    build, meaning = EXACT[name]
    fd = define(build)
    for shape in [(70000, 8), (8, 70000), (9_000_001, 3), (3, 9_000_001)]:
        x = noise(torch, shape, torch.float32)
        assert same(torch, fd.execute([x])[0], meaning(x)), shape


@pytest.mark.parametrize("dtype", [DataType.Float, DataType.Double])
@pytest.mark.parametrize("kibibytes", [48, 227])
def test_rows_on_either_side_of_a_shared_memory_limit(torch, dtype, kibibytes):
    kind = torch.float32 if dtype is DataType.Float else torch.float64
    fd = define(lambda x: [softmax(x), layer_norm(x)], dtype)
    for excess in (-1, 0, 1):
        x = noise(torch, (300, (kibibytes << 10) // kind.itemsize + excess), kind)
        expected = [x.softmax(1), torch.nn.functional.layer_norm(x, x.shape[1:])]
        torch.testing.assert_close(fd.execute([x]), expected, rtol=1e-4, atol=1e-5)


def test_many_live_values(torch):
    define(many_live_values).validate([noise(torch, (16, 8192), torch.float32)])


@pytest.mark.parametrize("name", EXACT)
def test_offset_views_of_a_16_bit_type(torch, name):
    build, meaning = EXACT[name]
    fd, memory = define(build, DataType.BFloat16), noise(torch, (1 << 18,), torch.bfloat16)
    for offset, rows, columns in [(0, 128, 1024), (1, 128, 1024), (4, 128, 1024), (3, 131, 1029)]:
        x = memory[offset : offset + rows * columns].view(rows, columns)
        assert same(torch, fd.execute([x])[0], meaning(x)), offset
