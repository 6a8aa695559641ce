"""Gives the ops that need strands their actions. That of an op which may wait is a coroutine."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xdsl.dialects import gpu
from xdsl.ir import Operation

from fuser_mlir.dialects import nv
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel
from fuser_mlir.simulator import async_copies, barriers, mbarriers, tensor_cores

_ACTIONS: dict[type[Operation], Callable[..., Any]] = {
    nv.MBarrierInitOp: mbarriers.initialize,
    nv.MBarrierArriveOp: mbarriers.arrive,
    nv.MBarrierWaitOp: mbarriers.wait_and_flip,
    nv.MBarrierWaitParityOp: mbarriers.wait_for_parity,
    nv.WarpBarrierOp: barriers.warp_barrier,
    nv.BulkLoadOp: async_copies.bulk_load,
    nv.BulkStoreOp: async_copies.bulk_store,
    nv.TileLoadOp: async_copies.tile_load,
    nv.TileStoreOp: async_copies.tile_store,
    nv.AsyncCommitOp: async_copies.commit_copies,
    nv.ProxyFenceOp: async_copies.proxy_fence,
    nv.WgmmaFenceOp: tensor_cores.fence,
    nv.WgmmaCommitOp: tensor_cores.commit,
}
_BARRIERS: dict[type[Operation], Callable[..., Any]] = {
    gpu.BarrierOp: barriers.block_barrier,
    nv.ClusterWaitOp: barriers.cluster_wait,
    nv.GridBarrierOp: barriers.grid_barrier,
}
ROLE_OPS = (nv.MBarrierWaitParityOp, nv.NamedBarrierOp, nv.NamedArriveOp, nv.SetRegistersOp)
"""In a kernel with any of these, warpgroups may have roles of their own."""
_WAITS = (nv.BulkStoreWaitOp, nv.AsyncWaitOp, nv.WgmmaWaitOp)
ASYNCHRONOUS_OPS = (*_ACTIONS, *ROLE_OPS, *_WAITS, nv.AsyncCopyOp, nv.WgmmaOp)
"""A kernel with any of these runs in strands."""


def strand_action(op: Operation, kernel: GpuKernel) -> Callable[..., Any] | None:
    match op:
        case nv.NamedBarrierOp() | nv.NamedArriveOp():
            waits = isinstance(op, nv.NamedBarrierOp)
            return partial(barriers.named_barrier, op.threads.data, waits)
        case nv.SetRegistersOp():
            grows = op.grow is not None
            return partial(barriers.set_registers, op.count.data, grows, kernel.resident_blocks)
        case nv.ClusterArriveOp():
            return partial(barriers.cluster_arrive, op.relaxed is not None)
        case nv.BulkStoreWaitOp():
            return partial(async_copies.wait_for_stores, op.pending.data if op.pending else 0)
        case nv.AsyncCopyOp():
            return partial(async_copies.async_copy, op.count.data)
        case nv.AsyncWaitOp():
            return partial(async_copies.wait_for_copies, op.pending.data)
        case nv.WgmmaOp():
            return partial(tensor_cores.wgmma, op)
        case nv.WgmmaWaitOp():
            return partial(tensor_cores.wait, op.pending.data)
    return _ACTIONS.get(type(op)) or _BARRIERS.get(type(op))
