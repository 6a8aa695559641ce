"""A finished kernel, as the CUDA printer, the simulator and the launcher see it."""

from xdsl.dialects import gpu, memref, vector
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.attributes import Int, Words
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import LAUNCH, USER, functions, main_function, scheduler_of
from fuser_mlir.domain.symbolic import ONE
from fuser_mlir.domain.tensor_domain import GRID_TYPES, THREAD_TYPES, ParallelType
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.kernel import geometry_of

SIZE_PARAMETERS = "nv.sizes"
"""On a `gpu.func`: the symbols that its trailing `index` arguments stand for."""
INDEX_BITS = "nv.index_bits"
SHARED_BYTES = "nv.shared_bytes"
RESIDENT_BLOCKS = "nv.resident_blocks"
"""How many blocks must fit a multiprocessor, which bounds the registers."""
UNROLL = "nv.unroll"
_LOADS = (memref.LoadOp, vector.LoadOp, nv.BulkLoadOp)


class GpuKernel:
    def __init__(self, function: gpu.FuncOp) -> None:
        bits, shared, sizes = map(
            function.attributes.get, (INDEX_BITS, SHARED_BYTES, SIZE_PARAMETERS)
        )
        if not (isinstance(bits, Int) and isinstance(shared, Int) and isinstance(sizes, Words)):
            with blame(function):
                raise FuserError(
                    f"a kernel needs {LAUNCH}, {INDEX_BITS}, {SHARED_BYTES} and {SIZE_PARAMETERS}"
                )
        geometry = geometry_of(function)
        self.function, self.body = function, function.body.block
        self.name = function.sym_name.data
        self.scheduler = scheduler_of(function) or USER
        self.index_bits, self.shared_bytes, self.size_names = bits.data, shared.data, sizes.data
        self.block = tuple(geometry.get(kind, ONE).offset for kind in THREAD_TYPES)
        self.cluster = geometry.get(ParallelType.CLUSTER, ONE).offset
        x, y, z = (geometry.get(kind, ONE) for kind in GRID_TYPES)
        self.grid = (x * self.cluster, y, z)
        """In blocks."""
        resident = function.attributes.get(RESIDENT_BLOCKS)
        self.resident_blocks = resident.data if isinstance(resident, Int) else 0
        self.is_cooperative = bool(ops_within(function, nv.GridBarrierOp))

    def reads(self, buffer: SSAValue) -> bool:
        return any(isinstance(use.operation, _LOADS) for use in buffer.uses)

    def writes(self, buffer: SSAValue) -> bool:
        return any(not isinstance(use.operation, _LOADS) for use in buffer.uses)


def gpu_kernels(module: ModuleOp) -> list[GpuKernel]:
    holders = (op for op in module.ops if isinstance(op, gpu.ModuleOp))
    return [
        GpuKernel(op) for holder in holders for op in holder.body.ops if isinstance(op, gpu.FuncOp)
    ]


def is_lowered(module: ModuleOp) -> bool:
    """Whether just a host program and gpu kernels are left."""
    main = main_function(module)
    return functions(module) == [main] and not ops_within(main, TensorOp)
