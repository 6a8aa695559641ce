"""Lays out a kernel's buffers in the block's dynamic shared memory."""

from xdsl.dialects import memref
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.value_types import dtype_of, lanes_of
from fuser_mlir.target.device import VECTOR_BYTES, Device

TILE_ALIGNMENT = 128
_SWIZZLE_ROWS = 8
"""A swizzle is a function of the address, and repeats after this many rows."""


class SharedMemory:
    """Buffers follow one another. The most strictly aligned come first, which saves padding."""

    def __init__(self, device: Device) -> None:
        self._limit, self.size = device.shared_bytes, 0
        self._buffers: list[nv.SharedOp] = []

    def place(self, buffer: memref.AllocaOp) -> nv.SharedOp:
        self._buffers.append(nv.SharedOp.of((), buffer.result_types, offset=0))
        return self._buffers[-1]

    def lay_out(self) -> None:
        """Settles the offsets, which depend on the buffers' uses, and refuses what does not fit."""

        def rank(op: nv.SharedOp) -> tuple[int, int]:
            alignment = shared_alignment(op.buffer)
            return -alignment, -bytes_of(op.buffer) % alignment * (alignment > VECTOR_BYTES)

        self.size = 0
        for op in sorted(self._buffers, key=rank):
            op.update(offset=self.size + -self.size % shared_alignment(op.buffer))
            self.size = op.offset.data + bytes_of(op.buffer)
        if self.size > self._limit:
            needs = f"the kernel needs {self.size} bytes of shared memory"
            raise ScheduleError(f"{needs}, and the limit is {self._limit}")


def bytes_of(buffer: SSAValue) -> int:
    return lanes_of(buffer) * dtype_of(buffer).itemsize


def shared_alignment(buffer: SSAValue) -> int:
    """Returns the alignment in bytes that all the uses of a shared buffer need."""
    users = users_of(buffer)
    as_data = (op for op in users if not (isinstance(op, nv.TileLoadOp) and op.barriers is buffer))
    return max(map(_alignment_for, as_data), default=VECTOR_BYTES)


def _alignment_for(op: Operation) -> int:
    if isinstance(op, nv.TileLoadOp | nv.TileStoreOp) and isinstance(op.map.owner, Operation):
        op = op.map.owner
    if not isinstance(op, nv.TensorMapOp | nv.DescriptorOp):
        return VECTOR_BYTES
    return op.swizzle.data * _SWIZZLE_ROWS if op.swizzle and op.swizzle.data else TILE_ALIGNMENT
