"""Prints the `nv` ops whose statements depend on more than their names.

Several of them take whole registers, so this also decides which buffers are declared as words.
"""

import math
from collections.abc import Mapping

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.inspection import ops_within, users_of
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.cuda import tensor_cores
from fuser_mlir.lowering.cuda.matrix_copies import matrix_copy
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel, tensor_map_of
from fuser_mlir.lowering.value_types import dtype_of, memory_of

_BY_WORD = (nv.ForgetOp, nv.MmaOp, nv.WgmmaOp, nv.WgmmaFenceOp, nv.WgmmaWaitOp, nv.MatrixCopyOp)
_WEIGHTS = {DType.I8, DType.U8, DType.F8E4M3, DType.F8E5M2}


def _starts_fresh(buffer: SSAValue) -> bool:
    users = users_of(buffer)
    return any(isinstance(op, nv.WgmmaOp) and op.fresh and op.sums is buffer for op in users)


class InstructionPrinter:
    def __init__(self, kernel: GpuKernel, names: Mapping[SSAValue, str]) -> None:
        self._kernel, self._names = kernel, names
        self.functions: list[tensor_cores.Function] = []
        """The kernel calls these, which are made for its instructions."""
        operands = (v for op in ops_within(kernel.function, _BY_WORD) for v in op.operands)
        buffers = (v for v in operands if isinstance(v.type, MemRefType))
        self.quads = {dtype for dtype in map(dtype_of, buffers) if dtype.itemsize == 1}
        """Fragments and held rows have these 8-bit types, which must stay in their words."""
        has_mma = any(ops_within(kernel.function, nv.MmaOp))
        self.vector_quads = self.quads | _WEIGHTS if has_mma else self.quads
        """Quantized weights are loaded as words too, which takes fewer instructions to unpack."""

    def statement(self, op: Operation, names: list[str]) -> str | None:
        """Returns `None` for an op that the tables spell. `names` are those of its operands."""
        match op:
            case nv.TileLoadOp() | nv.TileStoreOp():
                tensor, rank = tensor_map_of(op), len(op.origin)
                arguments = [f"map{self._kernel.tensor_maps.index(tensor)}"]
                arguments.append(self._shared_address(op.operands[1], names[2]))
                if isinstance(op, nv.TileLoadOp):
                    arguments.append(str(math.prod(tensor.box) * tensor.itemsize))
                    arguments.append(self._shared_address(op.barriers, names[4]))
                return f"{op.name[3:]}_{rank}d({', '.join(arguments + names[-rank:])});"
            case nv.BulkStoreWaitOp() if op.pending and op.pending.data:
                return f"bulk_store_wait_but<{op.pending.data}>();"
            case nv.AsyncCopyOp():
                size = op.count.data * dtype_of(op.source).itemsize
                target = self._shared_address(op.target, names[3])
                return f"async_copy<{size}>({names[0]} + {names[1]}, {target}, {names[4]});"
            case nv.AsyncWaitOp():
                return f'asm volatile("cp.async.wait_group {op.pending.data};" ::: "memory");'
            case nv.MatrixCopyOp():
                row = self._shared_address(op.shared, names[1])
                return self._call(matrix_copy(op), row, self._register(op.registers, names[3]))
            case nv.NamedBarrierOp() | nv.NamedArriveOp():
                verb = "sync" if isinstance(op, nv.NamedBarrierOp) else "arrive"
                text = f'"bar.{verb} %0, {op.threads.data};"'
                return f'asm volatile({text} :: "r"(int({names[0]})) : "memory");'
            case nv.SetRegistersOp():
                change = "inc" if op.grow else "dec"
                return f'asm volatile("setmaxnreg.{change}.sync.aligned.u32 {op.count.data};");'
            case nv.MmaOp():
                fragments = map(self._register, op.operands[::2], names[1::2])
                return self._call(tensor_cores.mma(op), *fragments)
            case nv.WgmmaOp():
                left = self._register(op.left[0], names[5]) if len(op.left) == 2 else names[4]
                sums = self._register(op.sums, names[1])
                return self._call(tensor_cores.wgmma(op), sums, names[2], names[3], left)
            case nv.WgmmaFenceOp():
                read = (buffer for buffer in op.buffers if not _starts_fresh(buffer))
                return " ".join([*map(self._pin, read), tensor_cores.FENCE])
            case nv.WgmmaWaitOp():
                return " ".join([tensor_cores.wait(op), *map(self._pin, op.buffers)])
        return None

    def _call(self, function: tensor_cores.Function, *arguments: str) -> str:
        self.functions.append(function)
        return f"{function.name}({', '.join(arguments)});"

    def _shared_address(self, buffer: SSAValue, index: str) -> str:
        itemsize = dtype_of(buffer).itemsize
        return f"shared_address({self._names[buffer]}) + {itemsize} * unsigned({index})"

    def _register(self, buffer: SSAValue, index: str) -> str:
        """Returns a pointer to the register that holds an element."""
        if self.is_packed(buffer):
            return f"&{self._names[buffer]}.word[{index} / {4 // dtype_of(buffer).itemsize}]"
        return f"&{self._names[buffer]}[{index}]"

    def _pin(self, buffer: SSAValue) -> str:
        return f"pin_registers({self._names[buffer]}{'.word' * self.is_packed(buffer)});"

    def is_packed(self, buffer: SSAValue) -> bool:
        """Returns whether a buffer is declared as 32-bit words, of several elements each."""
        dtype = dtype_of(buffer)
        is_narrow = dtype.is_half_width_float or dtype in self.quads
        return is_narrow and memory_of(buffer) is MemoryType.LOCAL
