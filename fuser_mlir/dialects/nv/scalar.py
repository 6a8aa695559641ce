"""These ops work on one value or one element of memory."""

from typing import ClassVar

from xdsl.dialects.builtin import IndexType, MemRefType, UnitAttr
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
    """Calls a pure function that `arith` and `math` lack, such as `ex2_approx`.

    intrinsic rcp_approx %x
    """

    name = "nv.intrinsic"

    function = prop_def(Word)
    arguments = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())
    LEAD: ClassVar = "function"


@irdl_op_definition
class ShuffleOp(KeywordOp):
    """Reads the value of the lane `(lane & keep) ^ flip` of the warp. All 32 lanes take part.

    shuffle %v keep 31 flip 4
    """

    name = "nv.shuffle"

    value = operand_def()
    keep = prop_def(Int)
    flip = prop_def(Int)
    result = result_def()


@irdl_op_definition
class ShuffleFromOp(KeywordOp):
    """Gives the value that a lane of the warp holds, modulo 32. All 32 lanes take part.

    shuffle_from %v, %lane
    """

    name = "nv.shuffle_from"

    value = operand_def()
    lane = operand_def()
    result = result_def()


@irdl_op_definition
class SharedOp(KeywordOp):
    """Places a buffer at a byte offset in the block's dynamic shared memory.

    shared offset 16
    """

    name = "nv.shared"

    offset = prop_def(Int)
    buffer = result_def(MemRefType)


@irdl_op_definition
class ForgetOp(KeywordOp):
    """Stops NVRTC from keeping values that it derived from a register buffer.

    forget %b
    """

    name = "nv.forget"

    buffer = operand_def(MemRefType)


@irdl_op_definition
class CheckedIndexOp(KeywordOp):
    """Checks an index from the user's data.

    With `wrap`, a negative one counts from the end.

    One that is out of range gives 0, and makes the kernel fail with an error about `site`.

        checked_index %v, %extent (wrap) (site "gather")
    """

    name = "nv.checked_index"

    value = operand_def()
    extent = operand_def(IndexType)
    wrap = opt_prop_def(UnitAttr)
    site = opt_prop_def(Site)
    result = result_def(IndexType)


@irdl_op_definition
class ClusterRankOp(KeywordOp):
    """Gives the block's rank in its cluster.

    cluster_rank
    """

    name = "nv.cluster_rank"

    result = result_def(IndexType)
    traits = traits_def(Pure())


@irdl_op_definition
class RemoteStoreOp(KeywordOp):
    """Writes to the shared memory of the block with a given rank in the cluster.

    remote_store %v, %b, %index, %rank
    """

    name = "nv.remote_store"

    value = operand_def()
    buffer = operand_def(MemRefType)
    index = operand_def(IndexType)
    rank = operand_def(IndexType)


class AtomicOp(KeywordOp):
    """Combines a value with an element in global memory, which other threads may do too."""

    value = operand_def()
    buffer = operand_def(MemRefType)
    index = operand_def()


@irdl_op_definition
class AtomicAddOp(AtomicOp):
    """Adds a value atomically to an element in global memory.

    atomic_add %v, %b, %index
    """

    name = "nv.atomic_add"


@irdl_op_definition
class AtomicMaxOp(AtomicOp):
    """Raises an element in global memory atomically to at least a value.

    atomic_max %v, %b, %index
    """

    name = "nv.atomic_max"


@irdl_op_definition
class AtomicMinOp(AtomicOp):
    """Lowers an element in global memory atomically to at most a value.

    atomic_min %v, %b, %index
    """

    name = "nv.atomic_min"


@irdl_op_definition
class AtomicMulOp(AtomicOp):
    """Multiplies an element in global memory atomically by a value.

    atomic_mul %v, %b, %index
    """

    name = "nv.atomic_mul"


ATOMIC_OPS = {"add": AtomicAddOp, "mul": AtomicMulOp, "max": AtomicMaxOp, "min": AtomicMinOp}
