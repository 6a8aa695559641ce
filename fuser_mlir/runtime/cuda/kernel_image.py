"""Describes a compiled kernel as plain data, with all that a launch needs to know."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

from xdsl.dialects.builtin import MemRefType

from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError, IndexSite, ScheduleError
from fuser_mlir.lowering.cuda.printer import print_kernel
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel
from fuser_mlir.lowering.gpu.tensor_maps import TensorMap
from fuser_mlir.lowering.value_types import dtype_of
from fuser_mlir.runtime.cuda.nvrtc import Binary, compile_cubin

_GRID_LIMITS = {"x": (1 << 31) - 1, "y": 65535, "z": 65535}


@dataclass(frozen=True)
class KernelImage:
    name: str
    scheduler: str
    source: str
    grid: tuple[Expr, ...]
    block: tuple[int, ...]
    cluster: int
    shared_bytes: int
    is_cooperative: bool
    scalars: tuple[DType | None, ...]
    """Each argument before the sizes has its type here if it is passed by value, else None."""
    size_names: tuple[str, ...]
    index_bits: int
    index_sites: tuple[IndexSite, ...]
    """Each of the kernel's index checks reports a bad index as an error at its site."""
    written: tuple[int, ...]
    """The kernel writes to the arguments at these positions."""
    tensor_maps: tuple[TensorMap, ...] = ()
    """These follow the sizes among the arguments."""
    ir: GpuKernel | None = field(default=None, compare=False)
    """The simulator runs this."""
    binary: Binary | None = field(default=None, compare=False, repr=False)
    """A GPU runs this."""

    @staticmethod
    def of(kernel: GpuKernel) -> KernelImage:
        name = re.sub(r"(?<=.)_k[0-9]+$", "", kernel.name)  # equal kernels get equal source
        values = kernel.body.args[: len(kernel.body.args) - len(kernel.size_names)]
        return KernelImage(
            name,
            kernel.scheduler,
            print_kernel(kernel, name),
            kernel.grid,
            kernel.block,
            kernel.cluster,
            kernel.shared_bytes,
            kernel.is_cooperative,
            tuple(None if isinstance(v.type, MemRefType) else dtype_of(v) for v in values),
            kernel.size_names,
            kernel.index_bits,
            tuple(check.site for check in kernel.index_checks),
            tuple(v.index for v in values if isinstance(v.type, MemRefType) and kernel.writes(v)),
            tuple(kernel.tensor_maps),
            kernel,
        )

    @property
    def threads(self) -> int:
        return prod(self.block)

    def compiled(self, arch: int) -> Binary:
        return self.binary or compile_cubin(self.source, arch)

    def grid_for(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """Every launch starts here, so this also refuses edited IR that names an unknown size."""
        mapped = (x for m in self.tensor_maps for x in (m.offset, *m.sizes, *m.strides))
        used = set(self.size_names).union(*(x.symbols for x in (*self.grid, *mapped)))
        if unknown := used - sizes.keys():
            raise FuserError(f"the kernel {self.name} uses the unknown size {min(unknown)}")
        grid = tuple(extent.evaluate(sizes) for extent in self.grid)
        for blocks, (axis, limit) in zip(grid, _GRID_LIMITS.items(), strict=True):
            if blocks > limit:
                raise ScheduleError(
                    f"BID{axis} would have {blocks} blocks, and the limit is {limit}"
                )
        return grid

    def check_resident(self, grid: tuple[int, ...], capacity: int) -> None:
        if prod(grid) > capacity:
            raise ScheduleError(
                f"the schedule needs a barrier across its {prod(grid)} blocks, but only {capacity} "
                "fit on the device at once"
            )
