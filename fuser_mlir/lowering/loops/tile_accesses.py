"""Loads and stores the elements of a tile, by whole aligned vectors where the layout allows it."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import TensorType, type_of
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr, symbol
from fuser_mlir.lowering.builder import alloca
from fuser_mlir.lowering.kernel import alignment_of
from fuser_mlir.lowering.loops.elements import Element
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.value_types import dtype_of, value_type

Coordinates = tuple[Expr, ...]


class Rows(NamedTuple):
    """Along `axis`, a tensor consists of whole aligned vectors of `width` elements."""

    axis: int
    width: int


class Vector(NamedTuple):
    tensor: SSAValue
    start: Coordinates
    width: int


class TileAccesses:
    def __init__(self, code: OpenKernel, rows: Mapping[SSAValue, Rows]) -> None:
        self._code, self._rows = code, rows
        self._builder, self._facts = code.builder, code.kernel.facts
        self._registers: dict[Vector, SSAValue] = {}
        self._loads: dict[Vector, SSAValue] = {}
        self._tested: dict[SSAValue, Set[Condition]] = {}
        self._results: dict[tuple[Vector, tuple[Condition, ...]], dict[int, SSAValue]] = {}

    @staticmethod
    def vector_widths(code: OpenKernel, tensors: Iterable[SSAValue]) -> dict[SSAValue, Rows]:
        """Finds the tensors that consist of vectors, and guards the sizes that this relies on."""
        kernel, found = code.kernel, dict[SSAValue, Rows]()
        for tensor in tensors:
            view = code.external[tensor].owner
            if not isinstance(view, loop.ViewOp):
                continue
            axes, strides = type_of(tensor).visible, view.strides.data
            stored = [dim for dim, axis in enumerate(axes) if not axis.is_broadcast]
            inner = next((dim for dim in reversed(stored) if strides[dim] == 1), None)
            if inner is None:
                continue
            width = alignment_of(view.memory) // type_of(tensor).dtype.itemsize
            steps = [axes[inner].size, *(strides[dim] for dim in stored if dim != inner)]
            for step in steps:
                for name in sorted(step.symbols):
                    if not kernel.facts.is_multiple(step, width):
                        kernel.sizes.divisor(symbol(name), width)
                        kernel.refresh_facts()
                while not kernel.facts.is_multiple(step, width):
                    width //= 2
            found[tensor] = Rows(inner, width)
        return found

    def read(self, element: Element) -> SSAValue | None:
        """Loads an element of a kernel argument, which is zero outside the tensor."""
        tensor, builder = element.tensor, self._builder
        if tensor not in self._code.external or not isinstance(tensor.type, TensorType):
            return self._code.external.get(tensor)
        vector, lane = self._vector(tensor, element.at)
        if vector not in self._loads:
            view, mask = self._code.external[tensor], self._bounds(tensor, vector.start)
            self._loads[vector] = builder.load(view, vector.start, mask, vector.width)
            if vector.width > 1:
                self._registers[vector] = self._new_registers(view, vector.width)
                builder.store(self._loads[vector], self._registers[vector], [ZERO])
        value = self._loads[vector]
        if vector.width > 1:
            value = builder.load(self._registers[vector], [expr(lane)])
        self._tested[value] = set(self._bounds(tensor, element.at))
        return value

    def tested(self, value: SSAValue) -> Set[Condition]:
        """Returns the conditions without which a value is zero, because `read` did not load it."""
        return self._tested.get(value, set())

    def streamed(self) -> list[Operation]:
        """Returns the loads of the tensors with the most axes, row by row."""
        ranks = {vector: sum(bool(index.terms) for index in vector.start) for vector in self._loads}
        most = max(ranks.values(), default=0)
        widest = [vector for vector, rank in ranks.items() if rank == most]
        loads = (self._loads[vector].owner for vector in sorted(widest, key=self._row_major))
        return [load for load in loads if isinstance(load, Operation)]

    def write(self, element: Element, value: SSAValue) -> None:
        """Notes a result for `store_all`."""
        vector, lane = self._vector(element.tensor, element.at)
        self._results.setdefault((vector, element.mask), {})[lane] = value

    def store_all(self) -> None:
        """Stores the results, in the widest aligned runs that they fill."""
        for ((tensor, start, width), mask), lanes in self._results.items():
            while any(
                first - first % width + lane not in lanes
                for first in lanes
                for lane in range(width)
            ):
                width //= 2
            for first in sorted(lane for lane in lanes if lane % width == 0):
                value = self._pack([lanes[first + lane] for lane in range(width)])
                at = self._shifted(tensor, start, first)
                self._builder.store(value, self._code.external[tensor], at, mask)

    def _vector(self, tensor: SSAValue, at: Coordinates) -> tuple[Vector, int]:
        """Returns the widest vector in which an element has a constant lane, and that lane."""
        if tensor not in self._rows:
            return Vector(tensor, at, 1), 0
        axis, width = self._rows[tensor]
        while not self._facts.is_multiple(at[axis] - at[axis].offset, width):
            width //= 2
        lane = at[axis].offset % width
        return Vector(tensor, self._shifted(tensor, at, -lane), width), lane

    def _shifted(self, tensor: SSAValue, at: Coordinates, lanes: int) -> Coordinates:
        axis = self._rows[tensor].axis if lanes else None
        return tuple(index + lanes if dim == axis else index for dim, index in enumerate(at))

    def _bounds(self, tensor: SSAValue, at: Coordinates) -> tuple[Condition, ...]:
        pairs = zip(at, type_of(tensor).visible, strict=True)
        return self._facts.undecided(
            condition
            for index, axis in pairs
            if not axis.is_broadcast
            for condition in (at_most(0, index), less(index, axis.size))
        )

    def _row_major(self, vector: Vector) -> list[int]:
        view = self._code.external[vector.tensor].owner
        assert isinstance(view, loop.ViewOp)
        inner = [stride == 1 for stride in view.strides.data]
        offsets = [index.offset for index in vector.start]
        return [
            offset for _, _, offset in sorted(zip(inner, range(len(inner)), offsets, strict=True))
        ]

    def _new_registers(self, like: SSAValue, size: int) -> SSAValue:
        return self._builder.add(alloca(dtype_of(like), MemoryType.LOCAL, size)).memref

    def _pack(self, values: Sequence[SSAValue]) -> SSAValue:
        """A final rounding is done on the vector, since the hardware converts in pairs."""
        if len(values) == 1:
            return values[0]
        builder, dtype = self._builder, dtype_of(values[0])
        wide = [v.owner.input for v in values if isinstance(v.owner, arith.TruncFOp)]
        narrows = dtype.is_reduced_float and len(wide) == len(values)
        lanes = wide if narrows else values
        registers = self._new_registers(lanes[0], len(lanes))
        for lane, value in enumerate(lanes):
            builder.store(value, registers, [expr(lane)])
        vector = builder.load(registers, [ZERO], lanes=len(lanes))
        if narrows:
            return builder.op(arith.TruncFOp, vector, result=value_type(dtype, len(lanes)))
        return vector
