"""A persistent product with a producer warp, written by hand, with faults to switch on."""

from xdsl.dialects import arith

from fuser_mlir.dialects import nv
from fuser_mlir.domain.symbolic.expr import symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.value_types import value_type
from tests.support.gpu_kernels import HandKernel

BF16, F32, TERMS, SLAB = DType.BF16, DType.F32, 64, 16 * 64


def specialized_product(columns=128, stages=3, blocks=2, ping_pong=False, fault=None):
    """Returns a kernel for out[M, N] = a[M, K] @ b[N, K].T in bf16.

    Two warpgroups share each tile of 128 rows or, with `ping_pong`, take turns at tiles of 64.
    """
    k = HandKernel(BF16, BF16, BF16, warps=12, blocks=blocks, sizes="MNK")
    (m, n, terms), rows = map(symbol, "MNK"), 64 if ping_pong else 128
    a_map = k.tensor_map(k.buffers[0], [terms, m], [1, terms], [TERMS, rows], 128)
    b_map = k.tensor_map(k.buffers[1], [terms, n], [1, terms], [TERMS, columns], 128)
    out_map = k.tensor_map(k.buffers[2], [n, m], [1, n], [64, 16], 128)
    full, empty = k.shared(DType.I64, stages), k.shared(DType.I64, stages)
    a, b = k.shared(BF16, stages * rows * TERMS), k.shared(BF16, stages * columns * TERMS)
    slabs = k.shared(BF16, 8 * 2 * SLAB)
    readers = (4 if ping_pong else 8) + {"too many arrivals": 1, "too few arrivals": -1}.get(
        fault, 0
    )
    k.op(nv.MBarrierInitOp, full, stages, 1)
    k.op(nv.MBarrierInitOp, empty, stages, readers)
    if fault != "no barrier after the init":
        k.barrier()
    across, steps = (k.sizes[1] + (columns - 1)) // columns, (k.sizes[2] + (TERMS - 1)) // TERMS
    tiles = (k.sizes[0] + (rows - 1)) // rows * across
    turns, group = (tiles - k.block + (blocks - 1)) // blocks, k.warp // 4

    def origin(turn):
        tile = turn * blocks + k.block
        return tile // across * rows, tile % across * columns

    def produce(turn, step):
        (top, left), count = origin(turn), turn * steps + step
        slot, parity = count % stages, count // stages % 2
        if fault != "no wait for an empty slot":
            k.op(nv.MBarrierWaitParityOp, empty, slot, parity ^ int(fault != "producer's phase"))
        if fault == "arrival before the loads":
            k.op(nv.MBarrierArriveOp, full, slot)
        k.op(nv.TileLoadOp, a_map, a, slot * (rows * TERMS), full, slot, step * TERMS, top)
        k.op(nv.TileLoadOp, b_map, b, slot * (columns * TERMS), full, slot, step * TERMS, left)
        if fault != "arrival before the loads":
            k.op(nv.MBarrierArriveOp, full, slot)

    def release(count):
        with k.when(k.lane.equals(0)):
            k.op(nv.MBarrierArriveOp, empty, count % stages)

    def multiply(sums, count, step):
        slot, parity = count % stages, count // stages % 2
        if fault != "no wait for a full slot":
            k.op(nv.MBarrierWaitParityOp, full, slot, parity ^ int(fault == "consumer's phase"))
        if fault != "no wgmma fence":
            k.op(nv.WgmmaFenceOp, sums)
        with k.loop(0, 4, unroll=True) as part:
            first = slot * (rows * 8) + (0 if ping_pong else group * (64 * 8))
            left = k.descriptor(a, first + part * 2, 16, 1024, 128)
            right = k.descriptor(b, slot * (columns * 8) + part * 2, 16, 1024, 128)
            form = {"columns": columns, "left_type": "bf16", "right_type": "bf16"}
            k.op(nv.WgmmaOp, sums, 0, step + part > 0, right, left, **form)
        k.op(nv.WgmmaCommitOp)
        k.op(nv.WgmmaWaitOp, pending=2 if fault == "early release" else 1)
        with k.when(step > 0):
            release(count - 1)

    def store(sums, top, left, panel, count):
        slab = (k.warp * 2 + count % 2) * SLAB
        if fault != "no wait for the store":
            with k.when(k.lane.equals(0)):
                k.op(nv.BulkStoreWaitOp, pending=2 if fault == "too many pending stores" else 1)
        if fault != "no barrier after the store's wait":
            k.op(nv.WarpBarrierOp)
        with k.loop(0, 16, unroll=True) as pair:
            values = k.load(sums, panel * 32 + pair * 2, lanes=2)
            rounded = k.builder.op(arith.TruncFOp, values, result=value_type(BF16, 2))
            at = (pair % 2 * 8 + k.row) * 64 + (pair // 2 ^ k.row) * 8 + k.quad * 2
            k.store(rounded, slabs, slab + at)
        if fault != "no proxy fence":
            k.op(nv.ProxyFenceOp)
        if fault != "no barrier before the store":
            k.op(nv.WarpBarrierOp)
        with k.when(k.lane.equals(0)):
            k.op(nv.TileStoreOp, out_map, slabs, slab, left + panel * 64, top + k.warp % 4 * 16)

    def consume(turn):
        (top, left), sums = origin(turn), k.registers(F32, columns // 2)
        if ping_pong and fault != "no turns":
            k.op(nv.NamedBarrierOp, group + 1, threads=256)
        with k.loop(0, steps) as step:
            multiply(sums, turn * steps + step, step)
        if ping_pong and fault not in ("no turns", "turn not passed on"):
            k.op(nv.NamedArriveOp, 2 - group, threads=256)
        if fault != "no wait for the sums":
            k.op(nv.WgmmaWaitOp, sums, pending=0)
        release(turn * steps + steps - 1)
        with k.loop(0, columns // 64, unroll=True) as panel:
            count = (turn // 2 if ping_pong else turn) * (columns // 64) + panel
            store(sums, top if ping_pong else top + group * 64, left, panel, count)

    with k.when(group.equals(2)):
        k.op(nv.SetRegistersOp, count=40)
        with k.when(k.thread.equals(256)), k.loop(0, turns) as turn, k.loop(0, steps) as step:
            produce(turn, step)
    with k.otherwise():
        k.op(nv.SetRegistersOp, count=240 if fault == "too many registers" else 232, grow=True)
        if ping_pong and fault != "no turns":
            with k.when(group.equals(1)):
                k.op(nv.NamedArriveOp, 1, threads=256)
        with k.loop(group if ping_pong else 0, turns, 1 + ping_pong) as turn:
            consume(turn)
        if fault != "no wait at the end":
            with k.when(k.lane.equals(0)):
                k.op(nv.BulkStoreWaitOp)
    return k.finish()
