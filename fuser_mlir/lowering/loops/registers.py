"""Register buffers whose axes are those of a stage's loops, for code that has loops of its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop
from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.scalar.combiners import State
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.value_types import buffer_type, dtype_of

Indices = Mapping[IterDomain, Expr]


@dataclass(frozen=True)
class Registers:
    """They hold a state, which is one value from each buffer, at each point of some axes."""

    kernel: Kernel
    builder: Builder
    buffers: Sequence[SSAValue]
    fixed: Indices
    """Each axis of the buffers has the counter or hardware id that indexes it here, or else 0."""

    @property
    def free_axes(self) -> list[IterDomain]:
        """A thread holds all the elements along these axes."""
        return [axis for axis, index in self.fixed.items() if index == 0]

    def load(self, indices: Indices) -> State:
        return [self.builder.load(buffer, self._complete(indices)) for buffer in self.buffers]

    def store(self, state: State, indices: Indices) -> None:
        for value, buffer in zip(state, self.buffers, strict=True):
            stored = Math(self.builder).cast(value, dtype_of(buffer))
            self.builder.store(stored, buffer, self._complete(indices))

    def constants(self, numbers: Sequence[Number]) -> State:
        return list(map(self.builder.constant, numbers, map(dtype_of, self.buffers)))

    def fill(self, numbers: Sequence[Number]) -> None:
        with self.loops(self.free_axes) as indices:
            self.store(self.constants(numbers), indices)

    def without(self, axes: Sequence[IterDomain]) -> "Registers":
        """Declares new buffers that lack some of the axes. Narrow floats become f32 in them."""
        fixed = {axis: index for axis, index in self.fixed.items() if axis not in axes}
        shape, indices = tuple(axis.extent for axis in fixed), tuple(fixed.values())
        types = (
            buffer_type(dtype_of(buffer).for_math, MemoryType.LOCAL) for buffer in self.buffers
        )
        declared = (loop.BufferOp.of((), [each], shape=shape, at=indices) for each in types)
        buffers = [self.builder.add(declaration).buffer for declaration in declared]
        return Registers(self.kernel, self.builder, buffers, fixed)

    @contextmanager
    def loops(self, axes: Sequence[IterDomain]) -> Iterator[dict[IterDomain, Expr]]:
        """Opens a loop for each axis, the first outermost."""
        with ExitStack() as nest:
            counters = {axis: self.kernel.counter(axis.extent) for axis in axes}
            for axis, counter in counters.items():
                nest.enter_context(self.builder.loop(counter, axis.extent))
            yield counters

    def _complete(self, indices: Indices) -> list[Expr]:
        return [indices.get(axis, index) for axis, index in self.fixed.items()]
