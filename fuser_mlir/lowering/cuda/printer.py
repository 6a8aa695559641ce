"""Prints `gpu.func`s as CUDA C++, with a line for each op.

Every name is made up here but the kernel's, of which only letters, digits and `_` are kept, and
strings are escaped. So no text of the user's can become code. The ops are those of `subset.py`.
"""

import math
import re

from xdsl.dialects import arith, gpu, memref, scf, vector
from xdsl.dialects.builtin import (
    FloatAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    VectorType,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.fuser.types import DTYPE_BY_BUILTIN
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.lowering.cuda import index_checks as cuda_index_checks
from fuser_mlir.lowering.cuda import tensor_cores
from fuser_mlir.lowering.cuda.instructions import InstructionPrinter
from fuser_mlir.lowering.cuda.spellings import (
    C_TYPES,
    COMPARISONS,
    EXPRESSIONS,
    SPECIAL_EXPRESSIONS,
    STATEMENTS,
    float_literal,
    integer_literal,
)
from fuser_mlir.lowering.cuda.support import support_code
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel, IndexCheck, gpu_kernels
from fuser_mlir.lowering.gpu.shared_memory import TILE_ALIGNMENT, shared_alignment
from fuser_mlir.lowering.gpu.subset import UNROLL
from fuser_mlir.lowering.value_types import dtype_of, lanes_of


def print_cuda(module: ModuleOp) -> str:
    """Returns one translation unit with all the module's kernels."""
    return _translation_unit(
        [_KernelPrinter(kernel, kernel.name) for kernel in gpu_kernels(module)]
    )


def print_kernel(kernel: GpuKernel, name: str) -> str:
    return _translation_unit([_KernelPrinter(kernel, name)])


def _translation_unit(printers: "list[_KernelPrinter]") -> str:
    text = "\n".join(printer.print() for printer in printers)
    functions = dict.fromkeys(
        f.definition for printer in printers for f in printer.instructions.functions
    )
    return support_code(text) + "".join(f"{function}\n\n" for function in functions) + text


class _KernelPrinter:
    def __init__(self, kernel: GpuKernel, name: str) -> None:
        self._kernel, self._name = kernel, re.sub(r"^\d|\W", "_", name, flags=re.ASCII)
        self._names: dict[SSAValue, str] = {}
        self._counts: dict[str, int] = {}
        self._lines: list[str] = []
        self._depth = 1
        self.instructions = InstructionPrinter(kernel, self._names)

    def print(self) -> str:
        kernel = self._kernel
        maps = (f"const __grid_constant__ TensorMap map{n}" for n in range(len(kernel.tensor_maps)))
        parameters = ", ".join([*map(self._parameter, kernel.body.args), *maps])
        self._line("await_earlier_kernels();")
        if kernel.shared_bytes:
            buffers = (op.buffer for op in ops_within(kernel.function, nv.SharedOp))
            alignment = max([TILE_ALIGNMENT, *map(shared_alignment, buffers)])
            self._line(f"extern __shared__ __align__({alignment}) char shared[];")
        if kernel.index_checks:
            self._line(cuda_index_checks.DECLARATION)
        self._block(kernel.body)
        for (site, extent), number in kernel.index_checks.items():
            self._line(cuda_index_checks.report(site, self._names[extent], number))
        resident = f", {kernel.resident_blocks}" if kernel.resident_blocks else ""
        bounds = f"__launch_bounds__({math.prod(kernel.block)}{resident})"
        if kernel.cluster > 1:
            bounds += f" __cluster_dims__({kernel.cluster})"
        head = f'extern "C" __global__ void {bounds}\n{self._name}({parameters}) {{'
        return "\n".join([head, *self._lines, "}\n"])

    def _parameter(self, value: SSAValue) -> str:
        if not isinstance(value.type, MemRefType):
            prefix = "n" if isinstance(value.type, IndexType) else "s"
            return f"{self._type(value.type)} {self._fresh(value, prefix)}"
        element = C_TYPES[dtype_of(value)]
        if not self._kernel.writes(value):
            return f"const {element}* __restrict__ {self._fresh(value, 'in')}"
        qualifier = "" if self._kernel.reads(value) else " __restrict__"
        return f"{element}*{qualifier} {self._fresh(value, 'out')}"

    def _type(self, value_type: Attribute) -> str:
        if isinstance(value_type, IndexType):
            return "int" if self._kernel.index_bits == 32 else "long long"
        if isinstance(value_type, VectorType):
            dtype = DTYPE_BY_BUILTIN[value_type.element_type]
            template = "Pairs" if dtype.is_half_width_float else "Vector"
            if dtype in self.instructions.vector_quads and value_type.get_shape()[0] >= 4:
                template = "Quads"
            return f"{template}<{C_TYPES[dtype]}, {value_type.get_shape()[0]}>"
        return C_TYPES[DTYPE_BY_BUILTIN[value_type]]

    def _fresh(self, value: SSAValue, prefix: str) -> str:
        number = self._counts[prefix] = self._counts.get(prefix, -1) + 1
        self._names[value] = f"{prefix}{number}"
        return self._names[value]

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def _block(self, block: Block) -> None:
        for op in block.ops:
            self._op(op)

    def _nested(self, head: str, block: Block) -> None:
        self._line(head)
        self._depth += 1
        self._block(block)
        self._depth -= 1

    def _op(self, op: Operation) -> None:
        names = [self._names[operand] for operand in op.operands]
        match op:
            case arith.ConstantOp():
                self._names[op.result] = self._constant(op.value, op.result)
            case scf.ForOp():
                counter = self._fresh(op.body.block.args[0], "i")
                self._line("#pragma unroll" + ("" if UNROLL in op.attributes else " 1"))
                head = f"{self._type(op.lb.type)} {counter} = {names[0]}; {counter} < {names[1]}"
                self._nested(f"for ({head}; {counter} += {names[2]}) {{", op.body.block)
                self._line("}")
            case scf.IfOp():
                for result in op.results:
                    self._line(f"{self._type(result.type)} {self._fresh(result, 'v')};")
                self._nested(f"if ({names[0]}) {{", op.true_region.block)
                if op.false_region.blocks:
                    self._nested("} else {", op.false_region.block)
                self._line("}")
            case scf.YieldOp():
                for result, name in zip((op.parent_op() or op).results, names, strict=True):
                    self._line(f"{self._names[result]} = {name};")
            case memref.AllocaOp():
                element, size = C_TYPES[dtype_of(op.memref)], lanes_of(op.memref)
                name = self._fresh(op.memref, "r")
                if self.instructions.is_packed(op.memref):
                    template = "Pairs" if dtype_of(op.memref).itemsize == 2 else "Quads"
                    self._line(f"{template}<{element}, {size}> {name} = {{}};")
                else:
                    self._line(f"__align__(16) {element} {name}[{size}];")
            case nv.SharedOp():
                pointer, name = f"{C_TYPES[dtype_of(op.buffer)]}*", self._fresh(op.buffer, "shared")
                self._line(f"{pointer} {name} = ({pointer})(shared + {op.offset.data});")
            case memref.StoreOp() if self.instructions.is_packed(op.memref):
                self._line(f"{names[1]}.set({names[2]}, {names[0]});")
            case memref.StoreOp() | vector.StoreOp():
                self._line(f"{self._place(op.operands[0], op.operands[1], names[2])} = {names[0]};")
            case nv.ClusterArriveOp():
                self._line(f"__cluster_barrier_arrive{'_relaxed' if op.relaxed else ''}();")
            case gpu.ReturnOp():
                pass
            case nv.TensorMapOp():  # each copy names the parameter that it needs
                self._names[op.map] = ""
            case _ if op.name.startswith("nv.") and (
                statement := self.instructions.statement(op, names)
            ):
                self._line(statement)
            case _ if op.name in STATEMENTS:
                self._line(STATEMENTS[op.name].format(*names))
            case _:
                expression, result = self._expression(op, names), op.results[0]
                self._line(f"{self._type(result.type)} {self._fresh(result, 'v')} = {expression};")

    def _expression(self, op: Operation, names: list[str]) -> str:
        match op:
            case memref.LoadOp() if self.instructions.is_packed(op.memref):
                return f"{names[0]}.get({names[1]})"
            case memref.LoadOp() | vector.LoadOp():
                return self._place(op.results[0], op.operands[0], names[1], "const ")
            case vector.BroadcastOp():  # of zero
                return "{}"
            case arith.TruncFOp() if isinstance(op.result.type, VectorType):
                packed = f"pack_{C_TYPES[dtype_of(op.result)]}({names[0]})"
                if dtype_of(op.result) in self.instructions.vector_quads:
                    return f"bit_cast<{self._type(op.result.type)}>({packed})"
                return packed
            case arith.CmpiOp() | arith.CmpfOp():
                table = (
                    arith.CMPI_COMPARISON_OPERATIONS
                    if isinstance(op, arith.CmpiOp)
                    else arith.CMPF_COMPARISON_OPERATIONS
                )
                return f"{names[0]} {COMPARISONS[table[op.predicate.value.data][-2:]]} {names[1]}"
            case gpu.ThreadIdOp() | gpu.BlockIdOp():
                register = "threadIdx" if isinstance(op, gpu.ThreadIdOp) else "blockIdx"
                return f"{register}.{op.dimension.data.value}"
            case nv.IntrinsicOp():
                return f"{op.function.data}({', '.join(names)})"
            case nv.DescriptorOp():
                return tensor_cores.descriptor(op, *names)
            case arith.BitcastOp():
                return f"bit_cast<{self._type(op.result.type)}>({names[0]})"
            case nv.CheckedIndexOp():
                number = self._kernel.index_checks[IndexCheck.of(op)]
                return cuda_index_checks.check(names[0], names[1], op.wrap is not None, number)
            case nv.ShuffleOp() if op.keep.data == 31:
                return f"__shfl_xor_sync(~0u, {names[0]}, {op.flip.data})"
            case nv.ShuffleOp():
                return f"__shfl_sync(~0u, {names[0]}, lane_id() & {op.keep.data} ^ {op.flip.data})"
        result = op.results[0].type
        spelling = "index" if isinstance(result, IndexType) else str(DTYPE_BY_BUILTIN.get(result))
        template = SPECIAL_EXPRESSIONS.get((op.name, spelling)) or EXPRESSIONS[op.name]
        c_type = self._type(result)
        unsigned = (
            "unsigned"
            if c_type == "int"
            else "(unsigned long long)"
            if "long" in c_type
            else c_type
        )
        return template.format(*names, T=f"({c_type})" if " " in c_type else c_type, U=unsigned)

    def _place(self, value: SSAValue, buffer: SSAValue, index: str, qualifier: str = "") -> str:
        name = self._names[buffer]
        element = f"{name}[{index}]"
        if self.instructions.is_packed(buffer):
            is_pairs = dtype_of(buffer).itemsize == 2
            element = f"{name}.word[{index} / 2]" if is_pairs else f"((char*){name}.word)[{index}]"
        if not isinstance(value.type, VectorType):
            return element
        return f"*({qualifier}{self._type(value.type)}*)&{element}"

    def _constant(self, attribute: Attribute, value: SSAValue) -> str:
        if isinstance(attribute, IntegerAttr):
            return integer_literal(attribute.value.data, self._type(value.type))
        assert isinstance(attribute, FloatAttr)
        return float_literal(attribute.value.data, dtype_of(value))
