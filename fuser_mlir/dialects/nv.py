"""The `nv` dialect has what NVIDIA GPUs offer and xDSL's `gpu` dialect lacks."""

from typing import ClassVar

from xdsl.dialects.builtin import IndexType, MemRefType, UnitAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from fuser_mlir.dialects.syntax.attributes import Int, Site, Word
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp


@irdl_op_definition
class IntrinsicOp(KeywordOp):
    """Calls a pure function that `arith` and `math` lack, such as `ex2_approx`."""

    name = "nv.intrinsic"

    function = prop_def(Word)
    arguments = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())
    LEAD: ClassVar = "function"


@irdl_op_definition
class ShuffleOp(KeywordOp):
    """Reads the value of the lane `(lane & keep) ^ flip` of the warp. All 32 lanes take part."""

    name = "nv.shuffle"

    value = operand_def()
    keep = prop_def(Int)
    flip = prop_def(Int)
    result = result_def()


@irdl_op_definition
class ShuffleFromOp(KeywordOp):
    """Gives the value that a lane of the warp holds, modulo 32. All 32 lanes take part."""

    name = "nv.shuffle_from"

    value = operand_def()
    lane = operand_def()
    result = result_def()


@irdl_op_definition
class SharedOp(KeywordOp):
    """Places a buffer at a byte offset in the block's dynamic shared memory."""

    name = "nv.shared"

    offset = prop_def(Int)
    buffer = result_def(MemRefType)


@irdl_op_definition
class ForgetOp(KeywordOp):
    """This optimization barrier hides from NVRTC that a register buffer is unchanged."""

    name = "nv.forget"

    buffer = operand_def(MemRefType)


@irdl_op_definition
class CheckedIndexOp(KeywordOp):
    """Checks an index from the user's data.

    With `wrap`, a negative one counts from the end.

    One that is out of range gives 0, and makes the kernel fail with an error about `site`.
    """

    name = "nv.checked_index"

    value = operand_def()
    extent = operand_def(IndexType)
    wrap = opt_prop_def(UnitAttr)
    site = opt_prop_def(Site)
    result = result_def(IndexType)


@irdl_op_definition
class ClusterRankOp(KeywordOp):
    """Gives the block's rank in its cluster."""

    name = "nv.cluster_rank"

    result = result_def(IndexType)
    traits = traits_def(Pure())


@irdl_op_definition
class ClusterArriveOp(KeywordOp):
    """Does the first half of a cluster barrier. Unless `relaxed`, it publishes earlier writes."""

    name = "nv.cluster_arrive"

    relaxed = opt_prop_def(UnitAttr)


@irdl_op_definition
class ClusterWaitOp(KeywordOp):
    """Waits until every thread of the cluster has arrived."""

    name = "nv.cluster_wait"


@irdl_op_definition
class RemoteStoreOp(KeywordOp):
    """Writes to the shared memory of the block with a given rank in the cluster."""

    name = "nv.remote_store"

    value = operand_def()
    buffer = operand_def(MemRefType)
    index = operand_def(IndexType)
    rank = operand_def(IndexType)


@irdl_op_definition
class GridBarrierOp(KeywordOp):
    """Synchronizes all the threads of the grid. It makes the launch cooperative."""

    name = "nv.grid_barrier"


@irdl_op_definition
class MBarrierInitOp(KeywordOp):
    """Readies `count` mbarriers, each for so many arrivals. A block barrier must follow."""

    name = "nv.mbarrier_init"

    barriers = operand_def(MemRefType)
    count = operand_def()
    arrivals = operand_def()


@irdl_op_definition
class MBarrierArriveOp(KeywordOp):
    """Says that this thread starts no more copies in the barrier's current phase."""

    name = "nv.mbarrier_arrive"

    barriers = operand_def(MemRefType)
    slot = operand_def()


@irdl_op_definition
class MBarrierWaitOp(KeywordOp):
    """Waits for the end of the phase that the slot's bit in `phases` names, and flips the bit."""

    name = "nv.mbarrier_wait"

    barriers = operand_def(MemRefType)
    slot = operand_def()
    phases = operand_def(MemRefType)


@irdl_op_definition
class BulkLoadOp(KeywordOp):
    """Starts a copy of `count` elements to shared memory, which prolongs an mbarrier's phase."""

    name = "nv.bulk_load"

    source = operand_def(MemRefType)
    source_index = operand_def()
    target = operand_def(MemRefType)
    target_index = operand_def()
    count = operand_def()
    barriers = operand_def(MemRefType)
    slot = operand_def()


@irdl_op_definition
class BulkStoreOp(KeywordOp):
    """Starts a copy of `count` elements from shared to global memory."""

    name = "nv.bulk_store"

    source = operand_def(MemRefType)
    source_index = operand_def()
    target = operand_def(MemRefType)
    target_index = operand_def()
    count = operand_def()


@irdl_op_definition
class BulkStoreWaitOp(KeywordOp):
    """Waits until this thread's bulk stores have read their shared memory."""

    name = "nv.bulk_store_wait"


@irdl_op_definition
class ProxyFenceOp(KeywordOp):
    """Makes this thread's writes to shared memory visible to later bulk stores."""

    name = "nv.proxy_fence"


class AtomicOp(KeywordOp):
    """Combines a value with an element in global memory, which other threads may do too."""

    value = operand_def()
    buffer = operand_def(MemRefType)
    index = operand_def()


@irdl_op_definition
class AtomicAddOp(AtomicOp):
    name = "nv.atomic_add"


@irdl_op_definition
class AtomicMaxOp(AtomicOp):
    name = "nv.atomic_max"


@irdl_op_definition
class AtomicMinOp(AtomicOp):
    name = "nv.atomic_min"


@irdl_op_definition
class AtomicMulOp(AtomicOp):
    name = "nv.atomic_mul"


ATOMIC_OPS = {"add": AtomicAddOp, "mul": AtomicMulOp, "max": AtomicMaxOp, "min": AtomicMinOp}

NV = Dialect(
    "nv",
    [
        IntrinsicOp,
        ShuffleOp,
        ShuffleFromOp,
        SharedOp,
        ForgetOp,
        CheckedIndexOp,
        ClusterRankOp,
        ClusterArriveOp,
        ClusterWaitOp,
        RemoteStoreOp,
        GridBarrierOp,
        *ATOMIC_OPS.values(),
        MBarrierInitOp,
        MBarrierArriveOp,
        MBarrierWaitOp,
        BulkLoadOp,
        BulkStoreOp,
        BulkStoreWaitOp,
        ProxyFenceOp,
    ],
    [],
)
