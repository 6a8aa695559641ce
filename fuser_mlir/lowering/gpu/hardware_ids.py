"""Reads the index of a thread, a block or a cluster from the hardware's registers."""

from xdsl.dialects import arith, gpu
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, ParallelType
from fuser_mlir.domain.symbolic.expr import ONE
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.gpu.index_math import INDEX, IndexMath
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.passes.sweep_direction import BACKWARDS
from fuser_mlir.target.device import WARP


def hardware_id(
    kind: ParallelType, kernel: Kernel, entry: Builder, math: IndexMath, by_warpgroup: bool
) -> SSAValue:
    cluster = kernel.geometry.get(ParallelType.CLUSTER, ONE)
    if kind is ParallelType.CLUSTER:  # the remainder changes nothing, but tells NVRTC the range
        rank = entry.add(nv.ClusterRankOp.of((), [INDEX])).result
        return entry.op(arith.RemUIOp, rank, math.value(cluster))
    dimension = gpu.DimensionAttr(gpu.DimensionEnum(loop.HARDWARE_IDS[kind].text[-1]))
    id_op = gpu.ThreadIdOp if kind in THREAD_TYPES else gpu.BlockIdOp
    value = entry.op(id_op, result=INDEX, dimension=dimension)
    if (
        kind is ParallelType.TIDZ
        and by_warpgroup
        and kernel.threads == WARP * kernel.geometry[kind]
    ):
        # The shuffle tells ptxas that a warp agrees, so what derives from it is computed only once.
        narrow = entry.op(arith.IndexCastOp, value, result=i32)
        agreed = entry.add(nv.ShuffleFromOp.of([narrow, entry.constant(0, DType.I32)], [i32]))
        value = entry.op(arith.IndexCastOp, agreed.result, result=INDEX)
    if kind is ParallelType.BIDX and cluster != 1:  # clusters lie along x
        value = entry.op(arith.DivUIOp, value, math.value(cluster))
    if kind is ParallelType.BIDX and BACKWARDS in kernel.function.attributes:
        value = entry.op(arith.SubiOp, math.value(kernel.geometry[kind] - 1), value)
    return value
