"""These ops multiply tiles on the tensor cores.

A *fragment* is a thread's part of a tile: a run of elements in a register buffer, in PTX's order.
The operands' element type settles the length of the sum, which is 32 bytes. An f32 is read as TF32.
"""

from xdsl.dialects.builtin import MemRefType, UnitAttr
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

from fuser_mlir.dialects.syntax.attributes import Int, Word
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp


@irdl_op_definition
class MmaOp(KeywordOp):
    """A warp adds the product of a 16-row and an 8-column tile to its sums, by `mma.sync`.

    Each operand is a fragment, which is a run of a register buffer in PTX's order.

        mma %sums, %i, %left, %j, %right, %k
    """

    name = "nv.mma"

    sums = operand_def(MemRefType)
    sums_index = operand_def()
    left = operand_def(MemRefType)
    left_index = operand_def()
    right = operand_def(MemRefType)
    right_index = operand_def()


@irdl_op_definition
class DescriptorOp(KeywordOp):
    """Gives the 64 bits that describe an operand of a `wgmma` in shared memory.

    The operand starts `chunk` times 16 bytes into the buffer. `leading` and `stride` are PTX's two
    offsets, and count bytes, as does `swizzle`.

        descriptor %b, %chunk leading 16 stride 1024 (swizzle 128)
    """

    name = "nv.descriptor"

    buffer = operand_def(MemRefType)
    chunk = operand_def()
    leading = prop_def(Int)
    stride = prop_def(Int)
    swizzle = opt_prop_def(Int)
    descriptor = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class WgmmaOp(KeywordOp):
    """A warpgroup starts to multiply a tile of 64 rows by one of `columns` columns.

    The product is added to the sums if the i1 `accumulate` holds, and replaces them if not. `right`
    is a descriptor. `left` is one too, or else a register buffer and the index of a fragment. A
    transposed operand has its rows or columns next to each other in memory, and not its terms. With
    `fresh`, unrolling settles whether it accumulates.

        wgmma %sums, %i, %accumulate, %right, %left columns 256 left_type bf16 right_type bf16
            (transpose_left) (transpose_right) (fresh)
    """

    name = "nv.wgmma"

    sums = operand_def(MemRefType)
    sums_index = operand_def()
    accumulate = operand_def()
    right = operand_def()
    left = var_operand_def()
    columns = prop_def(Int)
    left_type = prop_def(Word)
    right_type = prop_def(Word)
    transpose_left = opt_prop_def(UnitAttr)
    transpose_right = opt_prop_def(UnitAttr)
    fresh = opt_prop_def(UnitAttr)
    """Unrolling settles whether it adds, so the sums need hold no value before the first one."""


@irdl_op_definition
class WgmmaFenceOp(KeywordOp):
    """Orders earlier accesses to these register buffers before the `wgmma`s that follow.

    wgmma_fence %b
    """

    name = "nv.wgmma_fence"

    buffers = var_operand_def(MemRefType)


@irdl_op_definition
class WgmmaCommitOp(KeywordOp):
    """Ends a group of `wgmma`s.

    wgmma_commit
    """

    name = "nv.wgmma_commit"


@irdl_op_definition
class WgmmaWaitOp(KeywordOp):
    """Waits for all but the latest `pending` groups. No use of these buffers moves ahead of it.

    wgmma_wait %b pending 0
    """

    name = "nv.wgmma_wait"

    buffers = var_operand_def(MemRefType)
    pending = prop_def(Int)


class MatrixCopyOp(KeywordOp):
    """A warp moves 1, 2 or 4 matrices of 8 rows of 16 bytes between shared memory and fragments.

    Lane `8 * m + r` names the start of row `r` of matrix `m`. Lane `4 * r + q` holds the `q`th
    4 bytes of row `r` of each matrix or, if they are `transposed`, of column `r`.
    """

    shared = operand_def(MemRefType)
    shared_index = operand_def()
    registers = operand_def(MemRefType)
    registers_index = operand_def()
    count = prop_def(Int)
    transposed = opt_prop_def(UnitAttr)


@irdl_op_definition
class LoadMatrixOp(MatrixCopyOp):
    """A warp loads 1, 2 or 4 matrices of 8 rows of 16 bytes from shared memory.

    Each lane names one row.

        load_matrix %shared, %row, %registers, %i count 4 (transposed)
    """

    name = "nv.load_matrix"


@irdl_op_definition
class StoreMatrixOp(MatrixCopyOp):
    """A warp stores 1, 2 or 4 matrices of 8 rows of 16 bytes to shared memory.

    Each lane names one row.

        store_matrix %shared, %row, %registers, %i count 4 (transposed)
    """

    name = "nv.store_matrix"
