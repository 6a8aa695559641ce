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
class RemoteStoreOp(KeywordOp):
    """Writes to the shared memory of the block with a given rank in the cluster."""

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
