"""Builds `gpu`-stage kernels by hand, and runs them on the simulator and on any GPU."""

from contextlib import contextmanager

import numpy as np
from xdsl.dialects import arith, gpu, memref, scf, vector
from xdsl.dialects.builtin import IndexType, IntegerAttr, ModuleOp, StringAttr, UnitAttr, i1, i64
from xdsl.ir import Block, Region

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.program import LAUNCH, RESIDENT_BLOCKS, set_device
from fuser_mlir.dialects.syntax.attributes import Bindings, Int, Words
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.symbolic.expr import expr
from fuser_mlir.lowering.builder import Builder, alloca
from fuser_mlir.lowering.gpu.gpu_kernel import gpu_kernels
from fuser_mlir.lowering.gpu.shared_memory import SharedMemory
from fuser_mlir.lowering.gpu.subset import INDEX_BITS, SHARED_BYTES, SIZE_PARAMETERS, UNROLL
from fuser_mlir.lowering.value_types import buffer_type, dtype_of, value_type
from fuser_mlir.runtime.backends.host_copy import DeviceArray
from fuser_mlir.runtime.cuda import driver
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.runtime.cuda.launch import launcher
from fuser_mlir.simulator import GlobalBuffer, simulate
from fuser_mlir.target.device import DEFAULT_DEVICE

INDEX = IndexType()


def _binary(op_type, swapped=False):
    def method(self, other):
        operands = [self.value, self.kernel.value(other)][:: -1 if swapped else 1]
        return Number(self.kernel, self.kernel.builder.op(op_type, *operands))

    return method


def _comparison(predicate):
    def method(self, other):
        test = arith.CmpiOp(self.value, self.kernel.value(other), predicate)
        return Number(self.kernel, self.kernel.builder.add(test).result)

    return method


class Number:
    """An index or a condition, whose operators add ops to its kernel."""

    def __init__(self, kernel, value):
        self.kernel, self.value = kernel, value

    __add__ = __radd__ = _binary(arith.AddiOp)
    __mul__ = __rmul__ = _binary(arith.MuliOp)
    __xor__ = __rxor__ = _binary(arith.XOrIOp)
    __sub__, __rsub__ = _binary(arith.SubiOp), _binary(arith.SubiOp, swapped=True)
    __floordiv__, __mod__ = _binary(arith.DivUIOp), _binary(arith.RemUIOp)
    __and__ = _binary(arith.AndIOp)
    __lt__, __gt__, equals = _comparison("slt"), _comparison("sgt"), _comparison("eq")


class HandKernel:
    """A kernel on buffers of the given types. Its blocks have the shape (4, 8, warps)."""

    def __init__(self, *dtypes, warps=4, blocks=1, sizes=(), device=DEFAULT_DEVICE):
        types = [buffer_type(dtype, MemoryType.GLOBAL) for dtype in dtypes]
        self.entry = Block(arg_types=types + [INDEX] * len(sizes))
        self.builder, self.device = Builder(self.entry), device
        self.buffers = self.entry.args[: len(dtypes)]
        self.sizes = [Number(self, value) for value in self.entry.args[len(dtypes) :]]
        self._size_names, self._shared = tuple(sizes), SharedMemory(device)
        self._launch = {"BIDx": blocks, "TIDx": 4, "TIDy": 8, "TIDz": warps}
        self.quad, self.row, warp = (self._id(gpu.ThreadIdOp, name) for name in "xyz")
        self.block, self.lane = self._id(gpu.BlockIdOp, "x"), self.row * 4 + self.quad
        self.warp = Number(self, self.op(nv.ShuffleFromOp, warp, 0, result=INDEX))
        self.thread, self.threads = warp * 32 + self.lane, 32 * warps

    def _id(self, op_type, name):
        dimension = gpu.DimensionAttr(gpu.DimensionEnum(name))
        return Number(self, self.builder.op(op_type, result=INDEX, dimension=dimension))

    def value(self, operand):
        if isinstance(operand, int):
            kind = i1 if isinstance(operand, bool) else INDEX
            return self.builder.op(arith.ConstantOp, result=kind, value=IntegerAttr(+operand, kind))
        return operand.value if isinstance(operand, Number) else operand

    def op(self, op_type, *operands, result=None, **properties):
        """Adds an `nv` op."""
        op = op_type.of(list(map(self.value, operands)), [result] if result else [], **properties)
        return self.builder.add(op).results[0] if result else self.builder.add(op)

    def shared(self, dtype, size):
        place = self._shared.place(alloca(dtype, MemoryType.SHARED, size))
        return self.builder.add(place).buffer

    def registers(self, dtype, size):
        return self.builder.add(alloca(dtype, MemoryType.LOCAL, size)).memref

    def tensor_map(self, buffer, sizes, strides, box, swizzle=None, offset=0, tf32=False):
        axes = {"sizes": tuple(map(expr, sizes)), "strides": tuple(map(expr, strides))}
        rest = {"offset": expr(offset), "box": tuple(box), "swizzle": swizzle or None, "tf32": tf32}
        return self.op(nv.TensorMapOp, buffer, result=nv.TensorMapType(), **axes, **rest)

    def descriptor(self, buffer, chunk, leading, stride, swizzle):
        layout = {"leading": leading, "stride": stride, "swizzle": swizzle or None}
        return self.op(nv.DescriptorOp, buffer, chunk, result=i64, **layout)

    def load(self, buffer, at, lanes=1):
        op_type = memref.LoadOp if lanes == 1 else vector.LoadOp
        kind = value_type(dtype_of(buffer), lanes)
        return self.builder.op(op_type, buffer, self.value(at), result=kind)

    def store(self, value, buffer, at):
        op_type = memref.StoreOp if value.type == buffer.type.element_type else vector.StoreOp
        self.builder.add(op_type.create(operands=[value, buffer, self.value(at)]))

    def copy(self, source, target, count, source_start=0, target_start=0):
        """All the block's threads share the copy."""
        with self.loop(self.thread, count, self.threads) as at:
            self.store(self.load(source, at + source_start), target, at + target_start)

    def barrier(self):
        self.builder.add(gpu.BarrierOp())

    @contextmanager
    def _inside(self, block):
        with self.builder.inside(block):
            yield
            self.builder.add(scf.YieldOp())

    @contextmanager
    def loop(self, start, stop, step=1, unroll=False):
        body = Block(arg_types=[INDEX])
        op = self.builder.add(scf.ForOp(*map(self.value, (start, stop, step)), [], body))
        op.attributes |= {UNROLL: UnitAttr()} if unroll else {}
        with self._inside(body):
            yield Number(self, body.args[0])

    def when(self, condition):
        self.builder.add(scf.IfOp(self.value(condition), [], Region(body := Block()), Region()))
        return self._inside(body)

    def otherwise(self):
        self.builder.block.last_op.false_region.add_block(body := Block())
        return self._inside(body)

    def finish(self, resident_blocks=1):
        """Returns the kernel, once it has been printed, parsed back and verified."""
        self.builder.add(gpu.ReturnOp.create())
        self._shared.lay_out()
        function = gpu.FuncOp("kernel", (self.entry.arg_types, ()), Region(self.entry), True)
        function.attributes |= {
            LAUNCH: Bindings(tuple((name, expr(n)) for name, n in self._launch.items())),
            SIZE_PARAMETERS: Words(self._size_names),
            INDEX_BITS: Int(32),
            SHARED_BYTES: Int(self._shared.size),
        }
        if resident_blocks:
            function.attributes[RESIDENT_BLOCKS] = Int(resident_blocks)
        name = {"sym_name": StringAttr("kernels")}
        module = ModuleOp(
            [gpu.ModuleOp.create(properties=name, regions=[Region(Block([function]))])]
        )
        set_device(module, self.device)
        (kernel,) = gpu_kernels(parse_module(print_module(module)))
        return KernelImage.of(kernel)


def on_simulator(kernel, *arrays, **sizes):
    """Returns what the arrays hold after a launch. They are left as they are."""
    results = [array.copy() for array in arrays]
    buffers = [GlobalBuffer(array.reshape(-1), 0, initialized=True) for array in results]
    numbers = [sizes[name] for name in kernel.size_names]
    simulate(kernel.ir, kernel.grid_for(sizes), [*buffers, *numbers], sizes)
    return results


def on_gpu(kernel, *arrays, **sizes):
    device = driver.gpu(0)
    uploaded = [DeviceArray.upload(device, array) for array in arrays]
    launcher(device, kernel, sizes, range(len(arrays)), lambda: 0)(uploaded)
    results = [np.empty_like(array) for array in arrays]
    with device.current() as cuda:
        driver.checked(cuda.cuCtxSynchronize())
        for result, array in zip(results, uploaded, strict=True):
            if result.size:
                driver.checked(
                    cuda.cuMemcpyDtoH(result.ctypes.data, array.data_ptr(), result.nbytes)
                )
    return results


def run(kernel, *arrays, **sizes):
    """Simulates a launch, and requires the same bits of a GPU. With no GPU it only compiles."""
    results = on_simulator(kernel, *arrays, **sizes)
    if driver.gpu_count() and driver.gpu(0).device.arch == DEFAULT_DEVICE.arch:
        for simulated, real in zip(results, on_gpu(kernel, *arrays, **sizes), strict=True):
            np.testing.assert_array_equal(real.astype(np.float64), simulated.astype(np.float64))
    else:
        kernel.compiled(DEFAULT_DEVICE.arch)
    return results


def small_integers(dtype, *shape, seed=0):
    """Returns values whose products and sums are exact in every type and in any order."""
    low = 0 if dtype.is_unsigned else -4
    return (
        np.random.default_rng(seed).integers(low, 5, shape).astype(np.float32).astype(dtype.numpy)
    )
