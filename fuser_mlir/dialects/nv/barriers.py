"""These ops make threads wait for one another, or give them roles."""

from xdsl.dialects.builtin import MemRefType, UnitAttr
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
)

from fuser_mlir.dialects.syntax.attributes import Int
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp


@irdl_op_definition
class ClusterArriveOp(KeywordOp):
    """Does the first half of a cluster barrier. Unless `relaxed`, it publishes earlier writes.

    cluster_arrive (relaxed)
    """

    name = "nv.cluster_arrive"

    relaxed = opt_prop_def(UnitAttr)


@irdl_op_definition
class ClusterWaitOp(KeywordOp):
    """Waits until every thread of the cluster has arrived.

    cluster_wait
    """

    name = "nv.cluster_wait"


@irdl_op_definition
class GridBarrierOp(KeywordOp):
    """Synchronizes all the threads of the grid. It makes the launch cooperative.

    grid_barrier
    """

    name = "nv.grid_barrier"


@irdl_op_definition
class MBarrierInitOp(KeywordOp):
    """Readies `count` mbarriers, each for so many arrivals. A block barrier must follow.

    mbarrier_init %barriers, %count, %arrivals
    """

    name = "nv.mbarrier_init"

    barriers = operand_def(MemRefType)
    count = operand_def()
    arrivals = operand_def()


@irdl_op_definition
class MBarrierArriveOp(KeywordOp):
    """Says that this thread starts no more copies in the barrier's current phase.

    mbarrier_arrive %barriers, %slot
    """

    name = "nv.mbarrier_arrive"

    barriers = operand_def(MemRefType)
    slot = operand_def()


@irdl_op_definition
class MBarrierWaitOp(KeywordOp):
    """Waits for the end of the phase that the slot's bit in `phases` names, and flips the bit.

    mbarrier_wait %barriers, %slot, %phases
    """

    name = "nv.mbarrier_wait"

    barriers = operand_def(MemRefType)
    slot = operand_def()
    phases = operand_def(MemRefType)


@irdl_op_definition
class MBarrierWaitParityOp(KeywordOp):
    """Waits until the mbarrier's current phase has another parity than the one that is given.

    A new mbarrier is in phase 0, so a wait for the parity 1 passes at once. After about ten seconds
    of waiting, the kernel fails.

        mbarrier_wait_parity %barriers, %slot, %parity
    """

    name = "nv.mbarrier_wait_parity"

    barriers = operand_def(MemRefType)
    slot = operand_def()
    parity = operand_def()


@irdl_op_definition
class WarpBarrierOp(KeywordOp):
    """Synchronizes the 32 threads of a warp.

    warp_barrier
    """

    name = "nv.warp_barrier"


@irdl_op_definition
class NamedBarrierOp(KeywordOp):
    """Arrives at one of the barriers 1 to 15, and waits until so many threads have arrived.

    named_barrier %number threads 256
    """

    name = "nv.named_barrier"

    number = operand_def()
    threads = prop_def(Int)


@irdl_op_definition
class NamedArriveOp(KeywordOp):
    """Arrives at one of the barriers 1 to 15, and does not wait.

    named_arrive %number threads 256
    """

    name = "nv.named_arrive"

    number = operand_def()
    threads = prop_def(Int)


@irdl_op_definition
class SetRegistersOp(KeywordOp):
    """All threads of a warpgroup give up registers or, with `grow`, wait for more.

    set_registers count 40 (grow)
    """

    name = "nv.set_registers"

    count = prop_def(Int)
    grow = opt_prop_def(UnitAttr)
