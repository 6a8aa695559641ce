"""These ops start asynchronous copies, and wait for them."""

from xdsl.dialects.builtin import MemRefType, UnitAttr
from xdsl.ir import ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from fuser_mlir.dialects.syntax.attributes import Index, Indices, Int, Ints
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp


@irdl_op_definition
class BulkLoadOp(KeywordOp):
    """Starts a copy of `count` elements to shared memory, which prolongs an mbarrier's phase.

    bulk_load %source, %from, %target, %to, %count, %barriers, %slot
    """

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
    """Starts a copy of `count` elements from shared to global memory.

    bulk_store %source, %from, %target, %to, %count
    """

    name = "nv.bulk_store"

    source = operand_def(MemRefType)
    source_index = operand_def()
    target = operand_def(MemRefType)
    target_index = operand_def()
    count = operand_def()


@irdl_op_definition
class BulkStoreWaitOp(KeywordOp):
    """Ends a group of this thread's bulk and tile stores, and waits for them to read their source.

    The latest `pending` groups may go on.

        bulk_store_wait (pending 1)
    """

    name = "nv.bulk_store_wait"

    pending = opt_prop_def(Int)


@irdl_op_definition
class ProxyFenceOp(KeywordOp):
    """Makes this thread's writes to shared memory visible to later bulk stores and wgmmas.

    proxy_fence
    """

    name = "nv.proxy_fence"


@irdl_attr_definition
class TensorMapType(ParametrizedAttribute, TypeAttribute):
    name = "nv.map"


@irdl_op_definition
class TensorMapOp(KeywordOp):
    """Describes a kernel argument as a tensor that is copied in boxes. The host encodes it.

    All lists start with the innermost axis, whose stride is 1, and count elements. `offset` is that
    of the tensor's first element. In shared memory a box is dense, and with a `swizzle` of 32, 64
    or 128 bytes, bits 7 and up of each address flip that many 16-byte chunks. With `tf32`, a load
    rounds each f32 to the nearest TF32.

        tensor_map %x offset 0 sizes [N, M] strides [1, N] box [64, 8] (swizzle 128) (tf32)
    """

    name = "nv.tensor_map"

    buffer = operand_def(MemRefType)
    offset = prop_def(Index)
    sizes = prop_def(Indices)
    strides = prop_def(Indices)
    box = prop_def(Ints)
    swizzle = opt_prop_def(Int)
    tf32 = opt_prop_def(UnitAttr)
    map = result_def(TensorMapType)


@irdl_op_definition
class TileLoadOp(KeywordOp):
    """Starts a copy of one box to shared memory, which prolongs an mbarrier's phase.

    Elements outside the tensor become zeros.

        tile_load %map, %target, %to, %barriers, %slot, %x, %y
    """

    name = "nv.tile_load"

    map = operand_def(TensorMapType)
    target = operand_def(MemRefType)
    target_index = operand_def()
    barriers = operand_def(MemRefType)
    slot = operand_def()
    origin = var_operand_def()


@irdl_op_definition
class TileStoreOp(KeywordOp):
    """Starts a copy of one box from shared memory. Elements outside the tensor are dropped.

    The hardware drops only whole chunks of 16 bytes, so the tensor's rows must end with one.

        tile_store %map, %source, %from, %x, %y
    """

    name = "nv.tile_store"

    map = operand_def(TensorMapType)
    source = operand_def(MemRefType)
    source_index = operand_def()
    origin = var_operand_def()


@irdl_op_definition
class AsyncCopyOp(KeywordOp):
    """Starts this thread's copy of `count` elements, of 4, 8 or 16 bytes in all, to shared memory.

    Unless the i1 `is_inside` holds, it reads nothing and writes zeros.

        async_copy %source, %from, %target, %to, %is_inside count 8
    """

    name = "nv.async_copy"

    source = operand_def(MemRefType)
    source_index = operand_def()
    target = operand_def(MemRefType)
    target_index = operand_def()
    is_inside = operand_def()
    count = prop_def(Int)


@irdl_op_definition
class AsyncCommitOp(KeywordOp):
    """Ends a group of this thread's `async_copy`s.

    async_commit
    """

    name = "nv.async_commit"


@irdl_op_definition
class AsyncWaitOp(KeywordOp):
    """Waits for all but the latest `pending` groups of this thread's `async_copy`s.

    async_wait pending 2
    """

    name = "nv.async_wait"

    pending = prop_def(Int)
