"""Schedules `relu(x @ w.T)` by hand for Hopper's tensor cores. Without a GPU it is simulated."""

import numpy as np

from fuser_mlir import DataType, FusionDefinition, LoadStoreOpType, MemoryType, ParallelType

with FusionDefinition() as fd:
    x, w = (fd.define_tensor([-1, -1], True, DataType.Half) for _ in range(2))
    product = fd.ops.linear(x, w)
    fd.add_output(out := fd.ops.cast(fd.ops.relu(product), DataType.Half))

    # 1. Each of 132 blocks takes tiles of 128 x 128 sums in turn, and walks along K by 64.
    sums = product.cache_before()  # [M, N, K], in f32
    sums.split(0, 128).split(2, 128).split(4, 64).reorder({2: 1, 4: 2})  # [M', N', K', m, n, k]
    sums.merge(0).split(0, 132).reorder({1: 0})  # [block, tile, K', m, n, k]
    sums.axis(0).parallelize(ParallelType.grid_x)

    # 2. Two warpgroups multiply 16 terms at a time. The result follows the layout of the sums.
    sums.split(5, 16).reorder({5: 3})  # [block, tile, K', 4, m, n, 16]
    sums.axis(3).parallelize(ParallelType.unroll)
    sums.use_instruction(ParallelType.wgmma)
    fd.sched.transform_like(sums, [out])
    fd.sched.parallelize_like(sums, -1, [out])
    out.axis(-1).parallelize(ParallelType.vectorize)
    sums.inline_at(2)

    for operand in (x, w):
        # 3. A tile reaches shared memory by one copy, which fills in zeros beyond the edges.
        tile = operand.cache_after(LoadStoreOpType.tma)
        tile.set_memory_type(MemoryType.shared)
        tile.split(0, 128).split(2, 64).reorder({2: 1})  # [M' or N', K', rows, k]

        # 4. The 16-byte chunks of a row are swizzled, as the instruction expects.
        tile.set_allocation_domain(tile.get_loop_domain(), True)
        tile.split(3, 8, allocation=True).swizzle(2, 3, allocation=True)

        # 5. A warp of its own keeps four steps in flight.
        tile.split(0, 132).reorder({1: 0})  # [block, tile, K', rows, k]
        for axis in (3, 4):
            tile.axis(axis).parallelize(ParallelType.tma)
        tile.inline_at(3)
        fd.sched.warp_specialize(tile, 4, 3, ParallelType.block_z)

left, right = (np.random.default_rng(n).normal(size=(n, 328)).astype("f2") for n in (200, 136))
(result,) = fd.manual_execute([left, right])
np.testing.assert_allclose(result, np.maximum(left.astype("f4") @ right.T, 0), 2e-3, 1e-3)
print("The product of", left.shape, "and", right.T.shape, "is right.")
