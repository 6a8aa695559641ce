"""Turns each `loop.mma` into an `mma.sync` on fragments, or a `wgmma` on descriptors."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel, KernelPass, enclosing_loops
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.lowering.passes.descriptors import describe_tile
from fuser_mlir.lowering.value_types import dtype_of, value_type


def select_instruction(kernel: Kernel, op: loop.MmaOp) -> None:
    builder = Builder.ahead_of(op)
    sums, left, right = tiles = [o.owner for o in op.operands if isinstance(o.owner, loop.TileOp)]
    if any(len(tile.at.data) != 1 for tile in tiles):
        raise FuserError(f"{op.name} needs flat indices: run flatten-indices first")
    if op.instruction.data == ParallelType.MMA.value:
        builder.add(nv.MmaOp.of([value for tile in tiles for value in _fragment(tile, builder)]))
    else:
        assert right.rows is not None
        left_operands, transpose_left = _operand(kernel, left, builder)
        right_operands, transpose_right = _operand(kernel, right, builder)
        adds = builder.test([less(0, op.step.data)] if op.step else [])
        unrolled = {
            outer.counter.data
            for outer in enclosing_loops(op)
            if outer.parallel_type is ParallelType.UNROLL
        }
        product_op = nv.WgmmaOp.of(
            [*_fragment(sums, builder), adds, *right_operands, *left_operands]
        )
        builder.add(product_op).update(
            columns=product(extent for _, extent in right.rows.data).offset,
            left_type=dtype_of(left.buffer).spelling,
            right_type=dtype_of(right.buffer).spelling,
            transpose_left=transpose_left,
            transpose_right=transpose_right,
            fresh=op.step is not None and op.step.data.symbols <= unrolled,
        )
    for each in (op, *tiles):
        erase(each)


def _fragment(tile: loop.TileOp, builder: Builder) -> list[SSAValue]:
    """Registers have no run-time addresses, so the loops that pick a fragment are unrolled."""
    (start,) = tile.at.data
    for outer in enclosing_loops(tile):
        if outer.counter.data in start.symbols:
            outer.update(kind=ParallelType.UNROLL.value)
    return [tile.buffer, builder.index(start, DType.I32)]


def _operand(kernel: Kernel, tile: loop.TileOp, builder: Builder) -> tuple[list[SSAValue], bool]:
    if tile.rows is None:
        return _fragment(tile, builder), False
    with blame(tile.buffer):
        chunk, leading, stride, swizzle, is_transposed = describe_tile(tile, kernel.facts)
    op = nv.DescriptorOp.of([tile.buffer, builder.index(chunk, DType.I32)], [value_type(DType.I64)])
    builder.add(op).update(leading=leading, stride=stride, swizzle=swizzle)
    return [op.descriptor], is_transposed


@dataclass(frozen=True)
class SelectInstructionsPass(KernelPass):
    """Give the tensor cores their fragments, and descriptors of their tiles in shared memory."""

    name = "select-instructions"

    def run(self, kernel: Kernel) -> None:
        for op in kernel.ops(loop.MmaOp):
            select_instruction(kernel, op)
