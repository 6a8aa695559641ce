"""Describes a finished kernel to the CUDA printer, the simulator and the launcher."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects import gpu, memref, vector
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects import host, nv
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.inspection import ops_within, users_of
from fuser_mlir.dialects.locations import index_site, location_of
from fuser_mlir.dialects.program import (
    RESIDENT_BLOCKS,
    USER,
    device_of,
    functions,
    main_function,
    scheduler_of,
)
from fuser_mlir.dialects.syntax.attributes import Int, Words
from fuser_mlir.domain.axes.tensor_domain import GRID_TYPES, THREAD_TYPES, ParallelType
from fuser_mlir.domain.symbolic.expr import ONE
from fuser_mlir.errors import FuserError, IndexSite
from fuser_mlir.lowering.gpu.subset import INDEX_BITS, SHARED_BYTES, SIZE_PARAMETERS
from fuser_mlir.lowering.gpu.tensor_maps import TensorMap
from fuser_mlir.lowering.gpu.verifier import verify_kernel, verify_launch
from fuser_mlir.lowering.kernel import geometry_of

_LOADS = (memref.LoadOp, vector.LoadOp, nv.BulkLoadOp, nv.TileLoadOp, nv.AsyncCopyOp)


class IndexCheck(NamedTuple):
    site: IndexSite
    extent: SSAValue

    @staticmethod
    def of(op: nv.CheckedIndexOp) -> "IndexCheck":
        return IndexCheck(index_site(op), op.extent)


class GpuKernel:
    def __init__(self, function: gpu.FuncOp) -> None:
        bits, shared, sizes = map(
            function.attributes.get, (INDEX_BITS, SHARED_BYTES, SIZE_PARAMETERS)
        )
        assert isinstance(bits, Int) and isinstance(shared, Int) and isinstance(sizes, Words)
        geometry = geometry_of(function)
        self.function, self.body = function, function.body.block
        self.name = function.sym_name.data
        self.scheduler = scheduler_of(function) or USER
        self.index_bits, self.shared_bytes, self.size_names = bits.data, shared.data, sizes.data
        self.block = tuple(geometry.get(kind, ONE).offset for kind in THREAD_TYPES)
        self.cluster = geometry.get(ParallelType.CLUSTER, ONE).offset
        x, y, z = (geometry.get(kind, ONE) for kind in GRID_TYPES)
        self.grid = (x * self.cluster, y, z)
        """The grid is counted in blocks, not in clusters."""
        resident = function.attributes.get(RESIDENT_BLOCKS)
        self.resident_blocks = resident.data if isinstance(resident, Int) else 0
        self.is_cooperative = bool(ops_within(function, nv.GridBarrierOp))

    @cached_property
    def index_checks(self) -> dict[IndexCheck, int]:
        """Numbers the distinct index checks. Copies of a loop's body share their numbers."""
        checks = map(IndexCheck.of, ops_within(self.function, nv.CheckedIndexOp))
        return {check: number for number, check in enumerate(dict.fromkeys(checks))}

    @cached_property
    def tensor_maps(self) -> list[TensorMap]:
        """These are the distinct maps of the tile copies. They follow the kernel's arguments."""
        copies = ops_within(self.function, (nv.TileLoadOp, nv.TileStoreOp))
        return list(dict.fromkeys(map(tensor_map_of, copies)))

    def reads(self, buffer: SSAValue) -> bool:
        return any(isinstance(op, _LOADS) for op in _accesses(buffer))

    def writes(self, buffer: SSAValue) -> bool:
        return any(not isinstance(op, _LOADS) for op in _accesses(buffer))


def _accesses(buffer: SSAValue) -> Iterator[Operation]:
    for op in users_of(buffer):
        yield from _accesses(op.map) if isinstance(op, nv.TensorMapOp) else [op]


def tensor_map_of(copy: nv.TileLoadOp | nv.TileStoreOp) -> TensorMap:
    assert isinstance(copy.map.owner, nv.TensorMapOp)
    return TensorMap.of(copy.map.owner, isinstance(copy, nv.TileStoreOp))


def gpu_kernels(module: ModuleOp) -> list[GpuKernel]:
    """Returns the module's kernels, once they and their launches are verified."""
    kernels: dict[str, GpuKernel] = {}
    for holder in (op for op in module.ops if isinstance(op, gpu.ModuleOp)):
        for function in (op for op in holder.body.ops if isinstance(op, gpu.FuncOp)):
            verify_kernel(function, device_of(module))
            if (name := function.sym_name.data) in kernels:
                raise FuserError(f"there are two kernels named {name}", location_of(function))
            kernels[name] = GpuKernel(function)
    for function in functions(module):
        for launch in ops_within(function, host.LaunchOp):
            if kernel := kernels.get(launch.kernel.root_reference.data):
                verify_launch(launch, kernel.function)
    return list(kernels.values())


def is_lowered(module: ModuleOp) -> bool:
    """Returns whether the module holds only a host program and gpu kernels."""
    main = main_function(module)
    return functions(module) == [main] and not ops_within(main, TensorOp)
