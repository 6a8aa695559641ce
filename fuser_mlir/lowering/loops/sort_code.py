"""A sort hands each thread's part of a line to `loop.sort_across`."""

from collections.abc import Sequence
from math import prod

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import SortOp
from fuser_mlir.domain.axes.iter_domain import IterDomain, Skew, history
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.lowering.loops.line_code import LineCode


class SortCode(LineCode):
    def padding(self) -> Sequence[Number]:
        return [dtype.highest for dtype in self.stage.op.dtypes]

    def exchange(self) -> None:
        op, digits, registers = self.stage.op, self.digits(), self.registers
        assert isinstance(op, SortOp)
        extents = [self.kernel.sizes.fix(digit.axis.extent) for digit in digits]
        parallel = [position for position, digit in enumerate(digits) if digit.counter != 0]
        threads = prod(extents[position] for position in parallel)
        run = prod(extents[parallel[0] + 1 :] if parallel else extents)
        in_order = run * threads
        if any(isinstance(axis, Skew) for axis in history(digit.axis for digit in digits)):
            raise self.refusal("a sorted axis cannot be skewed")
        if any(extent.bit_count() != 1 for extent in extents):
            raise self.refusal("the parts of a sorted axis must be powers of two")
        if [digits[position].parallel_type for position in parallel] not in (
            [],
            [ParallelType.TIDX],
        ):
            raise self.refusal("a sorted axis lies in registers and across TIDx alone")
        if parallel and threads != self.kernel.geometry[ParallelType.TIDX]:
            raise self.refusal("a sort must take all the threads of TIDx")
        if in_order < min(op.keep.data if op.keep else prod(extents), prod(extents)):
            raise self.refusal("the threads must be the outermost part of all that is kept")
        held = [digit.axis for digit in digits if digit.counter == 0]
        if prod(map(self._extent, registers.free_axes)) != prod(extents) // threads:
            raise self.refusal("a thread holds a part of just one line")
        if [axis for axis in registers.free_axes if axis in held] != held:
            raise self.refusal("the parts of a sorted axis must stay in order")
        over = (ParallelType.TIDX.value,) if parallel else ()
        sort = loop.SortAcrossOp.of(registers.buffers, over=over, run=run, bitonic=op.bitonic)
        self.builder.add(sort).update(keep=op.keep and op.keep.data)

    def _extent(self, axis: IterDomain) -> int:
        return self.kernel.sizes.fix(axis.extent)
