"""Random ops."""

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition
from fuser_mlir.domain.tables.philox import philox
from tests.support.defining import define, normal, steps


def test_philox_gives_the_published_words():
    words = philox(0, 0, 0, np.arange(4)).view(np.uint32)
    assert list(words) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    words = philox(-1, -1, -1, np.arange(4)).view(np.uint32)
    assert list(words) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@pytest.mark.parametrize("dtype", [DataType.BFloat16, DataType.Float, DataType.Double])
def test_distributions(dtype):
    seeded = {"rng_seed": 5 << 40, "rng_offset": 3, "dtype": dtype}
    fd = define(
        lambda ops: [
            ops.uniform(2.0, 4.0, [20000], **seeded),
            ops.normal(1.0, 2.0, [20000], **seeded),
        ]
    )
    flat, bell = (np.array(output.tolist()) for output in fd.validate([]))
    assert 2 <= flat.min() and flat.max() < 4
    np.testing.assert_allclose([flat.mean(), flat.var()], [3, 1 / 3], atol=0.02)
    np.testing.assert_allclose(
        [bell.mean(), bell.std(), np.mean(abs(bell - 1) < 2)], [1, 2, 0.683], atol=0.04
    )


def test_values_depend_on_the_position_and_not_on_the_schedule():
    def build(ops):
        flat, matrix = (ops.uniform(0, 1, s, rng_seed=1, rng_offset=2) for s in ([35 * 9], [35, 9]))
        return [flat, ops.permute(matrix, [1, 0]), ops.max(matrix, [0])]

    flat, transposed, largest = map(np.array, (x.tolist() for x in define(build).execute([])))
    np.testing.assert_array_equal(transposed.T.ravel(), flat)
    np.testing.assert_array_equal(largest, transposed.max(1))


def test_dropout_is_one_kernel_and_each_draw_is_new():
    def build(ops, x):
        kept, other = (ops.lt(ops.rand_like(x), 0.5) for _ in range(2))
        return [ops.where(kept, x, 0.0), kept, other]

    x = normal(8, 100)
    fd = define(build, x)
    (dropped, kept, other), again = fd.validate([x]), fd.execute([x])
    np.testing.assert_array_equal(dropped, x * kept)
    assert 0.4 < np.mean(kept != other) < 0.6 and 0.4 < np.mean(kept != again[1]) < 0.6
    assert steps(fd, [x]) == ["pointwise"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_nth_run_after_manual_seed_has_offset_n(device):
    torch = pytest.importorskip("torch")
    x = torch.empty(50, device=device)
    implicit = define(lambda ops, x: ops.randn_like(x), x)
    with FusionDefinition() as explicit:
        shape, (seed, offset) = explicit.from_pytorch(x).shape(), explicit.define_vector(2)
        explicit.add_output(explicit.ops.normal(0.0, 1.0, shape, rng_seed=seed, rng_offset=offset))
    for _ in range(2):
        torch.manual_seed(77)
        for n in range(3):
            assert torch.equal(implicit.execute([x])[0], explicit.execute([x, 77, n])[0])


def test_bad_arguments_are_refused():
    with pytest.raises(RuntimeError, match="uniform: needs a float type"):
        define(lambda ops: ops.uniform(0, 1, [2], dtype=DataType.Int))
    with pytest.raises(RuntimeError, match="given together"):
        define(lambda ops: ops.normal(0, 1, [2], rng_seed=1))
