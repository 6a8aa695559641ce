"""Bulk loops over tiles get tensor maps, or a refusal with the rule that they break."""

import numpy as np
import pytest

from fuser_mlir import FusionDefinition, LoadStoreOpType, MemoryType, ParallelType, ScheduleError
from tests.support.paths import ROOT
from tests.support.plans import kernels

P = ParallelType


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def negated(x, rows, columns, lay_out=lambda tile: None, depth=1):
    """Each block walks along a row of tiles, which it loads and stores in bulk."""
    with FusionDefinition() as fd:
        source = fd.from_pytorch(x)
        fd.add_output(out := fd.ops.neg(source))
        loaded, staged = (f(LoadStoreOpType.tma) for f in (source.cache_after, out.cache_before))
        for tensor in (loaded, staged, out):
            tensor.split(0, rows).split(2, columns).reorder({2: 1}).axis(0).parallelize(P.grid_x)
            for position, kind in ((2, P.block_y), (3, P.serial)):
                tensor.axis(position).parallelize(kind if tensor is staged else P.tma)
        for tile in (staged, loaded):
            tile.set_memory_type(MemoryType.shared)
            tile.set_allocation_domain(tile.get_loop_domain(), True)
            lay_out(tile)
            tile.inline_at(2)
            tile.circular_buffer(depth)
    return fd


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("columns", [8, 16, 32])
def test_swizzled_tiles_in_rings(columns, depth):
    def lay_out(tile):
        tile.split(3, 4, allocation=True).split(2, 32 // columns, allocation=True)
        tile.swizzle(2, 4, allocation=True)

    fd = negated(x := normal(37, 140), 16, columns, lay_out, depth)
    np.testing.assert_array_equal(fd.execute([x])[0], -x)
    maps = kernels(fd, [x])[0].tensor_maps
    assert {(m.swizzle, m.is_stored) for m in maps} == {(4 * columns, False), (4 * columns, True)}


def in_halves(tile):
    tile.split(3, 16, allocation=True).reorder({3: 2}, allocation=True)


def by_element(tile):
    tile.swizzle(2, 3, allocation=True)


@pytest.mark.parametrize(
    ("x", "tile", "rule"),
    [
        (normal(8, 600), (4, 512), "at most 256 elements, not 512"),
        (normal(8, 64), (16, 6), "a multiple of 16 bytes, not 24"),
        (normal(8, 66), (4, 32), "rows must start at multiples of 16 bytes"),
        (normal(513)[1:].reshape(8, 64), (4, 32), "the tensor must start at a multiple of 16"),
        (normal(64, 8).T, (4, 32), "the same innermost axis"),
        (normal(8, 64), (8, 32, by_element), "the allocation domain has another swizzle"),
        (normal(8, 64), (4, 32, in_halves), "one stride in shared memory"),
    ],
)
def test_refusals(x, tile, rule):
    with pytest.raises(ScheduleError, match=f"%t.*: axes Bulk:i.*: .*{rule}"):
        negated(x, *tile).execute([x])


def test_tf32_operands_are_rounded_and_not_truncated():
    text = (ROOT / "tests/filecheck/lowering/passes/products.mlir").read_text()
    in_registers = "\n".join(line for line in text.splitlines() if "%left" not in line)
    almost_two = np.float32(2 - 2.0**-12)
    inputs = [np.full((rows, 96), almost_two) for rows in (128, 16)]
    for source in (text, in_registers):
        (result,) = FusionDefinition.from_mlir(source).execute(inputs)
        np.testing.assert_array_equal(result, -4 * 96)


@pytest.mark.gpu
def test_maps_follow_their_tensors_and_a_captured_launch_keeps_its_own(torch):
    first, second = torch.randn(2, 37, 140, device="cuda")
    fd = negated(first, 16, 32)
    for x in (first, second, first):
        assert torch.equal(fd.execute([x])[0], -x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        (captured,) = fd.execute([second])
    fd.execute([first])
    second.mul_(2)
    graph.replay()
    assert torch.equal(captured, -second)
