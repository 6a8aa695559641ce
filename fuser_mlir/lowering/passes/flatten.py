"""Turns the coordinates of each access into one offset."""

from dataclasses import dataclass

from xdsl.rewriter import Rewriter

from fuser_mlir.dialects import loop
from fuser_mlir.domain.symbolic.expr import total
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.kernel import Kernel, KernelPass, accesses_of


@dataclass(frozen=True)
class FlattenIndicesPass(KernelPass):
    """Multiply coordinates by strides, and simplify the offsets."""

    name = "flatten-indices"

    def run(self, kernel: Kernel) -> None:
        if kernel.ops(loop.BufferOp):
            raise FuserError("flatten-indices needs sized buffers: run allocate-buffers first")
        for view in kernel.ops(loop.ViewOp):
            for access in accesses_of(view.view):
                pairs = zip(access.at.data, view.strides.data, strict=True)
                access.update(at=(kernel.facts.simplify(total(i * stride for i, stride in pairs)),))
            Rewriter.replace_op(view, [], [view.memory])
