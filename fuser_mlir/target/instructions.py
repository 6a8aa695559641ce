"""Describes the tensor-core instructions: their tiles, their types, and the GPUs that have them.

A warp holds 16 rows of sums. Lane `4 * row + quad` has the rows `row` and `row + 8`, and of each
8 columns the pair that starts at `2 * quad`. The sum of one instruction is 32 bytes long.
"""

from typing import NamedTuple

from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.target.device import Device

QUAD, ROWS, HALVES, PAIR = 4, 8, 2, 2
WARP_ROWS, COLUMNS = HALVES * ROWS, QUAD * PAIR
SUM_BYTES = 32
WARPGROUP_WARPS = 4

_FAMILIES = (
    {DType.BF16},
    {DType.F16},
    {DType.F32},
    {DType.F8E4M3, DType.F8E5M2},
    {DType.I8, DType.U8},
)
"""An instruction takes two operands of one family."""


class Instruction(NamedTuple):
    warps: int
    max_columns: int
    archs: range
    fp8_archs: range

    def obstacle(self, left: DType, right: DType, device: Device) -> str | None:
        """Says why the instruction cannot multiply these types on a device, if it cannot."""
        if not any({left, right} <= family for family in _FAMILIES):
            return f"the tensor cores do not multiply {left} by {right}"
        is_fp8 = left.is_float and left.itemsize == 1
        if device.arch not in (self.fp8_archs if is_fp8 else self.archs):
            return f"sm_{device.arch} does not have this instruction for {left}"
        return None


INSTRUCTIONS = {
    ParallelType.MMA: Instruction(1, COLUMNS, range(80, 1000), range(89, 1000)),
    ParallelType.WGMMA: Instruction(WARPGROUP_WARPS, 256, range(90, 91), range(90, 91)),
}

ROUND_TO_TF32 = "round_to_tf32"
"""The tensor cores truncate an f32, which biases their sums. This intrinsic rounds it first."""
