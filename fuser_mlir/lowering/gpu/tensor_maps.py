"""Describes the tensor maps that the host encodes for a kernel's tile copies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.ir import BlockArgument

from fuser_mlir.dialects import nv
from fuser_mlir.domain.symbolic.expr import Expr, expr
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.value_types import dtype_of
from fuser_mlir.target.device import BULK_COPY_GRANULE

MAX_SIZE = 1 << 31
"""A copy's coordinates are signed and have 32 bits."""
MAX_STRIDE_BYTES = 1 << 40


class TensorMap(NamedTuple):
    """Holds an `nv.tensor_map` as plain data. Loads and stores have maps of their own."""

    argument: int
    """This is the position of the tensor among the kernel's arguments."""
    itemsize: int
    offset: Expr
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    box: tuple[int, ...]
    swizzle: int
    is_stored: bool
    rounds_to_tf32: bool

    @staticmethod
    def of(op: nv.TensorMapOp, is_stored: bool) -> TensorMap:
        assert isinstance(op.buffer, BlockArgument)
        return TensorMap(
            op.buffer.index,
            dtype_of(op.buffer).itemsize,
            op.offset.data,
            op.sizes.data,
            op.strides.data,
            op.box.data,
            op.swizzle.data if op.swizzle else 0,
            is_stored,
            op.tf32 is not None and not is_stored,
        )

    def at(self, values: Mapping[str, int]) -> TensorMap:
        """Returns the map with numbers for its expressions, or refuses what a GPU cannot copy."""
        sizes = [size.evaluate(values) for size in self.sizes]
        strides = [stride.evaluate(values) for stride in self.strides]
        if (
            self.is_stored
            and min(sizes) > 0
            and (row := sizes[0] * self.itemsize) % BULK_COPY_GRANULE
        ):
            rule = (
                f"a store writes whole chunks of {BULK_COPY_GRANULE} bytes, even past a row's end"
            )
            raise self._refusal(0, f"has {row} bytes, and {rule}")
        for axis, size in enumerate(sizes):
            if size > MAX_SIZE:
                raise self._refusal(axis, f"has {size} elements, and the limit is {MAX_SIZE}")
            if axis and (size == 1 or min(sizes) <= 0):  # no address depends on the stride
                strides[axis] = 0
            step = strides[axis] * self.itemsize
            if axis and (step % BULK_COPY_GRANULE or not 0 <= step < MAX_STRIDE_BYTES):
                rule = f"a multiple of {BULK_COPY_GRANULE} from 0 to 2^40"
                raise self._refusal(axis, f"has a stride of {step} bytes, which must be {rule}")
        return self._replace(
            offset=expr(self.offset.evaluate(values)),
            sizes=tuple(expr(max(size, 0)) for size in sizes),
            strides=tuple(map(expr, strides)),
        )

    def _refusal(self, axis: int, problem: str) -> ScheduleError:
        where = f"argument {self.argument} is copied in tiles, but its axis {-1 - axis}"
        return ScheduleError(f"{where} {problem}")
