"""Lays out a kernel's buffers in the block's dynamic shared memory."""

from xdsl.dialects import memref

from fuser_mlir.dialects import nv
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.value_types import dtype_of, lanes_of
from fuser_mlir.target.device import VECTOR_BYTES, Device


class SharedMemory:
    """Buffers follow one another, each aligned for the widest access."""

    def __init__(self, device: Device) -> None:
        self._limit, self.size = device.shared_bytes, 0

    def place(self, buffer: memref.AllocaOp) -> nv.SharedOp:
        offset = self.size + -self.size % VECTOR_BYTES
        self.size = offset + lanes_of(buffer.memref) * dtype_of(buffer.memref).itemsize
        return nv.SharedOp.of((), buffer.result_types, offset=offset)

    def check_limit(self) -> None:
        if self.size > self._limit:
            needs = f"the kernel needs {self.size} bytes of shared memory"
            raise ScheduleError(f"{needs}, and the limit is {self._limit}")
